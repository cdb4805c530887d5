//! The ledger, and the transaction of a save.

use outbox_checkpoint::{Definition, Entry, Incident, KEEP_ENTRIES_MICROS, Listing, UsedIds};
use outbox_event::{EventIds, Lsn};
use outbox_fault::{Fault, Result};
use outbox_pipeline::AfterPublish;
use outbox_pipeline::rules::{self, Save, Saved};
use outbox_table::{Mark, Marked};

use crate::oracle::Breach;
use crate::planted::Bug;
use crate::postgres::Phase;
use crate::world::{Link, Model, Server};

const SHORT_LEDGER_MICROS: i64 = 1_000_000;

#[derive(Clone)]
pub struct Written {
    pub entry: Entry,
    pub ids: EventIds,
    pub commit_lsn: Lsn,
    saved_at_micros: i64,
}

#[derive(Clone, Default)]
pub struct Ledger {
    definition: Option<Definition>,
    pub entries: Vec<Written>,
    /// Those that were pruned too.
    pub all_entries: Vec<Written>,
    pub incidents: Vec<Incident>,
}

impl Ledger {
    pub fn newest(&self) -> Option<&Entry> {
        self.entries.last().map(|written| &written.entry)
    }

    pub fn has_listed(&self, id: &str) -> bool {
        let mut entries = self.all_entries.iter();
        entries.any(|written| written.ids.iter().any(|other| other == id))
    }
}

impl Model {
    pub fn mark_or_delete(&mut self, marks: &[Mark]) -> Marked {
        let (mut outcome, now) = (Marked::default(), self.now_micros());
        for mark in marks {
            let is_hidden = |row: &crate::postgres::TableRow| {
                row.xid == mark.xid && row.phase == Phase::Flushed
            };
            let Some(event) = self.postgres.find(&mark.event_id) else {
                match self.postgres.rows.iter().any(is_hidden) {
                    true => outcome.deferred.push(mark.clone()),
                    false => outcome.vanished = true,
                }
                continue;
            };
            let row = &mut self.postgres.rows[event];
            match self.scenario.after_publish {
                _ if row.locked => {
                    outcome.deferred.push(mark.clone());
                    continue;
                }
                AfterPublish::Delete => row.deleted = true,
                _ => row.mark = Some(now),
            }
            self.note(format_args!("row {event} is marked or deleted"));
            self.check_mark(event);
        }
        outcome
    }

    fn save(
        &mut self,
        save: Save,
        entry: impl FnOnce(Marked, Option<u64>) -> Result<Option<Entry>>,
    ) -> Result<Option<Saved>> {
        let newest = self
            .postgres
            .ledger
            .newest()
            .map_or(0, |entry| entry.number);
        if newest != save.follows && self.has_bug(Bug::SaveWithoutFence) {
            self.breach(
                Breach::ForkedLedger,
                format!("an entry follows {}, not {newest}", save.follows),
            );
        }
        if newest != save.follows {
            return Err(Fault::Replaced);
        }
        let marked = self.mark_or_delete(&save.marks);
        let ledger = &mut self.postgres.ledger;
        ledger.incidents.extend(save.incident.clone());
        let incident = save.incident.map(|_| ledger.incidents.len() as u64);
        let Some(mut entry) = entry(marked, incident)? else {
            return Ok(None);
        };
        entry.token = self.rng.u64(..);
        self.note(format_args!(
            "ids {:?}, {:?}, {entry:?}",
            Vec::from_iter(save.ids.iter()),
            save.settlement
        ));
        save.letters.iter().for_each(|letter| self.park(letter));
        self.postgres.settle(&save.settlement);
        self.postgres.write_other_wal();
        let mut written = Written {
            entry: entry.clone(),
            ids: save.ids,
            commit_lsn: self.postgres.wal_end,
            saved_at_micros: self.now_micros(),
        };
        match self.bug {
            Some(Bug::ListNoIds) => written.ids = EventIds::default(),
            Some(Bug::ListIdsBackwards) => {
                written.ids = Vec::from_iter(written.ids.iter()).iter().rev().collect()
            }
            Some(Bug::ForgetUsedIds) => written.entry.used_ids = UsedIds::default(),
            _ => {}
        }
        let keep = if self.scenario.short_ledger {
            SHORT_LEDGER_MICROS
        } else {
            KEEP_ENTRIES_MICROS
        };
        let ledger = &mut self.postgres.ledger;
        if let Some(keep_from) = save.prune_before {
            let is_kept = |old: &Written| {
                old.saved_at_micros > written.saved_at_micros - keep || old.entry.number > keep_from
            };
            let first_kept = ledger.entries.iter().position(is_kept).unwrap_or(0);
            ledger.entries.drain(..first_kept.saturating_sub(1));
        }
        ledger.definition = save.definition.or(ledger.definition.take());
        ledger.entries.push(written.clone());
        ledger.all_entries.push(written);
        let commit_lsn = self.postgres.wal_end;
        Ok(Some(Saved { entry, commit_lsn }))
    }
}

impl rules::Ledger for Link<'_> {
    async fn load(&self) -> Result<Option<(Definition, Entry)>> {
        self.query(|model| {
            let ledger = &model.postgres.ledger;
            ledger.definition.clone().zip(ledger.newest().cloned())
        })
        .await
    }

    async fn token(&self, number: u64) -> Result<Option<u64>> {
        self.query(|model| {
            let mut entries = model
                .postgres
                .ledger
                .entries
                .iter()
                .map(|written| &written.entry);
            Some(entries.find(|entry| entry.number == number)?.token)
        })
        .await
    }

    async fn listings(&self) -> Result<Vec<Listing>> {
        let listing = |written: &Written| Listing {
            number: written.entry.number,
            saved_at_micros: written.saved_at_micros,
            last_message: written.entry.last_message,
            read_back_after: written.entry.read_back_after,
            resend: written.entry.resend,
        };
        self.query(|model| model.postgres.ledger.entries.iter().map(listing).collect())
            .await
    }

    async fn next_events(&self, after: u64, through: u64) -> Result<Option<(u64, EventIds)>> {
        self.query(|model| {
            let is_next = |one: &&Written| {
                one.entry.number > after && one.entry.number <= through && !one.ids.is_empty()
            };
            let next = model.postgres.ledger.entries.iter().find(is_next)?;
            Some((next.entry.number, next.ids.clone()))
        })
        .await
    }

    async fn save(
        &self,
        save: Save,
        entry: impl FnOnce(Marked, Option<u64>) -> Result<Option<Entry>>,
    ) -> Result<Option<Saved>> {
        if self.world.model().has_bug(Bug::MarkApartFromEntry) {
            let mark = |model: &mut Model| {
                model.mark_or_delete(&save.marks);
                !save.marks.is_empty() && model.rng.bool()
            };
            if self.query(mark).await? {
                return Err(Fault::PostgresAway(
                    "between the marks and the entry".into(),
                ));
            }
        }
        let commit = |model: &mut Model| {
            let saved = model.save(save, entry)?;
            if saved.is_some() && !self.is_copy {
                model.check_entry();
            }
            self.world.changed.notify_waiters();
            Ok(saved)
        };
        self.call(Server::Postgres, commit).await
    }
}
