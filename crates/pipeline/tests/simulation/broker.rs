//! The stream and the checkpoint's bucket.

use outbox_checkpoint::{Record, Store};
use outbox_event::{Digest, Event, header};
use outbox_fault::{Fault, Result};
use outbox_publisher::{Ack, Occupant, Stream, StreamState};
use tokio::time::Instant;

use crate::world::{Link, Model, Server};

/// What a cluster may answer for a message that it never stored.
const EMPTY_ACK: Ack = Ack {
    sequence: 0,
    duplicate: true,
};

#[derive(Clone, Copy)]
pub struct Message {
    /// `None` for another publisher's.
    pub event: Option<usize>,
    id: Digest,
    stored_at: Instant,
}

impl Message {
    pub fn foreign() -> Self {
        Self {
            event: None,
            id: Digest::of("foreign"),
            stored_at: Instant::now(),
        }
    }

    fn of(event: &Event) -> Self {
        Self {
            event: Some(event_id(event)),
            id: Digest::of(event.message_id()),
            stored_at: Instant::now(),
        }
    }
}

pub fn event_id(event: &Event) -> usize {
    event.headers.get(header::ID).unwrap().parse().unwrap()
}

#[derive(Default)]
pub struct OpenBatch {
    messages: Vec<Message>,
    sequence: u64,
}

/// A request that is still on its way when its connection is given up.
pub enum Straggler {
    Batch(Vec<Message>),
    Wave(Vec<Message>),
    Record(usize, Vec<u8>),
}

#[derive(Default)]
pub struct Broker {
    /// Changes when connections are ended.
    pub boot: u32,
    pub has_stream: bool,
    /// A message's sequence is its index plus one.
    pub messages: Vec<Message>,
    pub purged_through: usize,
    pub full: bool,
    /// Every version of the record. The revision is their number.
    pub records: Vec<Vec<u8>>,
    pub stragglers: Vec<Straggler>,
}

impl Broker {
    pub fn held(&self) -> &[Message] {
        &self.messages[self.purged_through..]
    }

    /// Whether another message has taken the place of one that the record names.
    pub fn contradicts_record(&self) -> bool {
        let anchors = self.record().into_iter().flat_map(|record| record.anchors);
        anchors
            .filter(|anchor| anchor.sequence as usize > self.purged_through)
            .any(|anchor| {
                let occupant = self.messages.get(anchor.sequence as usize - 1);
                occupant.is_some_and(|message| message.id.0 != *anchor.message_id)
            })
    }

    pub fn record(&self) -> Option<Record> {
        let bytes = self.records.last()?;
        Some(Record::from_bytes(bytes).expect("the relay can read what it wrote"))
    }
}

fn unconfirmed(cause: &str) -> Fault {
    Fault::Unconfirmed(cause.into())
}

impl Model {
    fn stream_state(&self) -> StreamState {
        StreamState {
            last_sequence: self.broker.messages.len() as u64,
            max_message_bytes: 1 << 20,
            fast_batches: self.scenario.fast_batches,
        }
    }

    fn store(&mut self, message: Message) -> Result<Ack> {
        let (window, messages) = (self.scenario.duplicate_window(), &self.broker.messages);
        let is_original = |old: &Message| old.id == message.id && old.stored_at.elapsed() < window;
        if let Some(index) = messages.iter().rposition(is_original) {
            return Ok(Ack {
                sequence: index as u64 + 1,
                duplicate: true,
            });
        }
        let (id, sequence) = (message.event.unwrap(), messages.len() as u64 + 1);
        if !self.broker.has_stream || self.broker.full || self.chance(self.scenario.failure_percent)
        {
            return Err(unconfirmed("refused"));
        }
        self.note(format_args!("{id} is stored at {sequence}"));
        self.check_arrival(id);
        self.broker.messages.push(Message {
            stored_at: Instant::now(),
            ..message
        });
        Ok(Ack {
            sequence,
            duplicate: false,
        })
    }

    /// Stores a prefix. Duplicates are skipped, but one at the start may end the batch.
    fn store_batch(&mut self, messages: &[Message]) -> Result<Ack> {
        let mut sequence = 0;
        for (index, &message) in messages.iter().enumerate() {
            match self.store(message)? {
                ack if !ack.duplicate => sequence = ack.sequence,
                ack if index == 0 && self.rng.bool() => return Ok(ack),
                _ => {}
            }
        }
        Ok(Ack {
            sequence,
            duplicate: false,
        })
    }

    /// Stores any subset.
    fn store_wave(&mut self, messages: &[Message]) -> Result<Vec<Ack>> {
        let percent = self.scenario.failure_percent;
        let store = |&message| match self.chance(percent) {
            true => Ok(EMPTY_ACK),
            false => self.store(message),
        };
        Vec::from_iter(messages.iter().map(store))
            .into_iter()
            .collect()
    }

    fn store_record(&mut self, expected: usize, bytes: Vec<u8>) -> Result<usize> {
        if expected != self.broker.records.len() {
            return Err(Fault::Replaced);
        }
        let previous = self.broker.record();
        self.broker.records.push(bytes);
        self.check_record(previous);
        Ok(expected + 1)
    }

    pub fn land_stragglers(&mut self) {
        for straggler in std::mem::take(&mut self.broker.stragglers) {
            self.note(format_args!("a dead connection's request arrives"));
            // Nobody is left to hear the answers.
            match straggler {
                Straggler::Batch(messages) => drop(self.store_batch(&messages)),
                Straggler::Wave(messages) => drop(self.store_wave(&messages)),
                Straggler::Record(expected, bytes) => drop(self.store_record(expected, bytes)),
            }
        }
    }
}

impl Link<'_> {
    /// Now and then a request times out, and arrives later all the same.
    fn maybe_straggle(&self, request: impl FnOnce() -> Straggler) -> Result<()> {
        let is_open = self.is_open(Server::Nats);
        let mut model = self.world.model();
        let percent = model.scenario.failure_percent;
        if is_open && model.chance(percent) {
            model.broker.stragglers.push(request());
            return Err(Fault::NatsAway("no answer".into()));
        }
        Ok(())
    }

    fn acknowledge(&self, messages: &[Message]) {
        let ids = messages.iter().filter_map(|message| message.event);
        self.world.model().ledger.acknowledged.extend(ids);
    }
}

impl Stream for Link<'_> {
    async fn state(&self) -> Result<Option<StreamState>> {
        let state = |model: &mut Model| Ok(model.broker.has_stream.then(|| model.stream_state()));
        self.call(Server::Nats, state).await
    }

    async fn create(&self) -> Result<StreamState> {
        self.call(Server::Nats, |model| {
            model.broker.has_stream = true;
            Ok(model.stream_state())
        })
        .await
    }

    async fn occupant(&self, sequence: u64) -> Result<Occupant> {
        self.call(Server::Nats, |model| {
            Ok(match model.broker.messages.get(sequence as usize - 1) {
                None => Occupant::Unwritten,
                Some(_) if sequence as usize <= model.broker.purged_through => Occupant::Removed,
                Some(message) if message.event.is_some() => Occupant::Ours(message.id),
                Some(message) => Occupant::Foreign(message.id),
            })
        })
        .await
    }

    async fn read_back(&self, after: u64, mut found: impl FnMut(Digest, u64)) -> Result<()> {
        self.call(Server::Nats, |model| {
            let skipped = model.broker.purged_through.max(after as usize);
            for (message, sequence) in model.broker.messages.iter().zip(1..).skip(skipped) {
                if let Some(id) = message.event {
                    model.ledger.acknowledged.insert(id);
                    found(message.id, sequence);
                }
            }
            Ok(())
        })
        .await
    }

    async fn send_batch(&self, events: &[&Event]) -> Result<Ack> {
        let messages = Vec::from_iter(events.iter().map(|event| Message::of(event)));
        self.maybe_straggle(|| Straggler::Batch(messages.clone()))?;
        let store = |model: &mut Model| model.store_batch(&messages);
        let ack = self.call(Server::Nats, store).await?;
        if ack.sequence > 0 && !ack.duplicate {
            self.acknowledge(&messages);
        }
        Ok(ack)
    }

    async fn extend_batch(&self, events: &[&Event]) -> Result<()> {
        let messages = Vec::from_iter(events.iter().map(|event| Message::of(event)));
        self.maybe_straggle(|| Straggler::Batch(messages.clone()))?;
        let store = |model: &mut Model| model.store_batch(&messages);
        let ack = self.call(Server::Nats, store).await?;
        if ack.duplicate {
            return Err(unconfirmed("cut short"));
        }
        let mut batch = self.open_batch.borrow_mut();
        batch.messages.extend(messages);
        batch.sequence = batch.sequence.max(ack.sequence);
        Ok(())
    }

    async fn end_batch(&self) -> Result<Ack> {
        let OpenBatch { messages, sequence } = self.open_batch.take();
        self.call(Server::Nats, |_| Ok(())).await?;
        if sequence > 0 {
            self.acknowledge(&messages);
        }
        Ok(Ack {
            sequence,
            duplicate: false,
        })
    }

    async fn send_wave(&self, events: &[&Event]) -> Result<Vec<Ack>> {
        let messages = Vec::from_iter(events.iter().map(|event| Message::of(event)));
        self.maybe_straggle(|| Straggler::Wave(messages.clone()))?;
        let store = |model: &mut Model| model.store_wave(&messages);
        let acks = self.call(Server::Nats, store).await?;
        if !acks.contains(&EMPTY_ACK) {
            self.acknowledge(&messages);
        }
        Ok(acks)
    }
}

impl Store for Link<'_> {
    async fn load(&self) -> Result<Option<Record>> {
        self.call(Server::Nats, |model| {
            self.revision.set(model.broker.records.len());
            Ok(model.broker.record())
        })
        .await
    }

    async fn save(&self, record: &Record) -> Result<()> {
        let (expected, bytes) = (self.revision.get(), record.to_bytes());
        self.maybe_straggle(|| Straggler::Record(expected, bytes.clone()))?;
        let store = |model: &mut Model| model.store_record(expected, bytes);
        self.revision.set(self.call(Server::Nats, store).await?);
        Ok(())
    }
}
