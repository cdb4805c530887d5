//! The stream and the checkpoint's bucket.

use async_nats::HeaderMap;
use outbox_checkpoint::{Checkpoint, Found, Store};
use outbox_event::{Digest, Event, header};
use outbox_fault::{Fault, Result};
use outbox_publisher::{Ack, Detail, Occupant, Stored, Stream, StreamState};
use tokio::time::Instant;

use crate::oracle::Breach;
use crate::planted::Bug;
use crate::postgres::event_number;
use crate::world::{Link, Model, Server};

/// What a cluster may answer for a message that it never stored.
const EMPTY_ACK: Ack = Ack {
    sequence: 0,
    duplicate: true,
};

#[derive(Clone)]
pub struct Message {
    /// `None` for another publisher's.
    pub event: Option<(usize, Event)>,
    pub id: Digest,
    /// Its sequence is still taken.
    pub removed: bool,
    expected_sequence: Option<usize>,
    stored_at: Instant,
}

impl Message {
    pub fn foreign() -> Self {
        Self {
            event: None,
            id: Digest::of("foreign"),
            removed: false,
            expected_sequence: None,
            stored_at: Instant::now(),
        }
    }

    fn of(event: &Event) -> Self {
        let expected = event.headers.get(header::EXPECTED_LAST_SEQUENCE);
        Self {
            event: Some((event_number(&event.body), event.clone())),
            id: Digest::of(event.message_id()),
            expected_sequence: expected.map(|sequence| sequence.parse().unwrap()),
            ..Self::foreign()
        }
    }

    pub fn number(&self) -> Option<usize> {
        self.event.as_ref().map(|(number, _)| *number)
    }
}

pub fn event_id(event: &Event) -> &str {
    event.headers.get(header::ID).unwrap()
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
    Checkpoint(usize, Vec<u8>),
}

#[derive(Default)]
pub struct Broker {
    /// Changes when connections are ended.
    pub boot: u32,
    /// Changes when the stream or the database goes back.
    pub epoch: u32,
    pub has_stream: bool,
    /// A message's sequence is its index plus one.
    pub messages: Vec<Message>,
    pub full: bool,
    /// Every version of the checkpoint. The revision is their number.
    pub checkpoints: Vec<Vec<u8>>,
    pub stragglers: Vec<Straggler>,
}

impl Broker {
    pub fn held(&self) -> impl Iterator<Item = &Message> {
        self.messages.iter().filter(|message| !message.removed)
    }

    pub fn checkpoint(&self) -> Found {
        self.checkpoints
            .last()
            .map_or(Found::Nothing, |bytes| Found::from_bytes(bytes))
    }

    /// Guarantee 2 has the case that is left out here: the stream goes back at the very moment at which a
    /// message is on its way that does not state the stream's last sequence.
    pub fn begin_epoch(&mut self) {
        self.epoch += 1;
        self.stragglers
            .retain(|straggler| matches!(straggler, Straggler::Checkpoint(..)));
    }
}

fn unconfirmed(cause: &str) -> Fault {
    Fault::Unconfirmed(cause.into())
}

impl Model {
    fn stream_state(&self) -> StreamState {
        let messages = &self.broker.messages;
        let first_held = messages.iter().position(|message| !message.removed);
        let boot = if self.has_bug(Bug::IgnoreNatsRestart) {
            0
        } else {
            self.broker.boot
        };
        StreamState {
            first_sequence: first_held.unwrap_or(messages.len()) as u64 + 1,
            last_sequence: messages.len() as u64,
            keeps_messages: true,
            server_run: Digest::of(boot.to_string()),
            max_message_bytes: 1 << 20,
            fast_batches: self.scenario.fast_batches,
            max_flow_messages: 1,
            may_expect_sequence: self.scenario.is_recent_nats,
        }
    }

    fn store(&mut self, message: &Message) -> Result<Ack> {
        let (window, messages) = (self.scenario.duplicate_window(), &self.broker.messages);
        let is_original = |old: &Message| old.id == message.id && old.stored_at.elapsed() < window;
        if let Some(index) = messages.iter().rposition(is_original) {
            return Ok(Ack {
                sequence: index as u64 + 1,
                duplicate: true,
            });
        }
        let (event, last) = (message.number().unwrap(), messages.len());
        if !self.broker.has_stream || self.broker.full || self.chance(self.scenario.failure_percent)
        {
            return Err(unconfirmed("refused"));
        } else if message
            .expected_sequence
            .is_some_and(|expected| expected != last)
            && !self.has_bug(Bug::StateNoSequence)
        {
            return Err(Fault::StreamMoved);
        }
        self.note(format_args!("{event} is stored at {}", last + 1));
        self.check_arrival(event, message.id);
        self.broker.messages.push(Message {
            stored_at: Instant::now(),
            ..message.clone()
        });
        Ok(Ack {
            sequence: last as u64 + 1,
            duplicate: false,
        })
    }

    /// Stores a prefix. Duplicates are skipped, but one at the start may end the batch.
    fn store_batch(&mut self, messages: &[Message]) -> Result<Ack> {
        let mut sequence = 0;
        for (index, message) in messages.iter().enumerate() {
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
        let store = |message| match self.chance(percent) {
            true => Ok(EMPTY_ACK),
            false => self.store(message),
        };
        Vec::from_iter(messages.iter().map(store))
            .into_iter()
            .collect()
    }

    fn store_checkpoint(&mut self, expected: usize, bytes: Vec<u8>) -> Result<usize> {
        if expected != self.broker.checkpoints.len() {
            return Err(Fault::Replaced);
        }
        self.broker.checkpoints.push(bytes);
        Ok(expected + 1)
    }

    pub fn land_stragglers(&mut self) {
        for straggler in std::mem::take(&mut self.broker.stragglers) {
            self.note(format_args!("a dead connection's request arrives"));
            // Nobody is left to hear the answers.
            match straggler {
                Straggler::Batch(messages) => drop(self.store_batch(&messages)),
                Straggler::Wave(messages) => drop(self.store_wave(&messages)),
                Straggler::Checkpoint(expected, bytes) => {
                    drop(self.store_checkpoint(expected, bytes))
                }
            }
        }
    }
}

impl Link<'_> {
    /// Now and then a write times out, and arrives later all the same.
    fn begin_write(&self, request: impl FnOnce() -> Straggler) -> Result<()> {
        let is_open = self.is_open(Server::Nats);
        let mut model = self.world.model();
        if self.is_copy {
            model.breach(Breach::CopyWrote, "the copy's relay writes to NATS".into());
        }
        let percent = model.scenario.failure_percent;
        if is_open && self.checked_epoch.get() == model.broker.epoch && model.chance(percent) {
            model.broker.stragglers.push(request());
            return Err(Fault::NatsAway("no answer".into()));
        }
        Ok(())
    }

    async fn publish<T>(
        &self,
        events: &[&Event],
        straggler: fn(Vec<Message>) -> Straggler,
        store: fn(&mut Model, &[Message]) -> Result<T>,
    ) -> Result<(Vec<Message>, T)> {
        let messages = Vec::from_iter(events.iter().map(|event| Message::of(event)));
        self.begin_write(|| straggler(messages.clone()))?;
        let store = |model: &mut Model| {
            // See `Broker::begin_epoch`, and `World::connect` for a relay that was replaced.
            let is_stated = messages
                .first()
                .is_some_and(|first| first.expected_sequence.is_some());
            let is_late =
                model.lock_holder != Some(self.number) && model.scenario.short_duplicate_window;
            let has_gone_back = self.checked_epoch.get() != model.broker.epoch;
            let is_cut_off = !self.is_connected(model) || model.lock_holder != Some(self.number);
            if is_late || has_gone_back && (!is_stated || is_cut_off) {
                return Err(unconfirmed("dropped"));
            }
            let outcome = store(model, &messages)?;
            self.checked_epoch.set(model.broker.epoch);
            Ok(outcome)
        };
        let outcome = self.call(Server::Nats, store).await?;
        Ok((messages, outcome))
    }

    fn acknowledge(&self, messages: &[Message]) {
        let events = messages.iter().filter_map(Message::number);
        self.world.model().truth.acknowledged.extend(events);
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
                Some(message) if message.removed => Occupant::Removed(model.stream_state()),
                Some(message) if message.event.is_some() => Occupant::Ours(message.id),
                Some(message) => Occupant::Foreign(message.id),
            })
        })
        .await
    }

    async fn read_back(&self, after: u64, _: Detail, mut found: impl FnMut(&Stored)) -> Result<()> {
        self.call(Server::Nats, |model| {
            let messages = model.broker.messages.iter().zip(1..).skip(after as usize);
            for (message, sequence) in messages.filter(|(message, _)| !message.removed) {
                if let Some((number, event)) = &message.event {
                    model.truth.acknowledged.insert(*number);
                    let mut headers = HeaderMap::new();
                    event
                        .headers
                        .iter()
                        .for_each(|(name, value)| headers.insert(name, value));
                    found(&Stored {
                        sequence,
                        time_unix_nanos: 0,
                        subject: event.subject.as_str().into(),
                        headers,
                        body: event.body.clone(),
                    });
                }
            }
            Ok(())
        })
        .await
    }

    async fn send_batch(&self, events: &[&Event]) -> Result<Ack> {
        let (messages, ack) = self
            .publish(events, Straggler::Batch, Model::store_batch)
            .await?;
        if ack.sequence > 0 && !ack.duplicate {
            self.acknowledge(&messages);
        }
        Ok(ack)
    }

    async fn extend_batch(&self, events: &[&Event]) -> Result<()> {
        let (messages, ack) = self
            .publish(events, Straggler::Batch, Model::store_batch)
            .await?;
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
        let (messages, acks) = self
            .publish(events, Straggler::Wave, Model::store_wave)
            .await?;
        if !acks.contains(&EMPTY_ACK) {
            self.acknowledge(&messages);
        }
        Ok(acks)
    }
}

impl Store for Link<'_> {
    async fn load(&self) -> Result<Found> {
        self.call(Server::Nats, |model| {
            self.revision.set(model.broker.checkpoints.len());
            Ok(model.broker.checkpoint())
        })
        .await
    }

    async fn save(&self, checkpoint: &Checkpoint) -> Result<()> {
        let (expected, bytes) = (self.revision.get(), checkpoint.to_bytes());
        self.begin_write(|| Straggler::Checkpoint(expected, bytes.clone()))?;
        let store = |model: &mut Model| model.store_checkpoint(expected, bytes);
        self.revision.set(self.call(Server::Nats, store).await?);
        Ok(())
    }
}
