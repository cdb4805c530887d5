//! The dead-letter table behind the rules.

use std::collections::HashMap;

use outbox_connect::Client;
use outbox_event::{Digest, Row};
use outbox_fault::{Fault, Policy, Result};
use outbox_table::{DeadLetters, Due, Letter, Order, literal};

use super::Live;
use super::database::promptly;
use crate::rules::Parking;

/// Corrected rows that are read in one step, beyond the first.
const CORRECTED_BYTES: usize = 4 << 20;

impl Live<'_> {
    fn dead_letters(&self) -> DeadLetters<'_> {
        DeadLetters(&self.outbox)
    }

    /// `client` is in the transaction of a save.
    pub(super) async fn write_letters(&self, client: &Client, letters: &[Letter]) -> Result<()> {
        match letters.is_empty() {
            true => Ok(()),
            false => self.explain_refusal(letters, self.dead_letters().park(client, letters).await),
        }
    }

    fn explain_refusal(&self, letters: &[Letter], outcome: Result<()>) -> Result<()> {
        outcome.map_err(|fault| match fault.problem().policy {
            Policy::Wait => fault,
            Policy::Block => Fault::DeadLetter {
                id: letters[0].event_id.clone(),
                cause: fault.to_string(),
                fix: format!(
                    "Create the table as `outbox-relay init --print` shows, if it is missing, and run `{}`",
                    self.dead_letters().grant_sql()
                ),
            },
        })
    }

    /// The letter for an oversize row lacks its large values, so the outbox must still have them.
    async fn require_original(&self, letter: &Letter, size_bytes: usize) -> Result<()> {
        let (table, id) = (&self.outbox.table, self.outbox.id_column());
        let query = format!(
            "SELECT FROM {table} WHERE {id} = {} LIMIT 1",
            literal(&letter.event_id)
        );
        if !letter.row.is_emitted() && self.client.query_opt(&query, &[]).await?.is_some() {
            return Ok(());
        }
        Err(Fault::DeadLetter {
            id: letter.event_id.clone(),
            cause: format!(
                "it has {size_bytes} bytes, which is past the row limit, and is not in the outbox"
            ),
            fix: "Raise --max-row-size above that, so that the relay can keep it whole.".into(),
        })
    }

    /// Today's version of the rows to retry, as far as they are still in the outbox. `None` stands for one
    /// that has to wait for the next step.
    async fn corrected(&self, ids: &[&str]) -> Result<HashMap<String, Option<Row>>> {
        let (table, id) = (&self.outbox.table, self.outbox.id_column());
        let query = format!(
            "SELECT * FROM {table} WHERE {id} = ANY ({})",
            self.outbox.ids_literal(ids.iter().copied())
        );
        let mut wire = self.open_sql_wire().await?;
        let (mut rows, mut router) = (wire.rows(&query).await?, self.outbox.router.clone());
        let (mut found, mut size_bytes) = (HashMap::new(), 0);
        while let Some(chunk) = rows.next_chunk().await? {
            for row in chunk {
                let id = router.identify(&row)?.id.unwrap_or_default();
                let fits = size_bytes < CORRECTED_BYTES;
                size_bytes += row.size_bytes();
                found.insert(
                    String::from_utf8_lossy(&id).into_owned(),
                    fits.then_some(row),
                );
            }
        }
        Ok(found)
    }
}

impl Parking for Live<'_> {
    async fn parked_keys(&self, found: impl FnMut(Digest)) -> Result<()> {
        // The relay that held the lock may have created the table since we connected.
        let exists = promptly(self.dead_letters().exist(&self.client)).await?;
        self.has_dead_letter_table.set(exists);
        if !exists {
            return Ok(());
        }
        let keys = self.dead_letters().parked_keys(&self.client, found).await;
        keys.map_err(|fault| {
            fault.needing("use the dead-letter table", self.dead_letters().grant_sql())
        })
    }

    async fn prepare_for(&self, letters: &[Letter]) -> Result<()> {
        for letter in letters {
            if let Some(size_bytes) = letter.row.oversize_bytes {
                self.require_original(letter, size_bytes).await?;
            }
        }
        if !self.has_dead_letter_table.get() {
            let create = DeadLetters::create_sql(&self.outbox.table);
            let created = promptly(async { Ok(self.client.batch_execute(&create).await?) });
            self.explain_refusal(letters, created.await)?;
            self.has_dead_letter_table.set(true);
        }
        Ok(())
    }

    async fn due(&self) -> Result<Vec<Due>> {
        let mut due = promptly(self.dead_letters().due(&self.client)).await?;
        let wants_original = |letter: &Due| {
            letter.order == Order::Retry && !letter.event_id.is_empty() && !letter.row.is_emitted()
        };
        let ids = due.iter().filter(|letter| wants_original(letter));
        let ids: Vec<_> = ids.map(|letter| letter.event_id.as_str()).collect();
        if ids.is_empty() {
            return Ok(due);
        }
        let mut corrected = promptly(self.corrected(&ids)).await?;
        let mut postponed = Vec::new();
        due.retain_mut(|letter| {
            match corrected
                .remove(&letter.event_id)
                .filter(|_| wants_original(letter))
            {
                Some(Some(row)) => {
                    letter.row = Row {
                        commit: letter.row.commit,
                        ..row
                    }
                }
                Some(None) => postponed.push(letter.key),
                None => {}
            }
            !postponed.contains(&letter.key)
        });
        Ok(due)
    }

    async fn reject(&self, place: i64, reason: &str) -> Result<()> {
        promptly(self.dead_letters().reject(&self.client, place, reason)).await
    }

    async fn freed(&self, keys: &[Digest]) -> Result<Vec<Digest>> {
        promptly(self.dead_letters().freed(&self.client, keys)).await
    }
}
