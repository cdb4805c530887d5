//! What the catalog says about the outbox.

use outbox_event::{Column, Shape, is_uuid};
use outbox_fault::{Fault, Result};
use outbox_router::{Options, Roles, Router};
use tokio_postgres::{Client, Row, types::Type};

use crate::name::TableName;
use crate::sql::{array_literal, identifier, tree};

#[derive(Debug, Clone)]
pub struct MarkColumn {
    /// Quoted.
    pub name: String,
    /// The first column of an index that finds the unmarked rows, by name, if there is such an index.
    pub waiting_index: Option<String>,
    /// It is a partition key, so marking a row inserts it elsewhere.
    pub moves_rows: bool,
}

#[derive(Clone)]
pub struct Outbox {
    /// This outbox among all that share a NATS.
    pub name: String,
    pub table: TableName,
    pub oid: u32,
    pub shape: Shape,
    pub router: Router,
    /// `published_at`, if the table has it as a timestamp.
    pub mark: Option<MarkColumn>,
    /// The id column's SQL type.
    pub id_type: String,
    pub id_is_indexed: bool,
    /// The relay's role, quoted.
    pub role: String,
    pub server_version: u32,
}

/// The table as the catalog has it, before its columns are given their roles.
pub struct FoundTable {
    pub table: TableName,
    pub oid: u32,
    /// `<database>.<schema>.<table>`
    pub default_name: String,
    /// The relay's role, quoted.
    pub role: String,
    pub shape: Shape,
    /// Postgres's number for each column, which a rename leaves as it is.
    pub column_numbers: Vec<i16>,
    server_version: u32,
    columns: Vec<Row>,
}

impl FoundTable {
    pub async fn find(client: &Client, table: &str) -> Result<Self> {
        let found = find(client, &TableName::parse(table)?).await?;
        let oid = found.get("oid");
        let (database, schema, table): (&str, &str, &str) = (
            found.get("database"),
            found.get("nspname"),
            found.get("relname"),
        );
        let columns = columns(client, oid).await?;
        let column = |row: &Row| Column {
            name: row.get("attname"),
            type_oid: row.get("base_type"),
        };
        Ok(Self {
            table: TableName {
                schema: Some(schema.into()),
                table: table.into(),
            },
            default_name: format!("{database}.{schema}.{table}"),
            role: found.get("role"),
            shape: columns.iter().map(column).collect(),
            column_numbers: columns.iter().map(|row| row.get("attnum")).collect(),
            server_version: found.get::<_, i32>("version") as u32,
            oid,
            columns,
        })
    }

    pub fn into_outbox(self, name: String, routing: &Options) -> Result<Outbox> {
        let router = Router::new(&name, routing, &self.shape)?;
        let (roles, columns) = (router.roles(), &self.columns);
        Ok(Outbox {
            mark: (roles.published_at).and_then(|index| mark_column(&columns[index])),
            id_type: columns[roles.id].get("type_name"),
            id_is_indexed: columns[roles.id].get("leads_an_index"),
            table: self.table,
            role: self.role,
            server_version: self.server_version,
            oid: self.oid,
            shape: self.shape,
            name,
            router,
        })
    }
}

impl Outbox {
    pub fn roles(&self) -> &Roles {
        self.router.roles()
    }

    /// A column's quoted name.
    pub fn column(&self, index: usize) -> String {
        identifier(&self.shape[index].name)
    }

    pub fn id_column(&self) -> String {
        self.column(self.roles().id)
    }

    /// The event id as text, for the table under the alias `o`.
    pub fn id_text_sql(&self) -> String {
        format!("o.{}::text", self.id_column())
    }

    /// An array of event ids, less those from before the id's type was changed: no row has them, and Postgres
    /// would refuse the whole statement.
    pub fn ids_literal<'a>(&self, ids: impl IntoIterator<Item = &'a str>) -> String {
        let (takes_uuids, takes_integers) = (self.has_uuid_ids(), self.is_integer(self.roles().id));
        array_literal(ids.into_iter().filter(|id| match takes_uuids {
            true => is_uuid(id.as_bytes()),
            false => !takes_integers || id.parse::<i64>().is_ok(),
        }))
    }

    pub fn has_uuid_ids(&self) -> bool {
        self.shape[self.roles().id].type_oid == Type::UUID.oid()
    }

    pub fn is_integer(&self, index: usize) -> bool {
        let integers = [Type::INT2, Type::INT4, Type::INT8];
        integers
            .iter()
            .any(|kind| kind.oid() == self.shape[index].type_oid)
    }

    /// The mark column, for a feature that cannot do without.
    pub fn require_mark(&self, purpose: &str) -> Result<&MarkColumn> {
        self.mark.as_ref().ok_or_else(|| Fault::MissingColumn {
            problem: format!(
                "{purpose} needs a published_at column of type timestamptz, and the outbox in {} has none",
                self.table
            ),
            flag: "--published-at-column".into(),
        })
    }

    /// Fails, naming the GRANT, unless the relay's role has `privilege` on the table or on `column`.
    pub async fn require_privilege(
        &self,
        client: &Client,
        action: &str,
        privilege: &str,
        column: Option<usize>,
    ) -> Result<()> {
        let name = column.map(|index| self.shape[index].name.as_str());
        let query = "SELECT CASE WHEN $3::text IS NULL THEN has_table_privilege($1::oid, $2) \
                     ELSE has_column_privilege($1::oid, $3, $2) END";
        let allowed = client
            .query_one(query, &[&self.oid, &privilege, &name])
            .await?;
        if allowed.get(0) {
            return Ok(());
        }
        let columns = column.map(|index| format!(" ({})", self.column(index)));
        let (columns, Self { table, role, .. }) = (columns.unwrap_or_default(), self);
        Err(Fault::MayNot {
            action: format!("{action} {table}"),
            grant: format!("GRANT {privilege}{columns} ON {table} TO {role};"),
        })
    }

    /// The process ids and virtual transaction ids of the open transactions that have written to the table.
    pub async fn writers(&self, client: &Client) -> Result<Vec<(Option<i32>, String)>> {
        let query = format!(
            "SELECT DISTINCT pid, virtualtransaction FROM pg_locks \
             WHERE relation IN ({}) AND mode = 'RowExclusiveLock' AND granted \
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
            tree(self.oid)
        );
        let rows = client.query(&query, &[]).await?;
        Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
    }
}

async fn find(client: &Client, name: &TableName) -> Result<Row> {
    let query = "SELECT c.oid, n.nspname::text, c.relname::text, c.relkind IN ('r', 'p') AS is_table, \
                 current_database()::text AS database, quote_ident(current_user) AS role, \
                 current_setting('server_version_num')::int / 10000 AS version \
                 FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
                 WHERE c.oid = to_regclass($1)";
    match client.query_opt(query, &[&name.to_string()]).await? {
        Some(row) if row.get("is_table") => Ok(row),
        Some(_) => Err(Fault::Unsuitable {
            problem: format!("{name} is not a table"),
            fix: "Name the table itself with --table.".into(),
        }),
        None => {
            let query = "SELECT oid::regclass::text FROM pg_class \
                         WHERE lower(relname) = lower($1) AND relkind IN ('r', 'p') LIMIT 1";
            let similar = client.query_opt(query, &[&name.table]).await?;
            let similar = similar.map(|row| format!(" (though {} does)", row.get::<_, &str>(0)));
            Err(Fault::MissingTable {
                table: name.to_string(),
                hint: similar.unwrap_or_default(),
            })
        }
    }
}

async fn columns(client: &Client, oid: u32) -> Result<Vec<Row>> {
    let query = "SELECT attname::text, attnum, coalesce(nullif(typbasetype, 0), atttypid) AS base_type, \
                 format_type(atttypid, -1) AS type_name, \
                 EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indkey[0] = attnum \
                         AND indpred IS NULL AND indisvalid) AS leads_an_index, \
                 (SELECT pg_get_indexdef(indexrelid, 1, false) FROM pg_index \
                  WHERE indrelid = attrelid AND indisvalid AND (indkey[0] = attnum AND indpred IS NULL \
                    OR pg_get_expr(indpred, indrelid) = '(' || quote_ident(attname) || ' IS NULL)') \
                  ORDER BY indpred IS NULL LIMIT 1) AS waiting_index, \
                 EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid = attrelid AND (attnum = ANY (partattrs) \
                   OR strpos(pg_get_expr(partexprs, partrelid), quote_ident(attname)) > 0)) AS is_partition_key \
                 FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid \
                 WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum";
    Ok(client.query(query, &[&oid]).await?)
}

fn mark_column(column: &Row) -> Option<MarkColumn> {
    let is_time =
        [Type::TIMESTAMPTZ.oid(), Type::TIMESTAMP.oid()].contains(&column.get("base_type"));
    is_time.then(|| MarkColumn {
        name: identifier(column.get("attname")),
        waiting_index: column.get("waiting_index"),
        moves_rows: column.get("is_partition_key"),
    })
}
