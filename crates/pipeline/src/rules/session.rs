//! Takes a session from a plan to a source that is ready.

use outbox_checkpoint::{Checkpoint, Entry, Incident, ReusedIds, Store};
use outbox_event::{Lsn, Position};
use outbox_fault::{Fault, Result};
use outbox_publisher::{Detail, Stream, StreamState};
use outbox_table::SlotState;
use tokio::sync::watch;

use super::delivery::{AlreadyStored, deliver};
use super::recovery::{Evidence, plan_start};
use super::{Consent, Database, Plan, Save, Session, Writers};
use crate::State;

/// Everything exists, and the ledger and the checkpoint are ours.
pub struct Prepared {
    pub(super) entry: Entry,
    pub(super) checkpoint: Checkpoint,
    pub(super) stream: StreamState,
    pub(super) slot: Lsn,
    pub(super) wal_end: Lsn,
    detail: Detail,
}

impl<D: Database, S: Stream, C: Store> Session<'_, D, S, C> {
    /// Delivers until `stop` turns true, then finishes the round and saves the position.
    pub async fn run(&self, mut stop: watch::Receiver<bool>) -> Result<()> {
        let start = async {
            let prepared = self.prepare().await?;
            let after = prepared.checkpoint.read_back_after;
            Ok::<_, Fault>((
                AlreadyStored::read_back(self.stream, self.router, after, prepared.detail).await?,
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
        deliver(self, prepared, stored, stop).await
    }

    /// Records the plan, and then creates what is missing. So a crash in between is never taken for a
    /// finished start.
    pub async fn prepare(&self) -> Result<Prepared> {
        let evidence = self.gather(Consent::None).await?;
        let plan = match plan_start(&evidence, self.config, Consent::None) {
            Err(block) => return Err(self.record_block(evidence, block).await?),
            Ok(plan) => plan,
        };
        let (mut entry, mut checkpoint) = self.commit_to(&plan).await?;
        if let Some(cause) = plan.gap {
            self.activity.gaps.add(1);
            tracing::warn!("closing a gap from the table: {cause}");
        }
        let stream = self.open_stream(&entry, &checkpoint).await?;
        let mut slot = evidence.facts.slot;
        let needs_slot = !self.config.polls() && entry.position.is_none();
        if needs_slot {
            let lsn = self.prepare_slot(&mut entry, slot).await?;
            (slot, entry.position) = (SlotState::At(lsn), Some(Position::before(lsn)));
        }
        if entry.is_repairing() {
            // A row whose commit lies before the slot's position would be in neither the table nor the WAL.
            self.database.await_writers(Writers::Committing).await?;
        }
        if needs_slot || !entry.is_established {
            let is_first_read = entry.incident.is_none() && entry.table_read.is_some();
            if is_first_read && !self.database.has_rows().await? {
                entry.table_read = None;
            }
            entry.is_established = true;
            entry = self.append(entry).await?;
            checkpoint.follow(&entry, evidence.facts.observed.now_micros);
            self.write_checkpoint(&checkpoint).await?;
        }
        Ok(Prepared {
            entry,
            checkpoint,
            stream,
            slot: match slot {
                SlotState::At(lsn) => lsn,
                _ => Lsn::ZERO,
            },
            wal_end: evidence.facts.wal_end,
            detail: evidence.facts.detail(),
        })
    }

    /// A first run adopts a slot that it finds, unless the publication has changed since it last looked.
    async fn prepare_slot(&self, entry: &mut Entry, found: SlotState) -> Result<Lsn> {
        self.database.ensure_publication(true).await?;
        let coverage = self.database.observe().await?.coverage;
        // Only a check that follows the observation shows that it is of a sound publication.
        self.database.ensure_publication(false).await?;
        let earlier = std::mem::replace(&mut entry.coverage, coverage);
        let is_unbroken = earlier.is_empty() || earlier == entry.coverage;
        match found {
            SlotState::At(lsn) if !entry.is_established && is_unbroken => return Ok(lsn),
            SlotState::Missing if !entry.is_established && earlier != entry.coverage => {
                *entry = self.append(entry.clone()).await?;
            }
            _ => {}
        }
        self.database.create_slot().await
    }

    /// Only a first run creates the stream. It may have gone back since the plan was made.
    async fn open_stream(&self, entry: &Entry, checkpoint: &Checkpoint) -> Result<StreamState> {
        let reached = entry.last_sequence().max(checkpoint.read_back_after);
        match self.stream.state().await? {
            Some(state) if state.last_sequence >= reached => Ok(state),
            None if reached == 0 && !entry.is_established => self.stream.create().await,
            _ => Err(Fault::StreamMoved),
        }
    }

    /// The signs of these two blocks can pass while their cause remains.
    async fn record_block(&self, evidence: Evidence, block: Fault) -> Result<Fault> {
        let Some(saved) = evidence.saved.filter(|_| evidence.import.is_none()) else {
            return Ok(block);
        };
        let mut entry = saved.clone();
        match &block {
            Fault::ReusedIds(id) => entry.reused_ids = Some(ReusedIds { id: id.clone() }),
            Fault::Copy(None) => entry.seen_as_copy = true,
            _ => {}
        }
        if entry != saved {
            self.append(entry).await?;
        }
        Ok(block)
    }

    /// Writes down what a plan decided. The relay that holds the lock carries it out.
    pub async fn commit_to(&self, plan: &Plan) -> Result<(Entry, Checkpoint)> {
        for &between in &plan.unmark {
            self.database.unmark(between).await?;
        }
        if plan.marks_waiting_rows {
            // Early enough that, however the column rounds it, `verify` sees the rows as older than this run.
            self.database.mark_all(plan.now_micros - 1_000_000).await?;
        }
        if plan.creates_stream {
            self.stream.create().await?;
        }
        let mut entry = plan.entry.clone();
        if plan.changes_ledger {
            let save = Save {
                follows: plan.follows,
                definition: plan.definition.clone(),
                incident: plan.incident.clone(),
                ..Save::default()
            };
            entry = self.save_entry(entry, save).await?;
        }
        let mut checkpoint = plan.checkpoint.clone();
        checkpoint.follow(&entry, plan.now_micros);
        checkpoint.read_back_after = plan.read_back_after;
        self.write_checkpoint(&checkpoint).await?;
        if let Some(incident) = plan
            .incident
            .as_ref()
            .filter(|incident| incident.did_harm())
        {
            report(incident);
        }
        Ok((entry, checkpoint))
    }

    /// Saves a changed copy of the newest entry as the next.
    async fn append(&self, mut entry: Entry) -> Result<Entry> {
        let follows = entry.number;
        entry.number += 1;
        self.save_entry(
            entry,
            Save {
                follows,
                ..Save::default()
            },
        )
        .await
    }

    async fn save_entry(&self, mut entry: Entry, save: Save) -> Result<Entry> {
        let finish = |_, incident: Option<u64>| {
            entry.incident = incident.or(entry.incident).filter(|_| entry.is_repairing());
            Ok(Some(entry))
        };
        let saved = self.database.save(save, finish).await?;
        Ok(saved.expect("an entry was given").entry)
    }

    pub(super) async fn write_checkpoint(&self, checkpoint: &Checkpoint) -> Result<()> {
        self.store.save(checkpoint).await?;
        self.memory.checkpoint.replace(Some(checkpoint.clone()));
        Ok(())
    }
}

fn report(incident: &Incident) {
    tracing::error!(
        orphans = incident.orphans.count,
        lost = incident.lost.count,
        "an incident needs your attention: {}. See `outbox-relay incidents list`.",
        incident.cause
    );
}
