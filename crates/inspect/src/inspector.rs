//! The connections that `trace`, `verify` and `replay` share.

use outbox_checkpoint::{Bucket, Opened, RelayProgress};
use outbox_connect::Client;
use outbox_event::header;
use outbox_fault::{Fault, Result};
use outbox_pipeline::Config;
use outbox_pipeline::live::open_outbox;
use outbox_publisher::{Api, JetStream, Stored};
use outbox_router::decode_header;
use outbox_table::Outbox;

use crate::extent::Extent;

/// Is told a stage's name, how far it has come, and its total.
pub type OnProgress<'a> = &'a mut dyn FnMut(&'static str, u64, u64);

pub struct Inspector {
    pub(crate) config: Config,
    pub(crate) client: Client,
    pub(crate) outbox: Outbox,
    pub(crate) opened: Opened,
    pub(crate) api: Api,
}

impl Inspector {
    pub async fn connect(config: Config) -> Result<Self> {
        let (client, opened) = open_outbox(&config).await?;
        let outbox = opened.outbox.clone();
        outbox
            .require_privilege(&client, "read", "SELECT", None)
            .await?;
        Ok(Self {
            api: Api::connect(&config.nats).await?,
            config,
            client,
            outbox,
            opened,
        })
    }

    pub(crate) async fn relay_progress(&self) -> Result<RelayProgress> {
        let (problem, flag) = match &self.opened.recorded {
            Some(recorded) if recorded.stream != self.config.stream => (
                format!("this outbox is published to stream {}", recorded.stream),
                "--stream",
            ),
            Some(recorded) if recorded.name != self.outbox.name => (
                format!("this outbox is published under the name {}", recorded.name),
                "--name",
            ),
            _ => return self.opened.progress(&self.client).await,
        };
        let fix = format!("Give that one with {flag}.");
        Err(Fault::Unsuitable { problem, fix })
    }

    pub(crate) fn bucket(&self) -> Bucket {
        Bucket::new(self.api.clone(), &self.outbox.name, &self.config.slot)
    }

    pub(crate) async fn stream(&self) -> Result<JetStream> {
        let router = &self.outbox.router;
        JetStream::new(
            self.api.clone(),
            &self.config.stream,
            router.source(),
            router.subject_filter(),
        )
        .await
    }

    pub(crate) async fn extent(&self) -> Result<Extent<'_>> {
        Extent::of(&self.api, &self.config.stream).await
    }

    pub(crate) fn is_ours(&self, message: &Stored) -> bool {
        message.header(header::SOURCE) == Some(self.outbox.router.source())
    }
}

/// An `Outbox-*` header as the row had it, or an empty text.
pub(crate) fn row_text<'m>(message: &'m Stored, name: &'static str) -> std::borrow::Cow<'m, str> {
    decode_header(message.header(name).unwrap_or_default())
}
