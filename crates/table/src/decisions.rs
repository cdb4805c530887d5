//! The dead-letter table, as an operator uses it. A decision is only recorded: the active relay carries it out.

use jiff::Timestamp;
use outbox_event::Row;
use outbox_fault::Result;
use serde::{Deserialize, Serialize};
use tokio_postgres::Client;

use crate::dead_letters::DeadLetters;
use crate::release::{damaged, text};
use crate::sql::{array_literal, literal, numbers, query_by_index};
use crate::stored_row::restore_row;

/// A letter without its row. The field names are part of `dead-letters --json`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LetterSummary {
    pub place: i64,
    pub event_id: String,
    pub aggregate_id: String,
    pub state: String,
    pub reason: Option<String>,
    pub attempts: u32,
    pub parked_at: Timestamp,
    pub position: Option<String>,
    /// For the head of a queue, the letters after it.
    pub parked_behind: u64,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct LetterCounts {
    pub dead: u64,
    /// Retried or discarded, and waiting for a relay.
    pub decided: u64,
    pub parked: u64,
    pub discarded: u64,
}

#[derive(Debug, Clone, Copy)]
pub enum Which<'a> {
    Heads,
    Discarded,
    Aggregate(&'a str),
    Events(&'a [String]),
    Places(&'a [i64]),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    Retry,
    Discard,
}

impl Decision {
    /// The state of a letter until the decision is carried out.
    pub fn state(self) -> &'static str {
        match self {
            Self::Retry => "retry",
            Self::Discard => "discard",
        }
    }
}

impl DeadLetters<'_> {
    fn source_sql(&self, which: Which) -> String {
        let condition = match which {
            Which::Heads => "d.state NOT IN ('parked', 'discarded')".into(),
            Which::Discarded => "d.state = 'discarded'".into(),
            Which::Aggregate(key) => format!(
                "d.state <> 'discarded' AND d.key_digest = decode('{}', 'hex')",
                const_hex::encode(outbox_event::Digest::of(key).0)
            ),
            Which::Events(ids) => {
                format!(
                    "d.event_id = ANY ({})",
                    array_literal(ids.iter().map(String::as_str))
                )
            }
            Which::Places(places) => format!("d.place = ANY ({})", numbers(places)),
        };
        format!(
            "FROM {} d WHERE {} AND {condition}",
            self.table(),
            self.ours_sql()
        )
    }

    /// Scans the letters.
    pub async fn counts(&self, client: &Client) -> Result<LetterCounts> {
        let query = format!(
            "SELECT to_jsonb(counts)::text FROM (SELECT count(*) FILTER (WHERE state = 'dead') AS dead, \
             count(*) FILTER (WHERE state IN ('retry', 'discard')) AS decided, \
             count(*) FILTER (WHERE state IN ('parked', 'due')) AS parked, \
             count(*) FILTER (WHERE state = 'discarded') AS discarded FROM {} d WHERE {}) counts",
            self.table(),
            self.ours_sql()
        );
        serde_json::from_str(client.query_one(&query, &[]).await?.get(0)).map_err(damaged)
    }

    /// The oldest `limit` letters.
    pub async fn list(
        &self,
        client: &Client,
        which: Which<'_>,
        limit: u32,
    ) -> Result<Vec<LetterSummary>> {
        let (source, behind) = (
            self.source_sql(which),
            self.queue_sql("l.key_digest", "l.place"),
        );
        let query = format!(
            "SELECT to_jsonb(l) || jsonb_build_object('parked_behind', \
               CASE WHEN state IN ('parked', 'discarded') THEN 0 \
               ELSE (SELECT count(*) FROM (SELECT {behind}) queue) END) \
             FROM (SELECT place, event_id, aggregate_id, key_digest, state, reason, attempts, parked_at, position \
                   {source} ORDER BY place + 0 LIMIT {limit}) l ORDER BY place"
        );
        let rows = query_by_index(client, &query).await?;
        let summary = |row| serde_json::from_str(text(row, 0)).map_err(damaged);
        rows.iter().map(summary).collect()
    }

    /// The copy of the row that a letter keeps. `None` once it was released.
    pub async fn row(&self, client: &Client, place: i64) -> Result<Option<Row>> {
        let query = format!(
            "SELECT outbox_row {}",
            self.source_sql(Which::Places(&[place]))
        );
        let rows = query_by_index(client, &query).await?;
        let row = rows.first().map(|row| restore_row(text(row, 0)));
        row.transpose().map_err(damaged)
    }

    /// The places of the letters that are in `state`.
    pub async fn places(&self, client: &Client, which: Which<'_>, state: &str) -> Result<Vec<i64>> {
        let (source, state) = (self.source_sql(which), literal(state));
        places(
            client,
            &format!("SELECT place {source} AND state = {state}"),
        )
        .await
    }

    /// Records the decision for those of the letters that are dead, and gives their places.
    pub async fn decide(
        &self,
        client: &Client,
        dead: &[i64],
        decision: Decision,
    ) -> Result<Vec<i64>> {
        let (table, state, dead) = (self.table(), decision.state(), numbers(dead));
        let sql = format!(
            "UPDATE {table} SET state = '{state}' WHERE place = ANY ({dead}) AND state = 'dead' \
             RETURNING place"
        );
        places(client, &sql).await
    }
}

async fn places(client: &Client, sql: &str) -> Result<Vec<i64>> {
    let rows = query_by_index(client, sql).await?;
    rows.iter()
        .map(|row| text(row, 0).parse().map_err(damaged))
        .collect()
}
