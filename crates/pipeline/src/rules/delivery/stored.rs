//! The events that an earlier session stored and did not get to record.

use std::collections::{BTreeMap, HashMap};

use outbox_checkpoint::UsedIds;
use outbox_event::{Digest, Position, Row, header, integer_id};
use outbox_fault::Result;
use outbox_publisher::{Detail, Stored, Stream};
use outbox_router::Router;

/// More than a crash leaves. Only a `recover` reads back so many.
const MAX_KEPT_FOR_LETTERS: usize = 100_000;

/// They will come from the source again, and are then passed over. This does not depend on the stream's
/// duplicate window, so it holds however long the outage was.
#[derive(Default)]
pub struct AlreadyStored {
    /// By the digest of the message id.
    messages: HashMap<Digest, StoredEvent>,
    /// By their sequence, with the id if that is an integer.
    unmet: BTreeMap<u64, Option<i64>>,
    /// The ids of those that never came, since their rows are gone.
    pub(super) gone: UsedIds,
}

#[derive(Clone, Copy)]
pub(super) struct StoredEvent {
    sequence: u64,
    /// Zero for an event from the table.
    pub position: Position,
    pub content: Digest,
}

/// What tells a message from another event with its id.
pub fn content_of_message(router: &Router, message: &Stored) -> Digest {
    router.content(
        message.header(header::KEY).unwrap_or_default(),
        &message.body,
    )
}

/// A row's event id, and its content unless it cannot be routed.
pub fn content_of_row(router: &mut Router, row: &Row) -> Result<(String, Option<Digest>)> {
    let id = router.identify(row)?.id.unwrap_or_default();
    let event = router.route(row).ok();
    let content = event.map(|event| router.content(event.key(), &event.body));
    Ok((String::from_utf8_lossy(&id).into_owned(), content))
}

impl AlreadyStored {
    pub async fn read_back(
        stream: &impl Stream,
        router: &Router,
        after: u64,
        detail: Detail,
    ) -> Result<Self> {
        let (mut messages, mut unmet) = (HashMap::new(), BTreeMap::new());
        let found = |message: &Stored| {
            let event = StoredEvent {
                sequence: message.sequence,
                position: message.position().unwrap_or_default(),
                content: content_of_message(router, message),
            };
            if let Some(first_copy) = messages.insert(message.message_id(), event) {
                unmet.remove(&first_copy.sequence);
            }
            unmet.insert(event.sequence, integer_id(message.event_id().as_bytes()));
        };
        stream.read_back(after, detail, found).await?;
        Ok(Self {
            messages,
            unmet,
            gone: UsedIds::default(),
        })
    }

    pub(super) fn find(&self, message_id: &str) -> Option<StoredEvent> {
        if self.messages.is_empty() {
            return None;
        }
        self.messages.get(&Digest::of(message_id)).copied()
    }

    /// The source has brought all that it had. Only a dead letter may still be one of these.
    pub(super) fn stop_awaiting(&mut self, has_letters: bool) {
        std::mem::take(&mut self.unmet)
            .into_values()
            .flatten()
            .for_each(|id| self.gone.insert(id));
        if !has_letters || self.messages.len() > MAX_KEPT_FOR_LETTERS {
            self.messages = HashMap::new();
        }
    }

    /// The event's sequence, if it is stored.
    pub(super) fn meet(&mut self, message_id: &str) -> Option<u64> {
        let sequence = self.find(message_id)?.sequence;
        self.unmet.remove(&sequence);
        Some(sequence)
    }

    /// The next read-back must start early enough to find again those that have not come yet.
    pub(super) fn read_back_after(&self, last_sequence: u64) -> u64 {
        self.unmet
            .first_key_value()
            .map_or(last_sequence, |(first, _)| last_sequence.min(first - 1))
    }
}
