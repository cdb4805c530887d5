//! Keeps the latest samples. Requests are answered from these, and never wait for a server.

use std::mem::{Discriminant, discriminant};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use outbox_pipeline::{Activity, Config, State};
use tokio::time::{Duration, Instant, sleep};

use crate::history::{History, Point};
use crate::relay::Relay;
use crate::sample::{NatsSampler, PostgresSampler};
use crate::status::{Broker, Database, Status};

const TICK: Duration = Duration::from_millis(250);
const WATCHED_INTERVAL: Duration = Duration::from_secs(1);
const UNREADY_INTERVAL: Duration = Duration::from_secs(2);
const IDLE_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Monitor {
    config: Config,
    activity: Arc<Activity>,
    latest: Mutex<Latest>,
}

#[derive(Default)]
struct Latest {
    database: Database,
    broker: Broker,
    history: History,
    requests: u64,
}

/// What decides when the next sample is due.
#[derive(Clone, Copy)]
struct Moment {
    at: Instant,
    state: Discriminant<State>,
    requests: u64,
}

impl Monitor {
    pub fn new(config: Config, activity: Arc<Activity>) -> Self {
        Self {
            config,
            activity,
            latest: Mutex::default(),
        }
    }

    pub fn status(&self) -> Status {
        let (relay, latest) = (self.relay(), self.latest());
        let (database, broker) = (latest.database.clone(), latest.broker.clone());
        Status::new((&self.config).into(), Some(relay), database, broker)
    }

    /// The status for somebody who will look again, so the next samples come sooner.
    pub fn watch(&self) -> Status {
        self.latest().requests += 1;
        self.status()
    }

    pub fn history_after(&self, unix_millis: i64) -> Vec<Point> {
        self.latest().history.after(unix_millis)
    }

    /// Each server has its own loop, so that a silent one does not hold up the other's figures.
    pub async fn keep_sampling(&self) {
        tokio::join!(self.sample_postgres(), self.sample_nats());
    }

    async fn sample_postgres(&self) {
        let mut sampler = PostgresSampler::new(&self.config);
        loop {
            let begun = self.moment();
            let mut sample = sampler.sample(|| Some(self.relay())).await;
            let relay = self.relay();
            self.latest()
                .history
                .record(Instant::now(), &mut sample, &relay);
            self.latest().database = sample;
            while !self.is_due_after_a_tick(begun).await {
                sampler.close_old_session();
            }
        }
    }

    async fn sample_nats(&self) {
        let mut sampler = NatsSampler::new(&self.config);
        loop {
            let begun = self.moment();
            let sample = sampler.sample().await;
            self.latest().broker = sample;
            while !self.is_due_after_a_tick(begun).await {}
        }
    }

    fn moment(&self) -> Moment {
        Moment {
            at: Instant::now(),
            state: discriminant(&self.activity.state()),
            requests: self.latest().requests,
        }
    }

    async fn is_due_after_a_tick(&self, last: Moment) -> bool {
        sleep(TICK).await;
        let now = self.moment();
        let interval = if now.state != last.state {
            TICK
        } else if now.requests != last.requests {
            WATCHED_INTERVAL
        } else if self.activity.state().is_ready() {
            IDLE_INTERVAL
        } else {
            UNREADY_INTERVAL
        };
        now.at - last.at >= interval
    }

    fn relay(&self) -> Relay {
        Relay::of(&self.activity, self.latest().history.rates())
    }

    fn latest(&self) -> MutexGuard<'_, Latest> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
