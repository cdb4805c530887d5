//! Sends copies of rows, marked as replays, in the order given.

use outbox_event::{Event, Headers, header};
use outbox_fault::words::counted;
use outbox_fault::{Fault, Result};
use outbox_publisher::{JetStream, Publisher, Stream};
use serde::Serialize;

use crate::printable::printable;
use crate::snapshot::{RowFacts, Snapshot, text};
use crate::sorter::Sorter;
use crate::{Inspector, OnProgress};

const ROUND_EVENTS: usize = 2048;
const ROUND_BYTES: usize = 2 << 20;
const WARNINGS: u64 = 10;

/// Rows in the order of sending.
pub(crate) type Queue = Sorter<RowFacts, (u64, u64)>;

pub(crate) fn queue() -> Queue {
    Sorter::new(|row| (row.sequence, row.rank))
}

#[derive(Debug, Default, Serialize)]
pub struct Sent {
    /// The value of `Outbox-Replay`.
    pub replay_id: String,
    pub sent: u64,
    /// Rows that are now too large, or cannot be routed.
    pub unsendable: u64,
}

impl Inspector {
    pub(crate) async fn resend(
        &self,
        snapshot: &mut Snapshot<'_>,
        queue: Queue,
        progress: OnProgress<'_>,
    ) -> Result<Sent> {
        let mut outcome = Sent {
            replay_id: format!("{:.9}", jiff::Timestamp::now()),
            ..Sent::default()
        };
        let total = queue.len();
        match self.send_all(snapshot, queue, &mut outcome, progress).await {
            Ok(()) => Ok(outcome),
            Err(fault) => Err(Fault::Unsuitable {
                problem: format!(
                    "stopped after {} of {}: {fault}",
                    outcome.sent,
                    counted(total, "copy", "copies")
                ),
                fix: "Run the command again once that is mended; copies keep their event ids."
                    .into(),
            }),
        }
    }

    async fn send_all(
        &self,
        snapshot: &mut Snapshot<'_>,
        queue: Queue,
        outcome: &mut Sent,
        progress: OnProgress<'_>,
    ) -> Result<()> {
        let (name, mut router) = (&self.config.stream, self.outbox.router.clone());
        let stream = self.stream().await?;
        let state = stream.state().await?;
        let state = state.ok_or_else(|| Fault::Unconfirmed(format!("stream {name} is gone")))?;
        let mut publisher = Publisher::new(&stream, state, None);
        let (total, mut queue) = (queue.len(), queue.finish()?);
        let mut round = Vec::new();
        while queue.peek().is_some() {
            let batch = std::iter::from_fn(|| queue.pop().transpose()).take(ROUND_EVENTS);
            let mut rows = snapshot.fetch(&batch.collect::<Result<Vec<_>>>()?).await?;
            // Postgres works on these rows while NATS stores the last.
            outcome.publish(&mut publisher, &mut round).await?;
            progress("sending", outcome.sent + outcome.unsendable, total);
            let mut size_bytes = 0;
            while let Some(chunk) = rows.next_chunk().await? {
                for row in chunk {
                    let id = || text(&row, self.outbox.roles().id);
                    match router
                        .route(&row)
                        .map(|event| copy(event, &outcome.replay_id))
                    {
                        Ok(event) if event.size_bytes() <= state.max_message_bytes => {
                            size_bytes += event.size_bytes();
                            round.push(event);
                        }
                        Ok(_) => outcome.pass_over(&id(), "it is larger than NATS takes"),
                        Err(error) => outcome.pass_over(&id(), &error.to_string()),
                    }
                }
                if size_bytes >= ROUND_BYTES {
                    outcome.publish(&mut publisher, &mut round).await?;
                    size_bytes = 0;
                }
            }
        }
        outcome.publish(&mut publisher, &mut round).await
    }
}

impl Sent {
    async fn publish(
        &mut self,
        publisher: &mut Publisher<'_, JetStream>,
        round: &mut Vec<Event>,
    ) -> Result<()> {
        let events: Vec<_> = round.iter().collect();
        publisher.send(&events, async || {}).await?;
        publisher.finish().await?;
        self.sent += round.len() as u64;
        round.clear();
        Ok(())
    }

    fn pass_over(&mut self, id: &str, reason: &str) {
        self.unsendable += 1;
        if self.unsendable <= WARNINGS {
            tracing::warn!(
                "event {} cannot be sent: {}",
                printable(id),
                printable(reason)
            );
        }
    }
}

/// A message id of its own gets the copy past the stream's duplicate window.
fn copy(event: Event, replay_id: &str) -> Event {
    let mut headers = Headers::with_capacity(event.headers.size_bytes() + 80);
    headers.push_with(header::MESSAGE_ID, |line| {
        line.extend([event.message_id(), ":replay:", replay_id]);
    });
    for (name, value) in event.headers.iter() {
        if name != header::MESSAGE_ID {
            headers.push(name, value);
        }
    }
    headers.push(header::REPLAY, replay_id);
    Event { headers, ..event }
}
