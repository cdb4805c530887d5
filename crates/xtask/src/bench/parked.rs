//! A poller beside many parked events.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use futures_util::StreamExt;
use outbox_tests::{DEADLINE, POLL, RelayCommand, World};
use tokio::time::{sleep, timeout};

use super::backlog::Backlog;
use super::report::line;
use super::{Bench, report, servers};

const LATENCY_SAMPLES: usize = 200;

pub async fn beside_a_poller(bench: &Bench) -> Result<()> {
    let (parked, others) = (2 * bench.events, Backlog::usual(bench.events.div_ceil(5)));
    let world = servers::marked().await;
    let relay = world.relay().profile(bench.profile()).args(POLL);
    relay.output(&["init", "--notify"]).await.assert_code(0);
    report::heading(&others, &world).await;
    line("parked", "none".into());
    measure_others(&world, &relay, &others).await?;

    let running = relay.ready().await;
    let poison = "INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload)
                  VALUES ('', 'stuck', 'bad', '0');";
    let queue = world.outbox.insert_series(
        parked,
        "'stuck'",
        "jsonb_build_object('data', rpad('', 238, 'x'))",
    );
    world.postgres.execute(poison.to_owned() + &queue).await;
    let (started, stream) = (Instant::now(), world.stream().await);
    let published = stream.count().await;
    world.insert_one("after", "{}").await;
    // Parking a million may outlast the harness's patience with a stream that stands still.
    while running.is_running() && stream.count().await == published {
        sleep(Duration::from_millis(100)).await;
    }
    line("parked", format!("{parked} in {:.1?}", started.elapsed()));
    line(
        "peak memory",
        format!(
            "{:.1} MB while parking",
            running.peak_rss_bytes() as f64 / 1e6
        ),
    );
    running.terminate().await.assert_code(0);
    measure_others(&world, &relay, &others).await?;

    let correct = "UPDATE outbox SET aggregate_type = 'order' WHERE aggregate_type = ''";
    world.postgres.execute(correct).await;
    let (committed, _running) = (world.postgres.committed().await, relay.ready().await);
    let retried = SystemTime::now();
    relay
        .output(&["dead-letters", "retry", "--all"])
        .await
        .assert_code(0);
    stream.wait_count_quietly(committed).await;
    line(
        "released in",
        format!("{:.1} s", stored_after(&world, retried).await?),
    );
    report::audit(&world).await
}

/// The drain rate, and then the time from an insert to its message, for aggregates that are not parked.
async fn measure_others(world: &World, relay: &RelayCommand, others: &Backlog) -> Result<()> {
    others.fill(world).await;
    let stream = world.stream().await;
    let (before, launched) = (stream.count().await, SystemTime::now());
    let relay = relay.start();
    stream.wait_count_quietly(before + others.events).await;
    let rate = others.events as f64 / stored_after(world, launched).await?;
    line("others drain at", format!("{rate:.0} events/s"));

    let (client, session) = (world.nats.client().await, world.postgres.session().await);
    let mut messages = client.subscribe("outbox.>").await?;
    client.flush().await?;
    let (insert, mut latencies) = (world.outbox.insert_one("live", "{}"), Vec::new());
    for _ in 0..LATENCY_SAMPLES {
        sleep(Duration::from_millis(20)).await;
        let started = Instant::now();
        session.batch_execute(&insert).await?;
        timeout(DEADLINE, messages.next())
            .await?
            .context("NATS left")?;
        latencies.push(started.elapsed());
    }
    latencies.sort();
    let [median, p99] = [50, 99].map(|percent| latencies[LATENCY_SAMPLES * percent / 100]);
    line(
        "their latency",
        format!("median {median:.1?}, 99th percentile {p99:.1?}"),
    );
    line(
        "peak memory",
        format!("{:.1} MB", relay.peak_rss_bytes() as f64 / 1e6),
    );
    relay.terminate().await.assert_code(0);
    Ok(())
}

/// Seconds from `since` until the stream stored its newest message, by the stream's own clock.
async fn stored_after(world: &World, since: SystemTime) -> Result<f64> {
    let stored = SystemTime::from(world.stream().await.info().await.state.last_timestamp);
    Ok(stored.duration_since(since)?.as_secs_f64())
}
