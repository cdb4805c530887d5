//! The two ways of sending on the wire, and how to read their acks.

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

/// The server reports a batch's progress after about this much. It does so after 500 messages at the latest.
const FLOW_BYTES: usize = 512 << 10;
const MAX_FLOW_MESSAGES: usize = 500;
/// A further round may join a batch once the server is at most this many reports behind.
const WINDOW_FLOWS: usize = 6;
/// The server starts on these while the rest of the round is being written.
const WRITE_AHEAD_MESSAGES: usize = 512;
/// A round gets one more second for each so many bytes.
const SLOW_LINK_BYTES_PER_SECOND: usize = 1 << 20;

/// What a message does to its fast batch, as the reply subject spells it.
const START: &str = ".0.$FI";
const APPEND: &str = ".1.$FI";
const APPEND_AND_END: &str = ".2.$FI";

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

/// A fast batch. Its messages are numbered from 1.
struct Batch {
    /// Of each reply subject, up to the message's number.
    prefix: String,
    flow: usize,
    sent: usize,
    reported: usize,
    /// The most that one write had, and so the most that may lie between two reports.
    round_bytes: usize,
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
        while batch.sent > batch.reported + WINDOW_FLOWS * batch.flow {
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
        let flow = (FLOW_BYTES * events.len() / size_bytes(events)).clamp(1, MAX_FLOW_MESSAGES);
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
        Some(error) => Err(error.refusing("a publish")),
        None => Ok(reply),
    }
}

fn unconfirmed(cause: &str) -> Fault {
    Fault::Unconfirmed(cause.into())
}

fn cut_short() -> Fault {
    unconfirmed("a batch was cut short")
}

async fn within_time<T>(bytes: usize, work: impl Future<Output = Result<T>>) -> Result<T> {
    let limit = TIMEOUT + Duration::from_secs((bytes / SLOW_LINK_BYTES_PER_SECOND) as u64);
    timeout(limit, work).await.map_err(|_| no_answer(limit))?
}
