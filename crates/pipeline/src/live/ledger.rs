//! The ledger behind the rules, and the transaction of a save.

use outbox_checkpoint::{Definition, Entry, Listing};
use outbox_connect::Client;
use outbox_event::{EventIds, Lsn};
use outbox_fault::{Fault, Result};
use outbox_table::{DeadLetters, Mark, Marked, Settlement, flushed_lsn};

use super::database::promptly;
use super::{Live, lock_key, open_client};
use crate::rules::{Ledger, Save, Saved};

/// Few enough to be marked well within the limit on silence, also where the table has slow triggers.
const MARKS_PER_STATEMENT: usize = 4096;
/// A relay that freezes in the middle of a save must not keep its locks.
const END_ABANDONED_SAVE: &str = "SET idle_in_transaction_session_timeout = '5s'";

impl Live<'_> {
    pub(super) fn ledger(&self) -> outbox_checkpoint::Ledger {
        self.ledger.borrow().clone()
    }

    /// True if the table exists.
    async fn check_ledger(&self) -> Result<bool> {
        let publication = (!self.may_create_ledger).then_some(self.config.publication.as_str());
        self.ledger()
            .check_access(&self.client, &self.outbox, publication)
            .await
    }

    /// Moving the ledger to another slot would stop a relay that still runs with the old one.
    async fn keep_out_the_old_slots_relay(&self, client: &Client) -> Result<()> {
        let Some(old) = self
            .recorded
            .as_ref()
            .filter(|old| old.slot != self.config.slot)
        else {
            return Ok(());
        };
        let key = lock_key(&self.outbox.table, &old.slot);
        let is_free = client
            .query_one("SELECT pg_try_advisory_xact_lock($1)", &[&key])
            .await?;
        is_free
            .get::<_, bool>(0)
            .then_some(())
            .ok_or(Fault::OtherSlotRuns(old.slot.clone()))
    }

    async fn open_saver(&self) -> Result<Client> {
        let client = open_client(self.config).await?;
        client.batch_execute(END_ABANDONED_SAVE).await?;
        if !self.check_ledger().await? {
            let create = outbox_checkpoint::Ledger::create_sql(&self.outbox.table);
            // Another outbox in the schema may have its first run at the same moment.
            let turn = "SELECT pg_advisory_xact_lock(hashtext('outbox_relay_ledger'), 1);";
            client.batch_execute(&format!("{turn} {create}")).await?;
            tracing::info!("created table {}", self.ledger().table());
        }
        Ok(client)
    }

    async fn mark_or_delete(
        &self,
        client: &Client,
        marks: &[Mark],
        after_micros: i64,
    ) -> Result<Marked> {
        let (outbox, mode) = (&self.outbox, self.resolved.after_publish);
        // Without an index each statement scans the table.
        let size = if outbox.id_is_indexed {
            MARKS_PER_STATEMENT
        } else {
            usize::MAX
        };
        let (mut all, mut after) = (Marked::default(), after_micros);
        for piece in marks.chunks(size) {
            let done = promptly(outbox.mark_or_delete(client, mode, piece, after)).await?;
            if done.vanished && self.resolved.polls() {
                promptly(outbox.require_marked(client, piece, &done.deferred)).await?;
            }
            after += piece.len() as i64;
            all.deferred.extend(done.deferred);
            all.vanished |= done.vanished;
        }
        Ok(all)
    }
}

impl Ledger for Live<'_> {
    async fn load(&self) -> Result<Option<(Definition, Entry)>> {
        promptly(async {
            let (ledger, client) = (self.ledger(), &self.client);
            if !self.check_ledger().await? {
                return Ok(None);
            }
            let recorded = ledger.definition(client).await?;
            // The relay that held the lock may have settled the name or the columns in another way.
            let is_ours = |recorded: &Definition| {
                let first_run_at_micros = recorded.first_run_at_micros;
                *recorded
                    == Definition {
                        first_run_at_micros,
                        ..self.definition.clone()
                    }
            };
            if recorded != self.recorded && !recorded.as_ref().is_some_and(is_ours) {
                return Err(Fault::SourceMoved);
            }
            ledger.require_sole_marker(client, &self.definition).await?;
            Ok(recorded.zip(ledger.newest_entry(client).await?))
        })
        .await
    }

    async fn token(&self, number: u64) -> Result<Option<u64>> {
        promptly(self.ledger().token(&self.client, number)).await
    }

    async fn listings(&self) -> Result<Vec<Listing>> {
        promptly(self.ledger().listings(&self.client)).await
    }

    async fn next_events(&self, after: u64, through: u64) -> Result<Option<(u64, EventIds)>> {
        promptly(self.ledger().next_events(&self.client, after, through)).await
    }

    /// A fault leaves the transaction open. It ends the session too, and so closes the connection.
    async fn save(
        &self,
        save: Save,
        entry: impl FnOnce(Marked, Option<u64>) -> Result<Option<Entry>>,
    ) -> Result<Option<Saved>> {
        let client = self
            .saver
            .get_or_try_init(|| promptly(self.open_saver()))
            .await?;
        let mut ledger = self.ledger();
        // Whatever may wait comes before the marks, so that no row of the outbox is locked meanwhile.
        let incident = promptly(async {
            let begin = format!("BEGIN; LOCK {} IN ROW EXCLUSIVE MODE", ledger.table());
            client.batch_execute(&begin).await?;
            if let Some(definition) = &save.definition {
                self.keep_out_the_old_slots_relay(client).await?;
                ledger = ledger.define(client, definition).await?;
            }
            if let Some(keep_from) = save.prune_before {
                ledger.prune(client, keep_from).await?;
            }
            if let Some((incident, events)) = save.repaired {
                ledger.count_published(client, incident, events).await?;
            }
            self.write_letters(client, &save.letters).await?;
            if save.settlement != Settlement::default() {
                DeadLetters(&self.outbox)
                    .settle(client, &save.settlement)
                    .await?;
            }
            match &save.incident {
                Some(incident) => ledger.add_incident(client, incident).await.map(Some),
                None => Ok(None),
            }
        })
        .await?;
        let marked = self
            .mark_or_delete(client, &save.marks, save.marks_after_micros)
            .await?;
        let entry = entry(marked, incident)?;
        promptly(async {
            let Some(mut entry) = entry else {
                client.batch_execute("ROLLBACK").await?;
                return Ok(None);
            };
            entry.token = fastrand::u64(..);
            if !save.marks.is_empty() {
                client.batch_execute("SET LOCAL lock_timeout = 0").await?;
            }
            ledger
                .append(client, &entry, &save.ids, save.follows)
                .await?;
            client.batch_execute("COMMIT").await?;
            self.ledger.replace(ledger);
            if self.resolved.polls() && !save.letters.is_empty() {
                DeadLetters(&self.outbox)
                    .hide_from_polls(client, &save.letters)
                    .await?;
            }
            let commit_lsn = match self.resolved.polls() {
                true => Lsn::ZERO,
                false => flushed_lsn(client).await?,
            };
            Ok(Some(Saved { entry, commit_lsn }))
        })
        .await
    }
}
