//! Queries for the outbox's size and activity. Each gives one row.

use crate::DeadLetters;
use crate::outbox::Outbox;
use crate::sql::{literal, tree};

/// Takes no lock.
pub fn activity_sql(outbox: &Outbox) -> String {
    let letters = literal(&DeadLetters(outbox).table().to_string());
    // A crash resets the live count, and the planner's is -1 until the table is analysed.
    format!(
        "SELECT sum(pg_stat_get_tuples_inserted(oid)) AS inserted,
                sum(pg_stat_get_mod_since_analyze(oid)) AS changed,
                sum(coalesce(nullif(pg_stat_get_live_tuples(oid), 0), nullif(reltuples, -1)::bigint))
                  FILTER (WHERE relkind = 'r') AS estimated_rows,
                to_regclass({letters}) IS NOT NULL AS has_letters
         FROM pg_class WHERE oid = ANY (ARRAY({}))",
        tree(outbox.oid)
    )
}

pub fn size_sql(outbox: &Outbox) -> String {
    format!(
        "SELECT sum(pg_total_relation_size(oid)) AS total_bytes, sum(pg_relation_size(oid)) AS heap_bytes
         FROM ({}) parts",
        tree(outbox.oid)
    )
}
