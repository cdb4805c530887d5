//! What `verify` reports.

use std::fmt;

use jiff::Timestamp;
use outbox_fault::words::counted;
use serde::Serialize;

use crate::may_send::CLOSE_THE_GAP;
use crate::printable::printable;
use crate::progress::SnapshotProgress;

pub(super) const EXAMPLES: usize = 10;

/// The field names are the stable names of `--json`.
#[derive(Debug, Default, Serialize)]
pub struct Verdict {
    pub outbox: String,
    pub stream: String,
    pub since: Option<Timestamp>,
    /// No fault is left.
    pub ok: bool,
    pub lost: u64,
    pub phantom: u64,
    pub duplicated: u64,
    pub reordered: u64,
    pub repaired: u64,
    pub rows: u64,
    pub in_stream: u64,
    pub waiting: u64,
    pub parked: u64,
    pub discarded: u64,
    pub aged_out: u64,
    pub before_first_run: u64,
    pub messages: u64,
    pub without_row: u64,
    pub order_unproven: u64,
    pub examples: Examples,
    pub notes: Vec<String>,
}

/// The first few of each fault: event ids for the lost, and stream sequences for the rest.
#[derive(Debug, Default, Serialize)]
pub struct Examples {
    pub lost: Vec<String>,
    pub phantom: Vec<u64>,
    pub duplicated: Vec<u64>,
    pub reordered: Vec<u64>,
}

/// Keeps the lowest sequences.
pub(super) fn note_example(examples: &mut Vec<u64>, sequence: u64) {
    examples.insert(examples.partition_point(|&kept| kept < sequence), sequence);
    examples.truncate(EXAMPLES);
}

impl Verdict {
    pub(super) fn new(outbox: &str, stream: &str) -> Self {
        Self {
            outbox: outbox.into(),
            stream: stream.into(),
            ..Self::default()
        }
    }

    pub(super) fn explain(&mut self, relayed: &SnapshotProgress, gap_is_open: bool) {
        let unrepaired = self.lost - self.repaired;
        self.ok = unrepaired + self.phantom + self.duplicated + self.reordered == 0;
        let notes = [
            (
                self.rows == 0,
                "The table has no rows in that range, so nothing can be found lost.",
            ),
            (
                relayed.relay.entry.is_none(),
                "The ledger has nothing for the outbox: no relay has run, or --slot differs from the relay's.",
            ),
            (
                self.waiting > 0 && !relayed.relay.marks_decide && !relayed.caught_up,
                "These rows have no marks, and no relay has caught up with them, so a lost row may \
                 count as waiting. Verify again while the relay runs.",
            ),
            (
                self.before_first_run > 0 && !relayed.relay.marks_decide,
                "Rows older than all that the stream holds are taken to predate the first run. \
                 Without marks that cannot be proven.",
            ),
            (
                self.order_unproven > 0,
                "Some events were read from the table, which cannot vouch for their commit order. \
                 That takes a seq or aggregate_version column, and writers that lock the aggregate.",
            ),
            (
                self.repaired > 0,
                "Repaired events are at the end of the stream, marked Outbox-Replay. They are in \
                 order among themselves, but consumers get them after any later events of the same \
                 aggregates.",
            ),
            (
                unrepaired > 0 && relayed.relay.entry.is_some() && !gap_is_open,
                "`outbox-relay verify --repair` publishes the lost events, out of their order.",
            ),
            (unrepaired > 0 && gap_is_open, CLOSE_THE_GAP),
        ];
        let due = notes.into_iter().filter(|(holds, _)| *holds);
        self.notes.extend(due.map(|(_, note)| note.into()));
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Outbox {} against stream {}",
            printable(&self.outbox),
            self.stream
        )?;
        if let Some(since) = self.since {
            write!(f, ", since {since:.0}")?;
        }
        let Self {
            rows,
            messages,
            lost,
            phantom,
            duplicated,
            reordered,
            examples,
            ..
        } = self;
        let (rows, messages) = (
            counted(rows, "row", "rows"),
            counted(messages, "message", "messages"),
        );
        writeln!(f, ": {rows}, {messages}")?;
        for (count, label) in [
            (self.in_stream, "in the stream"),
            (self.waiting, "waiting for the relay"),
            (self.parked, "dead letters, or parked behind one"),
            (self.discarded, "discarded"),
            (self.aged_out, "aged out, purged or consumed"),
            (self.before_first_run, "older than the first run"),
            (self.without_row, "messages without a row"),
            (self.order_unproven, "messages whose order is unproven"),
            (self.repaired, "repaired"),
        ] {
            if count > 0 {
                writeln!(f, "{count:>10}  {label}")?;
            }
        }
        write!(
            f,
            "lost {lost}, phantom {phantom}, duplicated {duplicated}, reordered {reordered}"
        )?;
        for id in &examples.lost {
            write!(f, "\n  lost: event {}", printable(id))?;
        }
        for (fault, sequences) in [
            ("phantom", &examples.phantom),
            ("duplicated", &examples.duplicated),
            ("reordered", &examples.reordered),
        ] {
            for sequence in sequences {
                write!(f, "\n  {fault}: sequence {sequence}")?;
            }
        }
        self.notes.iter().try_for_each(|note| write!(f, "\n{note}"))
    }
}
