//! The one queue between a source and delivery. It routes rows as they come, so that the next round is
//! ready when the current one is acknowledged.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};

use outbox_checkpoint::Resume;
use outbox_event::{Event, Lsn, Position, Row};
use outbox_fault::{Fault, Result};
use outbox_replication::Chunk;
use outbox_router::{Identity, RouteError, Router};
use tokio::sync::{Notify, watch};

use super::handover::{Handover, Progress};
use crate::Activity;

/// A source waits once this much is queued. A round is the whole queue, so it is at most one chunk more.
const QUEUE_EVENTS: usize = 2048;
const QUEUE_BYTES: usize = 2 << 20;

pub(super) struct Item {
    pub row: Row,
    pub identity: Identity,
    /// Or why it can never be published as it is.
    pub event: Result<Event, String>,
    /// It has a mark, so it went out once, before whatever is parked for its aggregate.
    pub published_before: bool,
}

impl Item {
    pub fn event_id(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.identity.id.as_deref().unwrap_or_default())
    }

    pub fn integer_id(&self) -> Option<i64> {
        str::from_utf8(self.identity.id.as_deref()?)
            .ok()?
            .parse()
            .ok()
    }
}

#[derive(Default)]
pub(super) struct Round {
    pub items: Vec<Item>,
    /// Holds once all the items are acknowledged or parked.
    pub progress: Progress,
    /// The source has given everything that it had when the session began.
    pub caught_up: bool,
    size_bytes: usize,
}

pub struct Feed<'a> {
    pub activity: &'a Activity,
    router: RefCell<Router>,
    pub(super) max_message_bytes: usize,
    resume: RefCell<Resume>,
    wal_end_at_start: Lsn,
    handover: &'a Handover,
    queue: RefCell<Option<Round>>,
    in_flight: Cell<bool>,
    caught_up: Cell<bool>,
    filled: Notify,
    drained: Notify,
}

impl<'a> Feed<'a> {
    pub(super) fn new(
        router: Router,
        max_message_bytes: usize,
        resume: Resume,
        wal_end_at_start: Lsn,
        handover: &'a Handover,
        activity: &'a Activity,
    ) -> Self {
        Self {
            activity,
            router: RefCell::new(router),
            max_message_bytes,
            resume: RefCell::new(resume),
            wal_end_at_start,
            handover,
            queue: RefCell::default(),
            in_flight: Cell::new(false),
            caught_up: Cell::new(false),
            filled: Notify::new(),
            drained: Notify::new(),
        }
    }

    /// The position that the slot may be told.
    pub fn confirmed(&self) -> watch::Receiver<Lsn> {
        self.handover.confirmed()
    }

    /// The event id of a row, as its text.
    pub fn event_id(&self, row: &Row) -> Result<Option<String>> {
        let id = self.router.borrow_mut().identify(row)?.id;
        Ok(id.map(|id| String::from_utf8_lossy(&id).into_owned()))
    }

    /// Queues what the slot sent, less what the checkpoint has passed. Waits while the queue is full.
    pub async fn wal(&self, chunk: Chunk) -> Result<()> {
        self.append(|round| {
            let mut resume = self.resume.borrow_mut();
            round.items.reserve(chunk.rows.len());
            for row in chunk.rows {
                let position = row.commit.map(|commit| commit.position).unwrap_or_default();
                if resume.is_new(position)? {
                    round.items.push(self.route(row)?);
                    round.progress.last_event = Some(position);
                }
            }
            if let Some(boundary) = chunk.boundary {
                resume.reach(Position::before(boundary))?;
                round.progress.boundary = round.progress.boundary.max(boundary);
                round.caught_up |= boundary >= self.wal_end_at_start;
            }
            round.size_bytes += chunk.size_bytes;
            self.activity.received_lsn.set(round.progress.lsn());
            Ok::<_, Fault>(())
        })?;
        self.await_room().await;
        Ok(())
    }

    /// Queues rows of a table read. Waits while the queue is full.
    pub async fn rows(&self, rows: Vec<Row>) -> Result<()> {
        let mark = self.router.borrow().roles().published_at;
        self.append(|round| {
            for row in rows {
                round.size_bytes += row.size_bytes();
                let published_before =
                    mark.is_some_and(|mark| matches!(row.values.get(mark), Some(Some(_))));
                let item = self.route(row)?;
                if item.identity.id.is_none() {
                    return Err(Fault::Unsuitable {
                        problem: "a waiting row has no event id, so it cannot be told from another"
                            .into(),
                        fix: "Give it one, and make the column NOT NULL.".into(),
                    });
                }
                round.items.push(Item {
                    published_before,
                    ..item
                });
            }
            Ok(())
        })?;
        self.await_room().await;
        Ok(())
    }

    pub(super) fn finish_table_read(&self) {
        self.append(|round| round.progress.table_read_done = true);
    }

    pub(super) fn catch_up(&self) {
        if !self.caught_up.replace(true) {
            self.append(|round| round.caught_up = true);
        }
    }

    /// Returns when everything queued so far is delivered, handed off and recorded.
    pub(super) async fn settle(&self) {
        while self.in_flight.get() || self.queue.borrow().is_some() {
            self.drained.notified().await;
        }
        self.handover.save().await;
    }

    pub(super) fn route(&self, row: Row) -> Result<Item> {
        let mut router = self.router.borrow_mut();
        let limit = self.max_message_bytes;
        let event = match router.route(&row) {
            Ok(event) if event.size_bytes() > limit => Err(format!(
                "the message has {} bytes with its headers, and NATS takes at most {limit} \
                 (max_payload, or the stream's max_msg_size)",
                event.size_bytes()
            )),
            Ok(event) => Ok(event),
            Err(RouteError::Unroutable(reason)) => match row.defect() {
                Some(defect) if row.oversize_bytes.is_none() => {
                    Err(String::from_utf8_lossy(defect).into_owned())
                }
                _ => Err(reason),
            },
            Err(RouteError::MissingColumn(missing)) => return Err(missing.into()),
        };
        Ok(Item {
            identity: router.identify(&row)?,
            row,
            event,
            published_before: false,
        })
    }

    fn append<T>(&self, add: impl FnOnce(&mut Round) -> T) -> T {
        self.filled.notify_one();
        add(self.queue.borrow_mut().get_or_insert_default())
    }

    async fn await_room(&self) {
        let is_full =
            |round: &Round| round.items.len() >= QUEUE_EVENTS || round.size_bytes >= QUEUE_BYTES;
        while self.queue.borrow().as_ref().is_some_and(is_full) {
            self.drained.notified().await;
        }
    }

    /// Whatever is ready now. Call `done` when it has been dealt with.
    pub(super) fn try_take(&self) -> Option<Round> {
        let round = self.queue.take()?;
        self.in_flight.set(true);
        self.drained.notify_one();
        Some(round)
    }

    pub(super) async fn filled(&self) {
        while self.queue.borrow().is_none() {
            self.filled.notified().await;
        }
    }

    pub(super) fn done(&self) {
        self.in_flight.set(false);
        self.drained.notify_one();
    }
}
