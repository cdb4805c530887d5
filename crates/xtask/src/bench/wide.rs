//! Drains of other shapes and over other links, each at a tenth of its size and at full size.

use std::time::Duration;

use anyhow::Result;

use super::backlog::Backlog;
use super::servers::Setup;
use super::{Bench, report};

/// Large payloads get fewer events, so that a case stays within this many bytes for each of `--events`.
const BYTES_PER_EVENT: u64 = 1000;
const PAYLOADS: [(&str, u64); 4] = [
    ("100 B", 100),
    ("4 KB", 4000),
    ("64 KB", 64_000),
    ("900 KB", 900_000),
];

fn cases(events: u64) -> Vec<(String, Backlog, Setup)> {
    let usual = Backlog {
        per_transaction: 10,
        ..Backlog::usual(events)
    };
    let hot = Backlog {
        aggregates: 1,
        ..usual
    };
    let twice = Backlog {
        events: 2 * events,
        ..usual
    };
    let mut cases = vec![
        ("usual".into(), usual, Setup::Plain),
        ("one hot aggregate".into(), hot, Setup::Plain),
        (
            "an aggregate per event".into(),
            Backlog {
                aggregates: twice.events,
                ..twice
            },
            Setup::Plain,
        ),
        (
            "one transaction".into(),
            Backlog {
                per_transaction: twice.events,
                ..twice
            },
            Setup::Plain,
        ),
        (
            "1% of the WAL".into(),
            Backlog {
                events: events / 10,
                other_rows: 99,
                ..usual
            },
            Setup::Plain,
        ),
        ("three replicas".into(), usual, Setup::ThreeReplicas),
        ("TLS on both links".into(), usual, Setup::Tls),
        ("waves".into(), usual, Setup::Waves),
        (
            "waves, one hot aggregate".into(),
            Backlog {
                events: events / 10,
                ..hot
            },
            Setup::Waves,
        ),
    ];
    for time in [2, 20].map(Duration::from_millis) {
        cases.push((
            format!("{time:?} to Postgres"),
            usual,
            Setup::PostgresRoundTrip(time),
        ));
        cases.push((
            format!("{time:?} to NATS"),
            usual,
            Setup::NatsRoundTrip(time),
        ));
    }
    for (size, payload_bytes) in PAYLOADS {
        for payload_type in ["jsonb", "text", "bytea"] {
            let events = events.min(events * BYTES_PER_EVENT / payload_bytes);
            let backlog = Backlog {
                events,
                payload_bytes,
                payload_type,
                ..usual
            };
            cases.push((format!("{size} {payload_type}"), backlog, Setup::Plain));
        }
    }
    cases
}

pub async fn survey(bench: &Bench) -> Result<()> {
    println!(
        "\n{:<26}{:>9}{:>10}{:>7}{:>10}{:>9}{:>9}",
        "case", "events", "events/s", "MB/s", "first, ms", "CPU, µs", "peak MB"
    );
    let wanted =
        |label: &str| bench.case.is_empty() || bench.case.iter().any(|part| label.contains(part));
    for (label, backlog, setup) in cases(bench.events) {
        for events in [backlog.events / 10, backlog.events] {
            if wanted(&label) {
                let events = events.max(2);
                measure(bench, &label, Backlog { events, ..backlog }, setup).await?;
            }
        }
    }
    Ok(())
}

async fn measure(bench: &Bench, label: &str, backlog: Backlog, setup: Setup) -> Result<()> {
    let servers = setup.start(bench.profile()).await;
    let (world, relay) = (&servers.world, servers.relay.clone());
    // Uncompressed, or these payloads would take almost no room in the WAL.
    let column = format!(
        "ALTER TABLE outbox ALTER payload TYPE {} USING NULL, ALTER payload SET STORAGE EXTERNAL",
        backlog.payload_type
    );
    world.postgres.execute(column).await;
    backlog.pile_up(world, &relay).await;
    let drain = backlog.drain(world, relay).await?;
    println!(
        "{label:<26}{:>9}{:>10.0}{:>7.0}{:>10}{:>9.1}{:>9.0}",
        backlog.events,
        drain.events_per_second,
        drain.events_per_second * backlog.payload_bytes as f64 / 1e6,
        drain.first_event_after.as_millis(),
        drain.cpu_per_event.as_secs_f64() * 1e6,
        drain.peak_rss_bytes as f64 / 1e6,
    );
    report::require_clean(world.audit().await)
}
