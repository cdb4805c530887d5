//! The rule for order: one fast batch at a time, or one wave.

use std::collections::HashMap;

use outbox_event::{Digest, Event, header};
use outbox_fault::{Fault, Result};

use crate::stream::{Ack, LastMessage, Occupant, Stream, StreamState, flow_messages, size_bytes};

/// A batch's flow control counts messages. So a round starts a new one if its events are this many times larger.
const SIZE_JUMP: usize = 2;

/// After an error nothing is known about what was sent: drop the publisher, and read the stream back.
pub struct Publisher<'a, S> {
    stream: &'a S,
    state: StreamState,
    /// The last batch met no duplicate. An open batch keeps no events, so it could not settle one.
    may_leave_open: bool,
    open: Option<OpenBatch>,
    last_message: Option<LastMessage>,
    /// The last ack showed messages of other publishers, so the stream's end is not known.
    is_shared: bool,
}

struct OpenBatch {
    events: usize,
    /// The mean in its first round.
    event_bytes: usize,
    last_id: Digest,
}

impl<'a, S: Stream> Publisher<'a, S> {
    /// Nothing is sent to a stream that has lost `last_message`, where it would overtake what was lost.
    pub fn new(stream: &'a S, state: StreamState, last_message: Option<LastMessage>) -> Self {
        Self {
            stream,
            state,
            may_leave_open: false,
            open: None,
            last_message,
            is_shared: last_message.is_some_and(|last| last.sequence < state.last_sequence),
        }
    }

    /// Sends a round, keeping the order within each key. Only `finish` shows that it is stored.
    /// `wait_until_may_send` is awaited before each send.
    pub async fn send(
        &mut self,
        events: &[&Event],
        wait_until_may_send: impl AsyncFn(),
    ) -> Result<()> {
        let Some(last) = events.last() else {
            return Ok(());
        };
        let event_bytes = size_bytes(events) / events.len();
        let fits = |open: &&mut OpenBatch| event_bytes <= SIZE_JUMP * open.event_bytes;
        if let Some(open) = self.open.as_mut().filter(fits) {
            wait_until_may_send().await;
            open.events += events.len();
            open.last_id = Digest::of(last.message_id());
            return self.stream.extend_batch(events).await;
        }
        self.finish().await?;
        if let Some(first) = self.expecting_last_sequence(events) {
            let events = Vec::from_iter([&first].into_iter().chain(events[1..].iter().copied()));
            wait_until_may_send().await;
            match self.start(&events, async || {}).await {
                Err(Fault::StreamMoved) => self.is_shared = true,
                Ok(Started::MetDuplicates) => {}
                other => return other.map(drop),
            }
        }
        wait_until_may_send().await;
        self.check_last_message().await?;
        if self.start(events, &wait_until_may_send).await? == Started::MetDuplicates {
            self.send_waves(events, wait_until_may_send).await?;
        }
        Ok(())
    }

    /// The round's first event, stating where the stream ends. If it ends elsewhere, the server stores
    /// nothing of a batch. The messages of a wave are independent, so it would store the rest of those.
    fn expecting_last_sequence(&self, events: &[&Event]) -> Option<Event> {
        let last = self.last_message?;
        let stops_all = self.state.fast_batches || events.len() == 1;
        if !self.state.may_expect_sequence || self.is_shared || !stops_all {
            return None;
        }
        let mut first = events[0].clone();
        (first.headers).push(header::EXPECTED_LAST_SEQUENCE, &last.sequence.to_string());
        let fits = first.size_bytes() <= self.state.max_message_bytes
            && first.headers.size_bytes() <= usize::from(u16::MAX);
        fits.then_some(first)
    }

    /// Looks at an idle stream. Fails if it is gone or went back.
    pub async fn follow_stream(&mut self) -> Result<()> {
        let state = self.stream.state().await?;
        let state = state.filter(|state| state.last_sequence >= self.state.last_sequence);
        let state =
            state.ok_or_else(|| Fault::Unconfirmed("the stream is gone, or went back".into()))?;
        self.check_last_message().await?;
        self.last_message = self.last_message.map(|last| last.seen_in(&state));
        self.is_shared |= state.last_sequence > self.state.last_sequence;
        (self.state.last_sequence, self.state.server_run) = (state.last_sequence, state.server_run);
        Ok(())
    }

    pub fn last_message(&self) -> Option<LastMessage> {
        self.last_message
    }

    /// The highest sequence that the stream is known to have reached.
    pub fn last_sequence(&self) -> u64 {
        self.state.last_sequence
    }

    /// Fails if the stream has lost the last message that it acknowledged.
    async fn check_last_message(&mut self) -> Result<()> {
        if let Some(last) = self.last_message {
            let found = last.look_up(self.stream).await?;
            self.last_message = Some(found.ok_or(Fault::StreamMoved)?);
        }
        Ok(())
    }

    async fn start(
        &mut self,
        events: &[&Event],
        wait_until_may_send: impl AsyncFn(),
    ) -> Result<Started> {
        // A lone event has no order to keep, and costs the server less as a plain publish.
        if !self.state.fast_batches || events.len() == 1 {
            self.send_waves(events, wait_until_may_send).await?;
            return Ok(Started::Well);
        }
        let batch = OpenBatch {
            events: events.len(),
            event_bytes: size_bytes(events) / events.len(),
            last_id: Digest::of(events[events.len() - 1].message_id()),
        };
        wait_until_may_send().await;
        // Only a report shows that an open batch was not refused, and its last event is held back to end it.
        let flow = flow_messages(events, self.state.max_flow_messages);
        if self.may_leave_open && events.len() > flow + 1 {
            self.stream.extend_batch(events).await?;
            self.open = Some(batch);
            return Ok(Started::Well);
        }
        let ack = self.stream.send_batch(events).await?;
        // A batch of duplicates names no sequence, and its originals may yet vanish. Single acks settle that.
        if ack.sequence == 0 || ack.duplicate {
            return Ok(Started::MetDuplicates);
        }
        self.may_leave_open = true;
        self.accept(ack, batch.events, batch.last_id)?;
        Ok(Started::Well)
    }

    /// Whether a further round can be sent without waiting for an ack.
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Takes note of a message that an earlier session stored.
    pub fn adopt(&mut self, sequence: u64, id: Digest) {
        if self
            .last_message
            .is_none_or(|last| last.sequence < sequence)
        {
            self.last_message = Some(LastMessage {
                sequence,
                id,
                server_run: Some(self.state.server_run),
            });
        }
    }

    /// Returns when all that was sent is stored.
    pub async fn finish(&mut self) -> Result<()> {
        match self.open.take() {
            Some(batch) => self.accept(self.stream.end_batch().await?, batch.events, batch.last_id),
            None => Ok(()),
        }
    }

    async fn send_waves(
        &mut self,
        events: &[&Event],
        wait_until_may_send: impl AsyncFn(),
    ) -> Result<()> {
        for wave in waves(events) {
            wait_until_may_send().await;
            let acks = self.stream.send_wave(&wave).await?;
            let mut acked = Vec::from_iter(acks.into_iter().zip(wave));
            acked.sort_by_key(|(ack, _)| ack.sequence);
            for (ack, event) in acked {
                let id = Digest::of(event.message_id());
                if ack.sequence == 0 {
                    return Err(Fault::Unconfirmed("an ack names no sequence".into()));
                } else if ack.duplicate {
                    self.check_original(id, ack).await?;
                } else {
                    self.accept(ack, 1, id)?;
                }
            }
        }
        Ok(())
    }

    /// In a cluster the stream's server can lose writes while our connection, to another, stays up.
    /// A batch that had duplicates falls short too, and the read-back tells the two apart.
    fn accept(&mut self, ack: Ack, messages: usize, last_id: Digest) -> Result<()> {
        let expected = self.state.last_sequence + messages as u64;
        if ack.duplicate || ack.sequence < expected {
            return Err(Fault::Unconfirmed(
                "the stream grew by less than was sent".into(),
            ));
        }
        self.is_shared = ack.sequence > expected;
        self.state.last_sequence = ack.sequence;
        self.adopt(ack.sequence, last_id);
        Ok(())
    }

    /// Some servers remember the id of a message that they refused, and call its retry a duplicate.
    async fn check_original(&mut self, id: Digest, ack: Ack) -> Result<()> {
        match self.stream.occupant(ack.sequence).await? {
            Occupant::Ours(stored) if stored == id => self.adopt(ack.sequence, id),
            // The same uuid from another publisher, such as the relay that this one replaces.
            Occupant::Foreign(stored) if stored == id => {}
            Occupant::Removed(_) => {}
            _ => {
                return Err(Fault::Unconfirmed(
                    "it called an event a duplicate that it does not hold, and will until its \
                     duplicate window has passed"
                        .into(),
                ));
            }
        }
        Ok(())
    }
}

#[derive(PartialEq, Eq)]
enum Started {
    Well,
    MetDuplicates,
}

/// The nth wave has the nth event of each key.
fn waves<'e>(events: &[&'e Event]) -> Vec<Vec<&'e Event>> {
    let mut waves: Vec<Vec<&Event>> = Vec::new();
    let mut counts: HashMap<&str, usize> = HashMap::with_capacity(events.len());
    for &event in events {
        let count = counts.entry(event.key()).or_default();
        match waves.get_mut(*count) {
            Some(wave) => wave.push(event),
            None => waves.push(vec![event]),
        }
        *count += 1;
    }
    waves
}
