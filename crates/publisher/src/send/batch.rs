//! Fast batches: ordinary messages, steered by their reply subjects.

use outbox_event::Event;
use outbox_fault::{Fault, Result};

use super::{Sender, read, unconfirmed, within_time};
use crate::stream::{Ack, flow_messages, size_bytes};

/// The server reports a batch's progress after so many at the latest.
pub(crate) const MAX_FLOW_MESSAGES: usize = 500;
/// A further round may join a batch once the server is at most this many reports behind.
const WINDOW_FLOWS: usize = 6;

/// What a message does to its fast batch, as the reply subject spells it.
const START: &str = ".0.$FI";
const APPEND: &str = ".1.$FI";
const APPEND_AND_END: &str = ".2.$FI";

/// A fast batch. Its messages are numbered from 1.
pub(super) struct Batch {
    /// Of each reply subject, up to the message's number.
    prefix: String,
    flow: usize,
    sent: usize,
    reported: usize,
    /// The most that one write had, and so the most that may lie between two reports.
    round_bytes: usize,
}

impl Sender {
    pub async fn batch(&mut self, events: &[&Event]) -> Result<Ack> {
        let batch = self.new_batch(events);
        self.conclude(batch, events).await
    }

    pub async fn extend_batch(&mut self, events: &[&Event]) -> Result<()> {
        let Some((&newest, earlier)) = events.split_last() else {
            return Ok(());
        };
        let (mut batch, held) = match self.open.take() {
            Some((batch, held)) => (batch, Some(held)),
            None => (self.new_batch(events), None),
        };
        let events = Vec::from_iter(held.iter().chain(earlier.iter().copied()));
        self.append(&mut batch, &events, None).await?;
        // After the write, so that the caller checks its lease between this wait and the next round.
        while batch.reported == 0 || batch.sent > batch.reported + WINDOW_FLOWS * batch.flow {
            if self.hear(&mut batch).await?.is_some() {
                return Err(cut_short());
            }
        }
        self.open = Some((batch, newest.clone()));
        Ok(())
    }

    pub async fn end_batch(&mut self) -> Result<Ack> {
        let (batch, held) = self.open.take().ok_or_else(cut_short)?;
        self.conclude(batch, &[&held]).await
    }

    async fn conclude(&mut self, mut batch: Batch, events: &[&Event]) -> Result<Ack> {
        let last = batch.sent + events.len();
        self.append(&mut batch, events, Some(last)).await?;
        loop {
            if let Some(ack) = self.hear(&mut batch).await? {
                return Ok(ack);
            }
        }
    }

    /// `last` is the number of the message that ends the batch.
    async fn append(
        &self,
        batch: &mut Batch,
        events: &[&Event],
        last: Option<usize>,
    ) -> Result<()> {
        let operation = |number| match number {
            _ if Some(number) == last => APPEND_AND_END,
            1 => START,
            _ => APPEND,
        };
        batch.round_bytes = batch.round_bytes.max(size_bytes(events));
        let write = self.write(events, &batch.prefix, batch.sent + 1, operation);
        within_time(batch.round_bytes, write).await?;
        batch.sent += events.len();
        Ok(())
    }

    fn new_batch(&mut self, events: &[&Event]) -> Batch {
        let flow = flow_messages(events, MAX_FLOW_MESSAGES);
        Batch {
            prefix: format!("{}{flow}.fail.", self.next_prefix()),
            flow,
            sent: 0,
            reported: 0,
            round_bytes: 0,
        }
    }

    /// Takes in the batch's next reply. `Some` is its last.
    async fn hear(&mut self, batch: &mut Batch) -> Result<Option<Ack>> {
        let message = within_time(batch.round_bytes, self.next_reply(&batch.prefix)).await?;
        let reply = read(&message)?;
        match reply.kind {
            Some("ack") => {
                batch.reported = batch.sent.min(reply.seq as usize);
                Ok(None)
            }
            Some(_) => Err(unconfirmed("part of a batch did not arrive")),
            // An aborted batch also ends with what looks like success. And the server ends one that begins
            // with a duplicate there.
            None if reply.count == Some(batch.sent) || reply.duplicate => self.ack(reply).map(Some),
            None => Err(cut_short()),
        }
    }
}

fn cut_short() -> Fault {
    unconfirmed("a batch was cut short")
}
