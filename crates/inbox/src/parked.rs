//! Events that wait in `inbox_parked`: one that failed, and its aggregate's later ones.
//!
//! Only an aggregate's first row decides: it is due at some time, or else a dead letter.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use async_nats::{HeaderMap, HeaderName, HeaderValue};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Row, Transaction};

use crate::error::{Error, storable};
use crate::event::{Aggregate, Event, Stored, column};

/// An event that has run out of attempts.
#[derive(Debug)]
pub struct DeadLetter {
    /// What [`retry`] and [`discard`] take.
    pub id: i64,
    pub event: Event,
    pub attempts: i32,
    pub error: String,
    /// How many later events of its aggregate wait behind it.
    pub waiting: i64,
}

/// The dead letters of the inbox called `name`, oldest first.
pub async fn dead_letters(database: &Client, name: &str) -> Result<Vec<DeadLetter>, Error> {
    let select = "SELECT p.*, headers::text AS headers_text, coalesce(error, '') AS reason,
                         (SELECT count(*) FROM inbox_parked later WHERE later.id > p.id
                          AND (later.queue, later.source, later.key) = (p.queue, p.source, p.key)) AS waiting
                  FROM inbox_parked p WHERE consumer = $1 AND due_at IS NULL ORDER BY id";
    let rows = database.query(select, &[&name]).await?;
    let letter = |row: &Row| {
        Ok(DeadLetter {
            id: row.get("id"),
            event: event_in(row)?,
            attempts: row.get("attempts"),
            error: row.get("reason"),
            waiting: row.get("waiting"),
        })
    };
    rows.iter().map(letter).collect()
}

/// Gives a dead letter a new set of attempts. False if there is no such dead letter.
pub async fn retry(database: &Client, id: i64) -> Result<bool, Error> {
    let update = "UPDATE inbox_parked SET attempts = 0, due_at = now()
                  WHERE id = $1 AND due_at IS NULL";
    Ok(database.execute(update, &[&id]).await? == 1)
}

/// Drops a dead letter, and any later copy of it, so that its aggregate goes on without it.
/// False if there is no such dead letter.
pub async fn discard(database: &Client, id: i64) -> Result<bool, Error> {
    let delete = "WITH letter AS (DELETE FROM inbox_parked WHERE id = $1 AND due_at IS NULL
                                  RETURNING consumer, source, event_id),
                       record AS (INSERT INTO inbox_events (consumer, source, event_id)
                                  SELECT * FROM letter ON CONFLICT DO NOTHING)
                  SELECT FROM letter";
    Ok(database.execute(delete, &[&id]).await? == 1)
}

/// The aggregates of these events that have something parked.
pub(crate) async fn held<'a>(
    database: &Client,
    queue: &str,
    events: &[&'a Event],
) -> Result<HashSet<Aggregate<'a>>, Error> {
    let select = "SELECT e.place FROM unnest($2, $3) WITH ORDINALITY e (source, key, place),
                  LATERAL (SELECT FROM inbox_parked p
                           WHERE (p.queue, p.source, p.key) = ($1, e.source, e.key) LIMIT 1) parked";
    let (sources, keys) = (column(events, |e| &e.source), column(events, |e| &e.key));
    let rows = database
        .query_typed(
            select,
            &[
                (&queue, Type::TEXT),
                (&sources, Type::TEXT_ARRAY),
                (&keys, Type::TEXT_ARRAY),
            ],
        )
        .await?;
    let aggregate = |row: &Row| events[row.get::<_, i64>(0) as usize - 1].aggregate();
    Ok(rows.iter().map(aggregate).collect())
}

/// Appends events to their aggregates' rows, and counts those that are not duplicates.
///
/// An event that is parked under another queue moves to this one. That queue's durable consumer may
/// have been replaced, and the event would then wait unseen while its successors overtake it.
pub(crate) async fn park(
    database: &Client,
    name: &str,
    queue: &str,
    events: &[&Event],
) -> Result<u64, Error> {
    let insert = "INSERT INTO inbox_parked (consumer, queue, source, event_id, key, subject, headers, payload)
                  SELECT $1, $2, source, id, key, subject, headers::json, payload
                  FROM unnest($3::text[], $4::text[], $5::text[], $6::text[], $7::text[], $8::bytea[])
                       WITH ORDINALITY e (source, id, key, subject, headers, payload, place)
                  WHERE NOT EXISTS (SELECT FROM inbox_events h
                                    WHERE (h.consumer, h.source, h.event_id) = ($1, e.source, e.id))
                  ORDER BY place ON CONFLICT (consumer, source, event_id)
                  DO UPDATE SET queue = $2 WHERE inbox_parked.queue <> $2";
    // One statement may not meet a row twice.
    let (mut events, mut met) = (events.to_vec(), HashSet::new());
    events.retain(|&event| met.insert((&event.stored.source, &event.stored.id)));
    let (sources, ids) = (column(&events, |e| &e.source), column(&events, |e| &e.id));
    let keys = column(&events, |e| &e.key);
    let subjects: Vec<_> = events.iter().map(|e| storable(&e.subject)).collect();
    let headers: Vec<_> = events.iter().map(|e| to_json(&e.headers)).collect();
    let payloads: Vec<_> = events.iter().map(|e| &e.payload[..]).collect();
    let parked = database
        .execute(
            insert,
            &[
                &name, &queue, &sources, &ids, &keys, &subjects, &headers, &payloads,
            ],
        )
        .await?;
    Ok(parked)
}

/// Notes one more failure of a parked event. With no pause, it becomes a dead letter.
pub(crate) async fn postpone(
    database: &Client,
    event: &Stored,
    error: &str,
    pause: Option<Duration>,
) -> Result<(), Error> {
    let update = "UPDATE inbox_parked
                  SET attempts = attempts + 1, error = $4, due_at = now() + make_interval(secs => $5)
                  WHERE (consumer, source, event_id) = ($1, $2, $3)";
    let seconds = pause.map(|pause| pause.as_secs_f64());
    database
        .execute(
            update,
            &[&event.consumer, &event.source, &event.id, &error, &seconds],
        )
        .await?;
    Ok(())
}

/// The first events of the aggregates whose turn has come, in order within each.
pub(crate) async fn due(database: &Client, queue: &str, limit: usize) -> Result<Vec<Event>, Error> {
    // Skips from one aggregate's first row to the next's, however many wait behind a dead letter.
    let select = "WITH RECURSIVE first AS (
                      (SELECT source, key, due_at FROM inbox_parked WHERE queue = $1
                       ORDER BY source, key, id LIMIT 1)
                      UNION ALL
                      SELECT next.* FROM first, LATERAL (
                          SELECT source, key, due_at FROM inbox_parked
                          WHERE queue = $1 AND (source, key) > (first.source, first.key)
                          ORDER BY source, key, id LIMIT 1) next)
                  SELECT p.*, headers::text AS headers_text
                  FROM (SELECT * FROM first WHERE due_at <= now() ORDER BY due_at LIMIT $2) due,
                  LATERAL (SELECT * FROM inbox_parked
                           WHERE (queue, source, key) = ($1, due.source, due.key)
                           ORDER BY id LIMIT $2) p
                  ORDER BY due.due_at, p.id LIMIT $2";
    let limit = i64::try_from(limit).unwrap_or(i64::MAX);
    let rows = database
        .query_typed(select, &[(&queue, Type::TEXT), (&limit, Type::INT8)])
        .await?;
    rows.iter().map(event_in).collect()
}

pub(crate) async fn remove(transaction: &Transaction<'_>, events: &[&Event]) -> Result<(), Error> {
    let delete = "DELETE FROM inbox_parked WHERE (consumer, source, event_id)
                  IN (SELECT * FROM unnest($1::text[], $2::text[], $3::text[]))";
    // Each event's own name, since the inbox may have been renamed while it waited.
    let names = column(events, |e| &e.consumer);
    let (sources, ids) = (column(events, |e| &e.source), column(events, |e| &e.id));
    transaction
        .execute(delete, &[&names, &sources, &ids])
        .await?;
    Ok(())
}

fn event_in(row: &Row) -> Result<Event, Error> {
    let headers = from_json(row.get("headers_text"));
    Ok(Event {
        subject: row.get("subject"),
        headers: headers.map_err(|error| Error::ParkedHeaders(row.get("id"), error))?,
        payload: row.get::<_, Vec<u8>>("payload").into(),
        stored: Stored {
            consumer: row.get("consumer"),
            source: row.get("source"),
            id: row.get("event_id"),
            key: row.get("key"),
            failures: row.get("attempts"),
        },
    })
}

// Spelled out, so that the stored form does not depend on the NATS client's.
fn to_json(headers: &HeaderMap) -> String {
    let fields = headers.iter().map(|(name, values)| {
        let values = values.iter().map(HeaderValue::as_str);
        (name.to_string(), serde_json::Value::from_iter(values))
    });
    serde_json::Value::from_iter(fields).to_string()
}

fn from_json(text: &str) -> serde_json::Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, values) in serde_json::from_str::<BTreeMap<String, Vec<String>>>(text)? {
        let Ok(name) = name.parse::<HeaderName>() else {
            continue;
        };
        for value in values {
            headers.append(name.clone(), HeaderValue::from_lossy(&value));
        }
    }
    Ok(headers)
}
