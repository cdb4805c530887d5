//! Reads the two servers, through connections of its own. Nothing here writes.

mod letters;
mod nats;
mod postgres;
mod server;
mod table;

use std::time::Duration;

use outbox_connect::Client;
use outbox_fault::{Fault, Result};
use serde::de::DeserializeOwned;
use tokio_postgres::SimpleQueryMessage;

pub(crate) use nats::NatsSampler;
pub(crate) use postgres::PostgresSampler;

use crate::status::Count;

const TIMEOUT: Duration = Duration::from_secs(6);
/// For one transaction only: behind a pooler, a session's settings would reach the application.
const SETTINGS: &str = "SET LOCAL transaction_read_only = on; SET LOCAL jit = off; \
                        SET LOCAL lock_timeout = '5ms'; SET LOCAL statement_timeout = '2s'; \
                        SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; \
                        SET LOCAL max_parallel_workers_per_gather = 0;";

async fn promptly<T>(
    away: fn(String) -> Fault,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let silent = |_| away(format!("no answer within {} s", TIMEOUT.as_secs()));
    tokio::time::timeout(TIMEOUT, work).await.map_err(silent)?
}

/// The one row of a query, by its columns' names.
async fn row<T: DeserializeOwned>(client: &Client, sql: &str) -> Result<T> {
    let sql = format!("{SETTINGS} SELECT to_json(q) FROM ({sql}) q");
    let messages = client.simple_query(&sql).await?;
    let json = messages.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0),
        _ => None,
    });
    serde_json::from_str(json.unwrap_or_default())
        .map_err(|error| Fault::Protocol(error.to_string()))
}

/// A figure that cannot be had, say because of a lock, is unknown and spoils no other.
fn known<T>(outcome: Result<T>) -> Option<T> {
    outcome
        .inspect_err(|fault| tracing::debug!(%fault, "a figure is unknown"))
        .ok()
}

/// `counted` comes from a query with `LIMIT cap + 1`.
fn capped(counted: u64, cap: u64) -> Count {
    Count {
        count: counted.min(cap),
        capped: counted > cap,
    }
}
