//! Either relay, behind one way to start and stop it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use outbox_tests::{Process, Relay, World};

use super::PUBLICATION;
use super::debezium::Debezium;
use crate::bench::report;

pub const OUTBOX_NAME: &str = "postgres.public.outbox";

#[derive(Clone, Copy)]
pub enum Contender<'a> {
    Relay(&'a Path),
    Debezium(&'a Debezium),
}

pub struct Turn<'a> {
    running: Running<'a>,
    slot: String,
    cpu_before: Duration,
}

enum Running<'a> {
    Relay(Relay),
    Debezium(&'a Debezium),
}

pub async fn create_publication(world: &World) {
    let sql =
        format!("CREATE PUBLICATION {PUBLICATION} FOR TABLE outbox WITH (publish = 'insert')");
    world.postgres.execute(sql).await;
}

impl<'a> Contender<'a> {
    /// Starts on an empty stream, and on a slot that exists and has not been read.
    pub async fn start(self, world: &World, slot: &str) -> Result<Turn<'a>> {
        forget_earlier_turns(world).await;
        world.stream().await.create(|_| {}).await;
        let (running, cpu_before) = match self {
            Self::Relay(binary) => {
                let settings = ["--slot", slot, "--publication", PUBLICATION];
                let relay = world.relay().binary(binary.into()).args(settings).start();
                (Running::Relay(relay), Duration::ZERO)
            }
            Self::Debezium(debezium) => {
                let cpu_before = debezium.jvm.cpu_time();
                debezium.read(slot).await?;
                (Running::Debezium(debezium), cpu_before)
            }
        };
        Ok(Turn {
            running,
            slot: slot.into(),
            cpu_before,
        })
    }
}

impl Turn<'_> {
    pub fn process(&self) -> &Process {
        match &self.running {
            Running::Relay(relay) => relay,
            Running::Debezium(debezium) => &debezium.jvm,
        }
    }

    pub fn cpu_time(&self) -> Duration {
        self.process().cpu_time() - self.cpu_before
    }

    /// Stops, audits the stream, and drops the slot.
    pub async fn finish(self, world: &World) -> Result<()> {
        match self.running {
            Running::Relay(relay) => drop(relay.terminate().await.assert_code(0)),
            Running::Debezium(debezium) => debezium.read("").await?,
        }
        report::require_clean(world.audit().await).context(self.slot.clone())?;
        drop_slot(world, &self.slot).await;
        Ok(())
    }
}

/// A relay that found an earlier turn's progress would block, since the slot and the stream are new.
async fn forget_earlier_turns(world: &World) {
    let drop_ledger = "DROP TABLE IF EXISTS outbox_relay_ledger";
    world.postgres.execute(drop_ledger).await;
    for name in ["OUTBOX", "KV_outbox_relay"] {
        let stream = world.nats.stream(name).await;
        if stream.exists().await {
            stream.delete().await;
        }
    }
}

pub async fn drop_slot(world: &World, slot: &str) {
    let sql = format!(
        "SELECT pg_terminate_backend(active_pid, 10000) FROM pg_replication_slots WHERE slot_name = '{slot}';
         SELECT pg_drop_replication_slot('{slot}')"
    );
    world.postgres.execute(sql).await;
}
