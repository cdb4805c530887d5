//! The real servers behind the rules.

mod checks;
mod cleaner;
mod database;
mod ledger;
mod lock;
mod parking;
mod slot;
mod table_read;

use std::convert::Infallible;
use std::time::Duration;

use outbox_checkpoint::{Bucket, Opened};
use outbox_connect::Client;
use outbox_fault::{Fault, Result, sqlstate};
use outbox_publisher::{Api, JetStream};
use outbox_table::Outbox;

pub use checks::{
    check_privileges, missing_indexes, needed_privileges, resolve_config, unused_columns,
};
pub use database::{Live, open_source};
pub use lock::lock_key;

use crate::rules::{Memory, Session};
use crate::{Activity, Config};

/// A smart shutdown waits for our sessions and tells them nothing. It shows only by refusing a new one.
const SHUTDOWN_PROBE_INTERVAL: Duration = Duration::from_secs(4);

/// A backend that waits for a lock would otherwise outlive our timeout, and each retry would leave one more.
/// Postgres refuses the setting on some platforms.
const NOTICE_DEPARTURE: &str = "SET client_connection_check_interval = '2s'";

/// Opens an ordinary session, and looks the outbox up.
pub async fn open_outbox(config: &Config) -> Result<(Client, Opened)> {
    let client = open_client(config).await?;
    let opened = Opened::open(&client, config.wanted()).await?;
    Ok((client, opened))
}

/// What the relay writes must survive a crash, and must never wait for a standby.
async fn open_client(config: &Config) -> Result<Client> {
    let client = config.postgres.client().await?;
    client
        .batch_execute("SET jit = off; SET synchronous_commit = local")
        .await?;
    client.batch_execute(NOTICE_DEPARTURE).await.ok();
    Ok(client)
}

/// Connections to both servers, which have passed the checks that need no lock.
pub struct Servers<'a> {
    pub database: Live<'a>,
    pub api: Api,
    pub stream: JetStream,
    pub bucket: Bucket,
}

impl<'a> Servers<'a> {
    pub async fn connect(config: &'a Config) -> Result<Self> {
        // NATS comes first, so that an outage of it puts no load on Postgres.
        let api = Api::connect(&config.nats).await?;
        let database = Live::connect(config).await?;
        let Outbox { name, router, .. } = &database.outbox;
        let stream = JetStream::new(
            api.clone(),
            &config.stream,
            router.source(),
            router.subject_filter(),
        );
        Ok(Self {
            stream: stream.await?,
            bucket: Bucket::new(api.clone(), name, &config.slot),
            database,
            api,
        })
    }

    pub fn session<'s>(
        &'s self,
        memory: &'s Memory,
        activity: &'s Activity,
    ) -> Session<'s, Live<'a>, JetStream, Bucket> {
        Session {
            database: &self.database,
            stream: &self.stream,
            store: &self.bucket,
            router: &self.database.outbox.router,
            config: &self.database.resolved,
            memory,
            activity,
        }
    }

    /// Resolves when the connections should be given up although no request has failed.
    pub(crate) async fn lost(&self) -> Fault {
        tokio::select! {
            fault = self.api.broken() => fault,
            Err(fault) = probe_for_shutdown(self.database.config) => fault,
        }
    }
}

async fn probe_for_shutdown(config: &Config) -> Result<Infallible> {
    loop {
        tokio::time::sleep(SHUTDOWN_PROBE_INTERVAL).await;
        match config.postgres.client().await.map_err(Fault::from) {
            Err(fault) if fault.has_code(sqlstate::CANNOT_CONNECT_NOW) => return Err(fault),
            _ => {}
        }
    }
}
