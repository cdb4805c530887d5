//! What `trace` reports.

use std::fmt;

use jiff::Timestamp;
use outbox_fault::words::counted;
use serde::Serialize;

use super::time_of;
use crate::printable::printable;
use crate::snapshot::RowFacts;
use crate::survey::Letter;

/// The field names are the stable names of `--json`.
#[derive(Debug, Serialize)]
pub struct Trace {
    pub outbox: String,
    pub stream: String,
    pub events: Vec<Traced>,
    /// There are more events than the limit.
    pub truncated: bool,
    /// Otherwise it was searched only until the rows' messages were found.
    pub whole_stream: bool,
    #[serde(skip)]
    limit: usize,
}

#[derive(Debug, Serialize)]
pub struct Traced {
    pub id: String,
    pub aggregate_id: String,
    pub state: State,
    pub in_table: bool,
    pub created_at: Option<Timestamp>,
    pub marked_at: Option<Timestamp>,
    /// Why it is a dead letter.
    pub reason: Option<String>,
    pub messages: Vec<Copy>,
    #[serde(skip)]
    pub(super) row: Option<RowFacts>,
}

#[derive(Debug, Serialize)]
pub struct Copy {
    pub sequence: u64,
    pub subject: String,
    pub stored_at: Timestamp,
    pub replay: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Published,
    Waiting,
    Unconfirmed,
    Dead,
    Parked,
    Discarded,
    AgedOut,
    BeforeFirstRun,
    /// Its row has no time to tell why by.
    Absent,
    Missing,
}

impl State {
    pub(super) fn of_letter(letter: &Letter) -> Self {
        match letter.state.as_str() {
            "discarded" => Self::Discarded,
            "parked" | "due" => Self::Parked,
            _ => Self::Dead,
        }
    }

    fn words(self) -> &'static str {
        match self {
            Self::Published => "published",
            Self::Waiting => "waiting for the relay",
            Self::Unconfirmed => "probably waiting: no relay has shown that it came this far",
            Self::Dead => "a dead letter; see `outbox-relay dead-letters list`",
            Self::Parked => "parked behind a dead letter; see `outbox-relay dead-letters list`",
            Self::Discarded => "discarded as a dead letter, and never to be published",
            Self::AgedOut => "published, and probably aged out, purged or consumed since",
            Self::BeforeFirstRun => "older than the outbox's first run",
            Self::Absent => {
                "NOT in the stream: lost, aged out, or older than the first run; `outbox-relay verify` tells which"
            }
            Self::Missing => "MISSING from the stream; see `outbox-relay verify`",
        }
    }
}

impl Traced {
    fn new(id: &str, key: &str, row: Option<RowFacts>) -> Self {
        Self {
            id: id.into(),
            aggregate_id: key.into(),
            state: State::Missing,
            in_table: row.is_some(),
            created_at: row.and_then(|row| time_of(row.created)),
            marked_at: row.and_then(|row| time_of(row.mark)),
            reason: None,
            messages: Vec::new(),
            row,
        }
    }

    pub(super) fn of_row(id: &str, key: &str, row: RowFacts) -> Self {
        Self::new(id, key, Some(row))
    }

    /// Published events come first, in the stream's order, unless they have left it.
    pub(super) fn place(&self) -> u64 {
        match (self.messages.first(), self.state) {
            (Some(copy), _) => copy.sequence,
            (None, State::AgedOut | State::BeforeFirstRun) => 0,
            (None, _) => u64::MAX,
        }
    }
}

impl Trace {
    pub(super) fn new(outbox: &str, stream: &str, limit: u64) -> Self {
        Self {
            outbox: outbox.into(),
            stream: stream.into(),
            events: Vec::new(),
            truncated: false,
            whole_stream: true,
            limit: limit as usize,
        }
    }

    /// The event with this id. One without a row is added if there is room, or in place of the oldest
    /// published one without a row.
    pub(super) fn entry(&mut self, id: &str, key: &str) -> Option<&mut Traced> {
        if let Some(index) = self.events.iter().position(|event| event.id == id) {
            return self.events.get_mut(index);
        }
        if self.events.len() >= self.limit {
            self.truncated = true;
            let spare = |event: &Traced| !event.in_table && !event.messages.is_empty();
            self.events.remove(self.events.iter().position(spare)?);
        }
        self.events.push(Traced::new(id, key, None));
        self.events.last_mut()
    }

    pub fn has_missing(&self) -> bool {
        self.events
            .iter()
            .any(|event| matches!(event.state, State::Missing | State::Absent))
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Outbox {}, stream {}",
            printable(&self.outbox),
            self.stream
        )?;
        for event in &self.events {
            write!(f, "\n\n{event}")?;
        }
        if self.truncated {
            write!(
                f,
                "\n\nThis shows only {}; --limit shows more.",
                counted(self.limit, "event", "events")
            )?;
        }
        if !self.whole_stream {
            f.write_str("\n\nOnly part of the stream was searched, so later replays and events whose rows are deleted may be left out.")?;
        }
        Ok(())
    }
}

impl fmt::Display for Traced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Event {}: {}", printable(&self.id), self.state.words())?;
        let mut line = |label: &str, text: &str| write!(f, "\n  {label:<11}{}", printable(text));
        line("aggregate", &self.aggregate_id)?;
        match (self.in_table, self.created_at) {
            (true, Some(time)) => line("committed", &format!("yes, created {time:.3}"))?,
            (true, None) => line("committed", "yes")?,
            (false, _) => line(
                "committed",
                "its row is not in the table, and may have been deleted",
            )?,
        }
        let mark = self.marked_at.map(|time| format!("{time:.3}"));
        line("marked", mark.as_deref().unwrap_or("no"))?;
        let parked = matches!(self.state, State::Dead | State::Parked);
        line("parked", if parked { "yes" } else { "no" })?;
        if let Some(reason) = &self.reason {
            line("reason", reason)?;
        }
        if self.messages.is_empty() {
            line("in stream", "no")?;
        }
        for Copy {
            sequence,
            subject,
            stored_at,
            replay,
        } in &self.messages
        {
            let replay = if *replay { " (replay)" } else { "" };
            line(
                "in stream",
                &format!("sequence {sequence}, {stored_at:.3}, on {subject}{replay}"),
            )?;
        }
        Ok(())
    }
}
