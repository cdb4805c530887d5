//! The one queue between a source and delivery. Rows are routed as they come, so that the next round is
//! ready when the current one is acknowledged.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::HashSet;

use outbox_event::{Event, Row};
use outbox_fault::Result;
use outbox_router::{Identity, RouteError, Router};
use tokio::sync::Notify;

use super::acked::{AckedWork, Progress};
use super::stored::AlreadyStored;

/// A source waits once this much is queued. A round is the whole queue, so it is at most one chunk more.
const QUEUE_EVENTS: usize = 2048;
const QUEUE_BYTES: usize = 2 << 20;

pub(super) struct Item {
    pub row: Row,
    pub identity: Identity,
    /// Or why it can never be published as it is.
    pub event: Result<Event, String>,
    /// It went out once, before whatever is parked for its aggregate.
    pub published_before: bool,
}

impl Item {
    pub fn event_id(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.identity.id.as_deref().unwrap_or_default())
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

pub(super) struct Feed<'a> {
    pub router: RefCell<Router>,
    pub max_message_bytes: usize,
    pub stored: RefCell<AlreadyStored>,
    /// The letters that were released since the current poll began. If a lock kept one's row from being marked,
    /// that poll finds the row.
    pub released: RefCell<HashSet<String>>,
    acked: &'a AckedWork,
    queue: RefCell<Option<Round>>,
    in_flight: Cell<bool>,
    filled: Notify,
    drained: Notify,
}

impl<'a> Feed<'a> {
    pub fn new(
        router: Router,
        max_message_bytes: usize,
        stored: AlreadyStored,
        acked: &'a AckedWork,
    ) -> Self {
        Self {
            router: RefCell::new(router),
            max_message_bytes,
            stored: RefCell::new(stored),
            released: RefCell::default(),
            acked,
            queue: RefCell::default(),
            in_flight: Cell::new(false),
            filled: Notify::new(),
            drained: Notify::new(),
        }
    }

    /// Queues items that keep `size_bytes` alive. Waits while the queue is full.
    pub async fn push(&self, items: Vec<Item>, progress: Progress, size_bytes: usize) {
        self.append(|round| {
            match round.items.is_empty() {
                true => round.items = items,
                false => round.items.extend(items),
            }
            round.progress.extend(progress);
            round.size_bytes += size_bytes;
        });
        self.await_room().await;
    }

    pub fn catch_up(&self) {
        self.append(|round| round.caught_up = true);
    }

    /// Returns when everything queued so far is delivered, marked and in the ledger.
    pub async fn settle(&self) {
        while self.in_flight.get() || self.queue.borrow().is_some() {
            self.drained.notified().await;
        }
        self.acked.save().await;
    }

    pub fn route(&self, row: Row) -> Result<Item> {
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

    /// For an event from the WAL whose id another event has had. The position makes it unique, and never changes.
    pub fn route_with_position_in_id(&self, item: Item) -> Result<Item> {
        let position = item
            .row
            .commit
            .map(|commit| commit.position)
            .unwrap_or_default();
        let (id, mut row) = (format!("{}-{position}", item.event_id()), item.row);
        let column = self.router.borrow_mut().id_column(&row)?;
        row.values[column] = Some(id.into());
        self.route(row)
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
    pub fn try_take(&self) -> Option<Round> {
        let round = self.queue.take()?;
        self.in_flight.set(true);
        self.drained.notify_one();
        Some(round)
    }

    pub async fn filled(&self) {
        while self.queue.borrow().is_none() {
            self.filled.notified().await;
        }
    }

    pub fn done(&self) {
        self.in_flight.set(false);
        self.drained.notify_one();
    }
}
