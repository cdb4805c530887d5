//! What the relay costs at rest, and what watching it costs.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use anyhow::Result;
use outbox_tests::{Outbox, Port, Relay, World};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::sleep;

use super::Bench;
use super::backlog::Backlog;
use super::report::{self, line, verdict};

const IDLE_CORE_PERCENT: f64 = 0.5;
const IDLE_MB: f64 = 20.0;
const WATCHING_PERCENT: f64 = 2.0;
/// Runs differ by more than the target, so the best of several is compared.
const ROUNDS: usize = 3;
/// What an open dashboard asks for each second, and a scrape. The dashboard gets only new history.
const PAGES: [&str; 3] = ["/api/status", "/api/history/9999999999999", "/metrics"];

pub async fn watching(bench: &Bench) -> Result<()> {
    at_rest(bench).await;
    while_draining(bench).await?;
    beside_a_large_table(bench).await;
    Ok(())
}

async fn at_rest(bench: &Bench) {
    let time = Duration::from_secs(if bench.debug { 3 } else { 60 });
    println!("\nAn idle relay, for {} s", time.as_secs());
    let world = World::start().await;
    let relay = world.relay().profile(bench.profile()).ready().await;
    let (percent, mb) = (
        core_percent(&relay, time).await,
        relay.rss_bytes() as f64 / 1e6,
    );
    let met = verdict(percent < IDLE_CORE_PERCENT);
    line(
        "CPU",
        format!("{percent:.2}% of a core (limit {IDLE_CORE_PERCENT}%: {met})"),
    );
    line(
        "memory",
        format!("{mb:.1} MB (limit {IDLE_MB} MB: {})", verdict(mb < IDLE_MB)),
    );
    let percent = watched(relay.port(), core_percent(&relay, time)).await;
    line("CPU, watched", format!("{percent:.2}% of a core"));
}

async fn core_percent(relay: &Relay, time: Duration) -> f64 {
    let before = relay.cpu_time();
    sleep(time).await;
    (relay.cpu_time() - before).div_duration_f64(time) * 100.0
}

async fn while_draining(bench: &Bench) -> Result<()> {
    let backlog = Backlog::usual(bench.events);
    let mut best = [0.0_f64; 2];
    for round in 0..if bench.debug { 2 } else { 2 * ROUNDS } {
        let (world, port) = (backlog.load(bench.profile()).await, Port::reserve());
        if round == 0 {
            report::heading(&backlog, &world).await;
        }
        let relay = world.relay().profile(bench.profile());
        let drain = backlog.drain(&world, relay.env("OUTBOX_LISTEN", port.to_string()));
        let drain = match round % 2 {
            0 => drain.await?,
            _ => watched(&port, drain).await?,
        };
        best[round % 2] = best[round % 2].max(drain.events_per_second);
    }
    let [alone, watched] = best;
    let cost = (1.0 - watched / alone) * 100.0;
    line("unwatched", format!("{alone:.0} events/s"));
    line("watched", format!("{watched:.0} events/s"));
    line(
        "cost",
        format!(
            "{cost:.1}% (limit {WATCHING_PERCENT}%: {})",
            verdict(cost < WATCHING_PERCENT)
        ),
    );
    Ok(())
}

async fn beside_a_large_table(bench: &Bench) {
    // A table of a few megabytes is read whole on purpose.
    let rows = (bench.events * 10).max(100_000);
    println!("\nstatus beside {rows} published rows, with no index on unpublished ones");
    let columns = "id bigserial, aggregate_type text, aggregate_id text, event_type text, payload jsonb, \
                   created_at timestamptz DEFAULT now(), published_at timestamptz DEFAULT now()";
    let world = World::builder().without_table().start().await;
    let outbox = Outbox::with_columns(columns);
    world.postgres.execute(outbox.create()).await;
    world.postgres.execute(outbox.insert(rows, 1000)).await;
    let before = world.tuples_read("outbox").await;
    let status = world.relay().profile(bench.profile());
    status
        .output(&["status"])
        .await
        .assert_says("public.outbox");
    let read = world.tuples_read("outbox").await - before;
    line(
        "rows read",
        format!("{read} (no scan: {})", verdict(read < rows)),
    );
}

/// Does `work` while a dashboard is open and Prometheus scrapes each second.
async fn watched<T>(port: &Port, work: impl Future<Output = T>) -> T {
    tokio::select! {
        outcome = work => outcome,
        never = watch(port) => match never {},
    }
}

async fn watch(port: &Port) -> Infallible {
    loop {
        for page in PAGES {
            // The relay may not be listening yet.
            while fetch(port, page).await.is_err() {
                sleep(Duration::from_millis(20)).await;
            }
        }
        sleep(Duration::from_secs(1)).await;
    }
}

async fn fetch(port: &Port, page: &str) -> io::Result<u64> {
    let mut socket = TcpStream::connect(port.address()).await?;
    socket
        .write_all(format!("GET {page} HTTP/1.0\r\n\r\n").as_bytes())
        .await?;
    tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
}
