//! Sends messages on the wire, and reads their acks.

mod batch;

use std::fmt::Write;
use std::time::Duration;

use async_nats::{Client, Message, StatusCode, Subscriber};
use futures_util::StreamExt;
use outbox_event::Event;
use outbox_fault::{Fault, Result};
use serde::Deserialize;
use tokio::time::timeout;

use crate::api::{ApiError, TIMEOUT, link_failed, no_answer, parse};
use crate::headers::header_map;
use crate::stream::{Ack, size_bytes};
use batch::Batch;
pub(crate) use batch::MAX_FLOW_MESSAGES;

/// The server starts on these while the rest of the round is being written.
const WRITE_AHEAD_MESSAGES: usize = 512;
/// A round gets one more second for each so many bytes.
const SLOW_LINK_BYTES_PER_SECOND: usize = 1 << 20;

#[derive(Deserialize)]
struct Reply<'a> {
    #[serde(rename = "type")]
    kind: Option<&'a str>,
    error: Option<ApiError>,
    stream: Option<String>,
    #[serde(default)]
    seq: u64,
    #[serde(default)]
    duplicate: bool,
    count: Option<usize>,
}

pub(crate) struct Sender {
    client: Client,
    stream: String,
    inbox: String,
    replies: Subscriber,
    /// Numbers the sends, so that a late reply is never taken for the current one's.
    sends: u64,
    /// A batch, and its newest event, which is held back to end it with. An empty message could end it too,
    /// but plain subscribers would get that.
    open: Option<(Batch, Event)>,
}

impl Sender {
    pub async fn new(client: Client, stream: &str) -> Result<Self> {
        let inbox = client.new_inbox();
        let replies = client.subscribe(format!("{inbox}.>")).await;
        Ok(Self {
            replies: replies.map_err(link_failed)?,
            client,
            stream: stream.into(),
            inbox,
            sends: 0,
            open: None,
        })
    }

    pub async fn wave(&mut self, events: &[&Event]) -> Result<Vec<Ack>> {
        let prefix = self.next_prefix();
        let exchange = async {
            self.write(events, &prefix, 1, |_| "").await?;
            let mut acks = vec![None; events.len()];
            let mut missing = events.len();
            while missing > 0 {
                let message = self.next_reply(&prefix).await?;
                let ack = self.ack(read(&message)?)?;
                let number = message.subject[prefix.len()..].parse::<usize>().ok();
                let slot = number.and_then(|number| acks.get_mut(number.checked_sub(1)?));
                if slot.is_some_and(|slot| slot.replace(ack).is_none()) {
                    missing -= 1;
                }
            }
            Ok(acks.into_iter().flatten().collect())
        };
        within_time(size_bytes(events), exchange).await
    }

    /// The token after the inbox doubles as the batch id, which must differ from every other publisher's.
    fn next_prefix(&mut self) -> String {
        self.sends += 1;
        let unique = self.inbox.rsplit('.').next().unwrap_or_default();
        format!("{}.{unique}{:x}.", self.inbox, self.sends)
    }

    /// Each reply subject is the prefix, the message's number, and its end.
    async fn write(
        &self,
        events: &[&Event],
        prefix: &str,
        first_number: usize,
        end: impl Fn(usize) -> &'static str,
    ) -> Result<()> {
        for (event, number) in events.iter().zip(first_number..) {
            let mut reply = String::with_capacity(prefix.len() + 16);
            reply.push_str(prefix);
            write!(reply, "{number}").map_err(link_failed)?;
            reply.push_str(end(number));
            let (subject, body) = (event.subject.clone(), event.body.clone());
            self.client
                .publish_with_reply_and_headers(subject, reply, header_map(event), body)
                .await
                .map_err(link_failed)?;
            if number % WRITE_AHEAD_MESSAGES == 0 {
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    async fn next_reply(&mut self, prefix: &str) -> Result<Message> {
        while let Some(message) = self.replies.next().await {
            if message.subject.starts_with(prefix) {
                return Ok(message);
            }
        }
        Err(link_failed("the connection was lost"))
    }

    fn ack(&self, reply: Reply) -> Result<Ack> {
        match reply.stream {
            Some(stream) if stream == self.stream => Ok(Ack {
                sequence: reply.seq,
                duplicate: reply.duplicate,
            }),
            _ => Err(unconfirmed(
                "the ack came from something other than the stream",
            )),
        }
    }
}

fn read(message: &Message) -> Result<Reply<'_>> {
    match message.status {
        Some(StatusCode::NO_RESPONDERS) => {
            return Err(unconfirmed("the stream is not listening on the subject"));
        }
        Some(status) if message.payload.is_empty() => {
            return Err(unconfirmed(&format!("it answered with status {status}")));
        }
        _ => {}
    }
    let mut reply: Reply = parse(&message.payload)?;
    match reply.error.take() {
        Some(error) if error.is_wrong_last_sequence() => Err(Fault::StreamMoved),
        Some(error) => Err(error.refusing("a publish")),
        None => Ok(reply),
    }
}

fn unconfirmed(cause: &str) -> Fault {
    Fault::Unconfirmed(cause.into())
}

async fn within_time<T>(bytes: usize, work: impl Future<Output = Result<T>>) -> Result<T> {
    let limit = TIMEOUT + Duration::from_secs((bytes / SLOW_LINK_BYTES_PER_SECOND) as u64);
    timeout(limit, work).await.map_err(|_| no_answer(limit))?
}
