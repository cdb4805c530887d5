//! What the rules for order and recovery need from a broker. A simulation stands in for it in tests.

use outbox_event::{Digest, Event};
use outbox_fault::Result;
use serde::{Deserialize, Serialize};

use crate::{Detail, Stored};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct StreamState {
    pub first_sequence: u64,
    pub last_sequence: u64,
    /// Only its limits and its operator remove messages, and no consumer does.
    pub keeps_messages: bool,
    /// Changes when the server that has the stream restarts.
    pub server_run: Digest,
    /// The lower of the server's and the stream's limit, headers included.
    pub max_message_bytes: usize,
    pub fast_batches: bool,
    /// The server reports a batch's progress after so many messages at the latest.
    pub max_flow_messages: usize,
    /// Older servers may remember the id of a message that they refuse for its expected sequence, and pass
    /// the header on to mirrors, which then refuse the message too.
    pub may_expect_sequence: bool,
}

impl StreamState {
    /// Whether messages after `sequence` may have been removed.
    pub fn may_lack_some_after(&self, sequence: u64) -> bool {
        !self.keeps_messages || self.first_sequence > sequence + 1
    }
}

/// The newest message that the stream has acknowledged to an outbox. The ledger stores this.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastMessage {
    pub sequence: u64,
    /// Of its `Nats-Msg-Id`.
    pub id: Digest,
    /// The run of the server in which the stream last had it. `None` once it was removed on purpose.
    pub server_run: Option<Digest>,
}

impl LastMessage {
    /// `None` if the stream has lost the message. Otherwise the message as it is to be remembered from now on.
    pub async fn look_up(self, stream: &impl Stream) -> Result<Option<Self>> {
        Ok(match stream.occupant(self.sequence).await? {
            Occupant::Ours(id) | Occupant::Foreign(id) if id == self.id => Some(self),
            Occupant::Removed(state) => self.removed_from(state),
            _ => None,
        })
    }

    /// For a message that was found not to be lost, after the stream was in `state`.
    pub fn seen_in(self, state: &StreamState) -> Self {
        Self {
            server_run: self.server_run.and(Some(state.server_run)),
            ..self
        }
    }

    /// Limits take the oldest messages. A newer one goes by a deletion, or when a server restarts without its
    /// last block and yet remembers its last sequence.
    fn removed_from(self, state: StreamState) -> Option<Self> {
        if !state.keeps_messages || state.first_sequence >= self.sequence {
            return Some(self);
        }
        let same_run = self.server_run.is_none_or(|run| run == state.server_run);
        same_run.then_some(Self {
            server_run: None,
            ..self
        })
    }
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
    Removed(StreamState),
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
    async fn read_back(&self, after: u64, detail: Detail, found: impl FnMut(&Stored))
    -> Result<()>;

    /// Sends a fast batch. The server stores a prefix of it, and `Ok` means all of it.
    async fn send_batch(&self, events: &[&Event]) -> Result<Ack>;

    /// Adds to a fast batch that stays open. Nothing is known to be stored until it ends, but a refusal of
    /// its very first message shows in the call that sends it.
    async fn extend_batch(&self, events: &[&Event]) -> Result<()>;

    /// Ends that batch, with an ack as for `send_batch`.
    async fn end_batch(&self) -> Result<Ack>;

    /// Sends events that may be stored in any order, or only in part. Gives an ack for each.
    async fn send_wave(&self, events: &[&Event]) -> Result<Vec<Ack>>;
}

/// After how many of these events the server is asked to report a batch's progress.
pub(crate) fn flow_messages(events: &[&Event], at_most: usize) -> usize {
    const FLOW_BYTES: usize = 512 << 10;
    (FLOW_BYTES * events.len() / size_bytes(events)).clamp(1, at_most)
}

pub(crate) fn size_bytes(events: &[&Event]) -> usize {
    events.iter().map(|event| event.size_bytes()).sum()
}
