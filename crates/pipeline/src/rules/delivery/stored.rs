//! The events that an earlier session stored and did not get to record.

use std::collections::{BTreeSet, HashMap};

use outbox_event::{Digest, Position};
use outbox_fault::Result;
use outbox_publisher::{Detail, Stored, Stream};

/// They will come from the source again, and are then passed over. This does not depend on the stream's
/// duplicate window, so it holds however long the outage was.
#[derive(Default)]
pub struct AlreadyStored {
    /// By the digest of the message id.
    messages: HashMap<Digest, (u64, Position)>,
    unmet: BTreeSet<u64>,
}

impl AlreadyStored {
    pub async fn read_back(stream: &impl Stream, after: u64) -> Result<Self> {
        let mut messages = HashMap::new();
        let found = |message: &Stored| {
            let position = message.position().unwrap_or_default();
            messages.insert(message.message_id(), (message.sequence, position));
        };
        stream.read_back(after, Detail::Headers, found).await?;
        let unmet = messages.values().map(|&(sequence, _)| sequence).collect();
        Ok(Self { messages, unmet })
    }

    /// Where the stored event with this message id was in the WAL. Zero for one from the table.
    pub(super) fn position(&self, message_id: &str) -> Option<Position> {
        if self.messages.is_empty() {
            return None;
        }
        Some(self.messages.get(&Digest::of(message_id))?.1)
    }

    /// The event's sequence, if it is stored.
    pub(super) fn meet(&mut self, message_id: &str) -> Option<u64> {
        if self.messages.is_empty() {
            return None;
        }
        let &(sequence, _) = self.messages.get(&Digest::of(message_id))?;
        self.unmet.remove(&sequence);
        Some(sequence)
    }

    /// The next read-back must start early enough to find again those that have not come yet.
    pub(super) fn read_back_after(&self, last_sequence: u64) -> u64 {
        self.unmet
            .first()
            .map_or(last_sequence, |first| last_sequence.min(first - 1))
    }
}
