//! An event, as the handler and the tables see it.

use std::borrow::Cow;

use async_nats::HeaderMap;
use bytes::Bytes;
use percent_encoding::percent_decode_str;
use ring::digest::{SHA256, digest};

const SOURCE: &str = "Outbox-Source";
const ID: &str = "Outbox-Id";
const KEY: &str = "Outbox-Key";

/// Three values of this length still fit in one entry of a Postgres index.
const LONGEST_STORED_BYTES: usize = 512;

#[derive(Debug)]
pub struct Event {
    pub subject: String,
    pub headers: HeaderMap,
    pub payload: Bytes,
    pub(crate) stored: Stored,
}

/// The columns that say which event this is, and how it has fared.
#[derive(Debug)]
pub(crate) struct Stored {
    pub consumer: String,
    pub source: String,
    pub id: String,
    pub key: String,
    pub failures: i32,
}

/// The source and the key.
pub(crate) type Aggregate<'a> = (&'a str, &'a str);

impl Event {
    /// `queue` and `sequence` stand in for the identity of a message that has none.
    pub(crate) fn received(
        message: async_nats::Message,
        consumer: &str,
        queue: &str,
        sequence: u64,
    ) -> Self {
        let headers = message.headers.unwrap_or_default();
        let [source, id, key] = if has_identity(&headers) {
            [SOURCE, ID, KEY].map(|name| indexable(header(&headers, name)))
        } else {
            [queue.to_owned(), sequence.to_string(), sequence.to_string()]
        };
        Self {
            subject: message.subject.to_string(),
            headers,
            payload: message.payload,
            stored: Stored {
                consumer: consumer.to_owned(),
                source,
                id,
                key,
                failures: 0,
            },
        }
    }

    /// The name of the outbox.
    pub fn source(&self) -> Cow<'_, str> {
        self.decoded(SOURCE)
    }

    pub fn id(&self) -> Cow<'_, str> {
        self.decoded(ID)
    }

    /// The aggregate's id, or nothing if the outbox has no such column.
    pub fn key(&self) -> Cow<'_, str> {
        self.decoded(KEY)
    }

    /// The event's type, or nothing if the outbox has no such column.
    pub fn event_type(&self) -> Cow<'_, str> {
        self.decoded("Outbox-Type")
    }

    /// 64 hex digits for an effect outside the database, such as a payment. They depend only on
    /// the inbox's name and the event's source and id, so every attempt and copy has the same.
    pub fn idempotency_key(&self) -> String {
        let Stored {
            consumer,
            source,
            id,
            ..
        } = &self.stored;
        sha256(&format!("{consumer}\n{source}\n{id}"))
    }

    pub(crate) fn has_identity(&self) -> bool {
        has_identity(&self.headers)
    }

    pub(crate) fn aggregate(&self) -> Aggregate<'_> {
        (&self.stored.source, &self.stored.key)
    }

    fn decoded(&self, name: &str) -> Cow<'_, str> {
        percent_decode_str(header(&self.headers, name)).decode_utf8_lossy()
    }
}

/// One stored value of each event, as an array for a statement.
pub(crate) fn column<'a>(events: &[&'a Event], value: fn(&Stored) -> &str) -> Vec<&'a str> {
    events.iter().map(|event| value(&event.stored)).collect()
}

pub(crate) fn indexable(value: &str) -> String {
    if value.len() > LONGEST_STORED_BYTES || value.contains('\0') {
        return format!("sha256:{}", sha256(value));
    }
    value.to_owned()
}

fn has_identity(headers: &HeaderMap) -> bool {
    !header(headers, SOURCE).is_empty() && !header(headers, ID).is_empty()
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).map_or("", |value| value.as_str())
}

fn sha256(text: &str) -> String {
    const_hex::encode(digest(&SHA256, text.as_bytes()))
}
