//! The stages of a running session, and the loop that publishes: one batch at a time, and nothing reaches the
//! checkpointer before its ack.

mod acked;
mod checkpointer;
mod feed;
mod marked_inserts;
mod parking;
mod reuse;
mod source;
mod stored;

use std::collections::HashSet;
use std::pin::pin;
use std::time::Duration;

use outbox_checkpoint::Store;
use outbox_event::Digest;
use outbox_fault::Result;
use outbox_publisher::{Publisher, Stream, StreamState};
use outbox_table::Mark;
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval};

pub(super) use stored::{AlreadyStored, content_of_message, content_of_row};

use super::session::Prepared;
use super::{Database, Session};
use crate::State;
use acked::{AckedWork, Events, Progress};
use checkpointer::Checkpointer;
use feed::{Feed, Item, Round};
use source::Source;

/// No round joins a batch after this long, since saving progress and stopping wait for its end.
const BATCH_TIME: Duration = Duration::from_millis(200);
/// How often the dead-letter table is looked at for decisions.
const TICK: Duration = Duration::from_millis(500);
/// How long the stream goes unwatched while nothing is published.
const IDLE_CHECK: Duration = Duration::from_secs(3);

/// Runs the source, delivery and the checkpointer side by side, and stops them in order.
pub(super) async fn deliver<D: Database, S: Stream, C: Store>(
    session: &Session<'_, D, S, C>,
    prepared: Prepared,
    stored: AlreadyStored,
    stop: watch::Receiver<bool>,
) -> Result<()> {
    let Prepared {
        entry,
        checkpoint,
        stream,
        slot,
        wal_end,
        ..
    } = prepared;
    let acked = &AckedWork::new(entry, slot);
    let feed = &Feed::new(
        session.router.clone(),
        stream.max_message_bytes,
        stored,
        acked,
    );
    let delivery = Delivery::new(session, feed, acked, stream).await?;
    let source = Source {
        session,
        feed,
        acked,
    };
    let source = pin!(source.run(wal_end));
    let checkpointer = pin!(Checkpointer::new(session, acked, checkpoint, wal_end).run());
    let to_the_end = async {
        delivery.run(stop).await?;
        acked.save().await;
        let confirmed = *acked.confirmed().borrow();
        session.database.await_confirmed(confirmed).await
    };
    tokio::select! {
        biased;
        Err(fault) = source => Err(fault),
        outcome = to_the_end => outcome,
        Err(fault) = checkpointer => Err(fault),
    }
}

struct Delivery<'a, D, S, C> {
    session: &'a Session<'a, D, S, C>,
    feed: &'a Feed<'a>,
    acked: &'a AckedWork,
    publisher: Publisher<'a, S>,
    /// The aggregates that have a queue in the dead-letter table.
    parked: HashSet<Digest>,
    /// Any decision about a letter may be newer than what this session learned of the broker.
    decisions_are_newer: bool,
    last_heard: Instant,
    caught_up: bool,
    /// A repair is under way, and only the stream will remember how far it came.
    holds_read_back: bool,
}

impl<'a, D: Database, S: Stream, C: Store> Delivery<'a, D, S, C> {
    async fn new(
        session: &'a Session<'a, D, S, C>,
        feed: &'a Feed<'a>,
        acked: &'a AckedWork,
        stream: StreamState,
    ) -> Result<Self> {
        let mut parked = HashSet::new();
        let found = |key| {
            parked.insert(key);
        };
        session.database.parked_keys(found).await?;
        let entry = acked.entry();
        Ok(Self {
            session,
            feed,
            acked,
            publisher: Publisher::new(session.stream, stream, entry.last_message),
            decisions_are_newer: parked.is_empty(),
            parked,
            last_heard: Instant::now(),
            caught_up: false,
            holds_read_back: entry.resend.is_some()
                || entry.table_read.is_some_and(|read| read.may_repeat),
        })
    }

    async fn run(mut self, mut stop: watch::Receiver<bool>) -> Result<()> {
        let mut tick = interval(TICK);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut stop = pin!(stop.wait_for(|stop| *stop));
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
        let (mut sent, mut progress, mut caught_up) =
            (Events::default(), Progress::default(), false);
        let (began, mut commit_times) = (Instant::now(), Vec::new());
        let letters = loop {
            let commit_time = |item: &Item| Some(item.row.commit?.time_unix_micros as u64);
            commit_times.extend(round.items.iter().filter_map(commit_time));
            progress.extend(round.progress);
            caught_up |= round.caught_up;
            activity.sending(progress.lsn(), commit_times.first().copied());
            let (flowing, letters) = self.divert(round.items);
            self.send(flowing, &mut sent).await?;
            let has_room = began.elapsed() < BATCH_TIME && self.acked.may_send(sent.ids.len());
            let goes_on = has_room && letters.is_empty() && self.publisher.is_open();
            match goes_on.then(|| self.feed.try_take()).flatten() {
                Some(next) => round = next,
                None => break letters,
            }
        };
        self.prepare_for(&letters).await?;
        self.acknowledge(sent).await?;
        activity.acknowledged(progress.lsn(), &commit_times);
        self.holds_read_back &= !progress.repair_done;
        self.advance(progress);
        self.park(letters).await;
        if caught_up && !self.caught_up {
            self.caught_up = true;
            // A session that starts well and fails at its first save is not delivering.
            self.acked.await_turn().await;
            self.session.activity.enter(State::Delivering);
        }
        Ok(())
    }

    /// Sends those of `items` that the stream lacks, and notes them all in `sent`.
    async fn send(&mut self, items: Vec<Item>, sent: &mut Events) -> Result<()> {
        let mut unsent = Vec::with_capacity(items.len());
        for event in items.iter().flat_map(|item| &item.event) {
            match self.feed.stored.borrow_mut().meet(event.message_id()) {
                Some(sequence) => self
                    .publisher
                    .adopt(sequence, Digest::of(event.message_id())),
                None => unsent.push(event),
            }
        }
        let wait_until_may_send = async || self.acked.wait_until_may_send().await;
        self.publisher.send(&unsent, wait_until_may_send).await?;
        sent.published += unsent.len();
        let marks = !self.session.config.keeps_rows();
        for item in &items {
            sent.ids
                .push(item.identity.id.as_deref().unwrap_or_default());
            if marks && !item.row.is_emitted() {
                sent.marks.push(Mark {
                    event_id: item.event_id().into_owned(),
                    xid: item.row.commit.map_or(0, |commit| commit.xid),
                });
            }
        }
        Ok(())
    }

    /// Waits until `sent` is stored, and then gives it to the checkpointer.
    async fn acknowledge(&mut self, sent: Events) -> Result<()> {
        self.publisher.finish().await?;
        if sent.published > 0 {
            self.last_heard = Instant::now();
            self.session.activity.published.add(sent.published);
            self.session.activity.enter(State::Delivering);
        }
        self.acked.add(|unsaved| {
            unsaved.events.append(sent);
            unsaved.last_message = self.publisher.last_message();
        });
        Ok(())
    }

    fn advance(&self, progress: Progress) {
        let after = self
            .feed
            .stored
            .borrow()
            .read_back_after(self.publisher.last_sequence());
        self.acked.add(|unsaved| {
            unsaved.progress.extend(progress);
            unsaved.last_message = self.publisher.last_message();
            unsaved.read_back_after = (!self.holds_read_back).then_some(after);
        });
    }

    /// The work that no round brings. True if there is more of it at once.
    async fn tend(&mut self) -> Result<bool> {
        // Until then the source may still bring events that the read-back found.
        if self.caught_up {
            if self.release().await? {
                return Ok(true);
            }
            let mut stored = self.feed.stored.borrow_mut();
            stored.stop_awaiting(!self.parked.is_empty());
            self.acked
                .add(|unsaved| unsaved.unmet_ids.clone_from(&stored.gone));
        }
        if self.last_heard.elapsed() >= IDLE_CHECK {
            // This notices a stream that was deleted, and keeps others' messages out of the next read-back.
            self.publisher.follow_stream().await?;
            self.last_heard = Instant::now();
            self.advance(Progress::default());
        }
        Ok(false)
    }
}
