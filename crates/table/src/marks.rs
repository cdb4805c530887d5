//! Marking or deleting acknowledged rows, without waiting for the application.

use std::collections::HashSet;

use outbox_fault::{Fault, Result, sqlstate};
use serde::{Deserialize, Serialize};
use tokio_postgres::{Client, SimpleQueryMessage};

use crate::outbox::{MarkColumn, Outbox};
use crate::sql::{BY_INDEX, NO_WAITING, time_literal};

/// A transaction that the WAL has sent is at most this far ahead of a snapshot. Further is wraparound.
const XIDS_AHEAD: u32 = 10_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AfterPublish {
    Mark,
    Keep,
    Delete,
}

/// The ledger stores those that are owed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub event_id: String,
    /// The transaction that wrote the row, or zero if the row is known to be visible.
    pub xid: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Marked {
    /// Locked, or not yet visible: try these again.
    pub deferred: Vec<Mark>,
    /// Some row was already gone.
    pub vanished: bool,
}

/// What one attempt found.
struct Attempt {
    snapshot: Snapshot,
    changed: usize,
    locked: HashSet<String>,
}

impl Outbox {
    /// Deletes the rows, or marks the nth with `after_micros + n`. So the marks keep the order of
    /// publishing, which the rows may record nowhere else. `client` must be in a transaction.
    pub async fn mark_or_delete(
        &self,
        client: &Client,
        mode: AfterPublish,
        marks: &[Mark],
        after_micros: i64,
    ) -> Result<Marked> {
        let change = self.change_sql(mode, after_micros)?;
        let ids = self.ids_literal(marks.iter().map(|mark| mark.event_id.as_str()));
        let batch = format!(
            "unnest({ids}::{}[]) WITH ORDINALITY batch(id, n)",
            self.id_type
        );
        let (table, id) = (&self.table, self.id_column());
        // Locking first would double the cost, so it is left for when a lock is in the way.
        let mut attempt = self.attempt(client, &change(&batch)).await?;
        if attempt.is_none() {
            let lock = match mode {
                AfterPublish::Delete => "UPDATE",
                _ => "NO KEY UPDATE",
            };
            let careful = format!(
                "WITH present AS (SELECT batch.* FROM {batch} JOIN {table} o ON o.{id} = batch.id), \
                 free AS (SELECT present.* FROM present JOIN {table} o ON o.{id} = present.id \
                          FOR {lock} OF o SKIP LOCKED), \
                 changed AS ({}) \
                 SELECT id::text, n IN (SELECT n FROM free) FROM present",
                change("free batch")
            );
            attempt = self.attempt(client, &careful).await?;
        }
        Ok(match attempt {
            Some(attempt) => attempt.outcome(marks),
            None => Marked {
                deferred: marks.to_vec(),
                vanished: false,
            },
        })
    }

    /// A row that marking did not change is usually gone. If it still waits, a poller would send it for ever.
    pub async fn require_marked(
        &self,
        client: &Client,
        marks: &[Mark],
        deferred: &[Mark],
    ) -> Result<()> {
        let deferred: HashSet<_> = deferred.iter().map(|mark| &mark.event_id).collect();
        let done = marks
            .iter()
            .filter(|mark| !deferred.contains(&mark.event_id));
        let ids = self.ids_literal(done.map(|mark| mark.event_id.as_str()));
        let (table, id, waiting) = (&self.table, self.id_column(), self.unmarked_sql());
        let query =
            format!("SELECT FROM {table} o WHERE o.{id} = ANY ({ids}) AND {waiting} LIMIT 1");
        match client.query_opt(&query, &[]).await? {
            None => Ok(()),
            Some(_) => Err(Fault::Unsuitable {
                problem: format!(
                    "a trigger or rule on {table} keeps published rows from being marked or deleted"
                ),
                fix: "Let the relay's role pass it, or use --source wal --after-publish keep."
                    .into(),
            }),
        }
    }

    /// The statement, given the SQL for a relation `batch(id, n)`.
    fn change_sql(&self, mode: AfterPublish, after_micros: i64) -> Result<impl Fn(&str) -> String> {
        let (table, id) = (&self.table, self.id_column());
        let start = match mode {
            AfterPublish::Delete => format!("DELETE FROM {table} o USING"),
            _ => format!(
                "UPDATE {table} o SET {} = {} + batch.n * interval '1 microsecond' FROM",
                self.require_mark("marking")?.name,
                time_literal(after_micros)
            ),
        };
        Ok(move |batch: &str| format!("{start} {batch} WHERE o.{id} = batch.id"))
    }

    /// The planner's settings for a statement that finds rows by their ids.
    pub(crate) fn by_id_sql(&self) -> &'static str {
        match self.id_is_indexed {
            true => BY_INDEX,
            false => "SET LOCAL enable_nestloop = off;",
        }
    }

    /// `None` if a lock was in the way.
    async fn attempt(&self, client: &Client, statement: &str) -> Result<Option<Attempt>> {
        let plan = self.by_id_sql();
        let sql = format!(
            "SAVEPOINT marks; {NO_WAITING} {plan} SELECT pg_current_snapshot(); {statement}"
        );
        let messages = match client.simple_query(&sql).await.map_err(Fault::from) {
            Err(fault) if fault.has_code(sqlstate::LOCK_NOT_AVAILABLE) => {
                client.batch_execute("ROLLBACK TO marks").await?;
                return Ok(None);
            }
            other => other?,
        };
        let mut rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        });
        let snapshot = rows.next().and_then(|row| Snapshot::parse(row.get(0)?));
        let (Some(snapshot), Some(&SimpleQueryMessage::CommandComplete(count))) =
            (snapshot, messages.last())
        else {
            return Err(Fault::Protocol("marking gave an unreadable answer".into()));
        };
        let locked = rows.filter(|row| row.get(1) == Some("f"));
        let locked: HashSet<_> = locked
            .filter_map(|row| Some(row.get(0)?.to_owned()))
            .collect();
        Ok(Some(Attempt {
            snapshot,
            changed: count as usize - locked.len(),
            locked,
        }))
    }

    /// Marks every waiting row without publishing it.
    pub async fn mark_all(&self, client: &Client, at_micros: i64) -> Result<()> {
        let mark = &self.require_mark("polling with --existing none")?.name;
        let (table, time) = (&self.table, time_literal(at_micros));
        let sql = format!("UPDATE {table} SET {mark} = {time} WHERE {mark} IS NULL");
        Ok(client.batch_execute(&sql).await?)
    }

    /// Makes the rows wait again that were marked after the first time and through the second.
    pub async fn unmark(&self, client: &Client, (after, through): (i64, i64)) -> Result<()> {
        let Some(MarkColumn { name: mark, .. }) = &self.mark else {
            return Ok(());
        };
        let (table, after, through) = (&self.table, time_literal(after), time_literal(through));
        let sql = format!(
            "UPDATE {table} SET {mark} = NULL WHERE {mark} > {after} AND {mark} <= {through}"
        );
        Ok(client.batch_execute(&sql).await?)
    }
}

impl Attempt {
    fn outcome(self, marks: &[Mark]) -> Marked {
        let total = marks.len();
        let waits =
            |mark: &Mark| self.snapshot.hides(mark.xid) || self.locked.contains(&mark.event_id);
        let deferred: Vec<_> = match self.changed >= total {
            true => Vec::new(),
            false => marks.iter().filter(|mark| waits(mark)).cloned().collect(),
        };
        Marked {
            vanished: self.changed + deferred.len() < total,
            deferred,
        }
    }
}

/// The walsender sends a commit before its rows are visible. A snapshot tells such a row from a deleted one.
struct Snapshot {
    first_unassigned: u32,
    running: Vec<u32>,
}

impl Snapshot {
    fn parse(text: &str) -> Option<Self> {
        let xid = |text: &str| text.parse::<u64>().ok().map(|with_epoch| with_epoch as u32);
        let mut fields = text.split(':').skip(1);
        Some(Self {
            first_unassigned: xid(fields.next()?)?,
            running: fields.next()?.split(',').filter_map(xid).collect(),
        })
    }

    fn hides(&self, xid: u32) -> bool {
        xid != 0
            && (xid.wrapping_sub(self.first_unassigned) < XIDS_AHEAD || self.running.contains(&xid))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_hides_running_and_later_transactions() {
        let in_second_epoch = |xid: u64| (1 << 32) + xid;
        let [min, max, running] = [10, 20, 15].map(in_second_epoch);
        let snapshot = Snapshot::parse(&format!("{min}:{max}:{min},{running}")).unwrap();
        let hidden = [0, 9, 10, 11, 15, 19, 20, 21, u32::MAX].map(|xid| snapshot.hides(xid));
        assert_eq!(
            hidden,
            [false, false, true, false, true, false, true, true, false]
        );
    }
}
