//! The relay between real servers and an order service, with a kill and a broker outage on the way.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use outbox_tests::{Audit, Process, Profile, Relay, World, build, relay_binary};
use tokio::task::JoinHandle;

const TRANSACTIONS: u64 = 60;
const TRANSACTIONS_IN_THE_OUTAGE: u64 = 150;
const EVENTS_BEFORE_THE_KILL: u64 = 12;
const OUTAGE: Duration = Duration::from_secs(2);
/// Long enough to open the dashboard and see the lag climb.
const BROKER_OUTAGE: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Demo {
    /// Leave everything running until Ctrl-C, and print how to connect
    #[arg(long)]
    pub keep: bool,
}

/// What is still running when the demo is over.
pub struct Stage {
    relay: Relay,
    world: World,
    order_service: PathBuf,
}

pub async fn perform() -> Result<Stage> {
    println!("Building the relay and the order service");
    relay_binary(Profile::Debug);
    let order_service = build("outbox-xtask", "order-service", Profile::Debug);
    let order_service = order_service.context("the order service does not build")?;

    println!("Starting Postgres and NATS\n\n$ outbox-relay init");
    let world = World::builder().without_table().start().await;
    print!(
        "{}",
        world.relay().output(&["init"]).await.assert_code(0).stdout
    );
    world.postgres.track("outbox").await;
    println!("\n$ outbox-relay run");
    let mut stage = Stage {
        relay: world.relay().ready().await,
        world,
        order_service,
    };

    let watcher = stage.show_events().await?;
    let orders = stage.start_orders(Some(TRANSACTIONS));
    stage.kill_and_restart_the_relay().await;
    let summary = orders.wait_exit().await.assert_code(0).stdout;
    stage.wait_until_delivered().await;
    watcher.abort();
    println!("\nThe order service {}", summary.trim_end());

    stage.stop_and_restart_the_broker().await;
    let audit = stage.world.audit().await;
    println!(
        "\nThe stream holds {} events: {audit}",
        stage.world.stream().await.count().await
    );
    ensure!(
        audit == Audit::CLEAN,
        "the stream differs from what was committed"
    );
    Ok(stage)
}

impl Stage {
    /// Prints each event as a consumer of the stream gets it.
    async fn show_events(&self) -> Result<JoinHandle<()>> {
        let jetstream = self.world.nats.jetstream().await;
        let config = async_nats::jetstream::consumer::pull::OrderedConfig::default();
        let consumer = jetstream.create_consumer_on_stream(config, "OUTBOX");
        let mut events = consumer.await?.messages().await?;
        Ok(tokio::spawn(async move {
            while let Some(Ok(event)) = events.next().await {
                let event = outbox_tests::Stored::from(event);
                let [key, kind] = ["Outbox-Key", "Outbox-Type"]
                    .map(|name| event.header(name).unwrap_or_default());
                let (sequence, subject, body) = (event.sequence, &event.subject, event.text());
                println!("{sequence:>4}  {subject}  key {key:<3} {kind:<14} {body}");
            }
        }))
    }

    fn start_orders(&self, transactions: Option<u64>) -> Process {
        let mut service = Command::new(&self.order_service);
        service.env("DATABASE_URL", self.world.postgres.url());
        service.args(transactions.map(|count| format!("--transactions={count}")));
        Process::spawn("order-service", service)
    }

    async fn kill_and_restart_the_relay(&mut self) {
        let stream = self.world.stream().await;
        stream.wait_count(EVENTS_BEFORE_THE_KILL).await;
        self.relay.kill();
        println!(
            "\n$ kill -9 {}    # the relay dies; orders keep coming",
            self.relay.id()
        );
        tokio::time::sleep(OUTAGE).await;
        let stored = stream.count().await;
        let waiting = self.world.postgres.committed().await.saturating_sub(stored);
        println!("$ outbox-relay run    # {waiting} events are waiting\n");
        self.relay = self.world.relay().ready().await;
    }

    async fn stop_and_restart_the_broker(&mut self) {
        let address = self.relay.port().to_string();
        println!("\nOpen the dashboard at http://{address}/");
        println!(
            "NATS now stops for {} s, and orders keep coming.",
            BROKER_OUTAGE.as_secs()
        );
        self.world.nats.stop().await;
        let orders = self.start_orders(Some(TRANSACTIONS_IN_THE_OUTAGE));
        tokio::time::sleep(BROKER_OUTAGE).await;
        let status = self.world.relay().args(["--listen", &address]);
        print!(
            "\n$ outbox-relay status\n{}",
            status.output(&["status"]).await.stdout
        );
        println!("\nNATS is back, and the relay catches up.");
        self.world.nats.start_again().await;
        orders.wait_exit().await.assert_code(0);
        self.wait_until_delivered().await;
    }

    async fn wait_until_delivered(&self) {
        let committed = self.world.postgres.committed().await;
        self.world.stream().await.wait_count(committed).await;
    }

    /// Prints how to connect, and has orders coming in until the result is dropped.
    pub fn keep_running(&self) -> Process {
        let (postgres, nats) = (self.world.postgres.url(), self.world.nats.url());
        println!("\nEverything keeps running, and orders keep coming, until Ctrl-C.\n");
        println!("  Postgres  psql {postgres}");
        println!("  NATS      nats --server {nats} subscribe 'outbox.>'");
        println!("  Dashboard http://{}/", self.relay.port());
        println!("\nFor the relay's other commands:\n");
        let address = self.relay.port();
        println!("  export DATABASE_URL={postgres} NATS_URL={nats} OUTBOX_LISTEN={address}");
        println!("  {} --help", relay_binary(Profile::Debug).display());
        self.start_orders(None)
    }
}
