//! The checkpoint's place in a JetStream key-value bucket.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use async_nats::{HeaderMap, Request, header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE};
use outbox_fault::{Fault, Result};
use outbox_publisher::{Api, WRONG_LAST_SEQUENCE};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::json;

use crate::{Checkpoint, Found, Store};

pub const BUCKET: &str = "outbox_relay";
pub const STREAM: &str = "KV_outbox_relay";
const ESCAPED_IN_KEYS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub struct Bucket {
    api: Api,
    pub subject: String,
    /// Zero when the key has never been written.
    revision: AtomicU64,
}

impl Bucket {
    pub fn new(api: Api, name: &str, slot: &str) -> Self {
        // Keys allow `=` and not `%`.
        let token = |text| {
            utf8_percent_encode(text, ESCAPED_IN_KEYS)
                .to_string()
                .replace('%', "=")
        };
        Self {
            api,
            subject: format!("$KV.{BUCKET}.{}.{}", token(name), token(slot)),
            revision: AtomicU64::new(0),
        }
    }

    /// Leaves the bucket's usual marker of a deleted key.
    pub async fn delete(&self) -> Result<()> {
        let mut headers = HeaderMap::new();
        headers.insert("KV-Operation", "DEL");
        self.put(headers, Vec::new()).await
    }

    async fn create_if_missing(&self) -> Result<()> {
        if self.api.stream_info(STREAM).await?.is_none() {
            let config = json!({
                "description": "outbox-relay checkpoints",
                "subjects": [format!("$KV.{BUCKET}.>")],
                "max_msgs_per_subject": 1,
                "discard": "new",
                "allow_rollup_hdrs": true,
                "deny_delete": true,
            });
            self.api.create_stream(STREAM, config).await?;
        }
        Ok(())
    }

    async fn put(&self, mut headers: HeaderMap, value: Vec<u8>) -> Result<()> {
        #[derive(Deserialize)]
        struct Ack {
            seq: u64,
        }
        let expected = self.revision.load(Relaxed).to_string();
        headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, expected);
        let subject = match self.api.connection.api_prefix() {
            "$JS.API" => self.subject.clone(),
            domain_prefix => format!("{domain_prefix}.{}", self.subject),
        };
        let request = Request::new().headers(headers).payload(value.into());
        match self.api.request("the checkpoint", subject, request).await {
            Ok(Some(Ack { seq })) if seq > 0 => self.revision.store(seq, Relaxed),
            Ok(_) => return Err(Fault::NatsAway(format!("bucket {BUCKET} took no write"))),
            Err(Fault::Refused { code, .. }) if WRONG_LAST_SEQUENCE.contains(&code) => {
                return Err(Fault::Replaced);
            }
            Err(fault) => return Err(fault),
        }
        Ok(())
    }
}

impl Store for Bucket {
    async fn load(&self) -> Result<Found> {
        let query = json!({ "last_by_subj": self.subject });
        let entry = self.api.message(STREAM, query).await?;
        let revision = entry.as_ref().map_or(0, |entry| entry.sequence);
        self.revision.store(revision, Relaxed);
        let entry = entry.filter(|entry| !entry.body.is_empty());
        Ok(entry.map_or(Found::Nothing, |entry| Found::from_bytes(&entry.body)))
    }

    async fn save(&self, checkpoint: &Checkpoint) -> Result<()> {
        if self.revision.load(Relaxed) == 0 {
            self.create_if_missing().await?;
        }
        self.put(HeaderMap::new(), checkpoint.to_bytes()).await
    }
}
