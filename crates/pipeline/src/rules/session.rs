//! Takes a session from the record to running stages, and stops them in order.

use std::pin::pin;

use outbox_checkpoint::{Record, Resume, Store};
use outbox_event::{Lsn, Position};
use outbox_fault::{Fault, Result};
use outbox_publisher::{Stream, StreamState};
use outbox_table::SlotState;
use tokio::sync::watch;

use super::delivery::Delivery;
use super::handover::Handover;
use super::keeper::Keeper;
use super::removals::has_removals;
use super::stored::AlreadyStored;
use super::{Assessment, Consent, Database, Feed, Session};
use crate::{SourceKind, State};

/// Everything exists, and the record is ours.
pub struct Prepared {
    record: Record,
    stream: StreamState,
    slot: Lsn,
    wal_end: Lsn,
}

impl<D: Database, S: Stream, C: Store> Session<'_, D, S, C> {
    /// Delivers until `stop` turns true, then finishes the round and saves the position.
    pub async fn run(&self, mut stop: watch::Receiver<bool>) -> Result<()> {
        let start = async {
            let prepared = self.prepare().await?;
            let after = prepared.record.head().read_back_after;
            Ok::<_, Fault>((
                AlreadyStored::read_back(self.stream, after).await?,
                prepared,
            ))
        };
        let (stored, prepared) = tokio::select! {
            biased;
            _ = stop.wait_for(|stop| *stop) => return Ok(()),
            started = start => started?,
        };
        if matches!(self.activity.state(), State::Starting | State::Standby) {
            self.activity.enter(State::Delivering);
        }
        self.deliver(prepared, stored, stop).await
    }

    /// Claims the record, and then creates what is missing. So a crash in between is never taken for a
    /// finished start.
    pub async fn prepare(&self) -> Result<Prepared> {
        self.restore_record().await?;
        let assessment = self.assess(Consent::None).await?;
        self.commit_to(&assessment).await?;
        let Assessment {
            mut record, facts, ..
        } = assessment;
        let stream = self.open_stream(&record).await?;
        let mut slot = match facts.slot {
            SlotState::At(lsn) => lsn,
            _ => Lsn::ZERO,
        };
        if self.terms.source == SourceKind::Wal && record.position.is_none() {
            self.database.ensure_publication(true).await?;
            record.coverage = self.database.observe().await?.coverage;
            // Only a check that follows the observation shows that it is of a sound publication.
            self.database.ensure_publication(false).await?;
            slot = self.database.ensure_slot(record.replace_slot).await?;
            record.position = Some(Position::before(slot).into());
            record.replace_slot = false;
            if !self.database.has_rows().await? && !self.gap_lost_rows(&record).await? {
                record.table_read = None;
            }
            self.save(&mut record, 0).await?;
        } else if record.position.is_some() && record.table_read.is_some() {
            // The stream may have lost an event that came from the WAL before its row was visible.
            self.database.ensure_slot(false).await?;
        }
        Ok(Prepared {
            record,
            stream,
            slot,
            wal_end: facts.system.wal_end,
        })
    }

    /// Then even the read of an empty table stays pending, for the keeper to block on.
    async fn gap_lost_rows(&self, record: &Record) -> Result<bool> {
        Ok(record.unasked_gap().is_some()
            && has_removals(record, 0, &self.database.observe().await?))
    }

    /// Creates the stream if need be. It may have gone back since it was assessed.
    async fn open_stream(&self, record: &Record) -> Result<StreamState> {
        let reached = record.head().sequence.max(record.head().read_back_after);
        match self.stream.state().await? {
            Some(state) if state.last_sequence >= reached => Ok(state),
            None if reached == 0 => self.stream.create().await,
            _ => Err(Fault::Unconfirmed(
                "the stream has just lost messages".into(),
            )),
        }
    }

    /// Puts back this process's last record if NATS has returned with an older one. Its anchors then show anybody,
    /// `recover` included, whether the stream lost writes too.
    async fn restore_record(&self) -> Result<()> {
        let Some(known) = self.memory.record.borrow().clone() else {
            return Ok(());
        };
        let is_earlier = |found: Record| {
            found.saved_at < known.saved_at
                && (found.system_id, &found.stream) == (known.system_id, &known.stream)
        };
        if self.store.load().await?.is_some_and(is_earlier) {
            self.store.save(&known).await?;
            tracing::warn!("NATS had gone back to an older checkpoint, and has the newest again");
        }
        Ok(())
    }

    /// Writes down what an assessment decided. The relay that holds the lock carries it out.
    pub async fn commit_to(&self, assessment: &Assessment) -> Result<()> {
        let record = &assessment.record;
        if assessment.mark_waiting_rows {
            // Early enough that, however it is rounded, no later look for fresh marks takes these.
            let rounding = assessment.facts.mark_resolution_micros.unwrap_or(1) - 1;
            self.database
                .mark_all(record.head().time - 2 * rounding)
                .await?;
        }
        self.store.save(record).await?;
        self.remember(record);
        self.memory
            .postgres_started
            .set(Some(assessment.facts.started));
        if let Some(cause) = assessment.gap {
            self.activity.gaps.add(1);
            tracing::warn!("closing a gap from the table: {cause}");
        }
        Ok(())
    }

    pub(super) async fn save(&self, record: &mut Record, now_micros: i64) -> Result<()> {
        record.saved_at = now_micros.max(record.saved_at + 1);
        self.store.save(record).await?;
        self.remember(record);
        Ok(())
    }

    fn remember(&self, record: &Record) {
        self.memory.record.replace(Some(record.clone()));
        self.memory.marks_recorded.set(true);
    }

    async fn deliver(
        &self,
        prepared: Prepared,
        stored: AlreadyStored,
        stop: watch::Receiver<bool>,
    ) -> Result<()> {
        let Prepared {
            record,
            stream,
            slot,
            wal_end,
        } = prepared;
        let from = record.position.map(Position::from).unwrap_or_default();
        let resume = Resume::new(from, record.last_event.map(Into::into), slot);
        let handover = Handover::new(&record, slot);
        let feed = Feed::new(
            self.router.clone(),
            stream.max_message_bytes,
            resume,
            wal_end,
            &handover,
            self.activity,
        );
        let delivery = Delivery::new(self, &feed, &handover, &record, stream, stored).await?;
        let source = pin!(self.feed_from_source(record.clone(), &feed, &handover));
        let keeper = pin!(Keeper::new(self, &handover, record.clone()).run());
        let to_the_end = async {
            delivery.run(stop).await?;
            handover.save().await;
            self.database
                .await_confirmed(handover.confirmed_lsn())
                .await
        };
        tokio::select! {
            biased;
            Err(fault) = source => Err(fault),
            outcome = to_the_end => outcome,
            Err(fault) = keeper => Err(fault),
        }
    }
}
