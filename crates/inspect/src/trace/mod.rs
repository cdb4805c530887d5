//! `trace`: where one event is, or the events of one aggregate.

mod report;
mod search;

use jiff::{SignedDuration, Timestamp};
use outbox_event::Digest;
use outbox_fault::Result;
use outbox_table::{array_literal, literal};

pub use report::Trace;

use crate::extent::{Extent, stored_at};
use crate::progress::{RowState, SnapshotProgress};
use crate::snapshot::{Query, RowFacts, Snapshot, known, text};
use crate::survey::Letter;
use crate::{Inspector, OnProgress, Scope};
use report::{State, Traced};

/// A row is marked this soon after its message is stored.
const MARK_DELAY: SignedDuration = SignedDuration::from_secs(1);

impl Inspector {
    /// Traces the newest `limit` events in `scope`.
    pub async fn trace(&self, scope: Scope, limit: u64, progress: OnProgress<'_>) -> Result<Trace> {
        let scope = self.respell(scope).await?;
        let query = Query {
            rows: &scope.sql(&self.outbox)?,
            in_scope: "true",
            newest: Some(limit),
        };
        let mut snapshot = Snapshot::take(self).await?;
        let mut trace = Trace::new(&self.outbox.name, &self.config.stream, limit);
        let keep = |facts, row: &_| {
            trace
                .events
                .push(Traced::of_row(&text(row, 0), &text(row, 1), facts));
            Ok(())
        };
        let rows = snapshot.visit(query, progress, keep).await?;
        trace.truncated = rows > limit;
        let mut note = |letter: Letter| {
            if let Some(event) = trace.entry(&letter.event_id, &letter.aggregate_id) {
                event.state = State::of_letter(&letter);
                event.reason = letter.reason;
            }
            Ok(())
        };
        for condition in letters_sql(&scope) {
            self.letters(&condition, &mut note).await?;
        }
        let extent = Extent::find(&self.api, &self.config.stream).await?;
        let relayed = snapshot.relayed;
        match &extent {
            Some(extent) => {
                self.search(extent, &relayed, &scope, &mut trace, progress)
                    .await?
            }
            None => tracing::warn!("stream {} does not exist", self.config.stream),
        }
        for event in &mut trace.events {
            if !event.messages.is_empty() {
                event.state = State::Published;
            } else if let (State::Missing, Some(row)) = (event.state, &event.row) {
                event.state = why_absent(row, &relayed, extent.as_ref()).await?;
            }
        }
        trace.events.sort_by_key(Traced::place);
        Ok(trace)
    }
}

/// Conditions that an index serves each. Discarded letters have left the front of their queue, and its index.
fn letters_sql(scope: &Scope) -> Vec<String> {
    match &scope.aggregate {
        Some(key) => {
            let (digest, key) = (u128::from_be_bytes(Digest::of(key).0), literal(key));
            vec![
                format!("d.state = 'discarded' AND d.aggregate_id = {key}"),
                format!("d.state <> 'discarded' AND d.key_digest = decode('{digest:032x}', 'hex')"),
            ]
        }
        None => {
            let ids = array_literal(scope.ids.iter().map(String::as_str));
            vec![format!("d.event_id = ANY ({ids})")]
        }
    }
}

fn time_of(micros: i64) -> Option<Timestamp> {
    Timestamp::from_microsecond(known(micros)?).ok()
}

async fn why_absent(
    row: &RowFacts,
    relayed: &SnapshotProgress,
    extent: Option<&Extent<'_>>,
) -> Result<State> {
    match relayed.row_state(row) {
        RowState::Waiting => return Ok(State::Waiting),
        RowState::Undecided => return Ok(State::Unconfirmed),
        RowState::Earlier => return Ok(State::BeforeFirstRun),
        RowState::Published => {}
    }
    let Some(extent) = extent else {
        return Ok(State::Missing);
    };
    let removals = extent.removals();
    let oldest = extent.message_from(extent.first()).await?;
    let time = time_of(row.time());
    let before_oldest = oldest
        .is_none_or(|oldest| time.is_some_and(|time| time <= stored_at(&oldest) + MARK_DELAY));
    Ok(match time {
        _ if removals.expected > 0 && (before_oldest || !removals.oldest_first) => State::AgedOut,
        Some(_) if Some(row.time()) <= relayed.relay.first_run_at_micros => State::BeforeFirstRun,
        Some(_) => State::Missing,
        None => State::Absent,
    })
}
