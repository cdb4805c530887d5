//! Reads one snapshot of the table.

use std::pin::pin;

use bytes::Bytes;
use futures_util::TryStreamExt;
use outbox_connect::Client;
use outbox_event::{Lsn, Position, Row};
use outbox_fault::words::counted;
use outbox_fault::{Fault, Result, sqlstate};
use outbox_replication::{Change, Decoder, Wire};
use outbox_table::catalog::rights;
use outbox_table::{DeadLetters, IN_WAL_TABLE, Pass, Selection, array_literal, identifier};

use super::Live;
use crate::{Activity, SourceKind};

const IDS_PER_INSERT: usize = 10_000;
/// The slot's messages, none larger than `$3`. A larger Insert (tag 73) is rebuilt value by value, with NULL
/// (`n`) for each large text (tag 116), so that it still has its id. Of any other, the kind and table are left.
const PEEK: &str = "SELECT CASE WHEN length(data) <= $3 THEN data \
    WHEN get_byte(data, 0) <> 73 THEN substring(data FOR 5) \
    ELSE (WITH RECURSIVE walk(next, kept) AS (SELECT 9, substring(data FOR 8) UNION ALL \
        SELECT next + size, kept || CASE WHEN size > 65536 THEN 'n' ELSE substring(data FROM next FOR size) END \
        FROM walk, LATERAL (SELECT CASE WHEN get_byte(data, next - 1) <> 116 THEN 1 \
            ELSE 5 + ('x' || encode(substring(data FROM next + 1 FOR 4), 'hex'))::bit(32)::int END AS size) value \
        WHERE next <= length(data)) SELECT kept FROM walk ORDER BY next DESC LIMIT 1) END \
    FROM pg_logical_slot_peek_binary_changes($1::text::name, $4::text::pg_lsn, NULL, \
        'proto_version', '1', 'messages', 'true', 'publication_names', $2)";

/// Shows a read in the gauges until it ends, in whatever way.
struct Reading<'a>(&'a Activity);

impl<'a> Reading<'a> {
    fn begin(activity: &'a Activity, total: u64) -> Self {
        tracing::info!(
            "publishing {} from the table",
            counted(total, "row", "rows")
        );
        activity.table_rows_read.set(Some(0));
        activity.table_rows.set(Some(total));
        Self(activity)
    }
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        self.0.table_rows.set(None);
        self.0.table_rows_read.set(None);
    }
}

impl Live<'_> {
    pub(super) async fn read_snapshot(
        &self,
        mut selection: Selection,
        wal_from: Option<Position>,
        activity: &Activity,
        take: impl AsyncFnMut(Vec<Row>) -> Result<()>,
    ) -> Result<u64> {
        let mut wire = self.wire.lock().await;
        selection.except_dead_letters = self.has_dead_letter_table.get();
        if selection.pass == Pass::Once {
            self.review_hidden_rows(&mut wire).await?;
        }
        if let Some(from) = wal_from {
            self.begin_snapshot_beside_slot(&mut wire, from).await?;
            selection.except_in_wal = true;
        }
        let rows = self
            .read_selected(&mut wire, &selection, activity, take)
            .await?;
        if wal_from.is_some() {
            wire.first("ROLLBACK").await?;
        }
        Ok(rows)
    }

    async fn read_selected(
        &self,
        wire: &mut Wire,
        selection: &Selection,
        activity: &Activity,
        mut take: impl AsyncFnMut(Vec<Row>) -> Result<()>,
    ) -> Result<u64> {
        let plan = selection.pass.settings_sql();
        let mut reading = None;
        if selection.pass != Pass::Poll {
            let count = format!("{plan} {}", self.outbox.count_sql(selection));
            let count = wire.first(&count).await?;
            let total = count.iter().flatten().find_map(|count| count.parse().ok());
            reading =
                (total.filter(|&total| total > 0)).map(|total| Reading::begin(activity, total));
        }
        let select = format!("{plan} {}", self.outbox.select_sql(selection));
        let (mut rows, mut count) = (wire.rows(&select).await?, 0);
        while let Some(chunk) = rows.next_chunk().await? {
            count += chunk.len() as u64;
            take(chunk).await?;
            if let Some(Reading(activity)) = &reading {
                activity.table_rows_read.set(Some(count));
            }
        }
        Ok(count)
    }

    /// Leaves hidden only rows that have a letter, and for a poller all of those.
    async fn review_hidden_rows(&self, wire: &mut Wire) -> Result<()> {
        if self.resolved.keeps_rows() {
            return Ok(());
        }
        let (letters, has_letters) = (DeadLetters(&self.outbox), self.has_dead_letter_table.get());
        let plan = Pass::Once.settings_sql();
        // Asking first spares a wait behind a lock that lets only readers pass.
        if let Some((any, reveal)) = letters.strays_sql(has_letters)
            && wire.holds(&format!("{plan} {any}")).await?
        {
            wire.first(&format!("{plan} {reveal}")).await?;
        }
        let polls_past_letters = has_letters && self.config.source == SourceKind::Poll;
        let Some(hide) = letters.hide_all_sql().filter(|_| polls_past_letters) else {
            return Ok(());
        };
        match wire.first(&format!("{plan} {hide}")).await {
            Err(fault) if !fault.has_code(sqlstate::LOCK_NOT_AVAILABLE) => Err(fault),
            _ => Ok(()),
        }
    }

    /// Opens a transaction, and lists in it the events that the slot holds. The table read leaves those to
    /// the WAL, which knows their exact order. This works at any later time, unlike the snapshot that a new
    /// slot exports, so a crash or an adopted slot needs nothing special.
    async fn begin_snapshot_beside_slot(&self, wire: &mut Wire, from: Position) -> Result<()> {
        let begin = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ; CREATE TEMPORARY TABLE {IN_WAL_TABLE} (event_id text)"
        );
        wire.first(&begin).await.map_err(|fault| {
            let database = identifier(self.config.postgres.database());
            let grant = format!(
                "GRANT TEMPORARY ON DATABASE {database} TO {};",
                self.outbox.role
            );
            fault.needing("create the temporary table that a table read needs", grant)
        })?;
        // The slot shows only flushed WAL, and the snapshot may hold asynchronous commits. This flushes them.
        let client = self.config.postgres.client().await?;
        let flush = "SET jit = off; SET synchronous_commit = local; \
                     SELECT pg_logical_emit_message(true, 'outbox-relay:flush', '')";
        if let Err(error) = client.batch_execute(flush).await {
            let emit = rights::for_table_reads(&self.client, &self.outbox)
                .await?
                .emit_function;
            let grant = format!("GRANT EXECUTE ON FUNCTION {emit} TO {};", self.outbox.role);
            return Err(Fault::from(error).needing("flush the WAL for a table read", grant));
        }
        let (mut router, mut ids) = (self.outbox.router.clone(), Vec::new());
        let list = async |row: Row| {
            // A marked row was moved, and the WAL passes over it.
            let is_ahead = row.commit.is_some_and(|commit| commit.position > from);
            if is_ahead && router.mark(&row).is_none() {
                let id = router.identify(&row)?.id;
                ids.extend(id.map(|id| String::from_utf8_lossy(&id).into_owned()));
            }
            match ids.len() {
                IDS_PER_INSERT.. => list_in_wal(wire, &mut ids).await,
                _ => Ok(()),
            }
        };
        self.peek(&client, None, list).await?;
        list_in_wal(wire, &mut ids).await?;
        wire.first(&format!("ANALYZE {IN_WAL_TABLE}"))
            .await
            .map(drop)
    }

    /// Shows the slot's rows through the commit that begins at `until`, or all.
    pub(super) async fn peek(
        &self,
        client: &Client,
        until: Option<Lsn>,
        mut take: impl AsyncFnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let limit = i32::try_from(self.config.max_row_bytes).unwrap_or(i32::MAX);
        let (slot, publication) = (&self.config.slot, identifier(&self.config.publication));
        let until = until.map(|lsn| Lsn(lsn.0 + 1).to_string());
        let parameters: [&(dyn tokio_postgres::types::ToSql + Sync); 4] =
            [slot, &publication, &limit, &until];
        let mut messages = pin!(client.query_raw(PEEK, parameters).await?);
        let mut decoder = Decoder::new(self.outbox.oid);
        if let Some(prefix) = &self.config.message_prefix {
            decoder.accept_messages(prefix, &self.outbox.shape);
        }
        while let Some(message) = messages.try_next().await? {
            let message = Bytes::copy_from_slice(message.get(0));
            if message.len() == 5 {
                decoder.pass_over(message)?;
            } else if let Some(Change::Insert(row)) = decoder.decode(message)? {
                take(row).await?;
            }
        }
        Ok(())
    }
}

async fn list_in_wal(wire: &mut Wire, ids: &mut Vec<String>) -> Result<(), Fault> {
    let array = array_literal(ids.iter().map(String::as_str));
    ids.clear();
    let insert = format!("INSERT INTO {IN_WAL_TABLE} SELECT unnest({array}::text[])");
    wire.first(&insert).await.map(drop)
}
