//! Moving the dead-letter queues forward.
//!
//! A queue may hold a million letters while the statistics know of none. So every look at one is an ordered
//! range of the queues index: with `key_digest =` the planner would be free to walk the primary key instead.

use outbox_event::{Digest, Row};
use outbox_fault::{Fault, Result};
use tokio_postgres::{Client, SimpleQueryRow};

use crate::dead_letters::{DeadLetters, TABLE};
use crate::sql::{array_literal, literal, numbers, query_by_index};
use crate::stored_row::restore_row;

const RELEASE_AGGREGATES: i64 = 500;
const RELEASE_LETTERS: i64 = 2000;
const RELEASE_BYTES: i64 = 4 << 20;
const KEYS_PER_PAGE: usize = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Publish,
    /// Publish the outbox's row, which may have been corrected, or this copy if that is gone.
    Retry,
    Discard,
}

/// A letter whose turn has come.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Due {
    pub place: i64,
    pub key: Digest,
    pub event_id: String,
    pub row: Row,
    pub order: Order,
}

/// The places of the letters that leave their queues.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Settlement {
    pub published: Vec<i64>,
    pub discarded: Vec<i64>,
}

impl DeadLetters<'_> {
    /// `FROM` and the rest, for the letters that meet `bounds`, queue by queue and in order.
    fn queues_sql(&self, bounds: &str) -> String {
        let (table, ours) = (self.table(), self.ours_sql());
        format!(
            "FROM {table} d WHERE {ours} AND d.state <> 'discarded' AND {bounds} \
             ORDER BY d.key_digest, d.place"
        )
    }

    /// The same for one queue, after a place in it.
    pub(crate) fn queue_sql(&self, key: &str, after: &str) -> String {
        self.queues_sql(&format!(
            "(d.key_digest, d.place) > ({key}, {after}) AND d.key_digest <= {key}"
        ))
    }

    /// Reports the key of each aggregate that has a queue. A queue whose head was deleted by hand moves on.
    pub async fn parked_keys(&self, client: &Client, mut found: impl FnMut(Digest)) -> Result<()> {
        let first_after = |key: &str| {
            let queues = self.queues_sql(&format!("d.key_digest > {key}"));
            format!("(SELECT d.key_digest, d.place, d.state {queues} LIMIT 1)")
        };
        let mut last = String::new();
        loop {
            let query = format!(
                "WITH RECURSIVE heads AS ({} UNION ALL SELECT later.* FROM heads, LATERAL {} later) \
                 SELECT encode(key_digest, 'hex'), place, state FROM heads LIMIT {KEYS_PER_PAGE}",
                first_after(&format!("decode('{last}', 'hex')")),
                first_after("heads.key_digest"),
            );
            let (heads, mut headless) = (query_by_index(client, &query).await?, Vec::new());
            for head in &heads {
                found(digest(head)?);
                last = text(head, 0).into();
                if text(head, 2) == "parked" {
                    headless.push(place(head)?);
                }
            }
            if !headless.is_empty() {
                let (table, places) = (self.table(), numbers(&headless));
                let sql = format!("UPDATE {table} SET state = 'due' WHERE place = ANY ({places})");
                query_by_index(client, &sql).await?;
            }
            if heads.len() < KEYS_PER_PAGE {
                return Ok(());
            }
        }
    }

    /// The front of each queue that may move, in order, and bounded in count and size.
    pub async fn due(&self, client: &Client) -> Result<Vec<Due>> {
        let (table, ours) = (self.table(), self.ours_sql());
        let queue = self.queue_sql("heads.key_digest", "heads.place - 1");
        let query = format!(
            "WITH heads AS (SELECT key_digest, place FROM {table} d WHERE {ours} \
                            AND state IN ('retry', 'discard', 'due') LIMIT {RELEASE_AGGREGATES}), \
             fronts AS (SELECT front.place, sum(size_bytes) OVER (ORDER BY front.place) - size_bytes AS bytes_before \
                        FROM heads, LATERAL (SELECT d.place, size_bytes {queue} \
                          LIMIT {RELEASE_LETTERS} / (SELECT greatest(count(*), 1) FROM heads)) front) \
             SELECT encode(key_digest, 'hex'), place, event_id, state, reason, outbox_row FROM {table} \
             WHERE place = ANY (ARRAY(SELECT place FROM fronts WHERE bytes_before < {RELEASE_BYTES})) \
             ORDER BY place"
        );
        query_by_index(client, &query)
            .await?
            .iter()
            .map(due)
            .collect()
    }

    /// Removes letters from the fronts of their queues and, in the same statement, makes the next ones due.
    pub async fn settle(&self, client: &Client, settlement: &Settlement) -> Result<()> {
        let (table, rest) = (
            self.table(),
            self.queue_sql("settled.key_digest", "settled.place"),
        );
        let (published, discarded) = (
            numbers(&settlement.published),
            numbers(&settlement.discarded),
        );
        let sql = format!(
            "WITH published AS (DELETE FROM {table} WHERE place = ANY ({published}) RETURNING key_digest, place), \
             discarded AS (UPDATE {table} SET state = 'discarded' WHERE place = ANY ({discarded}) \
                           RETURNING key_digest, place), \
             settled AS (SELECT key_digest, max(place) AS place \
                         FROM (TABLE published UNION ALL TABLE discarded) gone GROUP BY 1) \
             UPDATE {table} SET state = 'due' WHERE state = 'parked' \
             AND place = ANY (ARRAY(SELECT (SELECT d.place {rest} LIMIT 1) FROM settled))"
        );
        query_by_index(client, &sql).await.map(drop)
    }

    /// A letter's turn came, and it still cannot be published.
    pub async fn reject(&self, client: &Client, place: i64, reason: &str) -> Result<()> {
        let (table, reason) = (self.table(), literal(reason));
        let sql = format!(
            "UPDATE {table} SET state = 'dead', reason = {reason}, attempts = attempts + 1 \
             WHERE place = {place}"
        );
        query_by_index(client, &sql).await.map(drop)
    }

    /// Those of `keys` that have no queue.
    pub async fn freed(&self, client: &Client, keys: &[Digest]) -> Result<Vec<Digest>> {
        let keys: Vec<_> = keys
            .iter()
            .map(|key| format!("\\x{}", const_hex::encode(key.0)))
            .collect();
        let query = format!(
            "SELECT encode(key, 'hex') FROM unnest({}::bytea[]) key \
             WHERE (SELECT d.place {} LIMIT 1) IS NULL",
            array_literal(keys.iter().map(String::as_str)),
            self.queue_sql("key", "0")
        );
        query_by_index(client, &query)
            .await?
            .iter()
            .map(digest)
            .collect()
    }
}

pub(crate) fn damaged(cause: impl std::fmt::Display) -> Fault {
    Fault::Unsuitable {
        problem: format!("a row of {TABLE} is damaged: {cause}"),
        fix: "Undo the edit that was made to it.".into(),
    }
}

pub(crate) fn text(row: &SimpleQueryRow, column: usize) -> &str {
    row.get(column).unwrap_or_default()
}

fn digest(row: &SimpleQueryRow) -> Result<Digest> {
    const_hex::FromHex::from_hex(text(row, 0))
        .map(Digest)
        .map_err(damaged)
}

fn place(row: &SimpleQueryRow) -> Result<i64> {
    text(row, 1).parse().map_err(damaged)
}

fn due(row: &SimpleQueryRow) -> Result<Due> {
    Ok(Due {
        key: digest(row)?,
        place: place(row)?,
        event_id: text(row, 2).into(),
        // A copy that has a reason is known to be no good, so one retry takes up a whole corrected queue.
        order: match (text(row, 3), row.get(4)) {
            ("discard", _) => Order::Discard,
            ("retry", _) | (_, Some(_)) => Order::Retry,
            _ => Order::Publish,
        },
        row: restore_row(text(row, 5)).map_err(damaged)?,
    })
}
