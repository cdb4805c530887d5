//! The loop that publishes: one batch at a time, and nothing reaches the keeper before its ack.

use std::collections::HashSet;
use std::time::Duration;

use outbox_checkpoint::{Record, Store};
use outbox_event::Digest;
use outbox_fault::{Fault, Result};
use outbox_publisher::{Publisher, Stream, StreamState};
use outbox_table::{AfterPublish, Mark};
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::feed::{Item, Round};
use super::handover::{Handover, Progress};
use super::stored::AlreadyStored;
use super::{Database, Feed, Session};
use crate::State;

/// No round joins a batch after this long, since saving progress and stopping wait for its end.
const BATCH_TIME: Duration = Duration::from_millis(200);
/// How often the dead-letter table is looked at for decisions.
const TICK: Duration = Duration::from_millis(500);
/// How long the stream goes unwatched while nothing is published.
const IDLE_CHECK: Duration = Duration::from_secs(3);

/// What the keeper will be told of events, once they are acknowledged.
#[derive(Default)]
pub(super) struct Sent {
    events: usize,
    /// Those that the stream did not hold yet.
    published: usize,
    /// The highest sequence among the others.
    sequence: u64,
    highest_id: i64,
    marks: Vec<Mark>,
}

pub(super) struct Delivery<'a, D, S, C> {
    pub(super) session: &'a Session<'a, D, S, C>,
    pub(super) feed: &'a Feed<'a>,
    pub(super) handover: &'a Handover,
    publisher: Publisher<'a, S>,
    pub(super) stored: AlreadyStored,
    /// The aggregates that have a queue in the dead-letter table.
    pub(super) parked: HashSet<Digest>,
    /// Any decision about a letter may be newer than what this session learned of the broker.
    pub(super) decisions_are_newer: bool,
    last_sequence: u64,
    last_heard: Instant,
    caught_up: bool,
    /// A table read is under way, and only the stream will remember how far it came.
    reading_without_marks: bool,
}

impl<'a, D: Database, S: Stream, C: Store> Delivery<'a, D, S, C> {
    pub async fn new(
        session: &'a Session<'a, D, S, C>,
        feed: &'a Feed<'a>,
        handover: &'a Handover,
        record: &Record,
        stream: StreamState,
        stored: AlreadyStored,
    ) -> Result<Self> {
        let mut parked = HashSet::new();
        let found = |key| {
            parked.insert(key);
        };
        session.database.parked_keys(found).await?;
        let keeps = session.terms.after_publish == AfterPublish::Keep;
        Ok(Self {
            session,
            feed,
            handover,
            publisher: Publisher::new(session.stream, stream),
            stored,
            decisions_are_newer: parked.is_empty(),
            parked,
            last_sequence: stream.last_sequence,
            last_heard: Instant::now(),
            caught_up: false,
            reading_without_marks: keeps && record.table_read.is_some(),
        })
    }

    pub async fn run(mut self, mut stop: watch::Receiver<bool>) -> Result<()> {
        let mut tick = interval(TICK);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut stop = std::pin::pin!(stop.wait_for(|stop| *stop));
        loop {
            tokio::select! {
                biased;
                _ = &mut stop => return Ok(()),
                _ = tick.tick() => {
                    if self.tend().await? {
                        tick.reset_immediately();
                    }
                }
                () = self.feed.filled() => {}
            }
            if let Some(round) = self.feed.try_take() {
                self.deliver(round).await?;
                self.feed.done();
            }
        }
    }

    /// Delivers a round, and in the same batch those that are ready by the time that it is written.
    async fn deliver(&mut self, mut round: Round) -> Result<()> {
        let activity = self.session.activity;
        let (mut sent, mut progress, mut caught_up) = (Sent::default(), Progress::default(), false);
        let (began, mut commit_times) = (Instant::now(), Vec::new());
        let letters = loop {
            let commit_time = |item: &Item| Some(item.row.commit?.time_unix_micros as u64);
            commit_times.extend(round.items.iter().filter_map(commit_time));
            progress.extend(round.progress);
            caught_up |= round.caught_up;
            activity.sending(progress.lsn(), commit_times.first().copied());
            let (flowing, letters) = self.divert(round.items);
            self.send(flowing, &mut sent).await?;
            let has_room = began.elapsed() < BATCH_TIME && self.handover.is_clear(sent.events);
            let goes_on = has_room && letters.is_empty() && self.publisher.is_open();
            match goes_on.then(|| self.feed.try_take()).flatten() {
                Some(next) => round = next,
                None => break letters,
            }
        };
        self.acknowledge(sent).await?;
        self.park(letters).await?;
        activity.acknowledged(progress.lsn(), &commit_times);
        self.reading_without_marks &= !progress.table_read_done;
        self.advance(progress);
        if caught_up && !self.caught_up {
            self.caught_up = true;
            // A session that starts well and fails at its first save is not delivering.
            self.handover.save().await;
            self.session.activity.enter(State::Delivering);
        }
        Ok(())
    }

    /// Sends those of `items` that the stream lacks, and notes them all in `sent`.
    pub(super) async fn send(&mut self, items: Vec<Item>, sent: &mut Sent) -> Result<()> {
        let mut unsent = Vec::with_capacity(items.len());
        for event in items.iter().flat_map(|item| &item.event) {
            match self.stored.meet(event) {
                Some(stored_at) => sent.sequence = sent.sequence.max(stored_at),
                None => unsent.push(event),
            }
        }
        let clearance = async || self.handover.clearance().await;
        self.publisher.send(&unsent, clearance).await?;
        sent.published += unsent.len();
        sent.events += items.len();
        let marking = self.session.terms.after_publish != AfterPublish::Keep;
        for item in &items {
            sent.highest_id = sent.highest_id.max(item.integer_id().unwrap_or(0));
            if marking && !item.row.is_emitted() {
                sent.marks.push(Mark {
                    event_id: item.event_id().into_owned(),
                    xid: item.row.commit.map_or(0, |commit| commit.xid),
                });
            }
        }
        Ok(())
    }

    /// Waits until `sent` is stored, and then gives it to the keeper.
    pub(super) async fn acknowledge(&mut self, sent: Sent) -> Result<()> {
        let sequence = sent.sequence.max(self.publisher.finish().await?.sequence);
        if sent.published > 0 {
            self.last_heard = Instant::now();
            self.session.activity.published.add(sent.published);
            self.session.activity.enter(State::Delivering);
        }
        self.last_sequence = self.last_sequence.max(sequence);
        self.handover.add(|unsaved| {
            unsaved.events += sent.events;
            unsaved.sequence = unsaved.sequence.max(sequence);
            unsaved.highest_id = unsaved.highest_id.max(sent.highest_id);
            unsaved.marks.extend(sent.marks);
        });
        Ok(())
    }

    pub(super) fn advance(&self, progress: Progress) {
        let after = self.stored.read_back_after(self.last_sequence);
        self.handover
            .advance(progress, (!self.reading_without_marks).then_some(after));
    }

    /// The work that no round brings. True if there is more of it at once.
    async fn tend(&mut self) -> Result<bool> {
        // Until then the source may still repeat events that are parked.
        if self.caught_up {
            if self.release().await? {
                return Ok(true);
            }
            self.stored = AlreadyStored::default();
        }
        if self.last_heard.elapsed() >= IDLE_CHECK {
            self.follow_stream().await?;
        }
        Ok(false)
    }

    /// Notices a stream that was deleted, and keeps other publishers' messages out of the next read-back.
    async fn follow_stream(&mut self) -> Result<()> {
        let state = self.session.stream.state().await?;
        let Some(state) = state.filter(|state| state.last_sequence >= self.last_sequence) else {
            return Err(Fault::Unconfirmed(
                "the stream is gone, or went back".into(),
            ));
        };
        self.last_sequence = state.last_sequence;
        self.last_heard = Instant::now();
        self.advance(Progress::default());
        Ok(())
    }
}
