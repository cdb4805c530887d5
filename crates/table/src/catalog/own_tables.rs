//! What the catalog says about the tables that the relay keeps beside the outbox.

use outbox_fault::Result;
use tokio_postgres::Client;

use crate::name::TableName;
use crate::sql::array_literal;

/// What the relay's role may do with one of those tables.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Missing { may_create: bool },
    Present { may_read: bool, may_write: bool },
}

impl TableName {
    /// The name must have its schema. This takes no lock.
    pub async fn access(&self, client: &Client) -> Result<Access> {
        let query = "SELECT has_table_privilege(t, 'SELECT'), has_table_privilege(t, 'INSERT') \
                       AND has_table_privilege(t, 'UPDATE') AND has_table_privilege(t, 'DELETE'), \
                     has_schema_privilege(to_regnamespace(quote_ident($2)), 'CREATE') IS TRUE FROM to_regclass($1) t";
        let row = client
            .query_one(query, &[&self.to_string(), &self.schema])
            .await?;
        Ok(match row.get(0) {
            None => Access::Missing {
                may_create: row.get(2),
            },
            Some(may_read) => Access::Present {
                may_read,
                may_write: row.get(1),
            },
        })
    }

    pub fn grant_sql(&self, role: &str) -> String {
        format!("GRANT SELECT, INSERT, UPDATE, DELETE ON {self} TO {role};")
    }

    /// A publication other than `ours` that would take this table as soon as it is created.
    pub async fn future_publication(
        &self,
        client: &Client,
        ours: &str,
        server_version: u32,
    ) -> Result<Option<String>> {
        let takes_schema = match server_version {
            15.. => {
                "oid IN (SELECT pnpubid FROM pg_publication_namespace WHERE pnnspid = to_regnamespace(quote_ident($2)))"
            }
            _ => "$2::text IS NULL",
        };
        let query = format!(
            "SELECT min(pubname::text) FROM pg_publication \
             WHERE pubname::text <> $1 AND (puballtables OR {takes_schema})"
        );
        Ok(client
            .query_one(&query, &[&ours, &self.schema])
            .await?
            .get(0))
    }

    /// Those of `tables`, in this one's schema, that share rows with it: itself, its partitions, and the
    /// tables that it is a partition of.
    pub async fn overlapping(&self, client: &Client, tables: &[&str]) -> Result<Vec<String>> {
        let query = format!(
            "SELECT name FROM unnest({}::text[]) name, to_regclass(format('%I.%I', $2::text, name)) other \
             WHERE other = to_regclass($1) OR other IN (SELECT pg_partition_ancestors(to_regclass($1))) \
             OR to_regclass($1) IN (SELECT pg_partition_ancestors(other))",
            array_literal(tables.iter().copied())
        );
        let rows = client
            .query(&query, &[&self.to_string(), &self.schema])
            .await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }
}
