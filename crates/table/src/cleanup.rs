//! Deleting old rows that were published.

use std::ops::Range;

use outbox_fault::{Fault, Result, sqlstate};
use tokio_postgres::{Client, SimpleQueryMessage};

use crate::dead_letters::DeadLetters;
use crate::outbox::Outbox;
use crate::sql::{BY_INDEX, NO_WAITING, time_literal, tree, unindexed};

/// A batch is a range of pages. So a sweep reads the table once, and needs no index that would slow marking.
const BATCH_PAGES: u32 = 128;

impl Outbox {
    /// The page ranges of one sweep. A range stands for those pages in every partition.
    pub async fn sweep_batches(&self, client: &Client) -> Result<Vec<Range<u32>>> {
        let query = format!(
            "SELECT coalesce(max(pg_relation_size(oid)), 0) / current_setting('block_size')::bigint \
             FROM ({}) parts",
            tree(self.oid)
        );
        let pages = client.query_one(&query, &[]).await?.get::<_, i64>(0) as u32;
        let starts = (0..pages).step_by(BATCH_PAGES as usize);
        Ok(starts
            .map(|start| start..start.saturating_add(BATCH_PAGES))
            .collect())
    }

    /// Deletes the rows in `pages` that were marked before a time and have no letter, less those with the
    /// `spared` ids. What is locked is left for the next sweep.
    pub async fn delete_marked(
        &self,
        client: &Client,
        pages: Range<u32>,
        before_micros: i64,
        spared: &[String],
        has_letters: bool,
    ) -> Result<u64> {
        let (table, mark) = (&self.table, &self.require_mark("--retain")?.name);
        let range = format!(
            "ctid >= '({},0)' AND ctid < '({},0)'",
            pages.start, pages.end
        );
        // An index on the mark would give every old row for each batch.
        let mark = unindexed(&format!("o.{mark}"));
        let (id, spared) = (
            self.id_column(),
            self.ids_literal(spared.iter().map(String::as_str)),
        );
        let mut old = format!(
            "{mark} < {} AND o.{id} <> ALL ({spared})",
            time_literal(before_micros)
        );
        if has_letters {
            old += &format!(
                " AND NOT {}",
                DeadLetters(self).probe_sql(&self.id_text_sql())
            );
        }
        // Partitions share row addresses, so the outer statement has to ask again.
        let sql = format!(
            "{NO_WAITING} {BY_INDEX} DELETE FROM {table} o WHERE {old} AND o.ctid = ANY \
             (ARRAY(SELECT ctid FROM {table} o WHERE {range} AND {old} FOR UPDATE OF o SKIP LOCKED))"
        );
        match client.simple_query(&sql).await.map_err(Fault::from) {
            Err(fault) if fault.has_code(sqlstate::LOCK_NOT_AVAILABLE) => Ok(0),
            messages => Ok(match messages?.last() {
                Some(&SimpleQueryMessage::CommandComplete(count)) => count,
                _ => 0,
            }),
        }
    }
}
