//! The table `outbox_relay_ledger`. An outbox has one row that defines it, one for each recent save, and one
//! for each incident.

mod entries;
mod incidents;

use outbox_fault::{Fault, Result};
use outbox_table::{Access, Outbox, TableName};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

pub use entries::KEEP_ENTRIES_MICROS;

use crate::Definition;

const TABLE: &str = "outbox_relay_ledger";

type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

/// One outbox's rows in the ledger.
#[derive(Debug, Clone)]
pub struct Ledger {
    table: TableName,
    /// The relay's role, quoted.
    role: String,
    key: String,
}

impl Ledger {
    pub fn beside(outbox: &TableName, role: &str, definition: &Definition) -> Self {
        Self {
            table: outbox.sibling(TABLE),
            role: role.into(),
            key: definition.key(),
        }
    }

    /// Compressing ids would cost much and gain nothing.
    pub fn create_sql(outbox: &TableName) -> String {
        let table = outbox.sibling(TABLE);
        format!(
            "CREATE TABLE IF NOT EXISTS {table} (
    outbox    text        NOT NULL,
    kind      text        NOT NULL,
    number    bigint      NOT NULL,
    saved_at  timestamptz NOT NULL DEFAULT clock_timestamp(),
    facts     jsonb       NOT NULL,
    event_ids bytea,
    PRIMARY KEY (outbox, kind, number)
);
ALTER TABLE {table} ALTER event_ids SET STORAGE EXTERNAL;
"
        )
    }

    /// Fails, with the SQL to run, unless the relay can write the ledger or may create it. True if it exists.
    /// `publication` is the relay's own. With `None`, the user has asked for the table.
    pub async fn check_access(
        &self,
        client: &Client,
        outbox: &Outbox,
        publication: Option<&str>,
    ) -> Result<bool> {
        let grant = self.table.grant_sql(&self.role);
        let create = || {
            let sql = Self::create_sql(&outbox.table);
            Vec::from_iter(sql.split_whitespace()).join(" ")
        };
        match self.table.access(client).await? {
            Access::Present {
                may_read: true,
                may_write: true,
            } => Ok(true),
            Access::Present { .. } => Err(self.fault(
                "its role may not read and write that",
                format!("Run `{grant}`"),
            )),
            Access::Missing { may_create: false } => Err(self.fault(
                "its role may not create that",
                format!("Run `{} {grant}`", create()),
            )),
            Access::Missing { may_create: true } => {
                let Some(ours) = publication else {
                    return Ok(false);
                };
                match self
                    .table
                    .future_publication(client, ours, outbox.server_version)
                    .await?
                {
                    None => Ok(false),
                    Some(other) => Err(self.fault(
                        &format!(
                            "has not created it, since publication {other} would carry it to \
                             subscribers that lack it"
                        ),
                        format!("Run this on each subscriber, and then here: `{}`", create()),
                    )),
                }
            }
        }
    }

    fn fault(&self, problem: &str, fix: String) -> Fault {
        Fault::Ledger {
            table: self.table.to_string(),
            problem: problem.into(),
            fix,
        }
    }

    /// Every outbox in the schema. None if there is no ledger yet.
    pub async fn definitions(&self, client: &Client) -> Result<Vec<Definition>> {
        if let Access::Missing { .. } = self.table.access(client).await? {
            return Ok(Vec::new());
        }
        // It skips through the primary key, and so reads no entries.
        let query = format!(
            "WITH RECURSIVE keys(outbox) AS (SELECT min(outbox) FROM {0} UNION ALL \
               SELECT (SELECT min(outbox) FROM {0} l WHERE l.outbox > keys.outbox) FROM keys WHERE outbox IS NOT NULL) \
             SELECT (SELECT facts::text FROM {0} l WHERE l.outbox = keys.outbox AND kind = 'definition') FROM keys",
            self.table
        );
        let rows = client.query_typed(&query, &[]).await.map_err(|error| {
            let grant = format!("GRANT SELECT ON {} TO {};", self.table, self.role);
            Fault::from(error).needing(&format!("read {}", self.table), grant)
        })?;
        let facts = rows.iter().filter_map(|row| row.get(0));
        facts.map(|json| self.parse(json)).collect()
    }

    /// Finds the outbox that `wanted` means, and makes this its ledger. A table that was renamed is the same
    /// outbox, and so is one with another slot but the same name and stream.
    pub async fn find(
        &mut self,
        client: &Client,
        wanted: &Definition,
        is_named: bool,
    ) -> Result<Option<Definition>> {
        let all = self.definitions(client).await?;
        let mut found = all.iter().find(|one| one.key() == wanted.key());
        for one in &all {
            if found.is_none() && (one.table_oid, &one.slot) == (wanted.table_oid, &wanted.slot) {
                let old_name = self.table.sibling(&one.table).access(client).await?;
                found = matches!(old_name, Access::Missing { .. }).then_some(one);
            }
        }
        let has_moved = |one: &&Definition| {
            (&one.table, &one.stream) == (&wanted.table, &wanted.stream)
                && (!is_named || one.name == wanted.name)
        };
        let Some(found) = found.or(all.iter().find(has_moved)) else {
            return Ok(None);
        };
        if found.format_version > Definition::FORMAT_VERSION {
            let problem = format!(
                "a newer relay has written that in format {}",
                found.format_version
            );
            return Err(self.fault(
                &problem,
                "Run the newest outbox-relay that has used it.".into(),
            ));
        }
        self.key = found.key();
        Ok(Some(found.clone()))
    }

    /// This outbox as the ledger has it now.
    pub async fn definition(&self, client: &Client) -> Result<Option<Definition>> {
        let mut all = self.definitions(client).await?.into_iter();
        Ok(all.find(|one| one.key() == self.key))
    }

    /// Fails if another outbox marks or deletes the same rows. Each would take the other's marks for its own.
    pub async fn require_sole_marker(&self, client: &Client, ours: &Definition) -> Result<()> {
        let mut others = self.definitions(client).await?;
        others.retain(|other| ours.changes_rows && other.changes_rows && other.key() != self.key);
        if others.is_empty() {
            return Ok(());
        }
        let table = self.table.sibling(&ours.table);
        let names = Vec::from_iter(others.iter().map(|other| other.table.as_str()));
        let overlapping = table.overlapping(client, &names).await?;
        match others
            .into_iter()
            .find(|other| overlapping.contains(&other.table))
        {
            None => Ok(()),
            Some(other) => Err(Fault::SecondMarker {
                name: other.name,
                slot: other.slot,
                table: self.table.sibling(&other.table).to_string(),
            }),
        }
    }

    /// Writes the definition, in the caller's transaction. Gives the ledger under which it is found from now on.
    pub async fn define(&self, client: &Client, definition: &Definition) -> Result<Self> {
        let table = &self.table;
        // Two first runs must not both find that they are the only one to mark.
        let turn = "SELECT pg_advisory_xact_lock(hashtext($1), 0)";
        client
            .query_typed(turn, &[(&table.to_string(), Type::TEXT)])
            .await?;
        self.require_sole_marker(client, definition).await?;
        let moved = Self {
            key: definition.key(),
            ..self.clone()
        };
        let rename = format!("UPDATE {table} SET outbox = $2 WHERE outbox = $1 AND $1 <> $2");
        self.query(client, &rename, &[(&moved.key, Type::TEXT)])
            .await?;
        let write = format!(
            "INSERT INTO {table} (outbox, kind, number, facts) VALUES ($1, 'definition', 0, $2::jsonb) \
             ON CONFLICT (outbox, kind, number) DO UPDATE SET facts = excluded.facts"
        );
        moved
            .query(client, &write, &[(&json(definition), Type::TEXT)])
            .await?;
        Ok(moved)
    }

    /// Forgets the outbox, incidents and all. The table stays.
    pub async fn remove(&self, client: &Client) -> Result<()> {
        let sql = format!("DELETE FROM {} WHERE outbox = $1", self.table);
        self.query(client, &sql, &[]).await.map(drop)
    }

    pub fn table(&self) -> &TableName {
        &self.table
    }

    /// `$1` is the outbox's key.
    async fn query(
        &self,
        client: &Client,
        sql: &str,
        others: &[Parameter<'_>],
    ) -> Result<Vec<Row>> {
        let key: Parameter = (&self.key, Type::TEXT);
        Ok(client.query_typed(sql, &[&[key], others].concat()).await?)
    }

    fn parse<T: DeserializeOwned>(&self, facts: &str) -> Result<T> {
        serde_json::from_str(facts).map_err(|error| self.damaged(&error.to_string()))
    }

    fn damaged(&self, cause: &str) -> Fault {
        let fix = "Undo the edit that was made to it.".into();
        self.fault(&format!("a row of that is damaged: {cause}"), fix)
    }
}

fn json(facts: &impl Serialize) -> String {
    serde_json::to_string(facts).expect("strings and numbers always serialise")
}
