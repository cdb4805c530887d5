//! From Postgres's commit timestamp to the stream's, at a steady 1,000 events a second.
//!
//! Postgres runs without fsync here. It takes the timestamp before its flush, which neither relay can speed up.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::jetstream::consumer::pull::OrderedConfig;
use futures_util::{StreamExt, TryStreamExt};
use outbox_tests::{World, relay_binary};

use super::RUNS;
use super::comparison::{self, Better, Comparison};
use super::contender::{Contender, create_publication};
use super::debezium::Debezium;
use crate::bench::Bench;
use crate::bench::spread::Spread;

const EVENTS: u64 = 4000;
/// Enough for the JVM to compile its hot path.
const WARM_UP_EVENTS: u64 = 100_000;
const GAP: Duration = Duration::from_millis(1);

#[derive(Default)]
struct Figures {
    median_millis: Spread,
    p99_millis: Spread,
}

/// Gives the median and the 99th percentile.
pub async fn compare(bench: &Bench) -> Result<[Comparison; 2]> {
    let world = start_servers().await;
    let jvm = Debezium::launch(&world).await;
    let (debezium, relay) = (
        Contender::Debezium(&jvm),
        Contender::Relay(relay_binary(bench.profile())),
    );
    let (mut ours, mut theirs) = (Figures::default(), Figures::default());
    let events = EVENTS.min(bench.events);
    Figures::default()
        .measure(
            debezium,
            &world,
            "warm_up",
            WARM_UP_EVENTS.min(bench.events),
            events,
        )
        .await?;
    for run in 0..RUNS {
        theirs
            .measure(debezium, &world, &format!("debezium_{run}"), 1, events)
            .await?;
        ours.measure(relay, &world, &format!("relay_{run}"), 1, events)
            .await?;
    }
    println!("\ncommit to stored, {events} events at 1,000/s");
    let row = |name: &str, relay, debezium, target| Comparison {
        label: format!("commit to stored in ms, {name}"),
        relay,
        debezium,
        better: Better::Lower,
        target: Some(target),
    };
    let rows = [
        row("median", ours.median_millis, theirs.median_millis, 8.0),
        row("99th percentile", ours.p99_millis, theirs.p99_millis, 5.0),
    ];
    comparison::print(&rows);
    Ok(rows)
}

/// One turn of one relay, on servers of its own.
pub async fn median_millis(bench: &Bench, binary: &Path) -> Result<f64> {
    let (world, mut figures) = (start_servers().await, Figures::default());
    let (relay, events) = (Contender::Relay(binary), EVENTS.min(bench.events));
    figures.measure(relay, &world, "relay", 1, events).await?;
    Ok(figures.median_millis.median())
}

async fn start_servers() -> World {
    let builder =
        World::builder().postgres(|server| server.setting("track_commit_timestamp", "on"));
    let world = builder.start().await;
    create_publication(&world).await;
    world
}

impl Figures {
    /// The `untimed` events come first, and show that the contender is up.
    async fn measure(
        &mut self,
        contender: Contender<'_>,
        world: &World,
        slot: &str,
        untimed: u64,
        events: u64,
    ) -> Result<()> {
        world
            .postgres
            .execute("TRUNCATE outbox, audit.ledger")
            .await;
        let create_slot =
            format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')");
        world.postgres.execute(create_slot).await;
        let turn = contender.start(world, slot).await?;
        world.insert(untimed, 100).await;
        let stream = world.stream().await;
        stream.wait_count(untimed).await;
        write_steadily(world, events).await?;
        stream.wait_count(untimed + events).await;
        let latencies = latencies(world, untimed, events).await?;
        self.median_millis.add(latencies.median());
        self.p99_millis.add(latencies.quantile(0.99));
        turn.finish(world).await
    }
}

async fn write_steadily(world: &World, events: u64) -> Result<()> {
    let session = world.postgres.session().await;
    let payload = "jsonb_build_object('data', repeat('x', 238))";
    let insert = world
        .outbox
        .insert_series(1, "'a' || floor(random() * 10000)", payload);
    let insert = session.prepare(&insert).await?;
    let mut pace = tokio::time::interval(GAP);
    for _ in 0..events {
        pace.tick().await;
        session.execute(&insert, &[]).await?;
    }
    Ok(())
}

async fn latencies(world: &World, untimed: u64, events: u64) -> Result<Spread> {
    let sql = "SELECT id::text, (extract(epoch FROM pg_xact_commit_timestamp(xmin)) * 1e6)::bigint FROM outbox";
    let rows = world.postgres.session().await.query(sql, &[]).await?;
    let committed: HashMap<&str, i64> = rows.iter().map(|row| (row.get(0), row.get(1))).collect();
    let stream = world.nats.jetstream().await.get_stream("OUTBOX").await?;
    let consumer = stream.create_consumer(OrderedConfig::default()).await?;
    let mut messages = consumer
        .messages()
        .await?
        .skip(untimed as usize)
        .take(events as usize);
    let mut latencies = Spread::default();
    while let Some(message) = messages.try_next().await? {
        let id = message
            .headers
            .as_ref()
            .and_then(|headers| headers.get("Outbox-Id"));
        let committed = id
            .and_then(|id| committed.get(id.as_str()))
            .context("an unknown event")?;
        let stored = message
            .info()
            .map_err(anyhow::Error::from_boxed)?
            .published
            .unix_timestamp_nanos();
        latencies.add((stored - i128::from(*committed) * 1000) as f64 / 1e6);
    }
    Ok(latencies)
}
