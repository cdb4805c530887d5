//! The stream, its consumers and the checkpoint.

use std::cmp::Reverse;

use outbox_checkpoint::{Bucket, Found, Store};
use outbox_fault::{Fault, Result};
use outbox_pipeline::Config;
use outbox_publisher::Api;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Duration, Instant};

use super::{known, promptly};
use crate::status::{Broker, Consumer, Stream};

const CONSUMERS_SHOWN: usize = 20;
/// Each denial is a line in the server's log, and ends the connection.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(300);

pub(crate) struct NatsSampler<'a> {
    config: &'a Config,
    api: Option<Api>,
    denied_at: Option<Instant>,
}

impl<'a> NatsSampler<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self {
            config,
            api: None,
            denied_at: None,
        }
    }

    pub async fn sample(&mut self) -> Broker {
        let stream = promptly(Fault::NatsAway, self.stream()).await;
        Broker {
            nats_problem: stream.as_ref().err().map(|fault| fault.problem().into()),
            stream: stream.ok().flatten(),
        }
    }

    /// Call this after a sample. `None` if it is unknown what the outbox of this name has.
    pub async fn checkpoint(&self, name: Option<&str>) -> Option<Found> {
        let bucket = Bucket::new(self.api.clone()?, name?, &self.config.slot);
        known(promptly(Fault::NatsAway, bucket.load()).await)
    }

    async fn stream(&mut self) -> Result<Option<Stream>> {
        let api = match self.api.take() {
            Some(api) => api,
            None => Api::connect(&self.config.nats).await?,
        };
        let info = api.stream_info(&self.config.stream).await?;
        self.api = Some(api);
        let Some(contents) = info.map(|info| info.state) else {
            return Ok(None);
        };
        Ok(Some(Stream {
            messages: contents.messages,
            size_bytes: contents.bytes,
            consumer_count: contents.consumer_count,
            consumers: match contents.consumer_count {
                0 => Some(Vec::new()),
                _ => self.consumers().await,
            },
        }))
    }

    /// The largest backlogs in the server's first page, which has 256 consumers.
    async fn consumers(&mut self) -> Option<Vec<Consumer>> {
        #[derive(Deserialize)]
        struct Page {
            consumers: Vec<Consumer>,
        }
        if self
            .denied_at
            .is_some_and(|at| at.elapsed() < ASK_AGAIN_AFTER)
        {
            return None;
        }
        let endpoint = format!("CONSUMER.LIST.{}", self.config.stream);
        let page = self
            .api
            .as_ref()?
            .call("to list consumers", &endpoint, json!({}))
            .await;
        if let Err(Fault::NatsDenied(_)) = page {
            (self.api, self.denied_at) = (None, Some(Instant::now()));
        }
        let Page { mut consumers } = known(page)?;
        consumers.sort_by_key(|consumer| Reverse(consumer.backlog + consumer.awaiting_ack));
        consumers.truncate(CONSUMERS_SHOWN);
        Some(consumers)
    }
}
