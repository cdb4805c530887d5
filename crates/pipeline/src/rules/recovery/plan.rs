//! Decides where delivery resumes, from the evidence alone.

use std::collections::HashSet;

use outbox_checkpoint::{Checkpoint, Definition, Entry, Found, Incident};
use outbox_fault::{Fault, GapCause, Result};

use super::Evidence;
use super::blocks::misplaced;
use super::first_run::first_run;
use super::resume::resume;
use crate::rules::ResolvedConfig;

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
    /// The ids of all waiting events, if the slot is known to have them.
    pub(super) ids_in_slot: Option<HashSet<String>>,
    /// The rows may be older than the ledger.
    pub(super) is_other_table: bool,
    /// The ledger is older than the stream.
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
