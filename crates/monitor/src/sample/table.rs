//! The outbox table's size and its waiting rows, without a scan of a large one.

use outbox_connect::Client;
use outbox_fault::Result;
use outbox_table::catalog::statistics;
use outbox_table::{AfterPublish, DeadLetters, Outbox, micros};
use serde::Deserialize;
use tokio_postgres::types::Type;

use super::{capped, row};
use crate::age::Oldest;
use crate::inserts::Tally;
use crate::status::Count;

const WAITING_CAP: u64 = 1_000;
/// A table up to this size is read whole if it has no index on its waiting rows.
const SMALL_BYTES: u64 = 4 << 20;

#[derive(Deserialize)]
pub(super) struct Statistics {
    #[serde(flatten)]
    pub tally: Tally,
    pub estimated_rows: Option<u64>,
    pub has_letters: bool,
}

#[derive(Clone, Copy, Deserialize)]
pub(super) struct Size {
    pub total_bytes: u64,
    heap_bytes: u64,
}

/// Takes no lock.
pub(super) async fn statistics(client: &Client, outbox: &Outbox) -> Result<Statistics> {
    row(client, &statistics::activity_sql(outbox)).await
}

pub(super) async fn size(client: &Client, outbox: &Outbox) -> Result<Size> {
    row(client, &statistics::size_sql(outbox)).await
}

/// The query for the waiting rows. `None` if the table does not show them, or only to a long scan.
pub(super) fn waiting_sql(
    outbox: &Outbox,
    after_publish: AfterPublish,
    size: Size,
    has_letters: bool,
) -> Option<String> {
    let mark = outbox.mark.as_ref();
    let indexed = mark.is_some_and(|mark| mark.waiting_index.is_some());
    if after_publish == AfterPublish::Keep || !indexed && size.heap_bytes > SMALL_BYTES {
        return None;
    }
    let mut waiting = mark.map_or("true".into(), |mark| format!("o.{} IS NULL", mark.name));
    if has_letters {
        let id = outbox.id_column();
        let discarded = format!("o.{id}::text AND d.state = 'discarded' OFFSET 0");
        waiting += &format!(" AND NOT {}", DeadLetters(outbox).holds_sql(&discarded));
    }
    // A timestamp without a zone is in the writer's, which we do not know.
    let has_zone = |&index: &usize| outbox.shape[index].type_oid == Type::TIMESTAMPTZ.oid();
    let created = outbox.roles().created_at.filter(has_zone);
    let created = created.map_or("NULL::timestamptz".into(), |index| outbox.column(index));
    let limit = if indexed {
        (WAITING_CAP + 1).to_string()
    } else {
        "ALL".into()
    };
    Some(format!(
        "SELECT count(*) AS rows, {} AS since_micros
         FROM (SELECT {created} AS created FROM {} o WHERE {waiting} LIMIT {limit}) waiting",
        micros("min(created) FILTER (WHERE isfinite(created))"),
        outbox.table
    ))
}

pub(super) async fn waiting(client: &Client, sql: &str) -> Result<(Count, Oldest)> {
    #[derive(Deserialize)]
    struct Waiting {
        rows: u64,
        since_micros: Option<i64>,
    }
    let Waiting { rows, since_micros } = row(client, sql).await?;
    let oldest = match rows {
        0 => Oldest::NothingWaits,
        _ => since_micros.map_or(Oldest::Unknown, Oldest::Since),
    };
    Ok((capped(rows, WAITING_CAP), oldest))
}
