//! What publications do to the outbox, and who else depends on the relay's.

use outbox_fault::Result;
use tokio_postgres::Client;

use crate::sql::tree;
use crate::{Outbox, Publication, TableName};

/// The lists have commas between their entries.
pub struct FoundPublication {
    /// The outbox whose relay created it.
    pub creator: Option<String>,
    pub may_drop: bool,
    pub covers_table: bool,
    pub other_tables: Option<String>,
    /// Slots that are being read through it, as far as Postgres shows their queries.
    pub read_by: Option<String>,
    /// Slots beside ours that could be: Postgres does not record which publication a slot is read through.
    pub other_slots: Option<String>,
    pub is_the_only_one: bool,
}

/// `slot` is the relay's own.
pub async fn describe(
    client: &Client,
    name: &str,
    table: &TableName,
    slot: &str,
) -> Result<Option<FoundPublication>> {
    let query = "SELECT obj_description(oid, 'pg_publication') AS comment, \
                     pg_has_role(pubowner, 'USAGE') AS may_drop, \
                     EXISTS (SELECT FROM pg_publication_tables t WHERE t.pubname = p.pubname \
                      AND (schemaname::text, tablename::text) = ($2, $3)) AS covers_table, \
                     (SELECT string_agg(format('%I.%I', schemaname, tablename), ', ') \
                      FROM pg_publication_tables t WHERE t.pubname = p.pubname \
                      AND (schemaname::text, tablename::text) <> ($2, $3)) AS other_tables, \
                     (SELECT string_agg(slot_name, ', ') FROM pg_stat_activity a \
                      JOIN pg_replication_slots ON active_pid = a.pid WHERE datname = current_database() \
                      AND translate(substring(query FROM 'publication_names.*'), ',\"''', '   ') \
                          LIKE '% ' || pubname || ' %') AS read_by, \
                     (SELECT string_agg(slot_name, ', ') FROM pg_replication_slots \
                      WHERE database = current_database() AND plugin = 'pgoutput' \
                      AND slot_name::text <> $4) AS other_slots, \
                     (SELECT count(*) = 1 FROM pg_publication) AS is_the_only_one \
                     FROM pg_publication p WHERE pubname::text = $1";
    let row = client
        .query_opt(query, &[&name, &table.schema, &table.table, &slot])
        .await?;
    let creator = |comment: &str| Some(comment.strip_prefix(Publication::SIGNED_AS)?.into());
    Ok(row.map(|row| FoundPublication {
        creator: row.get::<_, Option<&str>>("comment").and_then(creator),
        may_drop: row.get("may_drop"),
        covers_table: row.get("covers_table"),
        other_tables: row.get("other_tables"),
        read_by: row.get("read_by"),
        other_slots: row.get("other_slots"),
        is_the_only_one: row.get("is_the_only_one"),
    }))
}

/// Whether the relay's role may create a publication for the table, and the partitions that none could cover
/// since they are unlogged.
pub async fn creation_obstacles(client: &Client, outbox: &Outbox) -> Result<(bool, Vec<String>)> {
    let oid = &outbox.oid;
    let query = format!(
        "SELECT pg_has_role(relowner, 'USAGE') AND has_database_privilege(current_database(), 'CREATE'), \
         ARRAY(SELECT oid::regclass::text FROM pg_class WHERE oid IN ({}) AND relpersistence <> 'p') \
         FROM pg_class WHERE oid = {oid}",
        tree(*oid)
    );
    let row = client.query_one(&query, &[]).await?;
    Ok((row.get(0), row.get(1)))
}

/// A table or partition whose rows cannot be identified, although publications take more than its inserts.
pub struct Unidentified {
    pub table: String,
    /// With commas between.
    pub publications: String,
    pub refuses_updates: bool,
    pub refuses_deletes: bool,
}

pub async fn without_replica_identity(
    client: &Client,
    outbox: &Outbox,
) -> Result<Vec<Unidentified>> {
    let tree = tree(outbox.oid);
    let query = format!(
        "SELECT c.oid::regclass::text, string_agg(DISTINCT pubname::text, ', '), \
                bool_or(pubupdate), bool_or(pubdelete) \
         FROM pg_class c, pg_publication JOIN pg_publication_tables t USING (pubname) \
         JOIN pg_namespace n ON nspname = schemaname \
         JOIN pg_class member ON member.relnamespace = n.oid AND member.relname = tablename \
         WHERE c.oid IN ({tree}) AND c.relkind = 'r' AND (pubupdate OR pubdelete) \
         AND (member.oid = c.oid OR member.relkind = 'p' AND member.oid IN ({tree})) \
         AND c.relreplident <> 'f' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid \
           AND (c.relreplident = 'd' AND indisprimary OR c.relreplident = 'i' AND indisreplident)) \
         GROUP BY 1 ORDER BY 1"
    );
    let rows = client.query(&query, &[]).await?;
    let found = rows.iter().map(|row| Unidentified {
        table: row.get(0),
        publications: row.get(1),
        refuses_updates: row.get(2),
        refuses_deletes: row.get(3),
    });
    Ok(found.collect())
}
