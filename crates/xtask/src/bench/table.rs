//! Scenarios that write to the table: marks, deletes and polling, and marks after an outage.

use std::time::{Duration, Instant};

use anyhow::Result;
use outbox_tests::POLL;
use tokio::time::interval;

use super::backlog::Backlog;
use super::report::{line, verdict};
use super::{Bench, report, servers};

const TARGET_SHARE: f64 = 0.4;
const OUTAGE_EVENTS: u64 = 60_000;
const OUTAGE_ARRIVALS_EVERY: Duration = Duration::from_millis(5);
const OUTAGE_TARGET: Duration = Duration::from_secs(3);

pub async fn hand_off(bench: &Bench) -> Result<()> {
    let (backlog, mut plain_rate) = (Backlog::usual(bench.events), None);
    for flags in [
        ["--after-publish", "keep"],
        ["--after-publish", "mark"],
        ["--after-publish", "delete"],
        POLL,
    ] {
        let world = servers::marked().await;
        let relay = world.relay().profile(bench.profile()).args(flags);
        backlog.pile_up(&world, &relay).await;
        report::heading(&backlog, &world).await;
        line("with", flags.join(" "));
        let launched = Instant::now();
        let drain = backlog.drain(&world, relay).await?;
        report::drain(&drain);
        // A relay hands its last rows off before it exits.
        line("handed off in", format!("{:.1?}", launched.elapsed()));
        if let Some(plain_rate) = plain_rate {
            report::share(
                "share of plain",
                drain.events_per_second / plain_rate,
                TARGET_SHARE,
            );
        }
        plain_rate.get_or_insert(drain.events_per_second);
        report::audit(&world).await?;
    }
    Ok(())
}

pub async fn outage(bench: &Bench) -> Result<()> {
    let backlog = Backlog {
        per_transaction: 1,
        ..Backlog::usual(bench.events.min(OUTAGE_EVENTS))
    };
    let mut world = servers::marked().await;
    let relay = world.relay().profile(bench.profile());
    let _relay = relay.ready().await;
    report::heading(&backlog, &world).await;
    world.nats.stop().await;
    backlog.fill(&world).await;

    let (session, arrival) = (
        world.postgres.session().await,
        world.outbox.insert_one("live", "{}"),
    );
    let (stop, mut stopping) = tokio::sync::oneshot::channel::<()>();
    let arrivals = tokio::spawn(async move {
        let mut ticks = interval(OUTAGE_ARRIVALS_EVERY);
        while stopping.try_recv().is_err() {
            ticks.tick().await;
            session.batch_execute(&arrival).await?;
        }
        anyhow::Ok(())
    });
    world.nats.start_again().await;
    let (returned, stream) = (Instant::now(), world.stream().await);
    // Drained means that nothing is left of what had been committed a moment before.
    stream.wait_count_quietly(backlog.events).await;
    stream
        .wait_count_quietly(world.postgres.committed().await)
        .await;
    let drained = returned.elapsed();
    stop.send(()).ok();
    arrivals.await??;

    let verdict = verdict(drained <= OUTAGE_TARGET);
    line(
        "drained in",
        format!("{drained:.2?} (target {OUTAGE_TARGET:?}: {verdict})"),
    );
    world.assert_marked_and_delivered(backlog.events).await;
    report::audit(&world).await
}
