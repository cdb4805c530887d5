//! The commands and the dashboard, beside a relay that has published a table of N rows, and of 10 N.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use outbox_tests::{RelayCommand, World};

use super::backlog::Backlog;
use super::{Bench, report, servers};

const SAMPLE_EVERY: Duration = Duration::from_millis(5);

type Times = Vec<(&'static str, Duration)>;

/// On Debezium's table, which has no marks and no time, and so gives no hint where a message lies.
pub async fn without_marks(bench: &Bench) -> Result<()> {
    at_both_sizes(bench, async |backlog| {
        let world = backlog.load(bench.profile()).await;
        measure(bench, backlog, &world, "drain").await
    })
    .await
}

/// On rows that were there before the relay.
pub async fn first_run(bench: &Bench) -> Result<()> {
    at_both_sizes(bench, async |backlog| {
        let world = servers::marked().await;
        backlog.fill(&world).await;
        measure(bench, backlog, &world, "first run").await
    })
    .await
}

async fn at_both_sizes(
    bench: &Bench,
    measure: impl AsyncFn(Backlog) -> Result<Times>,
) -> Result<()> {
    let small = measure(Backlog::usual(bench.events)).await?;
    let large = measure(Backlog::usual(10 * bench.events)).await?;
    println!("\nGrowth for ten times the rows");
    for ((label, small), (_, large)) in small.into_iter().zip(large) {
        report::line(label, format!("{:.1}x", large.div_duration_f64(small)));
    }
    Ok(())
}

async fn measure(
    bench: &Bench,
    backlog: Backlog,
    world: &World,
    delivery: &'static str,
) -> Result<Times> {
    report::heading(&backlog, world).await;
    let (relay, rows) = (world.relay().profile(bench.profile()), backlog.events);
    let drain = backlog.drain(world, relay.clone()).await?;
    let mut times = Times::new();
    let mut note = |label, (took, peak_bytes): (Duration, u64)| {
        report::line(
            label,
            format!("{took:.2?}, {:.0} MB", peak_bytes as f64 / 1e6),
        );
        times.push((label, took));
    };
    let took = Duration::from_secs_f64(rows as f64 / drain.events_per_second);
    note(delivery, (took, drain.peak_rss_bytes));

    let started = Instant::now();
    let running = relay.ready().await;
    world.postgres.wait_confirmed().await;
    note("catching up", (started.elapsed(), running.peak_rss_bytes()));
    let started = Instant::now();
    for page in ["/", "/api/status", "/api/history/0"] {
        ensure!(running.get(page).await.0 == 200, "{page} is not served");
    }
    note("dashboard", (started.elapsed(), running.peak_rss_bytes()));

    let id = async |place: u64| -> String {
        world
            .postgres
            .value(format!("SELECT id FROM audit.ledger WHERE place = {place}"))
            .await
    };
    let (oldest, recent) = (id(1).await, id(rows - rows / 1000).await);
    // Each command, and what its report must say.
    let commands: [(_, &[&str], _); 7] = [
        ("status", &["status"], "public.outbox".into()),
        ("doctor", &["doctor"], "outbox_relay".into()),
        ("trace the oldest", &["trace", &oldest], "published".into()),
        (
            "trace a recent one",
            &["trace", &recent],
            "published".into(),
        ),
        (
            "trace a key",
            &["trace", "--aggregate", "a1"],
            "published".into(),
        ),
        (
            "verify",
            &["verify", "--json"],
            format!("\"in_stream\":{rows},"),
        ),
        (
            "replay",
            &["replay", "--all", "--yes", "--json"],
            format!("\"sent\":{rows},"),
        ),
    ];
    for (label, words, says) in commands {
        if label == "replay" {
            report::require_clean(world.audit().await)?;
        }
        note(label, time(&relay, words, &says).await);
    }
    Ok(times)
}

/// Gives the command's time and its peak memory.
async fn time(relay: &RelayCommand, words: &[&str], says: &str) -> (Duration, u64) {
    let (started, command) = (Instant::now(), relay.spawn(words));
    let mut peak_bytes = 0;
    while command.is_running() {
        peak_bytes = command.try_peak_rss_bytes().unwrap_or(peak_bytes);
        tokio::time::sleep(SAMPLE_EVERY).await;
    }
    let took = started.elapsed();
    command.wait_exit().await.assert_code(0).assert_says(says);
    (took, peak_bytes)
}
