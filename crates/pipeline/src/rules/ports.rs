//! What the rules need from Postgres.

use std::convert::Infallible;

use outbox_checkpoint::{Definition, Entry, Incident, Listing};
use outbox_event::{Digest, EventIds, Lsn, Position, Row};
use outbox_fault::Result;
use outbox_publisher::Detail;
use outbox_replication::Chunk;
use outbox_table::{
    Census, Due, IdSequence, Letter, Mark, Marked, Observation, Renumbering, Selection, Server,
    Settlement, SlotState,
};
use tokio::sync::watch;

use crate::Activity;

#[derive(Debug, Clone, Default)]
pub struct Facts {
    pub server: Server,
    /// The hosts and the database that the settings name.
    pub address: String,
    pub observed: Observation,
    /// The outbox as the settings and the table define it now.
    pub definition: Definition,
    /// These three are never asked for by a poller.
    pub slot: SlotState,
    pub timeline: Option<u32>,
    pub wal_end: Lsn,
    /// The publication bears this outbox's name.
    pub signed: bool,
    pub has_mark_column: bool,
    pub has_uuid_column: bool,
}

impl Facts {
    /// How much of a message it takes to tell it from another event. A uuid says it all.
    pub fn detail(&self) -> Detail {
        if self.has_uuid_column {
            Detail::Headers
        } else {
            Detail::Whole
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Writers {
    /// Their commit is in the WAL, and their rows are not yet visible.
    Committing,
    All,
}

/// Rows to look at, which need no snapshot in common with the slot.
#[derive(Debug, Clone, Copy)]
pub enum Rows<'a> {
    /// In this order.
    WithIds(&'a [String]),
    Selected(&'a Selection),
}

#[expect(async_fn_in_trait, reason = "the relay runs on one thread")]
pub trait Database: Ledger + Parking {
    async fn facts(&self) -> Result<Facts>;
    async fn observe(&self) -> Result<Observation>;
    async fn has_rows(&self) -> Result<bool>;
    async fn census(&self) -> Result<Census>;
    /// Those of `ids` that have a row, each with whether it is unmarked. This works during a table read too.
    async fn find_rows(&self, ids: &[String]) -> Result<Vec<(String, bool)>>;
    async fn id_sequence(&self) -> Result<Option<IdSequence>>;
    /// As [`outbox_table::Outbox::renumber_sql`].
    fn renumber_sql(&self, sequence: &str, renumbering: &Renumbering) -> String;

    /// Fails unless the publication covers the table. With `create`, one that is missing is created.
    async fn ensure_publication(&self, create: bool) -> Result<()>;
    /// Drops the slot if there is one, and gives the position of the new one.
    async fn create_slot(&self) -> Result<Lsn>;
    /// Returns once these of the transactions that have written to the table by now have ended.
    async fn await_writers(&self, which: Writers) -> Result<()>;

    /// Gives `take` the selected rows of one snapshot, less those that the slot will send after `wal_from`.
    /// Gives their number.
    async fn read_table(
        &self,
        selection: Selection,
        wal_from: Option<Position>,
        activity: &Activity,
        take: impl AsyncFnMut(Vec<Row>) -> Result<()>,
    ) -> Result<u64>;
    async fn read_rows(
        &self,
        rows: Rows<'_>,
        take: impl AsyncFnMut(Vec<Row>) -> Result<()>,
    ) -> Result<()>;
    /// Shows the slot's rows through the commit at `until`, or all, and leaves the slot where it is.
    async fn peek_slot(
        &self,
        until: Option<Lsn>,
        take: impl AsyncFnMut(Row) -> Result<()>,
    ) -> Result<()>;
    /// Pauses between two polls.
    async fn await_rows(&self) -> Result<()>;
    /// Gives `take` the slot's changes, and tells the slot what is `confirmed`. Fails if it is past `from`.
    async fn follow_wal(
        &self,
        from: Position,
        confirmed: watch::Receiver<Lsn>,
        take: impl AsyncFnMut(Chunk) -> Result<()>,
    ) -> Result<Infallible>;
    /// Waits a moment for the slot to show a confirmation.
    async fn await_confirmed(&self, lsn: Lsn) -> Result<()>;

    async fn mark_all(&self, at_micros: i64) -> Result<()>;
    /// As [`outbox_table::Outbox::unmark`].
    async fn unmark(&self, between: (i64, i64)) -> Result<()>;
}

/// What goes into one transaction with an entry.
#[derive(Debug, Default)]
pub struct Save {
    /// The number of the newest entry so far. If another relay has written one since, the save fails.
    pub follows: u64,
    /// The events that the entry lists.
    pub ids: EventIds,
    /// The rows to delete, or to mark: the nth with `marks_after_micros + n`.
    pub marks: Vec<Mark>,
    pub marks_after_micros: i64,
    /// To append to their queues, and those that leave theirs.
    pub letters: Vec<Letter>,
    pub settlement: Settlement,
    pub definition: Option<Definition>,
    pub incident: Option<Incident>,
    /// An incident whose repair is done, and how many events that published.
    pub repaired: Option<(u64, u64)>,
    /// Old entries are deleted, but none from this number on.
    pub prune_before: Option<u64>,
}

#[derive(Debug)]
pub struct Saved {
    pub entry: Entry,
    /// The transaction's commit lies before this. Zero for a poller.
    pub commit_lsn: Lsn,
}

/// The outbox's rows in the ledger.
#[expect(async_fn_in_trait, reason = "the relay runs on one thread")]
pub trait Ledger {
    /// The recorded definition and the newest entry. Fails unless the relay will be able to save.
    async fn load(&self) -> Result<Option<(Definition, Entry)>>;
    /// These three are as in [`outbox_checkpoint::Ledger`].
    async fn token(&self, number: u64) -> Result<Option<u64>>;
    async fn listings(&self) -> Result<Vec<Listing>>;
    async fn next_events(&self, after: u64, through: u64) -> Result<Option<(u64, EventIds)>>;

    /// `entry` is told what became of the marks, and the number of the incident. It gives the entry, which gets
    /// a new token here, or `None` to undo the transaction.
    async fn save(
        &self,
        save: Save,
        entry: impl FnOnce(Marked, Option<u64>) -> Result<Option<Entry>>,
    ) -> Result<Option<Saved>>;
}

/// The dead-letter table.
#[expect(async_fn_in_trait, reason = "the relay runs on one thread")]
pub trait Parking {
    async fn parked_keys(&self, found: impl FnMut(Digest)) -> Result<()>;
    /// Makes sure that a save can take these letters.
    async fn prepare_for(&self, letters: &[Letter]) -> Result<()>;
    /// The front of each queue that may move, with corrected rows where a retry was asked for.
    async fn due(&self) -> Result<Vec<Due>>;
    async fn reject(&self, place: i64, reason: &str) -> Result<()>;
    /// Those of `keys` that have no queue.
    async fn freed(&self, keys: &[Digest]) -> Result<Vec<Digest>>;
}
