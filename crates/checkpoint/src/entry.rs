//! One save in the ledger. The field names are a stored format.

use std::collections::HashSet;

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
    /// Those of dead letters. Their rows may still be read from the table, but the WAL must not bring them again.
    pub parked_ids: UsedIds,
    /// A block that only `recover` ends.
    pub reused_ids: Option<ReusedIds>,
    /// Where the WAL ended when `recover` ended such a block. An earlier event whose id is used has no row that
    /// could be given another, so its position is appended to its id.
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
    /// The slot has every event that was not published, so each row that it selects went out before.
    pub repeats_only: bool,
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
    pub resend: Option<Resend>,
}

impl Entry {
    /// Whether a row is waiting exactly if it has no mark. A relay that deletes rows leaves only waiting ones.
    pub fn marks_decide(&self) -> bool {
        self.polling || !(self.marks_incomplete || self.rows_arrive_marked)
    }

    /// The highest integer id that an event has had, or zero.
    pub fn highest_id(&self) -> i64 {
        self.used_ids.highest().max(self.parked_ids.highest())
    }

    /// Zero before the first event.
    pub fn last_sequence(&self) -> u64 {
        self.last_message.map_or(0, |message| message.sequence)
    }

    /// Events are still to come that are not in the slot.
    pub fn is_repairing(&self) -> bool {
        self.resend.is_some() || self.table_read.is_some()
    }

    /// Rows that were published may be among those.
    pub fn rereads_marked_rows(&self) -> bool {
        self.resend.is_some() || self.table_read.is_some_and(|read| read.with_marked_rows)
    }

    /// Whether rows are known to leave the table, given what is `missing_from_guard`.
    pub fn loses_rows(&self, missing_from_guard: &[String]) -> bool {
        self.deletes_rows || self.rows_vanish || !missing_from_guard.is_empty()
    }

    /// Whether a row with the id of a published event can be that event's. One that lacks the mark which it
    /// should have is new, or was restored from before the event went out.
    pub fn may_be_published_row(&self, id: &str, unmarked: bool) -> bool {
        !unmarked
            || self.marks_incomplete
            || self.table_read.is_some_and(|read| read.may_repeat)
            || self.owed_marks.iter().any(|mark| mark.event_id == id)
    }

    /// Those of `ids` whose rows are gone, given the ids that were `found` and whether each is unmarked.
    pub fn rows_gone(&self, ids: &[String], found: &[(String, bool)]) -> Vec<String> {
        let there = found
            .iter()
            .filter(|(id, unmarked)| self.may_be_published_row(id, *unmarked));
        let there = HashSet::<_>::from_iter(there.map(|(id, _)| id));
        ids.iter()
            .filter(|id| !there.contains(id))
            .cloned()
            .collect()
    }
}
