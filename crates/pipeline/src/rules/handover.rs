//! What delivery passes to the keeper. Only acknowledged work gets in here.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use outbox_checkpoint::Record;
use outbox_event::{Lsn, Position};
use outbox_table::{Mark, Settlement};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

/// The keeper starts without waiting for its timer once this many events are unsaved.
const EAGER_EVENTS: usize = 8192;
/// Delivery waits for the keeper at this many, which bounds both memory and a read-back.
const MAX_UNSAVED_EVENTS: usize = 40_000;
/// A relay that last wrote the record longer ago than this may have been replaced.
const LEASE: Duration = Duration::from_secs(2);

/// How far a source has come.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Progress {
    pub last_event: Option<Position>,
    /// A commit's end or a keepalive's position.
    pub boundary: Lsn,
    pub table_read_done: bool,
}

impl Progress {
    pub fn extend(&mut self, later: Self) {
        self.last_event = later.last_event.or(self.last_event);
        self.boundary = self.boundary.max(later.boundary);
        self.table_read_done |= later.table_read_done;
    }

    pub fn position(&self) -> Position {
        Position::before(self.boundary).max(self.last_event.unwrap_or_default())
    }

    /// `None` for a table read.
    pub fn lsn(&self) -> Option<u64> {
        Some(self.position().lsn.0).filter(|&lsn| lsn > 0)
    }
}

#[derive(Debug, Default)]
pub(super) struct Unsaved {
    pub events: usize,
    pub marks: Vec<Mark>,
    pub highest_id: i64,
    /// The highest sequence among the events, or zero.
    pub sequence: u64,
    pub settlement: Settlement,
    pub progress: Progress,
    pub read_back_after: Option<u64>,
    pub diverged: bool,
}

pub(super) struct Handover {
    unsaved: RefCell<Unsaved>,
    /// Numbers the keeper's turns: the last that began, the last that somebody waits for, the last that ended.
    begun: Cell<u64>,
    wanted: Cell<u64>,
    ended: watch::Sender<u64>,
    urgent: Notify,
    renewed: Cell<Option<Instant>>,
    owed_ids: RefCell<Vec<String>>,
    confirmed: watch::Sender<Lsn>,
}

impl Handover {
    pub fn new(record: &Record, slot: Lsn) -> Self {
        Self {
            unsaved: RefCell::default(),
            begun: Cell::new(0),
            wanted: Cell::new(0),
            ended: watch::Sender::new(0),
            urgent: Notify::new(),
            renewed: Cell::new(None),
            owed_ids: RefCell::new(owed_ids(record)),
            confirmed: watch::Sender::new(slot),
        }
    }

    pub fn add(&self, add: impl FnOnce(&mut Unsaved)) {
        let mut unsaved = self.unsaved.borrow_mut();
        add(&mut unsaved);
        if unsaved.events >= EAGER_EVENTS {
            self.urgent.notify_one();
        }
    }

    pub fn advance(&self, progress: Progress, read_back_after: Option<u64>) {
        self.add(|unsaved| {
            unsaved.progress.extend(progress);
            unsaved.read_back_after = read_back_after.or(unsaved.read_back_after);
        });
    }

    /// Returns when everything added so far is handed off and recorded.
    pub async fn save(&self) {
        let turn = self.begun.get() + 1;
        self.wanted.set(turn);
        self.urgent.notify_one();
        self.ended
            .subscribe()
            .wait_for(|&ended| ended >= turn)
            .await
            .ok();
    }

    pub async fn note_divergence(&self) {
        self.add(|unsaved| unsaved.diverged = true);
        self.save().await;
    }

    /// Returns when delivery may send: the keeper is near enough, and the record was ours a moment ago.
    pub async fn clearance(&self) {
        while !self.holds_lease() {
            self.save().await;
        }
        if self.is_full(0) {
            // The keeper takes its next batch as this turn ends.
            self.ended.subscribe().changed().await.ok();
        }
    }

    /// Whether `clearance` would return at once, even with so many more events.
    pub fn is_clear(&self, more_events: usize) -> bool {
        self.holds_lease() && !self.is_full(more_events)
    }

    fn holds_lease(&self) -> bool {
        let renewed = self.renewed.get();
        renewed.is_some_and(|renewed| renewed.elapsed() <= LEASE)
    }

    fn is_full(&self, more_events: usize) -> bool {
        self.unsaved.borrow().events + more_events >= MAX_UNSAVED_EVENTS
    }

    pub fn owed_ids(&self) -> Vec<String> {
        self.owed_ids.borrow().clone()
    }

    pub fn confirmed(&self) -> watch::Receiver<Lsn> {
        self.confirmed.subscribe()
    }

    pub fn confirmed_lsn(&self) -> Lsn {
        *self.confirmed.borrow()
    }

    /// Returns when the keeper should not wait for its timer.
    pub async fn urgency(&self) {
        while self.wanted.get() <= self.begun.get() && self.unsaved.borrow().events < EAGER_EVENTS {
            self.urgent.notified().await;
        }
    }

    pub fn has_events(&self) -> bool {
        self.unsaved.borrow().events > 0
    }

    pub fn begin_turn(&self) -> Unsaved {
        self.begun.set(self.begun.get() + 1);
        self.unsaved.take()
    }

    /// `record` is written, by a request that left at `sent`.
    pub fn end_turn(&self, record: &Record, boundary: Lsn, sent: Instant) {
        self.renewed.set(Some(sent));
        self.owed_ids.replace(owed_ids(record));
        if boundary > self.confirmed_lsn() {
            self.confirmed.send_replace(boundary);
        }
        self.ended.send_replace(self.begun.get());
    }
}

fn owed_ids(record: &Record) -> Vec<String> {
    record
        .owed_marks
        .iter()
        .map(|mark| mark.event_id.clone())
        .collect()
}
