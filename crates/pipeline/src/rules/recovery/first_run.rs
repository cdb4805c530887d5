//! Where delivery begins when the ledger has nothing for the outbox.

use outbox_checkpoint::{Entry, Incident, TableRead, UsedIds};
use outbox_fault::{Fault, Result};
use outbox_table::{Census, SlotState};

use super::{Consent, Evidence, Plan};
use crate::Existing;
use crate::rules::ResolvedConfig;

/// No publication has it, so a slot that is there is not adopted.
const NO_COVERAGE: &str = "none";

/// `predecessor` is the block for a checkpoint that is there all the same.
pub(super) fn first_run(
    evidence: &Evidence,
    predecessor: Option<Fault>,
    config: &ResolvedConfig,
    consent: Consent,
) -> Result<Plan> {
    let (facts, census) = (&evidence.facts, evidence.census);
    let (evident, has_predecessor) = (evident_choice(evidence), predecessor.is_some());
    // A relay that lacks this process's --existing may be blocked, so `recover` looks past the flag.
    let doubt = evident
        .clone()
        .err()
        .filter(|_| config.existing.is_none() || consent != Consent::None);
    let block = predecessor.or(doubt);
    let existing = match (&block, consent, config.existing) {
        (Some(block), Consent::None, _) => return Err(block.clone()),
        (Some(_), Consent::Skip, _) => Existing::None,
        (_, _, Some(chosen)) => chosen,
        // A successor need not send again what its marks show to be in the stream.
        (Some(_), ..)
            if has_predecessor && census.marked > 0 && holds_predecessors_events(evidence) =>
        {
            Existing::Unmarked
        }
        _ => evident.unwrap_or(Existing::All),
    };
    if existing == Existing::Unmarked && !facts.has_mark_column {
        return Err(Fault::MissingColumn {
            problem: "--existing unmarked needs a published_at column, and the table has none"
                .into(),
            flag: "--published-at-column".into(),
        });
    }
    // After a teardown, only the stream remembers the ids that were used.
    let reads_stream =
        block.is_some() || sign_of_earlier_run(evidence).is_some() || !facts.has_uuid_column;
    let read_back_after = if reads_stream {
        0
    } else {
        evidence.last_sequence()
    };
    // Its rows may have been given new ids, and the slot would bring them again under the old ones.
    let replaces_slot = has_predecessor && !facts.has_uuid_column && census.rows > 0;
    let with_marked_rows = existing == Existing::All && (census.marked > 0 || config.keeps_rows());
    let passes_over_rows = existing == Existing::None && census.rows > 0;
    let entry = Entry {
        read_back_after,
        table_read: (existing != Existing::None).then_some(TableRead {
            with_marked_rows,
            may_repeat: with_marked_rows || config.keeps_rows(),
            ..TableRead::default()
        }),
        marks_incomplete: passes_over_rows && !config.polls(),
        coverage: if replaces_slot {
            NO_COVERAGE.into()
        } else {
            String::new()
        },
        used_ids: UsedIds::up_to(evidence.highest_id()),
        ..Entry::default()
    };
    Ok(Plan {
        incident: block.is_some().then(|| Incident {
            may_have_other_orphans: holds_predecessors_events(evidence),
            ..Incident::default()
        }),
        marks_waiting_rows: passes_over_rows && config.polls(),
        is_other_table: has_predecessor,
        read_back_after,
        entry,
        block,
        ..Plan::default()
    })
}

fn holds_predecessors_events(evidence: &Evidence) -> bool {
    evidence.checkpoint.system_id().is_some() && evidence.last_sequence() > 0
}

fn sign_of_earlier_run(evidence: &Evidence) -> Option<&'static str> {
    let signed = evidence
        .facts
        .signed
        .then_some("a relay of this name created the publication");
    signed.or((evidence.census.marked > 0).then_some("rows are marked as published"))
}

/// The rows to publish, where the table and the slot leave no doubt.
fn evident_choice(evidence: &Evidence) -> Result<Existing> {
    let Census { rows, unmarked, .. } = evidence.census;
    if let Some(sign) = sign_of_earlier_run(evidence) {
        return Err(Fault::EarlierRun {
            sign,
            rows,
            unmarked,
        });
    }
    let has_marks = evidence.facts.has_mark_column;
    match evidence.facts.slot {
        SlotState::At(_) if !has_marks => Ok(Existing::None),
        // Rows may come between this look and the slot's creation, so even an empty table is read.
        _ if has_marks || rows == 0 => Ok(Existing::All),
        _ => Err(Fault::ExistingRows { rows }),
    }
}
