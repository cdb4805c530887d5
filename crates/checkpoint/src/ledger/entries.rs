//! The ledger's rows for saves.

use outbox_event::EventIds;
use outbox_fault::{Fault, Result, sqlstate};
use outbox_table::micros;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::{Ledger, json};
use crate::{Entry, Listing};

/// Longer than NATS may take to sync what it has acknowledged, which is two minutes by default.
pub const KEEP_ENTRIES_MICROS: i64 = 300_000_000;

impl Ledger {
    /// `FROM` and a condition for this outbox's entries.
    fn entries_sql(&self) -> String {
        format!("FROM {} WHERE outbox = $1 AND kind = 'entry'", self.table)
    }

    pub async fn newest_entry(&self, client: &Client) -> Result<Option<Entry>> {
        let query = format!(
            "SELECT facts::text {} ORDER BY number DESC LIMIT 1",
            self.entries_sql()
        );
        let rows = self.query(client, &query, &[]).await?;
        rows.first().map(|row| self.parse(row.get(0))).transpose()
    }

    /// `None` if no entry has that number.
    pub async fn token(&self, client: &Client, number: u64) -> Result<Option<u64>> {
        let query = format!(
            "SELECT facts ->> 'token' {} AND number = $2",
            self.entries_sql()
        );
        let rows = self
            .query(client, &query, &[(&(number as i64), Type::INT8)])
            .await?;
        rows.first().map(|row| self.parse(row.get(0))).transpose()
    }

    /// Every entry that is kept, oldest first.
    pub async fn listings(&self, client: &Client) -> Result<Vec<Listing>> {
        let query = format!(
            "SELECT jsonb_build_object('number', number, 'saved_at_micros', {}, 'last_message', \
             facts -> 'last_message', 'read_back_after', facts -> 'read_back_after', \
             'resend', facts -> 'resend')::text {} ORDER BY number",
            micros("saved_at"),
            self.entries_sql()
        );
        let rows = self.query(client, &query, &[]).await?;
        rows.iter().map(|row| self.parse(row.get(0))).collect()
    }

    /// The first entry after `after` and through `through` that lists events, and those in the order of
    /// publishing.
    pub async fn next_events(
        &self,
        client: &Client,
        after: u64,
        through: u64,
    ) -> Result<Option<(u64, EventIds)>> {
        let query = format!(
            "SELECT number, event_ids {} AND number > $2 AND number <= $3 AND event_ids IS NOT NULL \
             ORDER BY number LIMIT 1",
            self.entries_sql()
        );
        let [after, through] = [after, through].map(|number| number.min(i64::MAX as u64) as i64);
        let rows = self
            .query(
                client,
                &query,
                &[(&after, Type::INT8), (&through, Type::INT8)],
            )
            .await?;
        let Some(row) = rows.first() else {
            return Ok(None);
        };
        let ids = EventIds::from_bytes(row.get(1))
            .ok_or_else(|| self.damaged("its event ids cannot be read"))?;
        Ok(Some((row.get::<_, i64>(0) as u64, ids)))
    }

    /// Fails with `Fault::Replaced` unless the newest entry so far is number `follows`.
    pub async fn append(
        &self,
        client: &Client,
        entry: &Entry,
        ids: &EventIds,
        follows: u64,
    ) -> Result<()> {
        let sql = format!(
            "INSERT INTO {} (outbox, kind, number, facts, event_ids) SELECT $1, 'entry', $2, $3::jsonb, $4 \
             WHERE $5 = coalesce((SELECT number {} ORDER BY number DESC LIMIT 1), 0) RETURNING number",
            self.table,
            self.entries_sql()
        );
        let ids = (!ids.is_empty()).then_some(ids.as_bytes());
        let parameters: [super::Parameter; 4] = [
            (&(entry.number as i64), Type::INT8),
            (&json(entry), Type::TEXT),
            (&ids, Type::BYTEA),
            (&(follows as i64), Type::INT8),
        ];
        match self.query(client, &sql, &parameters).await {
            Ok(rows) if !rows.is_empty() => Ok(()),
            Err(fault) if !fault.has_code(sqlstate::UNIQUE_VIOLATION) => Err(fault),
            _ => Err(Fault::Replaced),
        }
    }

    /// Deletes old entries, but none from number `keep_from` on. The newest of the old ones stays too: it says
    /// where the stream stood before the events of the next.
    pub async fn prune(&self, client: &Client, keep_from: u64) -> Result<()> {
        let entries = self.entries_sql();
        let recent = format!("saved_at > now() - interval '{KEEP_ENTRIES_MICROS} microseconds'");
        let sql = format!(
            "DELETE {entries} AND number < (SELECT number {entries} AND number < \
               coalesce((SELECT number {entries} AND ({recent} OR number > $2) ORDER BY number LIMIT 1), \
                 (SELECT max(number) {entries})) \
             ORDER BY number DESC LIMIT 1)"
        );
        let keep_from = keep_from.min(i64::MAX as u64) as i64;
        self.query(client, &sql, &[(&keep_from, Type::INT8)])
            .await
            .map(drop)
    }
}
