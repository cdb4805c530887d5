//! Writing values into SQL as text.

use jiff::Timestamp;
use outbox_fault::Result;
use postgres_protocol::escape::{escape_identifier, escape_literal};
use tokio_postgres::{Client, SimpleQueryMessage, SimpleQueryRow};

/// Far below `deadlock_timeout`, so that the application is never the victim of a deadlock with us.
pub(crate) const NO_WAITING: &str = "SET LOCAL lock_timeout = '20ms';";
/// A queue's statistics are often stale, and a plan that scans it for each batch would be ruinous. Bitmap
/// scans are out too: they visit dead entries again and again, where a plain scan retires them.
pub(crate) const BY_INDEX: &str = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; \
                                   SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off;";

/// One message, so that the settings end with the statement although others share the connection.
pub(crate) async fn query_by_index(client: &Client, sql: &str) -> Result<Vec<SimpleQueryRow>> {
    query_rows(client, &format!("{BY_INDEX} {sql}")).await
}

pub(crate) async fn query_rows(client: &Client, sql: &str) -> Result<Vec<SimpleQueryRow>> {
    let messages = client.simple_query(sql).await?;
    let row = |message| match message {
        SimpleQueryMessage::Row(row) => Some(row),
        _ => None,
    };
    Ok(messages.into_iter().filter_map(row).collect())
}

/// A column's value, in a form that matches no index and that the planner does not fold away.
pub(crate) fn unindexed(column: &str) -> String {
    format!("greatest({column}, {column})")
}

pub(crate) fn do_block(body: &str) -> String {
    let mut quote = String::from("$$");
    while body.contains(&quote) {
        quote.insert(1, 'x');
    }
    format!("DO {quote} {body} {quote};")
}

pub(crate) fn numbers(numbers: &[i64]) -> String {
    let numbers: Vec<_> = numbers.iter().map(i64::to_string).collect();
    format!("'{{{}}}'::bigint[]", numbers.join(","))
}

pub fn identifier(name: &str) -> String {
    escape_identifier(name)
}

pub fn literal(text: &str) -> String {
    escape_literal(text).trim_start().to_owned()
}

/// An array with no type, so that it takes the type of the column that it is compared with.
pub fn array_literal<'a>(items: impl IntoIterator<Item = &'a str>) -> String {
    let mut array = String::from("{");
    for item in items {
        array.push_str(if array.len() > 1 { ",\"" } else { "\"" });
        for character in item.chars() {
            if matches!(character, '"' | '\\') {
                array.push('\\');
            }
            array.push(character);
        }
        array.push('"');
    }
    array.push('}');
    literal(&array)
}

pub fn time_literal(unix_micros: i64) -> String {
    match Timestamp::from_microsecond(unix_micros) {
        Ok(time) => format!("timestamptz '{time}'"),
        Err(_) if unix_micros < 0 => "timestamptz '-infinity'".into(),
        Err(_) => "timestamptz 'infinity'".into(),
    }
}

/// The SQL for a timestamp in microseconds since 1970.
pub fn micros(timestamp: &str) -> String {
    format!("(extract(epoch FROM {timestamp}) * 1000000)::bigint")
}

/// A query for the OIDs of a table and all its partitions. Unlike `pg_partition_tree`, it takes no lock.
pub fn tree(oid: u32) -> String {
    format!(
        "WITH RECURSIVE tree(oid) AS (SELECT {oid}::oid UNION ALL \
         SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid) SELECT oid FROM tree"
    )
}
