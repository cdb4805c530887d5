//! The rule for order: one fast batch at a time, or one wave.

use std::collections::HashMap;

use outbox_event::{Digest, Event};
use outbox_fault::{Fault, Result};

use crate::stream::{Ack, Occupant, Stream, StreamState, size_bytes};

/// A batch's flow control counts messages. So a round starts a new one if its events are this many times larger.
const SIZE_JUMP: usize = 2;

/// Proof that all that was sent is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Receipt {
    /// The highest sequence that one of its events has.
    pub sequence: u64,
}

/// After an error nothing is known about what was sent: drop the publisher, and read the stream back.
pub struct Publisher<'a, S> {
    stream: &'a S,
    fast_batches: bool,
    /// The last batch met no duplicate. An open batch keeps no events, so it could not settle one.
    may_leave_open: bool,
    open_events: usize,
    /// The mean in the open batch's first round.
    open_event_bytes: usize,
    last_sequence: u64,
    /// For the next receipt.
    highest: u64,
}

impl<'a, S: Stream> Publisher<'a, S> {
    pub fn new(stream: &'a S, state: StreamState) -> Self {
        Self {
            stream,
            fast_batches: state.fast_batches,
            may_leave_open: false,
            open_events: 0,
            open_event_bytes: 0,
            last_sequence: state.last_sequence,
            highest: 0,
        }
    }

    /// Sends a round, keeping the order within each key. Only `finish` shows that it is stored.
    /// `clearance` is awaited before each send.
    pub async fn send(&mut self, events: &[&Event], clearance: impl AsyncFn()) -> Result<()> {
        let event_bytes = size_bytes(events) / events.len().max(1);
        if event_bytes > SIZE_JUMP * self.open_event_bytes {
            self.end_batch().await?;
        }
        // A lone event has no order to keep, and costs the server less as a plain publish.
        let as_batch = self.fast_batches && events.len() + self.open_events > 1;
        if as_batch && !events.is_empty() {
            clearance().await;
            if self.may_leave_open {
                if !self.is_open() {
                    self.open_event_bytes = event_bytes;
                }
                self.open_events += events.len();
                return self.stream.extend_batch(events).await;
            }
            let ack = self.stream.send_batch(events).await?;
            // A batch of duplicates names no sequence, and its originals may yet vanish. Single acks
            // settle that.
            if ack.sequence > 0 && !ack.duplicate {
                self.may_leave_open = true;
                return self.accept_batch(ack, events.len());
            }
        }
        for wave in waves(events) {
            clearance().await;
            self.highest = self.highest.max(self.publish_wave(&wave).await?);
        }
        Ok(())
    }

    /// Whether a further round can be sent without waiting for an ack.
    pub fn is_open(&self) -> bool {
        self.open_events > 0
    }

    /// Returns when all that was sent is stored.
    pub async fn finish(&mut self) -> Result<Receipt> {
        self.end_batch().await?;
        Ok(Receipt {
            sequence: std::mem::take(&mut self.highest),
        })
    }

    async fn end_batch(&mut self) -> Result<()> {
        match std::mem::take(&mut self.open_events) {
            0 => Ok(()),
            events => self.accept_batch(self.stream.end_batch().await?, events),
        }
    }

    fn accept_batch(&mut self, ack: Ack, events: usize) -> Result<()> {
        self.check_advance(ack, events)?;
        (self.last_sequence, self.highest) = (ack.sequence, ack.sequence);
        Ok(())
    }

    async fn publish_wave(&mut self, wave: &[&Event]) -> Result<u64> {
        let mut highest = 0;
        for (event, ack) in wave.iter().zip(self.stream.send_wave(wave).await?) {
            if ack.sequence == 0 {
                return Err(Fault::Unconfirmed("an ack names no sequence".into()));
            } else if ack.duplicate {
                highest = highest.max(self.check_original(event, ack).await?);
            } else {
                self.check_advance(ack, 1)?;
                highest = highest.max(ack.sequence);
            }
        }
        self.last_sequence = self.last_sequence.max(highest);
        Ok(highest)
    }

    /// In a cluster the stream's server can lose writes while our connection, to another, stays up.
    /// A batch that had duplicates falls short too, and the read-back tells the two apart.
    fn check_advance(&self, ack: Ack, messages: usize) -> Result<()> {
        if ack.duplicate || ack.sequence < self.last_sequence + messages as u64 {
            return Err(Fault::Unconfirmed(
                "the stream grew by less than was sent".into(),
            ));
        }
        Ok(())
    }

    /// Some servers remember the id of a message that they refused, and call its retry a duplicate.
    /// Gives the original's sequence, if it is this outbox's message.
    async fn check_original(&self, event: &Event, ack: Ack) -> Result<u64> {
        match self.stream.occupant(ack.sequence).await? {
            Occupant::Removed => Ok(0),
            Occupant::Ours(id) if id == Digest::of(event.message_id()) => Ok(ack.sequence),
            // The same uuid from another publisher, such as the relay that this one replaces.
            Occupant::Foreign(id) if id == Digest::of(event.message_id()) => Ok(0),
            _ => Err(Fault::Unconfirmed(
                "it called an event a duplicate that it does not hold, and will until its duplicate \
                 window has passed"
                    .into(),
            )),
        }
    }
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
