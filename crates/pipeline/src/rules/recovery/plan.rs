//! Decides where delivery resumes, from the evidence alone.

use outbox_checkpoint::{Checkpoint, Definition, Entry, Found, Incident, TableRead};
use outbox_event::Position;
use outbox_fault::words::IDS_SHOWN;
use outbox_fault::{Fault, Gap, GapCause, Obstacle, Result};
use outbox_table::{AfterPublish, SlotState};

use super::Evidence;
use super::first_run::first_run;
use crate::rules::ResolvedConfig;

const WENT_BACK: &str = "the database went back, by a failover or a restore";

/// What the user has agreed to, through `recover`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Consent {
    /// Only what is provably safe.
    None,
    /// Publish what the table has and the stream lacks.
    Republish,
    /// Leave the gap open, and go on with new events.
    Skip,
}

/// What is to be saved before anything is created or published.
#[derive(Debug, Clone, Default)]
pub struct Plan {
    pub entry: Entry,
    /// Otherwise `entry` is the ledger's newest already.
    pub changes_ledger: bool,
    pub(in crate::rules) follows: u64,
    /// Unless it is recorded already.
    pub(in crate::rules) definition: Option<Definition>,
    pub incident: Option<Incident>,
    pub(in crate::rules) checkpoint: Checkpoint,
    pub(in crate::rules) read_back_after: u64,
    pub(in crate::rules) now_micros: i64,
    pub(in crate::rules) unmark: Vec<(i64, i64)>,
    /// A poller is to pass over the rows that are waiting, which takes marking them.
    pub marks_waiting_rows: bool,
    pub creates_stream: bool,

    /// The gap that the plan closes without asking.
    pub gap: Option<GapCause>,
    /// The block that the user's consent ends.
    pub block: Option<Fault>,
    /// The ledger's entry before the plan, if there was one.
    pub(super) before: Option<Entry>,
    /// The rows may be older than the ledger, or the ledger older than the stream.
    pub(super) is_other_table: bool,
    pub went_back: bool,
}

pub fn plan_start(evidence: &Evidence, config: &ResolvedConfig, consent: Consent) -> Result<Plan> {
    let misplaced = misplaced(evidence);
    match (&misplaced, consent) {
        (Some(block), Consent::None) => return Err(block.clone()),
        (Some(_), _) if evidence.is_renewed_elsewhere => return Err(Fault::OriginalRuns),
        _ => {}
    }
    let mut plan = match evidence.entry() {
        Some(entry) => resume(evidence, entry, misplaced, config, consent)?,
        None => first_run(evidence, misplaced, config, consent)?,
    };
    if let Some(block) = &plan.block {
        let incident = plan.incident.get_or_insert_default();
        incident.cause = block.to_string();
        incident.decision = Some(
            if consent == Consent::Skip {
                "skip"
            } else {
                "republish"
            }
            .into(),
        );
        plan.creates_stream = plan.entry.is_established && evidence.stream.is_none();
    }
    describe_today(&mut plan, evidence, config);
    Ok(plan)
}

/// Why this database and this NATS may not belong together.
pub(super) fn misplaced(evidence: &Evidence) -> Option<Fault> {
    let (facts, entry) = (&evidence.facts, evidence.entry());
    let (ours, is_established) = (
        &facts.definition,
        entry.is_some_and(|entry| entry.is_established),
    );
    match &evidence.checkpoint {
        Found::Unreadable(reason) => return Some(Fault::UnreadableCheckpoint(reason.clone())),
        Found::Current(checkpoint) if entry.is_none() => {
            return Some(Fault::Stranger(
                match checkpoint.system_id == facts.server.system_id {
                    true => "a database that has a ledger, which this one lacks".into(),
                    false => other_cluster(checkpoint.system_id),
                },
            ));
        }
        Found::Old(old) if old.system_id() != facts.server.system_id => {
            return Some(Fault::Stranger(other_cluster(old.system_id())));
        }
        Found::Old(old) if old.stream() != ours.stream && entry.is_none() => {
            return Some(Fault::Stranger(other_stream(old.stream())));
        }
        _ if evidence.is_renewed_elsewhere => return Some(Fault::Copy(None)),
        Found::Current(checkpoint) if checkpoint.server() != facts.server => {
            // NATS may have gone back to before this server took over.
            let has_taken_over = evidence.knows_checkpoint() && entry?.server == facts.server;
            if !has_taken_over && !checkpoint.addresses.contains(&facts.address) {
                return Some(Fault::Copy(Some(checkpoint.addresses.join(" or "))));
            } else if !has_taken_over && entry?.seen_as_copy {
                return Some(Fault::Copy(None));
            }
        }
        _ => {}
    }
    let recorded = evidence.recorded.as_ref().unwrap_or(ours);
    if !is_established {
        None
    } else if recorded.stream != ours.stream {
        Some(Fault::Stranger(other_stream(&recorded.stream)))
    } else if (&recorded.name, &recorded.slot) != (&ours.name, &ours.slot) {
        let Definition { name, slot, .. } = recorded;
        Some(Fault::Stranger(format!(
            "a relay with the name {name} and the slot {slot}"
        )))
    } else if evidence.checkpoint == Found::Nothing {
        Some(Fault::CheckpointMissing)
    } else {
        evidence
            .stream
            .is_none()
            .then(|| Fault::StreamMissing(ours.stream.clone()))
    }
}

fn other_cluster(system_id: u64) -> String {
    format!("another Postgres cluster, with system id {system_id}")
}

fn other_stream(stream: &str) -> String {
    format!("a relay that published to stream {stream}")
}

impl Evidence {
    /// Why the source cannot simply go on from the entry.
    fn new_gap(&self, entry: &Entry, config: &ResolvedConfig) -> Option<GapCause> {
        let is_ahead = |slot| entry.position.is_some_and(|position| slot > position.lsn);
        match self.facts.slot {
            _ if !entry.is_established => None,
            _ if self.is_other_table(entry) => Some(GapCause::TableReplaced),
            _ if entry.polling != config.polls() => Some(GapCause::SourceChanged),
            _ if entry.position.is_none() => None,
            SlotState::Missing => Some(GapCause::SlotMissing),
            SlotState::Invalidated => Some(GapCause::SlotInvalidated),
            _ if entry.coverage != self.facts.observed.coverage => Some(GapCause::CoverageBroken),
            SlotState::At(slot) => is_ahead(slot).then_some(GapCause::SlotAhead),
        }
    }

    /// That, or the gap that an earlier session has begun to close. A change of source loses nothing itself.
    pub(super) fn gap(&self, entry: &Entry, config: &ResolvedConfig) -> Option<GapCause> {
        let (new, open) = (
            self.new_gap(entry, config),
            entry.table_read.and_then(|read| read.guarded_gap),
        );
        new.filter(|&cause| cause != GapCause::SourceChanged)
            .or(open)
            .or(new)
    }

    /// Why the table cannot be trusted to close a gap.
    fn gap_obstacle(
        &self,
        cause: GapCause,
        entry: &Entry,
        config: &ResolvedConfig,
    ) -> Option<Obstacle> {
        if config.keeps_rows() || entry.marks_incomplete || entry.rows_arrive_marked {
            Some(Obstacle::NoMarks)
        } else if entry.rows_vanish || config.takes_messages {
            Some(Obstacle::RowsDeleted)
        } else if cause == GapCause::SourceChanged {
            None
        } else if config.after_publish == AfterPublish::Delete
            || !self.missing_from_guard.is_empty()
        {
            Some(Obstacle::RowsDeleted)
        } else {
            entry.guard.is_empty().then_some(Obstacle::NoEventYet)
        }
    }

    /// Why what the stream lost cannot simply be sent again.
    fn loss_obstacle(&self, entry: &Entry) -> Option<Obstacle> {
        let gone = &self.unsent.without_row;
        if self.loss.is_some_and(|loss| loss.kept_through.is_none()) {
            return Some(Obstacle::PastTheLedger);
        }
        (gone.count > 0 && !self.resend(entry)?.accepts_missing_rows).then(|| Obstacle::LostRows {
            count: gone.count,
            first_ids: gone.ids.iter().take(IDS_SHOWN).cloned().collect(),
        })
    }

    /// The highest integer id that either server knows to be published.
    pub(super) fn highest_id(&self) -> i64 {
        let checkpoint = self.checkpoint.current().filter(|_| self.went_back());
        let in_ledger = self.entry().map_or(0, |entry| entry.highest_id());
        (checkpoint.map_or(0, |checkpoint| checkpoint.highest_id))
            .max(self.unlisted.highest_id)
            .max(in_ledger)
    }

    fn reused_ids(&self, entry: &Entry) -> Option<Fault> {
        // Ids were published that this database does not remember, and the stream cannot show them all.
        let highest = self.highest_id();
        let lacks_some = self
            .stream
            .is_none_or(|stream| stream.may_lack_some_after(entry.last_sequence()));
        let unseen = self.went_back()
            && highest > entry.highest_id()
            && (lacks_some || highest > self.unlisted.highest_id);
        let recorded = entry.reused_ids.as_ref().map(|block| block.id.clone());
        let found =
            (unseen || self.unlisted.ids_can_repeat).then(|| self.unlisted.reused_id.clone());
        recorded.or(found).map(Fault::ReusedIds)
    }

    /// Rows have gone that the relay did not delete itself.
    fn was_purged(&self, config: &ResolvedConfig) -> bool {
        !self.missing_from_guard.is_empty() && config.after_publish != AfterPublish::Delete
    }

    /// Where the slot is read on from after a gap or a block on ids. `None` to replace it: behind a hole, or after
    /// rows were given new ids, what it holds would come out of order.
    fn resume_slot(
        &self,
        entry: &Entry,
        config: &ResolvedConfig,
        consent: Consent,
    ) -> Option<Position> {
        let (SlotState::At(slot), true) = (self.facts.slot, self.can_read_slot(entry)) else {
            return None;
        };
        let may_have_only_copy =
            entry.rows_vanish || config.takes_messages || self.is_empty || self.was_purged(config);
        let is_kept = match (consent, self.new_gap(entry, config)) {
            (Consent::Skip, _) => true,
            _ if self.slot_contents.has_old_ids => false,
            (_, None | Some(GapCause::SlotAhead)) => true,
            (Consent::Republish, _) => may_have_only_copy,
            (Consent::None, _) => false,
        };
        entry
            .position
            .max(Some(Position::before(slot)))
            .filter(|_| is_kept)
    }
}

fn resume(
    evidence: &Evidence,
    before: &Entry,
    misplaced: Option<Fault>,
    config: &ResolvedConfig,
    consent: Consent,
) -> Result<Plan> {
    let blocked = |cause, obstacle| Fault::Gap(Gap { cause, obstacle });
    let (new_gap, gap) = (
        evidence.new_gap(before, config),
        evidence.gap(before, config),
    );
    let gap_block = gap.and_then(|cause| {
        Some(blocked(
            cause,
            evidence.gap_obstacle(cause, before, config)?,
        ))
    });
    let loss_block = (evidence.loss_obstacle(before))
        .map(|obstacle| blocked(GapCause::StreamLostWrites, obstacle));
    let id_block = evidence.reused_ids(before);
    let is_blocked = misplaced.is_some() || gap_block.is_some() || loss_block.is_some();
    let ids_blocked = id_block.is_some() || is_blocked && evidence.slot_contents.has_old_ids;
    let asks_for_table = gap_block.is_some() || ids_blocked;
    let block = misplaced.or(id_block).or(gap_block).or(loss_block);
    if let (Some(block), Consent::None) = (&block, consent) {
        return Err(block.clone());
    }
    let consent = if block.is_some() {
        consent
    } else {
        Consent::None
    };
    let skips = consent == Consent::Skip;
    let (mut entry, mut incident) = (before.clone(), Incident::default());
    entry.last_message = evidence.last_message;
    let mut read_back_after = evidence.read_back_after(before);

    entry.resend = evidence.resend(before);
    let is_past_the_ledger = evidence
        .loss
        .is_some_and(|loss| loss.kept_through.is_none());
    if evidence.loss.is_some() || block.is_some() {
        incident.lost = evidence.unsent.without_row.clone();
        incident.resent = evidence.unsent.with_row.clone();
    }
    if let Some(resend) = &mut entry.resend {
        resend.accepts_missing_rows |= block.is_some();
    }

    if new_gap.is_some() || ids_blocked {
        entry.position = evidence.resume_slot(before, config, consent);
        entry.coverage.clone_from(&evidence.facts.observed.coverage);
        if entry.position.is_none() {
            incident.lost.append(&evidence.slot_contents.without_row);
        }
    }
    let skips_rows = skips && (new_gap.is_some() || ids_blocked || before.table_read.is_some());
    if skips {
        incident.lost.append(&std::mem::take(&mut incident.resent));
        incident.may_have_lost_others = skips_rows || is_past_the_ledger;
        entry.marks_incomplete |= skips_rows && !config.polls();
        (entry.resend, entry.table_read) = (None, None);
    } else if asks_for_table || is_past_the_ledger {
        incident.may_have_lost_others = evidence.was_purged(config)
            || before.rows_vanish
            || is_past_the_ledger && before.loses_rows(&evidence.missing_from_guard);
        let has_source_gap = new_gap.is_some() || ids_blocked || config.polls();
        read_whole_table(&mut entry, is_past_the_ledger, has_source_gap, config);
        // Only the stream can say what it holds.
        read_back_after = 0;
    } else if new_gap.is_some() {
        let guarded_gap = gap.filter(|&cause| cause != GapCause::SourceChanged);
        let read = entry.table_read.get_or_insert_default();
        (read.guarded_gap, read.repeats_only) = (guarded_gap, false);
    }
    if asks_for_table || is_past_the_ledger {
        entry
            .guard
            .retain(|id| !evidence.missing_from_guard.contains(id));
        entry.rows_vanish = false;
    }
    if ids_blocked {
        let (known, highest) = (before.highest_id(), evidence.highest_id());
        if highest > known {
            entry.used_ids.insert_range(known + 1, highest);
        }
        (entry.reused_ids, entry.reused_before) =
            (None, Some(Position::before(evidence.facts.wal_end)));
    }

    incident.orphans = evidence.unlisted.orphans.clone();
    let last_sequence = evidence.stream.map_or(0, |stream| stream.last_sequence);
    if evidence.loss.is_some() || entry.orphans_through > last_sequence {
        entry.orphans_through = 0;
    }
    entry.orphans_through = entry.orphans_through.max(evidence.unlisted.orphans_through);
    entry.read_back_after = entry.read_back_after.min(read_back_after);
    let went_back = evidence.went_back() || incident.orphans.count > 0;
    let lost_writes = evidence.loss.map(|_| GapCause::StreamLostWrites);
    let new_gap = new_gap.filter(|&cause| cause != GapCause::SourceChanged);
    let causes = [lost_writes, new_gap]
        .into_iter()
        .flatten()
        .map(|cause| cause.to_string());
    let causes = Vec::from_iter(
        went_back
            .then(|| WENT_BACK.into())
            .into_iter()
            .chain(causes),
    );
    incident.cause = causes.join(", and ");
    Ok(Plan {
        incident: (block.is_some() || !causes.is_empty()).then_some(incident),
        gap: lost_writes.or(new_gap).filter(|_| block.is_none()),
        marks_waiting_rows: skips_rows && config.polls(),
        unmark: evidence
            .import
            .as_ref()
            .map_or_else(Vec::new, |import| import.unmark.clone()),
        before: Some(before.clone()),
        is_other_table: evidence.is_other_table(before),
        went_back,
        read_back_after,
        block,
        entry,
        ..Plan::default()
    })
}

/// Has the table read for every row that the stream may lack. Once that is done, the marks are complete.
fn read_whole_table(
    entry: &mut Entry,
    stream_lacks_marked_rows: bool,
    has_source_gap: bool,
    config: &ResolvedConfig,
) {
    let earlier = entry.table_read.unwrap_or_default();
    // Where this relay marks nothing, the marks are somebody else's.
    let with_marked_rows = earlier.with_marked_rows
        || stream_lacks_marked_rows
        || entry.rows_arrive_marked
        || config.keeps_rows();
    entry.table_read = Some(TableRead {
        with_marked_rows,
        may_repeat: true,
        repeats_only: !has_source_gap && entry.table_read.is_none_or(|read| read.repeats_only),
        guarded_gap: None,
    });
    if stream_lacks_marked_rows {
        // The ledger's events are the newest, and would overtake the others.
        entry.resend = None;
    }
    (entry.marks_incomplete, entry.rows_arrive_marked) = (false, false);
}

/// Brings the entry, the definition and the checkpoint up to date with the servers and the settings.
fn describe_today(plan: &mut Plan, evidence: &Evidence, config: &ResolvedConfig) {
    let (facts, saved, entry) = (&evidence.facts, evidence.saved.as_ref(), &mut plan.entry);
    if entry.server != facts.server {
        // Whatever has survived a restart is visible.
        entry.owed_marks.iter_mut().for_each(|mark| mark.xid = 0);
    }
    (entry.server, entry.table_oid) = (facts.server, facts.definition.table_oid);
    (entry.polling, entry.seen_as_copy) = (config.polls(), false);
    entry.marks_incomplete |= config.keeps_rows();
    entry.rows_vanish |= config.takes_messages;
    entry.deletes_rows |= config.deletes_rows();
    if evidence
        .recorded
        .as_ref()
        .is_some_and(|old| has_other_ids(old, &facts.definition))
    {
        (entry.used_ids, entry.parked_ids, entry.guard) = Default::default();
    }

    let first_run_at_micros = match (&evidence.recorded, &evidence.checkpoint) {
        (Some(recorded), _) => recorded.first_run_at_micros,
        (None, Found::Old(old)) if evidence.import.is_some() => old.first_run_at_micros(),
        (None, _) => facts.observed.now_micros,
    };
    let definition = Definition {
        first_run_at_micros,
        ..facts.definition.clone()
    };
    plan.definition = Some(definition).filter(|new| Some(new) != evidence.recorded.as_ref());

    plan.checkpoint = evidence.checkpoint.current().cloned().unwrap_or_default();
    if plan.block.is_some() && plan.checkpoint.server() != facts.server {
        // The other server may still be there, and is the copy from now on.
        plan.checkpoint.addresses.clear();
    }
    plan.checkpoint.add_address(&facts.address);
    plan.now_micros = facts.observed.now_micros;
    if evidence.went_back() {
        entry.replaced_token = Some(plan.checkpoint.entry_token);
    }
    plan.follows = saved.map_or(0, |saved| saved.number);
    plan.changes_ledger =
        Some(&*entry) != saved || plan.definition.is_some() || plan.incident.is_some();
    if plan.changes_ledger {
        entry.number = plan.follows.max(plan.checkpoint.entry_number) + 1;
    }
}

/// A column that was only renamed keeps its number.
fn has_other_ids(old: &Definition, new: &Definition) -> bool {
    let number = |one: &Definition| one.column_numbers.get(one.id_column()?).copied();
    old.id_column() != new.id_column() && number(old) != number(new)
}
