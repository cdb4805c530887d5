//! Where delivery goes on when the ledger has an entry for the outbox.

use outbox_checkpoint::{Entry, Incident, TableRead};
use outbox_event::Position;
use outbox_fault::{Fault, Gap, GapCause, Result};
use outbox_table::SlotState;

use super::{Consent, Evidence, Plan};
use crate::rules::ResolvedConfig;

const WENT_BACK: &str = "the database went back, by a failover or a restore";

impl Evidence {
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

pub(super) fn resume(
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
    let is_slot_whole = gap.is_none() && before.table_read.is_none();
    // Dead letters belong to the name, so only the table still has their events.
    let is_renamed =
        (evidence.recorded.as_ref()).is_some_and(|old| old.name != evidence.facts.definition.name);
    let asks_for_table = gap_block.is_some() || ids_blocked || is_renamed;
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
    let is_past_the_ledger = evidence.is_past_the_ledger();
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
        let has_source_gap = new_gap.is_some() || ids_blocked || is_renamed || config.polls();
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
    incident.may_have_other_orphans = evidence.went_back()
        && evidence.last_sequence() > before.last_sequence()
        && evidence.lacks_some_after(before);
    if evidence.loss.is_some() || entry.orphans_through > evidence.last_sequence() {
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
        ids_in_slot: evidence.slot_contents.ids.clone().filter(|_| is_slot_whole),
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
