//! What the rules for order and recovery need from a broker. A simulation stands in for it in tests.

use outbox_event::{Digest, Event};
use outbox_fault::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StreamState {
    pub last_sequence: u64,
    /// The lower of the server's and the stream's limit, headers included.
    pub max_message_bytes: usize,
    pub fast_batches: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ack {
    /// Zero when nothing was stored: a batch of duplicates only, or an ack that cannot be trusted.
    pub sequence: u64,
    pub duplicate: bool,
}

/// What a stream holds at one sequence.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Occupant {
    /// A message of this outbox, by the digest of its `Nats-Msg-Id`.
    Ours(Digest),
    Foreign(Digest),
    /// Nothing any more: it aged out, or was purged or consumed.
    Removed,
    /// The stream has not come that far.
    Unwritten,
}

#[expect(async_fn_in_trait, reason = "the relay runs on one thread")]
pub trait Stream {
    /// `None` when the stream does not exist.
    async fn state(&self) -> Result<Option<StreamState>>;

    async fn create(&self) -> Result<StreamState>;

    async fn occupant(&self, sequence: u64) -> Result<Occupant>;

    /// Reports this outbox's messages after a sequence, replays left out.
    async fn read_back(&self, after: u64, found: impl FnMut(Digest, u64)) -> Result<()>;

    /// Sends a fast batch. The server stores a prefix of it, and `Ok` means all of it.
    async fn send_batch(&self, events: &[&Event]) -> Result<Ack>;

    /// Adds to a fast batch that stays open. Nothing is known to be stored until it ends.
    async fn extend_batch(&self, events: &[&Event]) -> Result<()>;

    /// Ends that batch, with an ack as for `send_batch`.
    async fn end_batch(&self) -> Result<Ack>;

    /// Sends events that may be stored in any order, or only in part. Gives an ack for each.
    async fn send_wave(&self, events: &[&Event]) -> Result<Vec<Ack>>;
}

pub(crate) fn size_bytes(events: &[&Event]) -> usize {
    events.iter().map(|event| event.size_bytes()).sum()
}
