//! Looks at what a plan with the user's consent would publish, and refuses it while an id can repeat.

use std::collections::{BTreeMap, HashMap, HashSet};

use outbox_checkpoint::{Entry, IdUse, Store, TableRead};
use outbox_event::{Digest, Row, integer_id, is_uuid};
use outbox_fault::words::IDS_SHOWN;
use outbox_fault::{Fault, Result};
use outbox_publisher::{Stored, Stream};
use outbox_table::{IdSequence, Renumbering, Selection};

use super::Plan;
use crate::rules::delivery::{content_of_message, content_of_row};
use crate::rules::{Database, Rows, Session, Writers};

/// The rows that the stream should hold.
#[derive(Debug, Default)]
pub struct RowCounts {
    pub in_stream: u64,
    pub missing: u64,
    pub first_missing_ids: Vec<String>,
}

#[derive(Default)]
struct Ids {
    highest: i64,
    /// The lowest that a row has although it was published with another event.
    reused: Option<String>,
    /// Such a row has the mark that was meant for that event.
    has_wrong_marks: bool,
    /// The ids of such rows that equal their message, and so may only have lost their marks.
    alike: HashSet<String>,
    /// Where no marks say it, whether each row is published.
    is_published: BTreeMap<i64, bool>,
}

impl Ids {
    fn note_reuse(&mut self, id: &str) {
        self.is_published
            .extend(integer_id(id.as_bytes()).zip(Some(false)));
        let both = self.reused.take().into_iter().chain([id.into()]);
        self.reused = both.min_by_key(|id: &String| integer_id(id.as_bytes()));
    }
}

impl<D: Database, S: Stream, C: Store> Session<'_, D, S, C> {
    /// Gives the counts, and the reason if the plan must not be carried out yet.
    pub async fn review(&self, plan: &Plan) -> Result<(RowCounts, Option<Fault>)> {
        // In this order, every row whose id was drawn before the sequence had moved on is among those read.
        let sequence = self.database.id_sequence().await?;
        if sequence.is_some() {
            self.database.await_writers(Writers::All).await?;
        }
        let (mut counts, mut ids) = (RowCounts::default(), Ids::default());
        ids.highest = plan.entry.highest_id();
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
        if let Some(read) = plan.entry.table_read {
            self.compare_rows(plan, read, &mut counts, &mut ids).await?;
        }
        Ok((counts, self.why_ids_can_repeat(plan, sequence, ids)?))
    }

    async fn compare_rows(
        &self,
        plan: &Plan,
        read: TableRead,
        counts: &mut RowCounts,
        ids: &mut Ids,
    ) -> Result<()> {
        let (mut held, mut router) = (HashMap::new(), self.router.clone());
        let note = |message: &Stored| {
            let id = message.event_id();
            ids.highest = ids.highest.max(integer_id(id.as_bytes()).unwrap_or(0));
            held.insert(Digest::of(&*id), content_of_message(self.router, message));
        };
        let detail = self.database.facts().await?.detail();
        self.stream
            .read_back(plan.read_back_after, detail, note)
            .await?;
        let came_again = plan
            .before
            .as_ref()
            .and_then(|entry| entry.reused_ids.as_ref()?.id.as_ref());
        let mut count = |row: &Row| {
            let (id, content) = content_of_row(&mut router, row)?;
            let is_same = held
                .get(&Digest::of(&id))
                .map(|&held| content.is_none_or(|ours| ours == held));
            let is_marked = router.mark(row).is_some();
            let is_owed = plan.entry.owed_marks.iter().any(|mark| mark.event_id == id);
            let number = |id: &String| integer_id(id.as_bytes());
            // A row that cannot be routed shows no content, and so is not known to be the published one.
            let is_published = is_published_without_mark(&id, content.and(is_same), plan);
            ids.is_published.extend(number(&id).zip(is_published));
            if is_marked
                && is_same == Some(false)
                && came_again.is_some_and(|first| number(first) <= number(&id))
            {
                ids.has_wrong_marks = true;
                ids.note_reuse(&id);
            } else if !is_marked
                && is_published != Some(true)
                && is_reused(&id, is_same, is_owed, plan)
            {
                ids.alike
                    .extend((is_same == Some(true)).then(|| id.clone()));
                ids.note_reuse(&id);
            }
            if read.with_marked_rows || !(is_marked || is_owed) {
                counts.in_stream += u64::from(is_same.is_some());
                counts.missing += u64::from(is_same.is_none());
                if is_same.is_none() && counts.first_missing_ids.len() < IDS_SHOWN {
                    counts.first_missing_ids.push(id);
                }
            }
            Ok(())
        };
        let selection = Selection {
            with_marked_rows: read.with_marked_rows || came_again.is_some(),
            ..Selection::default()
        };
        let take = async |rows: Vec<Row>| rows.iter().try_for_each(&mut count);
        self.database
            .read_rows(Rows::Selected(&selection), take)
            .await?;
        // A dead letter with that id hides its row from the selection.
        for (id, unmarked) in self
            .database
            .find_rows(&Vec::from_iter(came_again.cloned()))
            .await?
        {
            if unmarked {
                ids.note_reuse(&id);
            }
        }
        Ok(())
    }

    fn why_ids_can_repeat(
        &self,
        plan: &Plan,
        sequence: Option<IdSequence>,
        ids: Ids,
    ) -> Result<Option<Fault>> {
        let (highest, reused) = (ids.highest, &ids.reused);
        let ids_blocked = plan
            .before
            .as_ref()
            .is_some_and(|entry| entry.reused_ids.is_some());
        let in_doubt = highest > 0 && (ids_blocked || plan.went_back || plan.is_other_table);
        if reused.is_none() && !in_doubt {
            return Ok(None);
        }
        let first = reused.as_ref().and_then(|id| integer_id(id.as_bytes()));
        let problem = reused.as_ref().map(|id| {
            let doubt = match ids.alike.contains(id) {
                true => ", and the same key and payload. If it is that very event, set its published_at again and \
                         leave its id alone. What follows is only for new events",
                false => "",
            };
            format!("row {} has an id that was published before{doubt}", id.escape_debug())
        });
        let Some(sequence) = sequence else {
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
        let rows = Vec::from_iter(ids.is_published);
        let runs = rows
            .chunk_by(|one, next| one.1 == next.1)
            .filter(|run| run[0].1);
        let renumbering = Renumbering {
            highest,
            first_reused: first,
            with_marked_rows: ids.has_wrong_marks,
            published: runs.map(|run| (run[0].0, run[run.len() - 1].0)).collect(),
        };
        let sql = self.database.renumber_sql(name, &renumbering);
        let fix = format!("Run `{sql}` and then `outbox-relay recover` again.");
        Ok(Some(Fault::IdsCanRepeat { problem, fix }))
    }
}

/// Whether an unmarked row has the id of another event. `is_same` compares it with the stream's message of that
/// id, if there is one.
fn is_reused(id: &str, is_same: Option<bool>, is_owed: bool, plan: &Plan) -> bool {
    let is_used = |entry: &Entry| {
        integer_id(id.as_bytes()).is_some_and(|id| entry.used_ids.look_up(id) == IdUse::Used)
    };
    let was_marked = |entry: &Entry| {
        entry.marks_decide()
            && !entry.table_read.is_some_and(|read| read.may_repeat)
            && !is_owed
            && is_used(entry)
    };
    match (is_same, &plan.before) {
        _ if is_uuid(id.as_bytes()) => false,
        (Some(false), _) => true,
        (_, None) => false,
        // A table that was restored by itself has rows again that were waiting then.
        (Some(true), Some(before)) => was_marked(before) && !plan.is_other_table,
        // It may be among the ids that only the checkpoint remembers.
        (None, Some(before)) => was_marked(before) || is_used(&plan.entry) && !is_used(before),
    }
}

/// `None` where the marks say it. A row with a used id is the new event only if the slot has its insert.
fn is_published_without_mark(id: &str, is_same: Option<bool>, plan: &Plan) -> Option<bool> {
    let before = plan.before.as_ref().filter(|entry| !entry.marks_decide())?;
    let may_be_used = before.used_ids.look_up(integer_id(id.as_bytes())?) != IdUse::New;
    Some(match &plan.ids_in_slot {
        Some(waiting) if may_be_used => !waiting.contains(id),
        _ => is_same == Some(true),
    })
}
