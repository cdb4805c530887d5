//! Whether the publication covers the outbox. A table that leaves one sends no message.

use outbox_event::Lsn;
use outbox_fault::{Fault, Result};
use serde::Deserialize;
use tokio_postgres::{Client, Statement};

use crate::outbox::Outbox;
use crate::sql::{array_literal, identifier, literal, micros, tree};

/// The database at one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Observation {
    pub now_micros: i64,
    /// Differs after any change that may have kept inserts out of the publication, also one that was undone.
    pub coverage: String,
    /// How far the standbys that could take the slot over have the WAL. `None` if there are none.
    pub standby_lsn: Option<Lsn>,
}

/// A row of `pg_publication_tables`, whose columns depend on the version.
#[derive(Deserialize)]
struct Membership {
    attnames: Option<Vec<String>>,
    rowfilter: Option<String>,
}

pub struct Publication<'a> {
    pub outbox: &'a Outbox,
    pub name: &'a str,
}

impl Publication<'_> {
    /// The comment on a publication that a relay created is this, and then the outbox's name.
    pub(crate) const SIGNED_AS: &'static str = "Read by outbox-relay as ";

    fn signature(&self) -> String {
        format!("{}{}", Self::SIGNED_AS, self.outbox.name)
    }

    /// `None` if it does not exist, else whether a relay of this name created it.
    pub async fn is_signed(&self, client: &Client) -> Result<Option<bool>> {
        let query = "SELECT obj_description(oid, 'pg_publication') IS NOT DISTINCT FROM $2 \
                     FROM pg_publication WHERE pubname::text = $1";
        let row = client
            .query_opt(query, &[&self.name, &self.signature()])
            .await?;
        Ok(row.map(|row| row.get(0)))
    }

    pub async fn create(&self, client: &Client) -> Result<()> {
        let create = self.outbox.table.create_publication_sql(self.name);
        let (name, signature) = (identifier(self.name), literal(&self.signature()));
        let signed = format!("{create} COMMENT ON PUBLICATION {name} IS {signature}");
        let created = client.batch_execute(&signed).await.map_err(Fault::from);
        let action = "create the publication, which the table's owner can";
        created.map_err(|fault| fault.needing(action, create))?;
        tracing::info!("created publication {}", self.name);
        Ok(())
    }

    pub fn missing(&self) -> Fault {
        self.fault(
            "does not exist",
            self.outbox.table.create_publication_sql(self.name),
        )
    }

    fn fault(&self, problem: &str, fix: String) -> Fault {
        Fault::Publication {
            publication: self.name.into(),
            problem: problem.into(),
            fix,
        }
    }

    /// Fails unless every insert into the table, with every needed column, goes through the publication.
    pub async fn check(&self, client: &Client) -> Result<()> {
        let Outbox { table, oid, .. } = self.outbox;
        let query = format!(
            "SELECT pubinsert, pubviaroot OR relkind <> 'p' AS via_root, \
             (SELECT to_jsonb(t)::text FROM pg_publication_tables t WHERE t.pubname = p.pubname \
              AND schemaname::text = $2 AND tablename = relname) AS membership, \
             (SELECT min(oid::regclass::text) FROM pg_class \
              WHERE oid IN ({tree}) AND relpersistence <> 'p') AS unlogged, \
             ARRAY(SELECT attname::text FROM pg_attribute \
                   WHERE attrelid = c.oid AND attgenerated <> '') AS generated, \
             (SELECT min(oid::regclass::text) FROM pg_class WHERE oid IN ({tree}) AND {stray}) AS stray \
             FROM pg_publication p, pg_class c WHERE pubname::text = $1 AND c.oid = {oid}",
            tree = tree(*oid),
            stray = stray_sql(*oid),
        );
        let row = client
            .query_opt(&query, &[&self.name, &table.schema])
            .await?;
        let row = row.ok_or_else(|| self.missing())?;
        if let Some(stray) = row.get::<_, Option<&str>>("stray") {
            return Err(Fault::Unsuitable {
                problem: format!(
                    "{stray} holds rows of {table} that the WAL does not show as its own"
                ),
                fix: "Use declarative partitions on this server, or --source poll.".into(),
            });
        }
        let alter = format!("ALTER PUBLICATION {}", identifier(self.name));
        if let Some(unlogged) = row.get::<_, Option<&str>>("unlogged") {
            let problem = format!("cannot cover {unlogged}, which is unlogged");
            return Err(self.fault(&problem, format!("ALTER TABLE {unlogged} SET LOGGED;")));
        }
        if !row.get::<_, bool>("pubinsert") {
            let fix = format!("{alter} SET (publish = 'insert');");
            return Err(self.fault("does not publish inserts", fix));
        }
        if !row.get::<_, bool>("via_root") {
            let fix = format!("{alter} SET (publish_via_partition_root = true);");
            return Err(self.fault(&format!("does not publish {table} through its root"), fix));
        }
        let membership = row.get::<_, Option<&str>>("membership");
        let Some(membership) = membership.and_then(|json| serde_json::from_str(json).ok()) else {
            let fix = format!("{alter} ADD TABLE {table};");
            let problem = format!(
                "does not cover {table}. If it serves another outbox, give this one its own --publication \
                 and --slot instead"
            );
            return Err(self.fault(&problem, fix));
        };
        let add_whole = format!("{alter} DROP TABLE {table}; {alter} ADD TABLE {table};");
        self.check_whole_rows(
            &membership,
            &row.get::<_, Vec<String>>("generated"),
            add_whole,
        )
    }

    fn check_whole_rows(
        &self,
        member: &Membership,
        generated: &[String],
        fix: String,
    ) -> Result<()> {
        let table = &self.outbox.table;
        if let Some(filter) = &member.rowfilter {
            return Err(self.fault(&format!("takes only rows of {table} with {filter}"), fix));
        }
        let roles = self.outbox.roles();
        let optional = [
            roles.aggregate_type,
            roles.aggregate_id,
            roles.event_type,
            roles.headers,
            roles.schema_version,
            roles.aggregate_version,
        ];
        for index in optional
            .into_iter()
            .flatten()
            .chain([roles.id, roles.payload])
            .chain(self.outbox.router.header_columns().iter().copied())
        {
            let name = &self.outbox.shape[index].name;
            let listed = (member.attnames.as_ref()).is_none_or(|names| names.contains(name));
            if generated.contains(name) && (!listed || self.outbox.server_version < 18) {
                let column = identifier(name);
                let fix = format!("ALTER TABLE {table} ALTER {column} DROP EXPRESSION;");
                return Err(self.fault(&format!("leaves out generated column {column}"), fix));
            } else if !listed {
                return Err(self.fault(&format!("leaves out column {name:?} of {table}"), fix));
            }
        }
        Ok(())
    }

    /// Prepares the query for an [`Observation`]. It takes no lock on the table.
    pub async fn prepare_observation(&self, client: &Client) -> Result<Statement> {
        let Outbox { table, oid, .. } = self.outbox;
        let tree = tree(*oid);
        let schema_membership = match self.outbox.server_version {
            15.. => {
                "(SELECT n.oid FROM pg_publication_namespace n JOIN pg_class c \
                     ON c.relnamespace = pnnspid WHERE pnpubid = p.oid AND c.oid = t.oid)"
            }
            _ => "NULL",
        };
        let names = self.outbox.router.column_names().by_flag();
        let is_there = |name: &&String| self.outbox.shape.iter().any(|c| c.name == **name);
        let columns = array_literal(names.values().filter(is_there).map(String::as_str));
        let query = format!(
            "SELECT {now}, concat_ws('/', t.oid, p.oid, p.xmin, \
               (SELECT r.oid FROM pg_publication_rel r WHERE prpubid = p.oid AND prrelid = t.oid), \
               {schema_membership}, (SELECT nullif(count(*), 0) FROM pg_class \
                 WHERE oid = ANY (ARRAY({tree})) AND (relpersistence <> 'p' OR {stray}))), \
             (SELECT (min(restart_lsn) - '0/0')::bigint FROM pg_replication_slots \
              WHERE slot_type = 'physical' AND active AND NOT temporary), \
             (t.oid = {oid} AND ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = {oid}) \
               @> {columns}::text[]) IS TRUE \
             FROM (SELECT to_regclass({table})::oid) t(oid) LEFT JOIN pg_publication p ON pubname = {name}",
            stray = stray_sql(*oid),
            now = micros("clock_timestamp()"),
            table = literal(&table.to_string()),
            name = literal(self.name),
        );
        Ok(client.prepare(&query).await?)
    }
}

/// The condition, on `pg_class`, for a table under `root` that inherits from it or lives on another server.
fn stray_sql(root: u32) -> String {
    format!("(relkind = 'f' OR oid <> {root} AND NOT relispartition)")
}

impl Observation {
    /// Whether the table and the publication are those of an earlier `coverage`, however altered.
    pub fn has_objects_of(&self, coverage: &str) -> bool {
        self.coverage
            .split('/')
            .take(2)
            .eq(coverage.split('/').take(2))
    }

    /// Fails if the table's name means another table by now, or a column with a role is gone.
    pub async fn take(client: &Client, statement: &Statement) -> Result<Self> {
        let row = client.query_one(statement, &[]).await?;
        let observation = Self {
            now_micros: row.get(0),
            coverage: row.get(1),
            standby_lsn: row.get::<_, Option<i64>>(2).map(|lsn| Lsn(lsn as u64)),
        };
        row.get::<_, bool>(3)
            .then_some(observation)
            .ok_or(Fault::SourceMoved)
    }
}
