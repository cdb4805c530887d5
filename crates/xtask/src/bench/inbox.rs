//! The inbox, beside a loop that fetches, commits and acknowledges one event at a time.

use std::cell::Cell;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::StreamExt;
use outbox_inbox::{CLAIM, Event, Inbox, Options, Turn, create_tables};
use outbox_tests::{World, eventually};
use tokio::sync::Notify;

use super::backlog::Backlog;
use super::{Bench, report};

const TARGET_FACTOR: f64 = 3.0;
const TABLE: &str = "CREATE TABLE effects (key text)";
const EFFECT: &str = "INSERT INTO effects VALUES ($1)";

pub async fn beside_a_plain_loop(bench: &Bench) -> Result<()> {
    // The plain loop syncs the disk for each event.
    let backlog = Backlog::usual(bench.events.div_ceil(10));
    let world = backlog.load(bench.profile()).await;
    report::heading(&backlog, &world).await;
    let relay = world.relay().profile(bench.profile());
    backlog.drain(&world, relay).await?;
    world.postgres.execute(TABLE).await;
    create_tables(&world.postgres.session().await).await?;

    let events = backlog.events;
    let inbox = rate(&world, "inbox", events, inbox(&world, events)).await?;
    let plain = rate(&world, "plain loop", events, plain_loop(&world, events)).await?;
    let factor = inbox / plain;
    let verdict = report::verdict(factor >= TARGET_FACTOR);
    let result = format!("{factor:.1}x (target {TARGET_FACTOR}x: {verdict})");
    report::line("inbox / plain", result);
    Ok(())
}

/// Times a consumer on empty tables, and checks that each event had one effect.
async fn rate(
    world: &World,
    label: &str,
    events: u64,
    consume: impl Future<Output = Result<()>>,
) -> Result<f64> {
    let postgres = &world.postgres;
    postgres.execute("TRUNCATE effects, inbox_events").await;
    postgres.execute("CHECKPOINT").await;
    let started = Instant::now();
    consume.await?;
    let rate = events as f64 / started.elapsed().as_secs_f64();
    let effects: i64 = postgres.value("SELECT count(*) FROM effects").await;
    ensure!(
        effects as u64 == events,
        "{label}: {effects} effects of {events} events"
    );
    report::line(label, format!("{rate:.0} events/s"));
    Ok(rate)
}

async fn inbox(world: &World, events: u64) -> Result<()> {
    let consumer = world.nats.durable("inbox", |_| {}).await;
    let inbox = Inbox::new(consumer, Options::named("inbox"))?;
    let database = world.postgres.session().await;
    let effect = database.prepare(EFFECT).await?;
    let (calls, last_call) = (Cell::new(0), Notify::new());
    let handler = async |event: &Event, turn: Turn<'_>| {
        turn.finish(&effect, &[&event.key()]).await?;
        calls.update(|calls| calls + 1);
        if calls.get() == events {
            last_call.notify_one();
        }
        Ok(())
    };
    let all_committed = async {
        last_call.notified().await;
        eventually("the last commit", async || inbox.counts().handled == events).await;
    };
    tokio::select! {
        Err(error) = inbox.run(database, handler) => Err(error.into()),
        () = all_committed => Ok(()),
    }
}

async fn plain_loop(world: &World, events: u64) -> Result<()> {
    let consumer = world.nats.durable("plain", |_| {}).await;
    let mut database = world.postgres.session().await;
    let (claim, effect) = (
        database.prepare(CLAIM).await?,
        database.prepare(EFFECT).await?,
    );
    for _ in 0..events {
        let mut fetched = consumer.fetch().max_messages(1).messages().await?;
        let message = fetched.next().await.context("the stream ended early")?;
        let message = message.map_err(|error| anyhow!(error))?;
        let headers = message.headers.as_ref().context("no headers")?;
        let [source, id, key] = ["Outbox-Source", "Outbox-Id", "Outbox-Key"]
            .map(|name| headers.get(name).map(|value| value.as_str()));
        let transaction = database.transaction().await?;
        if transaction
            .execute(&claim, &[&"plain", &source, &id])
            .await?
            == 1
        {
            transaction.execute(&effect, &[&key]).await?;
        }
        transaction.commit().await?;
        message.ack().await.map_err(|error| anyhow!(error))?;
    }
    Ok(())
}
