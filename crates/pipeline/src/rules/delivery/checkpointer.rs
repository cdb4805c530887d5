//! Saves progress, always in one order: the ack, one transaction with the marks, the dead letters and the
//! ledger's entry, the checkpoint, the slot.

use std::collections::{HashSet, VecDeque};
use std::convert::Infallible;
use std::time::Duration;

use outbox_checkpoint::{Checkpoint, Entry, Store};
use outbox_event::{Lsn, Position, integer_id};
use outbox_fault::{Fault, Result};
use outbox_publisher::Stream;
use outbox_table::{Marked, Observation, Settlement};
use tokio::time::{Instant, timeout};

use super::acked::{AckedWork, Unsaved};
use crate::rules::{Database, Save, Session};

const BUSY_INTERVAL: Duration = Duration::from_millis(200);
/// An idle relay still writes the checkpoint: that renews its lease, and shows that both links are alive.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
/// An entry is itself WAL, which the next entry has to pass. So one more follows the last work, to pass its
/// marks, and from then on they are this far apart.
const IDLE_ENTRY_PAUSE: Duration = Duration::from_secs(3600);
const BUSY_WAL_BYTES: u64 = 1 << 20;
/// Owed marks are carried from entry to entry.
const MAX_OWED_BYTES: usize = 400_000;
const GUARD_ROWS: usize = 16;
const PRUNE_EVERY: u64 = 32;

pub(super) struct Checkpointer<'a, D, S, C> {
    session: &'a Session<'a, D, S, C>,
    acked: &'a AckedWork,
    /// The newest entry, with the progress that was not worth another yet.
    next: Entry,
    checkpoint: Checkpoint,
    /// The furthest commit's end or keepalive's position whose events are all acknowledged.
    boundary: Lsn,
    /// The newest entry's commit lies before this.
    commit_lsn: Lsn,
    /// Boundaries that the ledger has passed, each after the commit of the entry that did.
    unconfirmed: VecDeque<(Lsn, Lsn)>,
    saved_at: Instant,
    idle_pause: Duration,
    /// New marks are later than this whatever the database's clock does, so that they keep their order.
    last_mark_micros: i64,
}

impl<'a, D: Database, S: Stream, C: Store> Checkpointer<'a, D, S, C> {
    pub fn new(
        session: &'a Session<'a, D, S, C>,
        acked: &'a AckedWork,
        checkpoint: Checkpoint,
        wal_end: Lsn,
    ) -> Self {
        let next = Entry {
            read_back_after: checkpoint.read_back_after,
            ..acked.entry().clone()
        };
        Self {
            session,
            acked,
            next,
            checkpoint,
            boundary: Lsn::ZERO,
            commit_lsn: wal_end,
            unconfirmed: VecDeque::new(),
            saved_at: Instant::now(),
            idle_pause: IDLE_INTERVAL,
            last_mark_micros: 0,
        }
    }

    pub async fn run(mut self) -> Result<Infallible> {
        let mut last_turn = Instant::now();
        loop {
            let urgent = timeout(BUSY_INTERVAL, self.acked.urgency()).await.is_ok();
            if urgent || self.acked.events() > 0 || last_turn.elapsed() >= IDLE_INTERVAL {
                last_turn = Instant::now();
                self.take_turn(self.acked.begin_turn()).await?;
            }
        }
    }

    async fn take_turn(&mut self, unsaved: Unsaved) -> Result<()> {
        // Seen after the progress was made, so it holds for all of it.
        let observed = self.session.observe_unbroken(&self.next).await?;
        let has_events = !unsaved.events.ids.is_empty();
        if has_events {
            // Once the new message is saved, nothing would show that the one before it was lost.
            for message in [self.next.last_message, unsaved.last_message]
                .into_iter()
                .flatten()
            {
                message
                    .look_up(self.session.stream)
                    .await?
                    .ok_or(Fault::StreamMoved)?;
            }
        }
        let (is_awaited, has_passed_events) =
            (unsaved.is_awaited, unsaved.progress.last_event.is_some());
        let mut save = self.take_in(unsaved, &observed);
        let must_save = has_events
            || has_passed_events
            || !save.letters.is_empty()
            || save.settlement != Settlement::default();
        let is_due = self.is_due(must_save, is_awaited);
        if is_due || !save.marks.is_empty() {
            let prunes = !has_events || self.next.number.is_multiple_of(PRUNE_EVERY);
            save.prune_before =
                prunes.then(|| self.next.resend.map_or(u64::MAX, |resend| resend.after));
            self.save(save, is_due).await?;
        }
        self.checkpoint.follow(&self.next, observed.now_micros);
        let sent = Instant::now();
        self.session.write_checkpoint(&self.checkpoint).await?;
        self.confirm(&observed);
        self.acked.end_turn(sent);
        Ok(())
    }

    /// Brings the next entry up to date, and gives what has to be saved with it.
    fn take_in(&mut self, unsaved: Unsaved, observed: &Observation) -> Save {
        let (next, events, progress) = (&mut self.next, unsaved.events, unsaved.progress);
        self.boundary = self.boundary.max(progress.boundary);
        next.position = next
            .position
            .map(|position| position.max(progress.position()));
        next.last_message = unsaved.last_message.or(next.last_message);
        next.read_back_after = unsaved.read_back_after.unwrap_or(next.read_back_after);
        next.reused_ids = unsaved.reused_ids.or(next.reused_ids.take());
        next.rows_arrive_marked |= progress.row_arrived_marked;
        events
            .ids
            .integers()
            .for_each(|id| next.used_ids.insert(id));
        next.used_ids.extend(&unsaved.unmet_ids);
        let parked = unsaved
            .letters
            .iter()
            .filter_map(|letter| integer_id(letter.event_id.as_bytes()));
        parked.for_each(|id| next.parked_ids.insert(id));
        if !events.ids.is_empty() {
            next.guard = events.ids.sample(GUARD_ROWS);
        }
        if next.incident.is_some() {
            next.repaired_events += events.published as u64;
        }
        let mut repaired = None;
        if progress.repair_done {
            (next.resend, next.table_read) = (None, None);
            repaired = next
                .incident
                .take()
                .zip(Some(std::mem::take(&mut next.repaired_events)));
        }
        let mut marks = events.marks;
        if self.session.config.keeps_rows() {
            next.owed_marks.clear();
        } else if !next.rereads_marked_rows() {
            marks.splice(..0, std::mem::take(&mut next.owed_marks));
        } else if !next.owed_marks.is_empty() {
            // The stream may lack their events, so their rows must stay until those are sent again.
            let sent = HashSet::<_>::from_iter(marks.iter().map(|mark| &mark.event_id));
            next.owed_marks
                .retain(|owed| !sent.contains(&owed.event_id));
        }
        let count = marks.len() as i64;
        let marks_after_micros = self.last_mark_micros.max(observed.now_micros - count);
        self.last_mark_micros = marks_after_micros + count;
        Save {
            follows: next.number,
            ids: events.ids,
            letters: unsaved.letters,
            settlement: unsaved.settlement,
            marks,
            marks_after_micros,
            repaired,
            ..Save::default()
        }
    }

    /// Whether the next entry is worth writing.
    fn is_due(&mut self, must_save: bool, is_awaited: bool) -> bool {
        let saved = self.acked.entry();
        let unmoved = Entry {
            position: saved.position,
            read_back_after: saved.read_back_after,
            owed_marks: saved.owed_marks.clone(),
            ..self.next.clone()
        };
        let lsn = |entry: &Entry| entry.position.map_or(0, |position| position.lsn.0);
        if must_save || unmoved != *saved || lsn(&self.next) - lsn(&saved) >= BUSY_WAL_BYTES {
            self.idle_pause = IDLE_INTERVAL;
            return true;
        }
        // Turns come a little early as often as a little late.
        let has_paused = self.saved_at.elapsed() + BUSY_INTERVAL >= self.idle_pause;
        let is_due = self.next.position != saved.position && (is_awaited || has_paused);
        if is_due && has_paused {
            self.idle_pause = IDLE_ENTRY_PAUSE;
        }
        is_due
    }

    /// Unless the entry `is_due`, it is written only if an owed mark could be made.
    async fn save(&mut self, save: Save, is_due: bool) -> Result<()> {
        let finish = |marked: Marked, _| {
            let owed_marks = [self.next.owed_marks.clone(), marked.deferred].concat();
            if owed_marks
                .iter()
                .map(|mark| mark.event_id.len() + 12)
                .sum::<usize>()
                > MAX_OWED_BYTES
            {
                return Err(Fault::MarksHeld);
            }
            let is_news = is_due || owed_marks != self.acked.entry().owed_marks;
            self.next.owed_marks = owed_marks;
            Ok(is_news.then(|| Entry {
                number: self.next.number + 1,
                rows_vanish: self.next.rows_vanish || marked.vanished,
                ..self.next.clone()
            }))
        };
        if let Some(saved) = self.session.database.save(save, finish).await? {
            (self.next, self.commit_lsn) = (saved.entry, saved.commit_lsn);
            self.acked.set_entry(self.next.clone());
            self.saved_at = Instant::now();
        }
        Ok(())
    }

    /// A standby copies the slot's position, and after a failover that must not be ahead of its ledger. So the
    /// slot is told a position once the standbys have the entry, or the walsender has passed it.
    fn confirm(&mut self, observed: &Observation) {
        if self.acked.entry().position >= Some(Position::before(self.boundary)) {
            self.unconfirmed
                .pop_back_if(|(commit, _)| *commit == self.commit_lsn);
            self.unconfirmed.push_back((self.commit_lsn, self.boundary));
        }
        let safe = observed
            .standby_lsn
            .map_or(Lsn(u64::MAX), |lsn| lsn.max(self.boundary));
        while let Some((_, boundary)) = self.unconfirmed.pop_front_if(|(commit, _)| *commit <= safe)
        {
            self.acked.confirm(boundary);
        }
    }
}
