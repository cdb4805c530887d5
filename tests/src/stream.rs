//! Looking into a JetStream stream, and changing it as an operator would.

use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::stream::{Config, Info};
use async_nats::{HeaderMap, jetstream};
use futures_util::StreamExt;

use crate::eventually;

/// Sized so that a fetch stays below what the server lets a client fall behind.
const HEADERS_PER_FETCH: usize = 10_000;
const BODIES_PER_FETCH: usize = 50;
const QUIET_PAUSE: Duration = Duration::from_millis(50);

pub struct Stream {
    jetstream: jetstream::Context,
    name: String,
}

/// A message as the stream holds it.
#[derive(Clone, Debug)]
pub struct Stored {
    pub sequence: u64,
    pub subject: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Stored {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.as_str())
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).expect("a body of text")
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).expect("a body of JSON")
    }
}

impl Stream {
    pub(crate) fn new(jetstream: jetstream::Context, name: &str) -> Self {
        Self {
            jetstream,
            name: name.to_owned(),
        }
    }

    /// Creates the stream on `outbox.>`, with fast batches if the server has them.
    pub async fn create(&self, adjust: impl FnOnce(&mut Config)) {
        let mut config = Config {
            name: self.name.clone(),
            subjects: vec!["outbox.>".to_owned()],
            allow_batch_publish: self.server_has_fast_batches(),
            ..Config::default()
        };
        adjust(&mut config);
        self.jetstream
            .create_stream(config)
            .await
            .expect("a new stream");
    }

    pub fn server_has_fast_batches(&self) -> bool {
        self.jetstream.client().is_server_compatible(2, 14, 0)
    }

    pub async fn update(&self, adjust: impl FnOnce(&mut Config)) {
        let mut config = self.info().await.config;
        adjust(&mut config);
        self.jetstream
            .update_stream(config)
            .await
            .expect("a changed stream");
    }

    pub async fn purge(&self) {
        self.open()
            .await
            .expect("the stream")
            .purge()
            .await
            .expect("a purge");
    }

    pub async fn delete(&self) {
        self.jetstream
            .delete_stream(&self.name)
            .await
            .expect("a deleted stream");
    }

    pub async fn exists(&self) -> bool {
        self.open().await.is_some()
    }

    pub async fn info(&self) -> Info {
        self.open().await.expect("the stream").cached_info().clone()
    }

    /// How many messages it holds; none while it does not exist.
    pub async fn count(&self) -> u64 {
        self.open()
            .await
            .map_or(0, |stream| stream.cached_info().state.messages)
    }

    /// Waits until it holds at least `count` messages. Only a standstill runs into the deadline.
    pub async fn wait_count(&self, count: u64) {
        self.wait_count_pausing(count, None).await;
    }

    /// The same for a benchmark: asking without a pause would take a share of the server and of the cores.
    pub async fn wait_count_quietly(&self, count: u64) {
        self.wait_count_pausing(count, Some(QUIET_PAUSE)).await;
    }

    async fn wait_count_pausing(&self, count: u64, pause: Option<Duration>) {
        let mut held = self.count().await;
        while held < count {
            if let Some(pause) = pause {
                tokio::time::sleep(pause).await;
            }
            let before = held;
            eventually(
                &format!("{count} messages in a stream that holds {held}"),
                async || {
                    held = self.count().await;
                    held > before
                },
            )
            .await;
        }
    }

    pub async fn messages(&self) -> Vec<Stored> {
        let mut messages = Vec::new();
        self.for_each(|message| messages.push(message)).await;
        messages
    }

    /// Visits every message in order.
    pub async fn for_each(&self, visit: impl FnMut(Stored)) {
        self.read(false, BODIES_PER_FETCH, visit).await;
    }

    /// Visits every message in order, without its body.
    pub async fn for_each_header(&self, visit: impl FnMut(Stored)) {
        self.read(true, HEADERS_PER_FETCH, visit).await;
    }

    async fn read(&self, headers_only: bool, per_fetch: usize, mut visit: impl FnMut(Stored)) {
        let Some(stream) = self.open().await else {
            return;
        };
        let config = pull::Config {
            ack_policy: AckPolicy::None,
            headers_only,
            memory_storage: true,
            inactive_threshold: crate::DEADLINE,
            ..pull::Config::default()
        };
        let consumer = stream.create_consumer(config).await.expect("a consumer");
        let mut unread = consumer.cached_info().num_pending as usize;
        while unread > 0 {
            let wanted = unread.min(per_fetch);
            let request = consumer
                .batch()
                .max_messages(wanted)
                .expires(crate::DEADLINE);
            let mut batch = request.messages().await.expect("a fetch");
            for _ in 0..wanted {
                visit(
                    batch
                        .next()
                        .await
                        .expect("a pending message")
                        .expect("a message")
                        .into(),
                );
            }
            unread -= wanted;
        }
        stream
            .delete_consumer(&consumer.cached_info().name)
            .await
            .expect("our consumer");
    }

    async fn open(&self) -> Option<jetstream::stream::Stream> {
        self.jetstream.get_stream(&self.name).await.ok()
    }
}

impl From<jetstream::Message> for Stored {
    fn from(delivery: jetstream::Message) -> Self {
        Self {
            sequence: delivery
                .info()
                .expect("a JetStream message")
                .stream_sequence,
            subject: delivery.message.subject.to_string(),
            headers: delivery.message.headers.unwrap_or_default(),
            body: delivery.message.payload.into(),
        }
    }
}
