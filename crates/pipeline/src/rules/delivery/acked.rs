//! What delivery passes to the checkpointer. Only acknowledged work gets in here.

use std::cell::{Cell, Ref, RefCell};
use std::time::Duration;

use outbox_checkpoint::{Entry, ReusedIds, UsedIds};
use outbox_event::{EventIds, Lsn, Position};
use outbox_publisher::LastMessage;
use outbox_table::{Letter, Mark, Settlement};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

/// The checkpointer starts without waiting for its timer once this many events are unsaved.
const EAGER_EVENTS: usize = 8192;
/// Delivery waits for the checkpointer at this many, which bounds both memory and a read-back.
const MAX_UNSAVED_EVENTS: usize = 40_000;
/// A relay that last wrote the checkpoint longer ago than this may have been replaced.
const LEASE: Duration = Duration::from_secs(2);

/// How far a source has come.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Progress {
    pub last_event: Option<Position>,
    /// A commit's end or a keepalive's position.
    pub boundary: Lsn,
    /// The events to send again and the table read have all been given.
    pub repair_done: bool,
    /// An insert had a mark, and was new all the same.
    pub row_arrived_marked: bool,
}

impl Progress {
    pub fn extend(&mut self, later: Self) {
        self.last_event = later.last_event.or(self.last_event);
        self.boundary = self.boundary.max(later.boundary);
        self.repair_done |= later.repair_done;
        self.row_arrived_marked |= later.row_arrived_marked;
    }

    pub fn position(&self) -> Position {
        Position::before(self.boundary).max(self.last_event.unwrap_or_default())
    }

    /// `None` for a table read.
    pub fn lsn(&self) -> Option<u64> {
        Some(self.position().lsn.0).filter(|&lsn| lsn > 0)
    }
}

/// Events that were sent, or found in the stream.
#[derive(Debug, Default)]
pub(super) struct Events {
    pub ids: EventIds,
    /// Those that the stream did not hold yet.
    pub published: usize,
    pub marks: Vec<Mark>,
}

impl Events {
    pub fn append(&mut self, later: Self) {
        self.ids.append(&later.ids);
        self.published += later.published;
        self.marks.extend(later.marks);
    }
}

#[derive(Debug, Default)]
pub(super) struct Unsaved {
    pub events: Events,
    pub last_message: Option<LastMessage>,
    pub settlement: Settlement,
    pub letters: Vec<Letter>,
    /// Of events that the read-back found, and whose rows are gone.
    pub unmet_ids: UsedIds,
    pub progress: Progress,
    pub read_back_after: Option<u64>,
    pub reused_ids: Option<ReusedIds>,
    /// Somebody waits for the position to be in the ledger, even if nothing else has changed.
    pub is_awaited: bool,
}

pub(super) struct AckedWork {
    unsaved: RefCell<Unsaved>,
    /// Numbers the checkpointer's turns: the last that began, the last that somebody waits for, the last that
    /// ended.
    begun: Cell<u64>,
    wanted: Cell<u64>,
    ended: watch::Sender<u64>,
    urgent: Notify,
    renewed: Cell<Option<Instant>>,
    entry: RefCell<Entry>,
    confirmed: watch::Sender<Lsn>,
}

impl AckedWork {
    pub fn new(entry: Entry, slot: Lsn) -> Self {
        Self {
            unsaved: RefCell::default(),
            begun: Cell::new(0),
            wanted: Cell::new(0),
            ended: watch::Sender::new(0),
            urgent: Notify::new(),
            renewed: Cell::new(None),
            entry: RefCell::new(entry),
            confirmed: watch::Sender::new(slot),
        }
    }

    pub fn add(&self, add: impl FnOnce(&mut Unsaved)) {
        add(&mut self.unsaved.borrow_mut());
        if self.events() >= EAGER_EVENTS {
            self.urgent.notify_one();
        }
    }

    /// Returns when everything added so far is marked and in the ledger.
    pub async fn save(&self) {
        self.add(|unsaved| unsaved.is_awaited = true);
        self.await_turn().await;
    }

    /// As `save`, but for a position that only other WAL has moved.
    pub async fn await_turn(&self) {
        let turn = self.begun.get() + 1;
        self.wanted.set(turn);
        self.urgent.notify_one();
        self.ended
            .subscribe()
            .wait_for(|&ended| ended >= turn)
            .await
            .ok();
    }

    /// Returns when the checkpointer is near enough, and the checkpoint was ours a moment ago.
    pub async fn wait_until_may_send(&self) {
        while !self.holds_lease() {
            self.await_turn().await;
        }
        if self.is_full(0) {
            // The checkpointer takes its next batch as this turn ends.
            self.ended.subscribe().changed().await.ok();
        }
    }

    /// Whether `wait_until_may_send` would return at once, even with so many more events.
    pub fn may_send(&self, more_events: usize) -> bool {
        self.holds_lease() && !self.is_full(more_events)
    }

    fn holds_lease(&self) -> bool {
        let renewed = self.renewed.get();
        renewed.is_some_and(|renewed| renewed.elapsed() <= LEASE)
    }

    fn is_full(&self, more_events: usize) -> bool {
        self.events() + more_events >= MAX_UNSAVED_EVENTS
    }

    pub fn events(&self) -> usize {
        self.unsaved.borrow().events.ids.len()
    }

    /// The ledger's newest entry.
    pub fn entry(&self) -> Ref<'_, Entry> {
        self.entry.borrow()
    }

    pub fn set_entry(&self, entry: Entry) {
        self.entry.replace(entry);
    }

    /// The position that the slot may be told.
    pub fn confirmed(&self) -> watch::Receiver<Lsn> {
        self.confirmed.subscribe()
    }

    pub fn confirm(&self, lsn: Lsn) {
        if lsn > *self.confirmed.borrow() {
            self.confirmed.send_replace(lsn);
        }
    }

    /// Returns when the checkpointer should not wait for its timer.
    pub async fn urgency(&self) {
        while self.wanted.get() <= self.begun.get() && self.events() < EAGER_EVENTS {
            self.urgent.notified().await;
        }
    }

    pub fn begin_turn(&self) -> Unsaved {
        self.begun.set(self.begun.get() + 1);
        self.unsaved.take()
    }

    /// The checkpoint is written, by a request that left at `sent`.
    pub fn end_turn(&self, sent: Instant) {
        self.renewed.set(Some(sent));
        self.ended.send_replace(self.begun.get());
    }
}
