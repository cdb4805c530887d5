//! From a relay's launch to its first new event, on a long stream: alone, and beside a busy publisher.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::StreamExt;
use outbox_tests::{DEADLINE, Relay, RelayCommand, World};
use tokio::time::{interval, timeout};

use super::backlog::Backlog;
use super::bare::{Batch, Publisher};
use super::{Bench, report, servers};

/// The busy publisher sends this many at a time, which makes 20,000 a second.
const BUSY_BURST: usize = 200;
const BUSY_EVERY: Duration = Duration::from_millis(10);
const FILL_BURST: u64 = 10_000;
const OTHER_SUBJECT: &str = "other.event";

pub async fn on_a_long_stream(bench: &Bench) -> Result<()> {
    for messages in [2 * bench.events, 20 * bench.events] {
        println!("\nLaunch to first event, on a stream of {messages} messages");
        let world = servers::marked().await;
        let stream = world.stream().await;
        stream
            .create(|stream| stream.subjects.push("other.>".into()))
            .await;
        let relay = world.relay().profile(bench.profile());
        let trial = Trial {
            world: &world,
            relay,
            backlog: Backlog::usual(bench.events / 10),
        };

        // The relay is down for the stream's second half, as if the others had gone on for hours.
        fill(&world, messages / 2).await?;
        trial.launch("first start").await?.kill();
        fill(&world, messages / 2).await?;
        trial
            .launch("long outage")
            .await?
            .terminate()
            .await
            .assert_code(0);

        trial
            .launch("after SIGTERM")
            .await?
            .terminate()
            .await
            .assert_code(0);
        trial.kill_while_draining("after SIGKILL").await?;
        tokio::select! {
            outcome = trial.kill_while_draining("the same, shared") => outcome?,
            Err(error) = publish_busily(&world) => return Err(error),
        }
        report::audit(&world).await?;
    }
    Ok(())
}

struct Trial<'a> {
    world: &'a World,
    relay: RelayCommand,
    backlog: Backlog,
}

impl Trial<'_> {
    /// Commits an event, and reports how long a new relay takes to send its first.
    async fn launch(&self, label: &str) -> Result<Relay> {
        self.world.insert_one("live", "{}").await;
        let client = self.world.nats.client().await;
        let mut events = client.subscribe("outbox.>").await?;
        events.unsubscribe_after(1).await?;
        client.flush().await?;
        let (launched, relay) = (Instant::now(), self.relay.start());
        timeout(10 * DEADLINE, events.next())
            .await?
            .context("NATS left")?;
        report::line(label, format!("{:.2?}", launched.elapsed()));
        self.world
            .wait_rows("outbox WHERE published_at IS NULL", 0)
            .await;
        Ok(relay)
    }

    async fn kill_while_draining(&self, label: &str) -> Result<()> {
        self.backlog.fill(self.world).await;
        let client = self.world.nats.client().await;
        let events = client.subscribe("outbox.>").await?;
        client.flush().await?;
        let relay = self.relay.start();
        events.take(self.backlog.events as usize / 2).count().await;
        relay.kill();
        self.launch(label).await?.terminate().await.assert_code(0);
        Ok(())
    }
}

async fn fill(world: &World, messages: u64) -> Result<()> {
    let batch = Batch::foreign(OTHER_SUBJECT, messages.min(FILL_BURST) as usize)?;
    let mut publisher = Publisher::connect(&world.nats).await?;
    for _ in 0..messages.div_ceil(FILL_BURST) {
        publisher.store(&batch).await?;
    }
    Ok(())
}

async fn publish_busily(world: &World) -> Result<Infallible> {
    let (batch, mut pace) = (
        Batch::foreign(OTHER_SUBJECT, BUSY_BURST)?,
        interval(BUSY_EVERY),
    );
    let mut publisher = Publisher::connect(&world.nats).await?;
    loop {
        pace.tick().await;
        publisher.store(&batch).await?;
    }
}
