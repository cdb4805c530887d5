//! One save in the ledger. The field names are a stored format.

use outbox_event::Position;
use outbox_fault::GapCause;
use outbox_publisher::LastMessage;
use outbox_table::{Mark, Server};
use serde::{Deserialize, Serialize};

use crate::UsedIds;

/// Where delivery stood after a save, and all work that was unfinished then. The ids of the events that the
/// save covers are stored beside it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub number: u64,
    /// Random, so that a restored database cannot write the same entry again.
    pub token: u64,
    /// The token of a checkpoint that was found not to match the ledger, and has been dealt with.
    pub replaced_token: Option<u64>,
    /// The `saved_at` of the checkpoint in format 1 that was imported.
    pub imported: Option<i64>,
    /// The first run has created all that it needs. From then on, whatever is missing was lost.
    pub is_established: bool,

    pub server: Server,
    pub table_oid: u32,
    pub polling: bool,
    /// Every event up to here is acknowledged or parked. `None` while polling, and until the slot is ready.
    pub position: Option<Position>,
    /// Changes when the publication may have stopped covering the table, even for a moment.
    pub coverage: String,

    pub last_message: Option<LastMessage>,
    /// No event that the source may bring again is stored at or before this sequence.
    pub read_back_after: u64,
    /// The orphans up to this sequence are in an incident.
    pub orphans_through: u64,

    pub resend: Option<Resend>,
    pub table_read: Option<TableRead>,
    /// The incident that those two are carried out for.
    pub incident: Option<u64>,
    /// The events that they have published so far.
    pub repaired_events: u64,
    /// Rows that are acknowledged, but were locked or not yet visible when their turn came to be marked.
    pub owed_marks: Vec<Mark>,

    /// Some unmarked rows were published, or were passed over on purpose.
    pub marks_incomplete: bool,
    /// The application has inserted rows that had a mark already, so a marked row may be waiting.
    pub rows_arrive_marked: bool,
    /// Since the last `recover`, a row was gone before its mark, or events have come without a row.
    pub rows_vanish: bool,
    /// The relay has deleted rows, or was set to.
    pub deletes_rows: bool,
    /// Some ids of the newest save that had any. A purge or a `TRUNCATE` takes their rows before it takes a
    /// waiting one, so while they are all there, the table can stand in for the WAL.
    pub guard: Vec<String>,

    pub used_ids: UsedIds,
    /// A block that only `recover` ends.
    pub reused_ids: Option<ReusedIds>,
    /// The slot was kept through such a block. Its events before here become dead letters if their id is used.
    pub reused_before: Option<Position>,
    /// A relay on another server was seen renewing the checkpoint.
    pub seen_as_copy: bool,
}

/// The events of the entries after `after` and through `through` are to be published again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resend {
    pub after: u64,
    pub through: u64,
    /// The user knows that some of their rows are gone.
    pub accepts_missing_rows: bool,
}

/// Rows are being published from the table, ahead of the usual source.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableRead {
    pub with_marked_rows: bool,
    /// It selects published rows too, so only the stream can show how far it has come.
    pub may_repeat: bool,
    /// The gap that it closes without the user's word, and so only while the guard's rows are there.
    pub guarded_gap: Option<GapCause>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReusedIds {
    /// The first id that was seen to come again, if one was.
    pub id: Option<String>,
}

/// What an entry says of the stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub struct Listing {
    pub number: u64,
    pub saved_at_micros: i64,
    pub last_message: Option<LastMessage>,
    pub read_back_after: u64,
}

impl Entry {
    /// Whether a row is waiting exactly if it has no mark. A relay that deletes rows leaves only waiting ones.
    pub fn marks_decide(&self) -> bool {
        self.polling || !(self.marks_incomplete || self.rows_arrive_marked)
    }

    /// Zero before the first event.
    pub fn last_sequence(&self) -> u64 {
        self.last_message.map_or(0, |message| message.sequence)
    }

    /// Events are still to come that are not in the slot.
    pub fn is_repairing(&self) -> bool {
        self.resend.is_some() || self.table_read.is_some()
    }

    /// Whether rows are known to leave the table, given what is `missing_from_guard`.
    pub fn loses_rows(&self, missing_from_guard: &[String]) -> bool {
        self.deletes_rows || self.rows_vanish || !missing_from_guard.is_empty()
    }

    /// Those of the guard's ids whose rows are gone, given the ids that were `found` and whether each is
    /// unmarked. A row that has lost its mark was restored from before it went out, and counts as gone.
    pub fn missing_from_guard(&self, found: &[(String, bool)]) -> Vec<String> {
        let is_owed = |id: &String| self.owed_marks.iter().any(|mark| mark.event_id == *id);
        let is_there = |id: &String| {
            let mut rows = found.iter().filter(|(other, _)| other == id);
            rows.any(|&(_, unmarked)| !unmarked || self.marks_incomplete || is_owed(id))
        };
        self.guard
            .iter()
            .filter(|id| !is_there(id))
            .cloned()
            .collect()
    }
}
