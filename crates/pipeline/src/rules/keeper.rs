//! Saves progress, always in one order: acknowledged, marked, record written, slot confirmed.

use std::convert::Infallible;
use std::time::Duration;

use outbox_checkpoint::{Anchor, OwedMark, Record, Store};
use outbox_fault::{Fault, Result};
use outbox_publisher::{Occupant, Stream};
use outbox_table::{AfterPublish, Mark, Settlement};
use tokio::time::{Instant, timeout};

use super::assess::{bears_out, rows_deleted};
use super::handover::{Handover, Progress, Unsaved};
use super::removals::{Tally, pass_removals};
use super::{Database, Session};

const BUSY_INTERVAL: Duration = Duration::from_millis(200);
/// An idle relay still writes: that renews its lease, moves the slot, and shows that both links are alive.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
/// Owed marks travel in the record, which must stay well below NATS's message size.
const MAX_OWED_BYTES: usize = 400_000;

pub(super) struct Keeper<'a, D, S, C> {
    session: &'a Session<'a, D, S, C>,
    handover: &'a Handover,
    record: Record,
    table_read_done: bool,
    /// An earlier turn began after the table read had taken its snapshot.
    past_snapshot: bool,
    tally: Tally,
}

impl<'a, D: Database, S: Stream, C: Store> Keeper<'a, D, S, C> {
    pub fn new(session: &'a Session<'a, D, S, C>, handover: &'a Handover, record: Record) -> Self {
        Self {
            session,
            handover,
            record,
            table_read_done: false,
            past_snapshot: false,
            tally: Tally::default(),
        }
    }

    pub async fn run(mut self) -> Result<Infallible> {
        let mut last_turn = Instant::now();
        loop {
            let urgent = timeout(BUSY_INTERVAL, self.handover.urgency())
                .await
                .is_ok();
            if urgent || self.handover.has_events() || last_turn.elapsed() >= IDLE_INTERVAL {
                last_turn = Instant::now();
                self.save(self.handover.begin_turn()).await?;
            }
        }
    }

    async fn save(&mut self, unsaved: Unsaved) -> Result<()> {
        let Session {
            database, terms, ..
        } = self.session;
        // Seen after the progress was made, so it vouches for all of it.
        let observed = database.observe().await?;
        if self.record.position.is_some() && observed.coverage != self.record.coverage {
            return Err(Fault::SourceMoved);
        }
        let mut anchor = self.next_anchor(unsaved.sequence).await?;
        if terms.after_publish == AfterPublish::Delete || self.record.polling {
            self.witness(&anchor, observed.now_micros).await?;
        }
        let removed = self.tally.count(&mut anchor, &observed);
        // Rows that go after the snapshot are still in it. They matter only to a later session.
        if let Some(cause) = self.record.unasked_gap()
            && removed
            && !self.past_snapshot
        {
            return Err(Fault::Gap(rows_deleted(cause)));
        }
        self.past_snapshot |= unsaved.events > 0 || unsaved.progress.table_read_done;
        let owed = self.record.owed_marks.drain(..);
        let owed = owed.map(|OwedMark { event_id, xid }| Mark { event_id, xid });
        let marks: Vec<_> = owed.chain(unsaved.marks).collect();
        let moved = unsaved.events > 0 || !marks.is_empty();
        if moved {
            let count = marks.len() as i64;
            let after = self.record.mark_floor().max(observed.now_micros - count);
            if terms.after_publish != AfterPublish::Keep && count > 0 {
                self.hand_off(marks, after).await?;
            }
            anchor.time = after + count;
            anchor.provisional = !self.record.owed_marks.is_empty();
        }
        self.record.swept_before = self.record.swept_before.max(observed.swept.before_micros);
        // Until its letter is gone an event may be released again, and the read-back must then find it.
        let settles = unsaved.settlement != Settlement::default();
        let read_back_after = unsaved.read_back_after.filter(|_| !settles);
        anchor.read_back_after = read_back_after.unwrap_or(anchor.read_back_after);
        match moved {
            true => self.record.push_anchor(anchor),
            false => *self.record.head_mut() = anchor,
        }
        self.advance(unsaved.progress);
        pass_removals(&mut self.record);
        self.record.highest_id = self.record.highest_id.max(unsaved.highest_id);
        self.record.diverged |= unsaved.diverged;
        let sent = Instant::now();
        self.session
            .save(&mut self.record, observed.now_micros)
            .await?;
        // No source brings a released event again, so only the record's anchor can show that it was lost.
        if settles {
            database.settle(&unsaved.settlement).await?;
        }
        self.handover
            .end_turn(&self.record, unsaved.progress.boundary, sent);
        Ok(())
    }

    /// Asks the stream what it holds at the newest acknowledged sequence, since a batch's ack does not say.
    async fn next_anchor(&self, sequence: u64) -> Result<Anchor> {
        let (stream, mut anchor) = (self.session.stream, self.record.head().clone());
        let lost = || Fault::Unconfirmed("the stream no longer holds what it acknowledged".into());
        if sequence > anchor.sequence {
            if !bears_out(stream, &anchor).await? {
                return Err(lost());
            }
            anchor.sequence = sequence;
            anchor.message_id = match stream.occupant(sequence).await? {
                Occupant::Ours(id) => id.0.to_vec(),
                Occupant::Removed => Vec::new(),
                Occupant::Foreign(_) | Occupant::Unwritten => return Err(lost()),
            };
        }
        Ok(anchor)
    }

    /// Once a row is handed off, neither a poll nor its deletion can show that the stream has lost its event. So
    /// the record learns the sequence first.
    async fn witness(&mut self, anchor: &Anchor, now_micros: i64) -> Result<()> {
        if anchor.sequence == self.record.head().sequence {
            return Ok(());
        }
        self.record.push_anchor(Anchor {
            provisional: true,
            ..anchor.clone()
        });
        self.session.save(&mut self.record, now_micros).await
    }

    async fn hand_off(&mut self, marks: Vec<Mark>, after_micros: i64) -> Result<()> {
        self.session.memory.marks_recorded.set(false);
        let outcome = self.session.database.hand_off(marks, after_micros).await?;
        let owed_bytes: usize = outcome
            .deferred
            .iter()
            .map(|mark| mark.event_id.len() + 12)
            .sum();
        if owed_bytes > MAX_OWED_BYTES {
            return Err(Fault::MarksHeld);
        }
        // When the relay deletes, a row that is gone may be its own work from before a crash.
        self.record.rows_vanish |=
            outcome.vanished && self.session.terms.after_publish == AfterPublish::Mark;
        let owed = outcome.deferred.into_iter();
        self.record.owed_marks = owed
            .map(|Mark { event_id, xid }| OwedMark { event_id, xid })
            .collect();
        Ok(())
    }

    fn advance(&mut self, progress: Progress) {
        let record = &mut self.record;
        self.table_read_done |= progress.table_read_done;
        // A row that is owed a new mark may have an old one, by which only this read selects it.
        if self.table_read_done && record.owed_marks.iter().all(|mark| mark.xid != 0) {
            record.table_read = None;
        }
        if let Some(position) = &mut record.position {
            *position = progress.position().max((*position).into()).into();
            record.last_event = progress.last_event.map(Into::into).or(record.last_event);
        }
    }
}
