//! Starts one session after another, for as long as the process lives.

use std::pin::pin;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use outbox_fault::{Policy, Result};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::live::Servers;
use crate::rules::Memory;
use crate::{Activity, Config, State};

const FIRST_DELAY: Duration = Duration::from_millis(25);
/// Jitter adds up to as much again. Low, because a server's return should be noticed within a second.
const MAX_DELAY: Duration = Duration::from_millis(400);
const BLOCKED_DELAY_FACTOR: u32 = 4;
/// A session that lasted this long, or published, was a success, whatever ended it.
const HEALTHY_AFTER: Duration = Duration::from_secs(10);
/// A block that takes a scan of the table to find is looked at for at most a tenth of the time.
const SCAN_DELAY_FACTOR: u32 = 10;
const MAX_SCAN_DELAY: Duration = Duration::from_secs(30);

/// Delivers until `stop` resolves. It never gives up: faults show in `activity` and in the log.
pub async fn run(config: &Config, activity: &Activity, stop: impl Future<Output = ()>) {
    let (request_stop, stopping) = watch::channel(false);
    let mut sessions = pin!(run_sessions(config, activity, stopping));
    tokio::select! {
        biased;
        () = &mut sessions => return,
        () = stop => request_stop.send_replace(true),
    };
    sessions.await;
}

async fn run_sessions(config: &Config, activity: &Activity, mut stop: watch::Receiver<bool>) {
    let memory = Memory::default();
    let mut delays = backoff();
    loop {
        let (mut started, published) = (Instant::now(), activity.published.get());
        let session = run_session(config, activity, &memory, &mut started, stop.clone());
        let Err(fault) = session.await else {
            return;
        };
        let succeeded = started.elapsed() >= HEALTHY_AFTER || activity.published.get() > published;
        if succeeded && activity.state().is_ready() {
            delays = backoff();
        }
        let problem = fault.problem();
        let delay = delays.next().unwrap_or(MAX_DELAY);
        let delay = match (problem.policy, fault) {
            (Policy::Wait, _) => delay,
            (_, fault) if fault.needs_consent() && activity.state() != State::Delivering => {
                (started.elapsed() * SCAN_DELAY_FACTOR)
                    .clamp(delay * BLOCKED_DELAY_FACTOR, MAX_SCAN_DELAY)
            }
            (Policy::Block, _) => delay * BLOCKED_DELAY_FACTOR,
        };
        activity.enter(State::from(problem));
        activity.retries.add(1);
        tokio::select! {
            biased;
            _ = stop.wait_for(|stop| *stop) => return,
            () = sleep(delay) => {}
        }
    }
}

fn backoff() -> ExponentialBackoff {
    let delays = ExponentialBuilder::new()
        .with_min_delay(FIRST_DELAY)
        .with_max_delay(MAX_DELAY);
    delays.with_jitter().without_max_times().build()
}

/// Both connections end with the session. So nothing that was queued for NATS goes out later, and a Postgres
/// that shuts down is not kept waiting for a confirmation that cannot come.
async fn run_session(
    config: &Config,
    activity: &Activity,
    memory: &Memory,
    started: &mut Instant,
    mut stop: watch::Receiver<bool>,
) -> Result<()> {
    let take_over = async {
        let servers = Servers::connect(config).await?;
        tokio::select! {
            locked = servers.database.await_lock(activity) => locked?,
            fault = servers.lost() => return Err(fault),
        }
        Ok(servers)
    };
    let servers = tokio::select! {
        _ = stop.wait_for(|stop| *stop) => return Ok(()),
        servers = take_over => servers?,
    };
    // Time as a standby says nothing about the session.
    *started = Instant::now();
    let session = servers.session(memory, activity);
    tokio::select! {
        biased;
        outcome = session.run(stop) => outcome,
        fault = servers.lost() => Err(fault),
        never = servers.clean_up() => match never {},
    }
}
