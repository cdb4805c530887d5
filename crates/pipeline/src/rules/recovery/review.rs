//! Looks at what a plan with the user's consent would publish, and refuses it while an id can repeat.

use std::collections::HashMap;

use outbox_checkpoint::{IdUse, Store};
use outbox_event::{Digest, Row, integer_id, is_uuid};
use outbox_fault::words::IDS_SHOWN;
use outbox_fault::{Fault, Result};
use outbox_publisher::{Detail, Stored, Stream};
use outbox_table::Selection;

use super::Plan;
use super::orphans::{content_of_message, content_of_row};
use crate::rules::{Database, Rows, Session};

/// The rows that the stream should hold.
#[derive(Debug, Default)]
pub struct RowCounts {
    pub in_stream: u64,
    pub missing: u64,
    pub first_missing_ids: Vec<String>,
}

impl<D: Database, S: Stream, C: Store> Session<'_, D, S, C> {
    /// Gives the counts, and the reason if the plan must not be carried out yet.
    pub async fn review(&self, plan: &Plan) -> Result<(RowCounts, Option<Fault>)> {
        let mut counts = RowCounts::default();
        let reads_marked_rows = plan
            .entry
            .table_read
            .is_some_and(|read| read.with_marked_rows);
        if let Some(incident) = plan.incident.as_ref().filter(|_| !reads_marked_rows) {
            counts.missing = incident.resent.count;
            counts
                .first_missing_ids
                .extend(incident.resent.ids.iter().take(IDS_SHOWN).cloned());
        }
        let (mut highest, mut reused) = (plan.entry.used_ids.highest(), None);
        if let Some(read) = plan.entry.table_read {
            let (mut held, mut router) = (HashMap::new(), self.router.clone());
            let detail = match self.database.facts().await?.has_uuid_column {
                true => Detail::Headers,
                false => Detail::Whole,
            };
            let note = |message: &Stored| {
                let id = message.event_id();
                highest = highest.max(integer_id(id.as_bytes()).unwrap_or(0));
                held.insert(Digest::of(&*id), content_of_message(self.router, message));
            };
            self.stream
                .read_back(plan.read_back_after, detail, note)
                .await?;
            let mut count = |row: &Row| {
                let (id, content) = content_of_row(&mut router, row)?;
                let is_same = held
                    .get(&Digest::of(&id))
                    .map(|&held| content.is_none_or(|ours| ours == held));
                let is_marked = router.mark(row).is_some()
                    && !plan.before.as_ref().is_some_and(|e| e.rows_arrive_marked);
                if !is_marked && is_reused(&id, is_same, plan) {
                    let key = |id: &String| integer_id(id.as_bytes());
                    reused = reused
                        .take()
                        .into_iter()
                        .chain([id.clone()])
                        .min_by_key(key);
                }
                counts.in_stream += u64::from(is_same.is_some());
                counts.missing += u64::from(is_same.is_none());
                if is_same.is_none() && counts.first_missing_ids.len() < IDS_SHOWN {
                    counts.first_missing_ids.push(id);
                }
                Ok(())
            };
            let selection = Selection {
                with_marked_rows: read.with_marked_rows,
                except_ids: Vec::from_iter(
                    plan.entry
                        .owed_marks
                        .iter()
                        .map(|mark| mark.event_id.clone()),
                ),
                ..Selection::default()
            };
            let take = async |rows: Vec<Row>| rows.iter().try_for_each(&mut count);
            self.database
                .read_rows(Rows::Selected(&selection), take)
                .await?;
        }
        Ok((
            counts,
            self.why_ids_can_repeat(plan, highest, reused).await?,
        ))
    }

    async fn why_ids_can_repeat(
        &self,
        plan: &Plan,
        highest: i64,
        reused: Option<String>,
    ) -> Result<Option<Fault>> {
        let ids_blocked = plan
            .before
            .as_ref()
            .is_some_and(|entry| entry.reused_ids.is_some());
        let in_doubt = highest > 0 && (ids_blocked || plan.went_back || plan.is_other_table);
        if reused.is_none() && !in_doubt {
            return Ok(None);
        }
        let only_unmarked = plan
            .before
            .as_ref()
            .is_none_or(|entry| !entry.rows_arrive_marked);
        let first = reused.as_ref().and_then(|id| integer_id(id.as_bytes()));
        let problem = reused.map(|id| {
            format!(
                "row {} has an id that was published before",
                id.escape_debug()
            )
        });
        let Some(sequence) = self.database.id_sequence().await? else {
            let fix = "Give such rows new ids, see to it that the application uses none again, and run \
                       `outbox-relay recover`.";
            return Ok(problem.map(|problem| Fault::IdsCanRepeat {
                problem,
                fix: fix.into(),
            }));
        };
        let name = &sequence.name;
        let problem = match (problem, sequence.drawn_through) {
            (Some(problem), _) => problem,
            (None, Some(drawn)) if drawn >= highest => return Ok(None),
            (None, Some(_)) => format!("sequence {name} would hand out ids up to {highest} again"),
            (None, None) => return Err(sequence.unreadable()),
        };
        let sql = self
            .database
            .renumber_sql(name, highest, first, only_unmarked);
        let fix = format!("Run `{sql}` and then `outbox-relay recover` again.");
        Ok(Some(Fault::IdsCanRepeat { problem, fix }))
    }
}

/// Whether an unmarked row has the id of another event. `is_same` compares it with the stream's message of that
/// id, if there is one.
fn is_reused(id: &str, is_same: Option<bool>, plan: &Plan) -> bool {
    let is_used = |entry: &outbox_checkpoint::Entry| {
        integer_id(id.as_bytes()).is_some_and(|id| entry.used_ids.look_up(id) == IdUse::Used)
    };
    let Some(before) = &plan.before else {
        return is_same == Some(false) && !is_uuid(id.as_bytes());
    };
    let came_again = before
        .reused_ids
        .as_ref()
        .is_some_and(|block| block.id.as_deref() == Some(id));
    let was_marked = before.marks_decide()
        && !before.table_read.is_some_and(|read| read.may_repeat)
        && is_used(before);
    match is_same {
        _ if is_uuid(id.as_bytes()) => false,
        Some(false) => true,
        // A table that was restored by itself has rows again that were waiting then.
        Some(true) => came_again || was_marked && !plan.is_other_table,
        // It may be among the ids that only the checkpoint remembers.
        None => came_again || was_marked || is_used(&plan.entry) && !is_used(before),
    }
}
