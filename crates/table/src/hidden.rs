//! Keeping the rows of many letters out of a poll's way.
//!
//! Their mark is `infinity`, which takes them out of the partial index and does not mean published: a row gets its
//! real mark when it is released.

use outbox_fault::{Fault, Result, sqlstate};
use tokio_postgres::Client;

use crate::dead_letters::{DeadLetters, Letter};
use crate::sql::{NO_WAITING, array_literal, unindexed};

/// A poll passes this many rows at no cost worth a mark that users have to know about.
const HIDE_BEYOND_LETTERS: usize = 500;

impl DeadLetters<'_> {
    /// Hides the rows that meet `condition`, for the outbox under the alias `o`.
    fn hide_sql(&self, condition: &str) -> Option<String> {
        let (outbox, id, mark) = (
            &self.0.table,
            self.0.id_column(),
            &self.0.mark.as_ref()?.name,
        );
        let table = self.table();
        // The partial index may hold a backlog, which must not be walked for each batch.
        let waits = unindexed(&format!("o.{mark}"));
        Some(format!(
            "UPDATE {outbox} SET {mark} = 'infinity' WHERE {id} IN ( \
               SELECT {id} FROM {outbox} o WHERE {condition} AND {waits} IS NULL \
               AND EXISTS (SELECT FROM {table} OFFSET {HIDE_BEYOND_LETTERS}) \
               FOR NO KEY UPDATE OF o SKIP LOCKED)"
        ))
    }

    /// A row that a lock keeps from being hidden only costs time.
    pub async fn hide_from_polls(&self, client: &Client, letters: &[Letter]) -> Result<()> {
        let ids = array_literal(letters.iter().map(|letter| letter.event_id.as_str()));
        let Some(hide) = self.hide_sql(&format!("o.{} = ANY ({ids})", self.0.id_column())) else {
            return Ok(());
        };
        let sql = format!("{NO_WAITING} {} {hide}", self.0.by_id_sql());
        match client.batch_execute(&sql).await.map_err(Fault::from) {
            Err(fault) if fault.has_code(sqlstate::LOCK_NOT_AVAILABLE) => Ok(()),
            other => other,
        }
    }

    /// For a poller that takes over letters from the WAL. Scans the table, and fails rather than wait for a lock.
    pub fn hide_all_sql(&self) -> Option<String> {
        let hide = self.hide_sql(&self.holds_sql(&self.0.id_text_sql()))?;
        Some(format!("{NO_WAITING} {hide}"))
    }

    /// Whether a hidden row's letter is gone or was written under another name, and the statement that makes
    /// such rows wait again. Both scan the table.
    pub fn strays_sql(&self, has_letters: bool) -> Option<(String, String)> {
        let (outbox, mark) = (&self.0.table, &self.0.mark.as_ref()?.name);
        let held = match has_letters {
            true => self.holds_sql(&self.0.id_text_sql()),
            false => "false".into(),
        };
        let strays = format!("WHERE o.{mark} = 'infinity' AND NOT {held}");
        Some((
            format!("SELECT count(*) > 0 FROM {outbox} o {strays}"),
            format!("UPDATE {outbox} o SET {mark} = NULL {strays}"),
        ))
    }
}
