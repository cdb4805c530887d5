//! The promises, checked against what really happened. Where one is not checked, the comment names the
//! guarantee whose limits in docs/guarantees.md have that case.

use std::collections::BTreeSet;

use outbox_event::{Digest, Lsn, Position};
use outbox_fault::{Fault, Gap, GapCause, Obstacle};
use outbox_pipeline::{AfterPublish, SourceKind};
use outbox_table::SlotState;

use crate::broker::event_id;
use crate::mishaps::Mishap::{self, *};
use crate::postgres::{Phase, Postgres, TableRow};
use crate::world::Model;

/// An idle relay's last entries are WAL that it has yet to pass.
const IDLE_LAG_BYTES: u64 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Breach {
    ProgressBeforeAck,
    MarkBeforeAck,
    SlotAheadOfStandby,
    ForkedLedger,
    Phantom,
    OutOfOrder,
    SecondCopy,
    ReusedId,
    UnnamedOrphan,
    CopyWrote,
    FalseAlarm,
    Lost,
    Stuck,
    Panic,
}

/// Events by their numbers.
#[derive(Default)]
pub struct Truth {
    /// The relay was told that the stream has these, by an ack or a read-back.
    pub acknowledged: BTreeSet<usize>,
    /// These were stored at some time.
    pub stored: BTreeSet<usize>,
    /// These left the stream in the ordinary way.
    pub consumed: BTreeSet<usize>,
    /// The user agreed to do without these.
    pub excused: BTreeSet<usize>,
    /// The application deleted only these waiting rows.
    pub withdrawn: BTreeSet<usize>,
    /// The user agreed that these may lose their place in the order.
    pub displaced: BTreeSet<usize>,
    /// A restore undid the release of these dead letters.
    pub parked_again: BTreeSet<usize>,
    /// The user chose to leave a gap open.
    pub has_skipped: bool,
    pub was_past_the_ledger: bool,
    pub longest_stream: usize,
    pub breach: Option<(Breach, String)>,
}

impl Model {
    pub fn breach(&mut self, breach: Breach, detail: String) {
        self.note(format_args!("BREACH {breach:?}: {detail}"));
        self.truth.breach.get_or_insert((breach, detail));
    }

    pub fn is_held(&self, event: usize) -> bool {
        self.broker
            .held()
            .any(|message| message.number() == Some(event))
    }

    fn is_delivered(&self, event: usize) -> bool {
        self.is_held(event) || self.truth.consumed.contains(&event)
    }

    /// The stream has lost an event, and does not have it again yet.
    pub fn has_open_loss(&self) -> bool {
        let mut stored = self
            .promised(|_| true)
            .filter(|event| self.truth.stored.contains(event));
        stored.any(|event| !self.is_delivered(event))
    }

    /// The stream has an id of which no checkpoint is sure to know.
    pub fn holds_unrecorded_id(&self) -> bool {
        let may_go_back = [CheckpointGoesBack, StreamAndCheckpointGoBack, NatsWiped]
            .iter()
            .any(|&one| self.scenario.has(one));
        let checkpoint = self.broker.checkpoint();
        let highest = checkpoint
            .current()
            .map_or(0, |checkpoint| checkpoint.highest_id);
        let mut events = self
            .broker
            .held()
            .filter_map(|message| message.event.as_ref());
        may_go_back
            || events.any(|(_, event)| {
                event_id(event).parse().is_ok_and(|id: i64| id > highest)
                    || !self.postgres.ledger.has_listed(event_id(event))
            })
    }

    /// The committed events that `chosen` picks, less those that the user does without.
    fn promised(&self, chosen: impl Fn(&TableRow) -> bool) -> impl Iterator<Item = usize> {
        let rows = self.postgres.rows.iter().enumerate();
        rows.filter(move |(_, row)| row.position.is_some() && chosen(row))
            .map(|(event, _)| event)
            .filter(|event| !self.truth.excused.contains(event))
    }

    /// The user does without those of the chosen events that the relay has not delivered and recorded.
    pub fn give_up(&mut self, chosen: impl Fn(&TableRow) -> bool) {
        let is_safe = |event: usize| {
            self.postgres.has_parked(event)
                || self.is_delivered(event)
                    && self
                        .postgres
                        .ledger
                        .has_listed(&self.postgres.rows[event].id)
        };
        let events = Vec::from_iter(self.promised(chosen).filter(|&event| !is_safe(event)));
        if !events.is_empty() {
            self.note(format_args!("{events:?} are given up"));
        }
        self.truth.excused.extend(events);
    }

    /// Guarantee 1: a poller never sees a row that is gone, and a first run or a `recover` takes the table as
    /// it finds it.
    pub fn note_deletion(&mut self, event: usize) {
        let (ledger, id) = (&self.postgres.ledger, &self.postgres.rows[event].id);
        let takes_table = ledger.newest().is_none_or(|entry| {
            !entry.is_established
                || entry
                    .table_read
                    .is_some_and(|read| read.guarded_gap.is_none())
        });
        let may_poll = self.source == SourceKind::Poll || self.scenario.has(SwitchSource);
        let is_resent = ledger
            .newest()
            .and_then(|entry| entry.resend)
            .is_some_and(|resend| resend.accepts_missing_rows);
        let is_listed = self.truth.stored.contains(&event) && ledger.has_listed(id);
        if (takes_table || is_resent) && !self.is_delivered(event)
            || (takes_table || may_poll) && !is_listed
        {
            self.truth.excused.insert(event);
        }
    }

    /// Guarantee 4: a restore brings back dead letters that were released since.
    pub fn note_restore(&mut self, restored: &Postgres) {
        let released = self.postgres.letters.iter().map(|letter| letter.event);
        let released =
            released.filter(|&event| !restored.ledger.has_listed(&restored.rows[event].id));
        self.truth.parked_again.extend(released);
    }

    /// Guarantee 2: where `recover` keeps a slot with a hole, the hole's events change places with the slot's.
    pub fn accept_a_hole(&mut self) {
        let missing = Vec::from_iter(
            self.promised(|_| true)
                .filter(|&event| !self.is_delivered(event)),
        );
        if missing
            .iter()
            .any(|&event| !self.postgres.rows[event].in_publication)
        {
            self.truth.displaced.extend(missing);
        }
    }

    /// An event is about to be stored under a message id.
    pub fn check_arrival(&mut self, event: usize, id: Digest) {
        let TableRow { key, position, .. } = self.postgres.rows[event];
        let overtaken = self
            .promised(|row| row.key == key && row.position < position)
            .find(|&earlier| {
                !self.is_delivered(earlier) && !self.truth.displaced.contains(&earlier)
            });
        let namesake = self
            .broker
            .held()
            .find(|message| message.id == id)
            .and_then(|message| message.number());
        self.truth.stored.insert(event);
        if position.is_none() {
            self.breach(Breach::Phantom, format!("{event} was never committed"));
        } else if namesake == Some(event) && !self.truth.parked_again.contains(&event) {
            self.breach(
                Breach::SecondCopy,
                format!("the stream already holds {event}"),
            );
        } else if let Some(other) = namesake.filter(|&other| other != event) {
            self.breach(Breach::ReusedId, format!("{event} has the id of {other}"));
        } else if let Some(earlier) = overtaken.filter(|_| !self.truth.excused.contains(&event)) {
            self.breach(
                Breach::OutOfOrder,
                format!("{event} arrives before {earlier}"),
            );
        }
    }

    pub fn check_mark(&mut self, event: usize) {
        // After ids were restarted, a mark may meet a new row. That row must still arrive.
        let has_its_id =
            |&other: &usize| self.postgres.rows[other].id == self.postgres.rows[event].id;
        if !self.truth.acknowledged.iter().any(has_its_id) {
            self.breach(Breach::MarkBeforeAck, format!("row {event} has no ack"));
        }
    }

    fn check_progress(&mut self, of: &str, through: Position) {
        let passed = self
            .promised(|row| row.position <= Some(through) && !row.deleted)
            .find(|&event| {
                !self.truth.acknowledged.contains(&event) && !self.postgres.has_parked(event)
            });
        if let Some(event) = passed {
            self.breach(
                Breach::ProgressBeforeAck,
                format!("{of} has passed {event}, which has no ack"),
            );
        }
    }

    pub fn check_confirmation(&mut self, lsn: Lsn) {
        self.check_progress("the slot", Position::before(lsn));
        let Postgres {
            ledger,
            standby_lsn,
            sent_lsn,
            ..
        } = &self.postgres;
        let mut shared = ledger
            .all_entries
            .iter()
            .filter(|one| one.commit_lsn <= *standby_lsn.max(sent_lsn));
        if self.scenario.has_standby
            && !shared.any(|one| one.entry.position >= Some(Position::before(lsn)))
        {
            self.breach(
                Breach::SlotAheadOfStandby,
                format!("no entry that the standby has reaches {}", lsn.0),
            );
        }
    }

    /// An entry was just written.
    pub fn check_entry(&mut self) {
        let mut entries = self
            .postgres
            .ledger
            .entries
            .iter()
            .rev()
            .map(|written| written.entry.clone());
        let (entry, previous) = (entries.next().expect("it was just written"), entries.next());
        // A gap that is left open lasts until the slot is ready, which the command waits for.
        let skipped =
            previous.is_some_and(|old| old.position.is_none() && old.table_read.is_none());
        if skipped && self.truth.has_skipped && entry.position.is_some() {
            self.give_up(|row| row.position <= entry.position);
        }
        // Guarantee 1: who deletes only a waiting row has withdrawn it, should the table be read.
        if entry.table_read.is_some() {
            let withdrawn = self.truth.withdrawn.iter().filter(|&&event| {
                !self
                    .postgres
                    .ledger
                    .has_listed(&self.postgres.rows[event].id)
            });
            self.truth.excused.extend(Vec::from_iter(withdrawn));
        }
        if let (Some(position), None) = (entry.position, entry.table_read) {
            self.check_progress("the ledger", position);
        }
    }

    fn suffered(&self, causes: &[Mishap]) -> bool {
        causes.iter().any(|cause| self.happened.contains(cause))
    }

    fn explains(&self, cause: GapCause) -> bool {
        self.suffered(match cause {
            GapCause::SlotMissing => &[SlotDropped, Failover],
            GapCause::SlotInvalidated => &[SlotInvalidated],
            GapCause::SlotAhead => &[SlotAdvanced],
            GapCause::CoverageBroken => &[PublicationToggled],
            // Guarantee 4: across a restart of NATS, a removal of the last message counts as a loss.
            GapCause::StreamLostWrites => &Mishap::STREAM_LOSSES,
            GapCause::SourceChanged => &[SwitchSource],
            GapCause::TableReplaced => &[],
        }) || cause == GapCause::StreamLostWrites
            && self.suffered(&[LastMessageRemoved])
            && self.broker.boot > 0
    }

    /// A session ended with `fault`. True if that is a block which takes `recover`.
    pub fn check_block(&mut self, fault: &Fault) -> bool {
        let after_publish = self.scenario.after_publish;
        let rows_went = after_publish == AfterPublish::Delete
            || self.suffered(&[RowWithdrawn, RowsPurged, TruncateRestartsIds]);
        let went_back = self.suffered(&[Restore, Failover]);
        let warranted = match fault {
            Fault::Gap(Gap { cause, obstacle }) => {
                self.explains(*cause)
                    && match obstacle {
                        Obstacle::NoMarks => {
                            after_publish == AfterPublish::Keep
                                || self.truth.has_skipped
                                || self.suffered(&[RowsMoved])
                        }
                        Obstacle::RowsDeleted => {
                            rows_went || went_back && self.scenario.integer_ids
                        }
                        Obstacle::NoEventYet => {
                            rows_went
                                || went_back
                                || self
                                    .postgres
                                    .ledger
                                    .all_entries
                                    .iter()
                                    .all(|one| one.ids.is_empty())
                        }
                        Obstacle::LostRows { .. } => rows_went || self.suffered(&[RetainSweeps]),
                        Obstacle::PastTheLedger => self.scenario.short_ledger,
                    }
            }
            Fault::ReusedIds(_) => {
                self.scenario.integer_ids
                    && (went_back
                        || self.suffered(&[TruncateRestartsIds])
                        || rows_went && self.suffered(&[PostgresCrashes]))
            }
            Fault::CheckpointMissing => {
                self.suffered(&[NatsWiped, CheckpointGoesBack, StreamAndCheckpointGoBack])
            }
            Fault::StreamMissing(_) => self.suffered(&[StreamDeleted, NatsWiped]),
            Fault::ExistingRows { .. } => !self.scenario.has_marks,
            _ if fault.needs_consent() => false,
            _ => return false,
        };
        if !warranted {
            self.breach(Breach::FalseAlarm, fault.to_string());
        }
        warranted
    }

    /// The relay set out to close a gap.
    pub fn check_gap(&mut self) {
        use GapCause::*;
        let causes = [
            SlotMissing,
            SlotInvalidated,
            SlotAhead,
            CoverageBroken,
            StreamLostWrites,
        ];
        if !causes.into_iter().any(|cause| self.explains(cause)) {
            self.breach(Breach::FalseAlarm, "there was no gap to close".into());
        }
    }

    fn unnamed_orphan(&self) -> Option<usize> {
        let incidents = &self.postgres.ledger.incidents;
        // Guarantee 1: the orphans are unknown if the stream has also lost more than the ledger remembers.
        if self.truth.was_past_the_ledger {
            return None;
        }
        let is_named = |id: &str| {
            incidents
                .iter()
                .any(|one| one.orphans.ids.iter().any(|named| named == id))
        };
        let mut events = self
            .broker
            .held()
            .filter_map(|message| message.event.as_ref());
        let is_orphan = |number: usize| self.postgres.rows[number].phase == Phase::Undone;
        events
            .find(|(number, event)| is_orphan(*number) && !is_named(event_id(event)))
            .map(|(number, _)| *number)
    }

    /// What keeps a calm world from being at rest.
    pub fn unfinished(&self) -> Option<(Breach, String)> {
        let postgres = &self.postgres;
        let marks = self.scenario.after_publish != AfterPublish::Keep;
        // An event that went out with its position in its id leaves its row unmarked.
        let marks = marks
            && postgres
                .ledger
                .newest()
                .is_none_or(|entry| entry.reused_before.is_none());
        let waits = |row: &TableRow| marks && !row.deleted && !row.is_marked();
        let pins_wal = !matches!(postgres.slot, SlotState::At(slot) if slot.0 + IDLE_LAG_BYTES >= postgres.wal_end.0);
        if let Some(event) = self
            .promised(|_| true)
            .find(|&event| !self.is_delivered(event))
        {
            Some((Breach::Lost, format!("{event} never arrives")))
        } else if postgres.letters.iter().any(|letter| letter.is_queued()) {
            Some((Breach::Stuck, "a letter stays parked".into()))
        } else if let Some(event) = self.promised(waits).next() {
            Some((Breach::Stuck, format!("row {event} is never marked")))
        } else if self.source == SourceKind::Wal && pins_wal {
            Some((Breach::Stuck, "the slot pins WAL".into()))
        } else {
            let orphan = self.unnamed_orphan()?;
            Some((Breach::UnnamedOrphan, format!("no incident names {orphan}")))
        }
    }
}
