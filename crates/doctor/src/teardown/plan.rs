//! What is the relay's to remove. The field names are part of `teardown --json`.

use outbox_checkpoint::BUCKET;
use outbox_table::Slot;
use serde::Serialize;

use super::evidence::{Checkpoint, Evidence};
use super::{Backlog, Error, Teardown};
use crate::slot::drop_slot_sql;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Remove,
    Keep,
    Absent,
}

#[derive(Debug, Serialize)]
pub struct Part {
    pub name: String,
    pub action: Action,
    /// Why it is kept, or what to know before it goes.
    pub note: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Plan {
    pub slot: Part,
    pub publication: Part,
    pub ledger: Part,
    pub checkpoint: Part,
    pub unpublished: Backlog,
}

impl Plan {
    pub fn parts(&self) -> [(&'static str, &Part); 4] {
        [
            ("replication slot", &self.slot),
            ("publication", &self.publication),
            ("ledger", &self.ledger),
            ("checkpoint", &self.checkpoint),
        ]
    }

    pub fn removes_anything(&self) -> bool {
        let parts = self.parts();
        parts.iter().any(|(_, part)| part.action == Action::Remove)
    }
}

type Verdict = (Action, Option<String>);

impl Teardown<'_> {
    pub(super) async fn plan(&self) -> Result<Plan, Error> {
        let (config, evidence) = (self.config, self.evidence().await?);
        let part = |name: &str, (action, note): Verdict| Part {
            name: name.into(),
            action,
            note,
        };
        let key = format!("{}.{} in bucket {BUCKET}", self.name, config.slot);
        let publication = part(&config.publication, self.judge_publication(&evidence)?);
        let slot = part(&config.slot, self.judge_slot(&evidence)?);
        Ok(Plan {
            checkpoint: part(&key, judge_checkpoint(&evidence, slot.action)),
            ledger: part(
                &format!("rows of {}", self.name),
                self.judge_ledger().await?,
            ),
            unpublished: self.backlog().await?,
            publication,
            slot,
        })
    }

    async fn judge_ledger(&self) -> Result<Verdict, Error> {
        let Some(ledger) = &self.ledger else {
            return Ok((Action::Absent, None));
        };
        let open = ledger.open_incidents(&self.client).await?;
        let caution = "Its incidents go too, and some are not acknowledged. See `outbox-relay incidents list`.";
        Ok((Action::Remove, (!open.is_empty()).then(|| caution.into())))
    }

    fn judge_slot(&self, evidence: &Evidence) -> Result<Verdict, Error> {
        let note = match evidence.slot.as_ref().map(Slot::state) {
            None => return Ok((Action::Absent, None)),
            Some(Err(foreign)) => format!("It is no relay's: {foreign}."),
            Some(Ok(_)) if evidence.ties_slot_to(&self.name) => return Ok((Action::Remove, None)),
            Some(Ok(_)) if evidence.has_run() => format!(
                "The relay has saved no position in it, so it may be another reader's. To drop it, run `{}`",
                drop_slot_sql(&self.config.slot)
            ),
            Some(Ok(_)) => {
                return Err(Error::UnprovenSlot {
                    slot: self.config.slot.clone(),
                    outbox: self.name.clone(),
                });
            }
        };
        Ok((Action::Keep, Some(note)))
    }

    fn judge_publication(&self, evidence: &Evidence) -> Result<Verdict, Error> {
        let Some(found) = &evidence.publication else {
            return Ok((Action::Absent, None));
        };
        let has_run = evidence.has_run();
        let why_kept = match (&found.creator, &found.other_tables, &found.read_by) {
            (Some(other), ..) if *other != self.name && has_run => {
                let note = format!("It is that of another outbox, {other}.");
                return Ok((Action::Keep, Some(note)));
            }
            (Some(other), ..) if *other != self.name => {
                let name = self.config.publication.clone();
                return Err(Error::OtherOutbox(name, other.clone()));
            }
            (None, ..) => "The relay did not create it".into(),
            (_, Some(tables), _) => format!("It also covers {tables}"),
            (.., Some(slots)) => format!("Slot {slots} is being read through it"),
            _ if !found.may_drop => "Only its owner may drop it".into(),
            _ => match &found.other_slots {
                Some(slots) if !has_run => {
                    format!("Slot {slots} may be read through it: check --slot")
                }
                slots => {
                    let caution = |slots| {
                        format!("If slot {slots} is read through it too, that reader breaks.")
                    };
                    return Ok((Action::Remove, slots.as_ref().map(caution)));
                }
            },
        };
        let drop = self.drop_publication_sql();
        Ok((
            Action::Keep,
            Some(format!("{why_kept}. To drop it, run `{drop}`")),
        ))
    }
}

fn judge_checkpoint(evidence: &Evidence, slot: Action) -> Verdict {
    match evidence.checkpoint {
        Checkpoint::Absent => (Action::Absent, None),
        Checkpoint::OfCluster(id) => {
            let note = format!("It belongs to another Postgres cluster, with system id {id}.");
            (Action::Keep, Some(note))
        }
        Checkpoint::OfOriginal => {
            let note =
                "It was written for another server, of which this database seems to be a copy.";
            (Action::Keep, Some(note.into()))
        }
        // A copy can have the original's address too.
        Checkpoint::Ours if evidence.has_position && slot != Action::Remove => {
            let note = "Its slot is not here. If this database is a copy, it is the original's.";
            (Action::Remove, Some(note.into()))
        }
        Checkpoint::Ours => (Action::Remove, None),
    }
}
