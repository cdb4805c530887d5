//! The benchmark. A scenario is a variant of [`Scenario`] and the function that `run` calls for it.

mod application;
mod backlog;
mod bare;
mod commands;
mod drains;
mod formats;
mod inbox;
mod parked;
mod peer;
mod released;
mod report;
mod restart;
mod servers;
mod spread;
mod table;
mod watching;
mod wide;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;
use outbox_tests::{Profile, build, relay_binary};

#[derive(clap::Args)]
pub struct Bench {
    /// The scenarios to run [default: all]
    scenarios: Vec<Scenario>,
    /// Events in each scenario
    #[arg(long, default_value_t = 500_000, value_parser = clap::value_parser!(u64).range(1..))]
    events: u64,
    /// Measure the relay beside Debezium instead. Needs Java and Maven
    #[arg(long, conflicts_with = "scenarios")]
    peer: bool,
    /// Also draw that comparison into this SVG file
    #[arg(long, requires = "peer")]
    chart: Option<PathBuf>,
    /// Only those cases of `wide` that have this in their name
    #[arg(long)]
    case: Vec<String>,
    /// Use unoptimised builds, to try the benchmark itself
    #[arg(long)]
    debug: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Scenario {
    /// Drain events of 250 bytes, one per transaction
    #[value(name = "drain-1")]
    Drain1,
    /// Drain events of 250 bytes, 100 per transaction
    #[value(name = "drain-100")]
    Drain100,
    /// Drain one transaction of events of 1,000 bytes: 500 MB by default
    LargeTransaction,
    /// Drain in each format, against the rate of raw
    Formats,
    /// Drain with marks, with deletes and by polling, against the plain WAL rate
    HandOff,
    /// Catch up on 60,000 events after NATS was away, with marks on and 200 a second coming
    Outage,
    /// Publish existing rows with marks and time each command, and then with ten times as many
    FirstRun,
    /// Poll beside twice as many parked events: a million by default
    Parked,
    /// Time each command on a table without marks, and then with ten times as many rows
    Inspect,
    /// Rest, drain with a dashboard open, and take the status of a table of ten times as many rows
    Watching,
    /// Drain other payloads and aggregates, on a cluster, in waves and over slow links
    Wide,
    /// Consume a tenth of the events through the inbox, and with a plain loop
    Inbox,
    /// Start, and restart after a kill, on a stream of twice and of twenty times as many messages
    Restart,
    /// Commit as fast as possible, with and without a relay
    Application,
    /// Drain with and without marks, and time single events, in turns with the last release
    Released,
}

impl Bench {
    /// The bare publisher runs in this process, and unoptimised it would flatter the relay.
    pub fn needs_release_build(&self) -> bool {
        cfg!(debug_assertions) && !self.debug
    }

    pub async fn run(&self) -> Result<()> {
        relay_binary(self.profile());
        if self.peer {
            return peer::run(self).await;
        }
        let all = Scenario::value_variants();
        for scenario in if self.scenarios.is_empty() {
            all
        } else {
            &self.scenarios
        } {
            match scenario {
                Scenario::Drain1 => drains::drain(self, 1, 0.55).await?,
                Scenario::Drain100 => drains::drain(self, 100, 0.75).await?,
                Scenario::LargeTransaction => drains::large_transaction(self).await?,
                Scenario::Formats => formats::against_raw(self).await?,
                Scenario::HandOff => table::hand_off(self).await?,
                Scenario::Outage => table::outage(self).await?,
                Scenario::FirstRun => commands::first_run(self).await?,
                Scenario::Inbox => inbox::beside_a_plain_loop(self).await?,
                Scenario::Inspect => commands::without_marks(self).await?,
                Scenario::Wide => wide::survey(self).await?,
                Scenario::Watching => watching::watching(self).await?,
                Scenario::Parked => parked::beside_a_poller(self).await?,
                Scenario::Restart => restart::on_a_long_stream(self).await?,
                Scenario::Application => application::commit_rate(self).await?,
                Scenario::Released => released::compare(self).await?,
            }
        }
        Ok(())
    }

    fn profile(&self) -> Profile {
        if self.debug {
            Profile::Debug
        } else {
            Profile::Release
        }
    }
}

pub fn restart_in_release_build() -> Result<()> {
    eprintln!("Building the benchmark and the relay with optimisation");
    let optimised = build("outbox-xtask", "outbox-xtask", Profile::Release);
    let optimised = optimised.context("the benchmark does not build")?;
    Err(Command::new(optimised)
        .args(std::env::args_os().skip(1))
        .exec()
        .into())
}
