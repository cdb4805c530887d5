//! What happens to the servers, and what operators and applications do to them.

use std::time::Duration;

use outbox_pipeline::{AfterPublish, SourceKind};
use outbox_table::SlotState;
use tokio::time::Instant;

use crate::broker::Message;
use crate::planted::Bug;
use crate::postgres::{Phase, Postgres, TableRow};
use crate::world::Model;

/// Longer than the lease. Postgres really waits 20 s before it takes the lock away.
const FREEZE: Duration = Duration::from_secs(4);

macro_rules! mishaps {
    ($($(#[$doc:meta])* $name:ident,)+) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Mishap {
            $($(#[$doc])* $name,)+
        }

        impl Mishap {
            pub const ALL: [Self; [$(Self::$name),+].len()] = [$(Self::$name),+];
        }
    };
}

mishaps! {
    PostgresCrashes,
    /// The files go back, slot and all.
    Restore,
    /// A standby that lagged takes over, and has no slot.
    Failover,
    /// Somebody starts a relay on a copy of the database.
    CopyStarts,
    SlotDropped,
    SlotAdvanced,
    SlotInvalidated,
    PublicationToggled,
    RetainSweeps,
    /// The application deletes a row in the transaction that inserts it.
    RowWithdrawn,
    /// The application deletes the oldest rows, whether they are published or not.
    RowsPurged,
    TruncateRestartsIds,
    /// Marked rows are deleted and inserted again.
    RowsMoved,
    StreamLosesTail,
    /// In a cluster, the connection may be to a server that stays up.
    StreamLosesTailUnseen,
    /// The server restarts without its last block, and remembers the last sequence.
    StreamLosesBlock,
    LastMessageRemoved,
    CheckpointGoesBack,
    StreamAndCheckpointGoBack,
    StreamDeleted,
    StreamRecreated,
    NatsWiped,
    StreamPurged,
    StreamFullToggled,
    OthersPublish,
    RelayRestarts,
    /// The second relay takes over, and the first wakes later.
    RelayFreezes,
    SwitchSource,
}

use Mishap::*;

impl Mishap {
    pub const STREAM_LOSSES: [Self; 7] = [
        StreamLosesTail,
        StreamLosesTailUnseen,
        StreamLosesBlock,
        StreamAndCheckpointGoBack,
        StreamDeleted,
        StreamRecreated,
        NatsWiped,
    ];
}

impl Model {
    /// One move by anybody but the relay.
    pub fn step(&mut self) {
        match self.rng.u8(..20) {
            0..3 => {
                if let Some(&mishap) = self.rng.choice(&self.scenario.mishaps) {
                    self.suffer(mishap);
                }
            }
            3..5 => self.land_stragglers(),
            5..7 => self.decide_on_a_letter(),
            7 => self.postgres.standby_lsn = self.postgres.wal_end,
            8 if self.is_established()
                && (self.scenario.has(Restore) || self.scenario.has(Failover)) =>
            {
                self.note(format_args!("a backup is taken"));
                self.backup = Some(self.postgres.clone());
            }
            _ => self.application_step(),
        }
    }

    /// Ends the faults, and mends what only an operator can.
    pub fn calm(&mut self) {
        self.note(format_args!("the faults end"));
        self.stormy = false;
        self.broker.full = false;
        self.land_stragglers();
        if self.postgres.publication == Some(false) {
            self.postgres.set_publication(true);
        }
        self.postgres.finish_transactions();
        self.begin_transaction();
        self.postgres.finish_transactions();
        self.postgres
            .rows
            .iter_mut()
            .for_each(|row| row.locked = false);
    }

    fn is_established(&self) -> bool {
        self.postgres
            .ledger
            .newest()
            .is_some_and(|entry| entry.is_established)
    }

    fn suffer(&mut self, mishap: Mishap) {
        self.note(format_args!("{mishap:?}"));
        self.happened.push(mishap);
        match mishap {
            PostgresCrashes => self.crash_postgres(),
            Restore | Failover => self.go_back(mishap == Restore),
            CopyStarts if self.is_established() && self.copy.is_none() => self.make_copy("staging"),
            CopyStarts => {}
            SlotDropped => self.seize_slot(SlotState::Missing),
            SlotAdvanced => self.seize_slot(SlotState::At(self.postgres.wal_end)),
            SlotInvalidated => self.seize_slot(SlotState::Invalidated),
            PublicationToggled => {
                if let Some(covers) = self.postgres.publication {
                    self.postgres.set_publication(!covers);
                }
            }
            RetainSweeps => self.sweep(),
            RowWithdrawn => self.withdraw_row(),
            RowsPurged => {
                let spared = self.rng.usize(..4);
                self.purge_rows(spared);
            }
            TruncateRestartsIds => {
                self.postgres.finish_transactions();
                let may_restart = self.may_restart_ids();
                self.purge_rows(0);
                if may_restart {
                    self.postgres.sequence = self.postgres.sequence.and(Some(0));
                }
            }
            RowsMoved => self.move_rows(),
            StreamLosesTail => self.crash_broker(true, false),
            StreamLosesTailUnseen => {
                self.lose_messages();
                self.broker.begin_epoch();
            }
            StreamLosesBlock => self.lose_block(),
            LastMessageRemoved => self.remove_messages(1),
            CheckpointGoesBack => self.crash_broker(false, true),
            StreamAndCheckpointGoBack => self.crash_broker(true, true),
            StreamDeleted | StreamRecreated => {
                self.delete_stream();
                self.broker.has_stream = mishap == StreamRecreated;
            }
            NatsWiped => {
                self.crash_broker(false, false);
                self.delete_stream();
                self.broker.checkpoints.clear();
            }
            StreamPurged => self.remove_messages(usize::MAX),
            StreamFullToggled => self.broker.full ^= true,
            OthersPublish => self.publish_others(),
            RelayRestarts => drop(self.stop.send_replace(true)),
            RelayFreezes if self.frozen.is_none_or(|(_, until)| until < Instant::now()) => {
                self.frozen = self
                    .lock_holder
                    .map(|holder| (holder, Instant::now() + FREEZE));
            }
            RelayFreezes => {}
            SwitchSource => {
                self.source = match self.source {
                    SourceKind::Wal => SourceKind::Poll,
                    SourceKind::Poll => SourceKind::Wal,
                };
                self.stop.send_replace(true);
            }
        }
    }

    /// Whether a relay gets the lock. It is taken from a frozen one shortly before that wakes.
    pub fn try_lock(&mut self, session: u32) -> bool {
        let is_abandoned = |(frozen, until): (u32, Instant)| {
            Some(frozen) == self.lock_holder
                && (until - FREEZE / 3..until).contains(&Instant::now())
        };
        let is_free = self.lock_holder.is_none() || self.frozen.is_some_and(is_abandoned);
        if is_free {
            self.lock_holder = Some(session);
        }
        is_free
    }

    fn restart(&self, postgres: &mut Postgres) {
        postgres.boot = self.postgres.boot + 1;
        postgres.server.started_at_micros = self.now_micros();
        postgres.roll_back(|_| true);
        postgres.finish_transactions();
        postgres.rows.iter_mut().for_each(|row| row.locked = false);
    }

    fn crash_postgres(&mut self) {
        let mut postgres = self.postgres.clone();
        self.restart(&mut postgres);
        if let SlotState::At(_) = postgres.slot {
            let kept = self.rng.usize(..postgres.slot_history.len());
            postgres.slot = SlotState::At(postgres.slot_history[kept]);
            postgres.slot_history.truncate(kept + 1);
        }
        self.postgres = postgres;
    }

    fn go_back(&mut self, with_slot: bool) {
        let Some(mut restored) = self.backup.clone() else {
            return;
        };
        self.restart(&mut restored);
        restored.rows.resize(
            self.postgres.rows.len(),
            TableRow {
                phase: Phase::RolledBack,
                ..TableRow::default()
            },
        );
        for (row, later) in restored.rows.iter_mut().zip(&self.postgres.rows) {
            if row.position.is_none() && (later.position.is_some() || later.phase == Phase::Undone)
            {
                (row.id, row.phase) = (later.id.clone(), Phase::Undone);
            }
        }
        if !with_slot {
            restored.slot = SlotState::Missing;
        }
        self.note_restore(&restored);
        self.postgres = restored;
        self.broker.begin_epoch();
    }

    pub fn make_copy(&mut self, address: &str) {
        let mut copy = self.postgres.clone();
        self.restart(&mut copy);
        copy.server.started_at_micros += 1;
        copy.address = address.into();
        self.copy = Some(copy);
    }

    /// A slot that is in use can be changed only after its walsender is ended.
    fn seize_slot(&mut self, state: SlotState) {
        if let SlotState::At(_) = self.postgres.slot {
            self.postgres.boot += 1;
            match state {
                SlotState::At(lsn) => self.postgres.move_slot(lsn),
                other => self.postgres.slot = other,
            }
        }
    }

    /// Guarantee 4 has what is left out here: a row that is read from the table can be taken for an earlier one
    /// with its id, if that one has a dead letter, awaits its mark, or is sent again in a table without marks.
    fn may_restart_ids(&self) -> bool {
        let (scenario, entry) = (&self.scenario, self.postgres.ledger.newest());
        let has_any = |mishaps: &[Mishap]| mishaps.iter().any(|&one| scenario.has(one));
        let reads_table = self.source == SourceKind::Poll
            || has_any(&[
                SwitchSource,
                Failover,
                SlotDropped,
                SlotAdvanced,
                SlotInvalidated,
                PublicationToggled,
            ])
            || entry.is_none_or(|entry| entry.is_repairing());
        let is_settled = self.postgres.table().all(|(_, row)| row.is_marked())
            && entry.is_some_and(|entry| entry.owed_marks.is_empty());
        let may_resend = has_any(&Mishap::STREAM_LOSSES)
            && (!is_settled || scenario.after_publish == AfterPublish::Keep);
        scenario.poison_percent == 0 && (is_settled || !reads_table) && !may_resend
    }

    /// As the relay's cleaner does.
    fn sweep(&mut self) {
        let Some(entry) = self
            .postgres
            .ledger
            .newest()
            .filter(|entry| !entry.is_repairing())
        else {
            return;
        };
        let guard = if self.has_bug(Bug::SweepGuard) {
            &[]
        } else {
            &entry.guard[..]
        };
        let is_due = |row: &TableRow| {
            row.is_marked() && !guard.contains(&row.id) && !self.postgres.has_letter(&row.id)
        };
        let due = self.postgres.table().filter(|(_, row)| is_due(row));
        self.delete_rows(Vec::from_iter(due.map(|(event, _)| event)));
    }

    fn withdraw_row(&mut self) {
        if let Some(event) = self
            .postgres
            .rows
            .iter()
            .position(|row| row.phase == Phase::Open)
        {
            self.truth.withdrawn.insert(event);
            self.delete_rows(vec![event]);
        }
    }

    /// Takes every published row, and all but the newest few of the others.
    fn purge_rows(&mut self, spared: usize) {
        self.postgres.finish(|row| row.phase == Phase::Flushed);
        let mut events = Vec::from_iter(self.postgres.table().map(|(event, _)| event));
        events.sort_by_key(|&event| self.postgres.rows[event].position);
        let first_spared = events.len().saturating_sub(spared);
        let is_due = |&(index, event): &(usize, usize)| {
            index < first_spared || self.truth.stored.contains(&event)
        };
        self.delete_rows(
            events
                .into_iter()
                .enumerate()
                .filter(is_due)
                .map(|(_, event)| event)
                .collect(),
        );
    }

    fn delete_rows(&mut self, events: Vec<usize>) {
        self.note(format_args!("rows {events:?} are deleted"));
        for event in events {
            self.postgres.rows[event].deleted = true;
            self.note_deletion(event);
        }
    }

    fn move_rows(&mut self) {
        let marked = self
            .postgres
            .table()
            .filter(|(event, row)| row.is_marked() && self.is_held(*event));
        let events = Vec::from_iter(marked.map(|(event, _)| event));
        let covers = self.postgres.publication == Some(true);
        let was_covered = Vec::from_iter(events.iter().map(|&event| {
            std::mem::replace(&mut self.postgres.rows[event].in_publication, covers)
        }));
        self.postgres.commit_inserts(&events);
        (events.iter().zip(was_covered))
            .for_each(|(&event, was)| self.postgres.rows[event].in_publication = was);
    }

    /// The stream and the bucket are synced apart, so either may lose its last writes.
    fn crash_broker(&mut self, loses_messages: bool, loses_checkpoints: bool) {
        self.broker.boot += 1;
        self.broker.stragglers.clear();
        if loses_messages {
            self.lose_messages();
        }
        if loses_checkpoints {
            let checkpoints = &mut self.broker.checkpoints;
            checkpoints.truncate(checkpoints.len().saturating_sub(self.rng.usize(1..8)));
        }
    }

    fn lose_messages(&mut self) {
        let messages = &mut self.broker.messages;
        self.truth.longest_stream = self.truth.longest_stream.max(messages.len());
        for _ in 0..self.rng.usize(1..8) {
            messages.pop_if(|message| !message.removed);
        }
        let sequence = messages.len();
        self.note(format_args!("the stream is back at sequence {sequence}"));
    }

    /// Guarantee 1 has what is left out here: with no older message left, or with the last one removed before,
    /// this looks like a purge.
    fn lose_block(&mut self) {
        if self.scenario.has(LastMessageRemoved) {
            return;
        }
        self.crash_broker(false, false);
        let count = self
            .rng
            .usize(1..8)
            .min(self.broker.held().count().saturating_sub(1));
        let held = self
            .broker
            .messages
            .iter_mut()
            .rev()
            .filter(|message| !message.removed);
        held.take(count)
            .for_each(|message| (message.removed, message.id) = (true, Message::foreign().id));
    }

    fn delete_stream(&mut self) {
        self.truth.longest_stream = self.truth.longest_stream.max(self.broker.messages.len());
        self.broker.begin_epoch();
        self.broker.has_stream = false;
        self.broker.messages.clear();
    }

    /// Guarantee 2 has what is left out here: others bring a stream that lost messages, while the relay stayed
    /// connected, back to a sequence at which it ended before.
    fn publish_others(&mut self) {
        let length = self.broker.messages.len() + self.rng.usize(1..4);
        let is_unseen =
            self.scenario.has(StreamLosesTailUnseen) || self.scenario.has(StreamRecreated);
        if self.broker.has_stream {
            let past_the_loss = if is_unseen && self.has_open_loss() {
                self.truth.longest_stream + 1
            } else {
                0
            };
            self.broker
                .messages
                .resize(length.max(past_the_loss), Message::foreign());
        }
    }

    /// Guarantee 1 has what is left out here: a purge hides a loss that the relay has not seen yet, and integer
    /// ids that only the stream remembers.
    fn remove_messages(&mut self, newest: usize) {
        let may_go_back = self.scenario.has(Restore)
            || self.scenario.has(Failover)
            || self.scenario.has(TruncateRestartsIds);
        if self.has_open_loss()
            || self.scenario.integer_ids && may_go_back && self.holds_unrecorded_id()
        {
            return;
        }
        let held = self
            .broker
            .messages
            .iter_mut()
            .rev()
            .filter(|message| !message.removed);
        for message in held.take(newest) {
            message.removed = true;
            self.truth.consumed.extend(message.number());
        }
    }
}
