//! The ledger's rows for incidents, which are never pruned.

use outbox_fault::Result;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::{Ledger, json};
use crate::{Incident, IncidentRecord};

const OURS: &str = "outbox = $1 AND kind = 'incident'";
/// It has a row of its own kind while it is open, so that counting those reads no list of ids.
const OPEN: &str = "outbox = $1 AND kind = 'open incident'";

impl Ledger {
    /// Gives its number, which counts from 1.
    pub async fn add_incident(&self, client: &Client, incident: &Incident) -> Result<u64> {
        let table = &self.table;
        let sql = format!(
            "INSERT INTO {table} (outbox, kind, number, facts) \
             SELECT $1, kind, (SELECT coalesce(max(number), 0) + 1 FROM {table} WHERE {OURS}), facts::jsonb \
             FROM (VALUES ('incident', $2), ('open incident', '{{}}')) new(kind, facts) \
             WHERE kind = 'incident' OR $3 RETURNING number"
        );
        let (facts, is_open) = (json(incident), incident.did_harm());
        let rows = self
            .query(
                client,
                &sql,
                &[(&facts, Type::TEXT), (&is_open, Type::BOOL)],
            )
            .await?;
        Ok(rows[0].get::<_, i64>(0) as u64)
    }

    /// Notes how many events were published for an incident.
    pub async fn count_published(&self, client: &Client, number: u64, events: u64) -> Result<()> {
        let sql = format!(
            "UPDATE {} SET facts = facts || jsonb_build_object('published', $3) \
             WHERE {OURS} AND number = $2",
            self.table
        );
        let [number, events] = [number, events].map(|number| number as i64);
        self.query(
            client,
            &sql,
            &[(&number, Type::INT8), (&events, Type::INT8)],
        )
        .await
        .map(drop)
    }

    /// Oldest first. With a number, only that one.
    pub async fn incidents(
        &self,
        client: &Client,
        number: Option<u64>,
    ) -> Result<Vec<IncidentRecord>> {
        let table = &self.table;
        let query = format!(
            "SELECT (facts || jsonb_build_object('number', number, 'at', saved_at, 'needs_acknowledgement', \
               number IN (SELECT number FROM {table} WHERE {OPEN})))::text \
             FROM {table} WHERE {OURS} AND number = coalesce($2, number) ORDER BY number"
        );
        let number = number.map(|number| number as i64);
        let rows = self.query(client, &query, &[(&number, Type::INT8)]).await?;
        rows.iter().map(|row| self.parse(row.get(0))).collect()
    }

    /// The numbers of the incidents that wait for a person.
    pub async fn open_incidents(&self, client: &Client) -> Result<Vec<u64>> {
        let query = format!(
            "SELECT number FROM {} WHERE {OPEN} ORDER BY number",
            self.table
        );
        let rows = self.query(client, &query, &[]).await?;
        Ok(rows.iter().map(|row| row.get::<_, i64>(0) as u64).collect())
    }

    /// False if it was not open.
    pub async fn acknowledge(&self, client: &Client, number: u64) -> Result<bool> {
        let table = &self.table;
        let sql = format!(
            "WITH closed AS (DELETE FROM {table} WHERE {OPEN} AND number = $2 RETURNING number) \
             UPDATE {table} SET facts = facts || jsonb_build_object('acknowledged_at', now()) \
             WHERE {OURS} AND number IN (TABLE closed) RETURNING number"
        );
        let rows = self
            .query(client, &sql, &[(&(number as i64), Type::INT8)])
            .await?;
        Ok(!rows.is_empty())
    }
}
