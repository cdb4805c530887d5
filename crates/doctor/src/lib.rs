//! Examines what outbox-relay depends on, and removes what it created.
//!
//! [`examine`] changes nothing. It calls the checks of `run` one by one, so that no fault hides another, and
//! adds what `run` tolerates or would meet only later.

mod account;
mod checkpoint;
mod publication;
mod report;
mod server;
mod slot;
mod stream;
mod table;
pub mod teardown;

use outbox_checkpoint::Opened;
use outbox_fault::Fault;
use outbox_pipeline::Config;
use outbox_pipeline::live::{open_outbox, resolve_config};
use outbox_pipeline::rules::ResolvedConfig;
use outbox_publisher::Api;
use outbox_table::{Outbox, Publication};
use tokio_postgres::Client;

use report::Area;
pub use report::{Check, Finding, Report, Severity};

/// The outbox as it was found.
struct Subject<'a> {
    config: &'a Config,
    client: &'a Client,
    opened: &'a Opened,
    outbox: &'a Outbox,
    /// `None` where the settings do not fit the table.
    resolved: Option<ResolvedConfig>,
}

impl Subject<'_> {
    fn publication(&self) -> Publication<'_> {
        Publication {
            outbox: self.outbox,
            name: &self.config.publication,
        }
    }
}

pub async fn examine(config: &Config) -> Report {
    let mut report = Report::default();
    let client = async { config.postgres.client().await.map_err(Fault::from) };
    let client = report.require(Area::Postgres, client).await;
    let api = report.require(Area::Nats, Api::connect(&config.nats)).await;
    let opened = match client {
        Some(_) => report.require(Area::Table, open_outbox(config)).await,
        None => None,
    };
    let subject = opened.as_ref().map(|(client, opened)| Subject {
        config,
        client,
        opened,
        outbox: &opened.outbox,
        resolved: resolve_config(config, &opened.outbox).ok(),
    });
    let outbox = subject.as_ref().map(|subject| subject.outbox);

    let mut start = checkpoint::Start::default();
    if let (Some(subject), Some(_)) = (&subject, &api) {
        let check = async |notes: &mut _| checkpoint::check(subject, &mut start, notes).await;
        report.check(Area::Checkpoint, check).await;
    }
    if let Some(client) = &client {
        let check =
            async |notes: &mut _| server::check(config, client, outbox, &start, notes).await;
        report.check(Area::Postgres, check).await;
        let check = async |notes: &mut _| slot::check(config, client, outbox, notes).await;
        report.check(Area::Slot, check).await;
    }
    if let Some(subject) = &subject {
        let check = async |notes: &mut _| table::check(subject, &start, notes).await;
        report.check(Area::Table, check).await;
        let check = async |notes: &mut _| publication::check(subject, &start, notes).await;
        report.check(Area::Publication, check).await;
    }
    if let Some(api) = &api {
        let check = async |notes: &mut _| stream::check(config, api, outbox, notes).await;
        report.check(Area::Stream, check).await;
        let check = async |notes: &mut _| account::check(config, api, outbox, notes).await;
        report.check(Area::Nats, check).await;
    }
    report
}
