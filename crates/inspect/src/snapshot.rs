//! One read-only snapshot of the table: a few facts of each row, and whole rows on demand.

use std::borrow::Cow;

use bytemuck::{Pod, Zeroable};
use outbox_connect::Mode;
use outbox_event::{Digest, Row};
use outbox_fault::Result;
use outbox_replication::{Rows, Wire};
use outbox_table::{Outbox, literal, micros};

use crate::progress::SnapshotProgress;
use crate::scope::{created_sql, mark_sql};
use crate::{Inspector, OnProgress};

/// Stands for NULL, and sorts first.
pub(crate) const UNKNOWN: i64 = i64::MIN;

pub(crate) type Id = [u64; 2];

pub(crate) fn digest(text: &str) -> Id {
    bytemuck::cast(Digest::of(text).0)
}

pub(crate) fn known(value: i64) -> Option<i64> {
    (value != UNKNOWN).then_some(value)
}

/// A row at a fixed size. Times are in microseconds since 1970.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RowFacts {
    pub id: Id,
    pub key: u64,
    /// Its place in the table's best guess at commit order.
    pub rank: u64,
    pub mark: i64,
    pub created: i64,
    /// The column that gives exact order.
    pub counter: i64,
    /// Of its first copy in the stream, or zero.
    pub sequence: u64,
    /// Where the row lies, which holds for as long as the snapshot does.
    pub partition: u32,
    pub page: u32,
    pub item: u32,
    pub in_scope: u8,
    /// Older than [`SnapshotProgress::settled_xid`].
    pub settled: u8,
    pub replayed: u8,
    /// The [`crate::survey::Kind`] of its dead letter, or zero.
    pub letter: u8,
}

impl RowFacts {
    pub fn mark(&self) -> Option<i64> {
        known(self.mark)
    }

    /// The nearest that the table knows to when it was published.
    pub fn time(&self) -> i64 {
        self.mark().unwrap_or(self.created)
    }

    pub fn is_in_stream(&self) -> bool {
        self.sequence > 0 || self.replayed != 0
    }

    fn parse(row: &Row, rank: u64) -> Self {
        let number = |index| text(row, index).parse().unwrap_or(UNKNOWN);
        let place = text(row, 6);
        let (page, item) = (place.trim_matches(['(', ')']).split_once(',')).unwrap_or_default();
        Self {
            id: digest(&text(row, 0)),
            key: digest(&text(row, 1))[0],
            rank,
            mark: number(2),
            created: number(3),
            counter: number(4),
            partition: number(5) as u32,
            page: page.parse().unwrap_or_default(),
            item: item.parse().unwrap_or_default(),
            in_scope: (text(row, 7) == "t").into(),
            settled: (text(row, 8) == "t").into(),
            ..Self::default()
        }
    }
}

/// Empty for NULL.
pub(crate) fn text(row: &Row, column: usize) -> Cow<'_, str> {
    String::from_utf8_lossy(row.values[column].as_deref().unwrap_or_default())
}

/// Conditions on the table under the alias `o`.
pub(crate) struct Query<'a> {
    pub rows: &'a str,
    /// Sets [`RowFacts::in_scope`].
    pub in_scope: &'a str,
    /// Only the last so many.
    pub newest: Option<u64>,
}

pub(crate) struct Snapshot<'a> {
    outbox: &'a Outbox,
    wire: Wire,
    pub relayed: SnapshotProgress,
}

impl<'a> Snapshot<'a> {
    pub async fn take(inspector: &'a Inspector) -> Result<Self> {
        let socket = inspector.config.postgres.open(Mode::Sql).await?;
        let mut wire = Wire::new(socket, inspector.config.max_row_bytes);
        let begin = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL jit = off; \
             SELECT FROM {} LIMIT 0",
            inspector.outbox.table
        );
        wire.first(&begin).await?;
        Ok(Self {
            outbox: &inspector.outbox,
            wire,
            relayed: inspector.snapshot_progress().await?,
        })
    }

    /// Visits rows in order, with their event id and key as columns 0 and 1. Gives how many match.
    pub async fn visit(
        &mut self,
        query: Query<'_>,
        progress: OnProgress<'_>,
        mut visit: impl FnMut(RowFacts, &Row) -> Result<()>,
    ) -> Result<u64> {
        let source = format!("FROM {} o WHERE {}", self.outbox.table, query.rows);
        let count = self
            .wire
            .first(&format!("SELECT count(*) {source}"))
            .await?;
        let total = count.iter().flatten().find_map(|count| count.parse().ok());
        let total: u64 = total.unwrap_or_default();
        let mut rank = query.newest.map_or(0, |limit| total.saturating_sub(limit));
        let (columns, order) = (self.facts_sql(query.in_scope), self.outbox.order_sql(true));
        let sql = format!("SELECT {columns} {source} ORDER BY {order} OFFSET {rank}");
        let mut rows = self.wire.rows(&sql).await?;
        while let Some(chunk) = rows.next_chunk().await? {
            for row in &chunk {
                rank += 1;
                visit(RowFacts::parse(row, rank), row)?;
            }
            progress("reading the table", rank, total);
        }
        Ok(total)
    }

    fn facts_sql(&self, in_scope: &str) -> String {
        let outbox = self.outbox;
        let column = |index| format!("o.{}", outbox.column(index));
        // A poller gives parked rows the mark `infinity`, which does not mean published.
        let finite =
            |time: String| format!("CASE WHEN isfinite({time}) THEN {} END", micros(&time));
        // An age below zero has wrapped around, so the row is long frozen.
        let settled = |xid| format!("age(o.xmin) NOT BETWEEN 0 AND age({}::xid)", literal(xid));
        let columns = [
            Some(column(outbox.roles().id)),
            outbox.roles().aggregate_id.map(column),
            mark_sql(outbox).map(finite),
            created_sql(outbox).map(finite),
            outbox.exact_order().map(column),
            Some("o.tableoid".into()),
            Some("o.ctid".into()),
            Some(in_scope.into()),
            self.relayed.settled_xid.as_deref().map(settled),
        ];
        columns.map(|sql| sql.unwrap_or("NULL".into())).join(", ")
    }

    /// These rows whole, in this order.
    pub async fn fetch(&mut self, rows: &[RowFacts]) -> Result<Rows<'_>> {
        let array = |item: fn(&RowFacts) -> String| Vec::from_iter(rows.iter().map(item)).join(",");
        let partitions = array(|row| row.partition.to_string());
        let places = array(|row| format!("\"({},{})\"", row.page, row.item));
        let sql = format!(
            "SET LOCAL enable_seqscan = off; SET LOCAL enable_hashjoin = off; \
             SET LOCAL enable_mergejoin = off; \
             SELECT o.* FROM unnest('{{{partitions}}}'::oid[], '{{{places}}}'::tid[]) \
             WITH ORDINALITY wanted(part, place, n) \
             JOIN {} o ON o.ctid = wanted.place AND o.tableoid = wanted.part ORDER BY wanted.n",
            self.outbox.table
        );
        self.wire.rows(&sql).await
    }
}
