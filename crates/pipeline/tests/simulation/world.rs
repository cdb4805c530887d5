//! The state of one run, and the hazards that every call to a server goes through.

use std::cell::{Cell, RefCell, RefMut};
use std::fmt::Arguments;
use std::future::pending;
use std::time::Duration;

use fastrand::Rng;
use outbox_fault::{Fault, Result};
use outbox_pipeline::SourceKind;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use crate::broker::{Broker, OpenBatch};
use crate::incidents::Incident;
use crate::oracle::{Breach, Ledger};
use crate::postgres::Postgres;
use crate::scenario::{Scenario, pick};

const EPOCH_MICROS: i64 = 1_000_000_000;
/// A relay that makes this many calls is spinning, which a paused clock would never end.
const MAX_CALLS: i64 = 100_000;

pub struct Model {
    pub rng: Rng,
    pub scenario: Scenario,
    pub source: SourceKind,
    pub postgres: Postgres,
    pub broker: Broker,
    pub ledger: Ledger,
    /// Faults are injected only while this holds.
    pub stormy: bool,
    pub happened: Vec<Incident>,
    /// Asks the relay's process to finish and exit.
    pub stop: watch::Sender<bool>,
    pub trace: Option<Vec<String>>,
    started: Instant,
    calls: i64,
}

impl Model {
    /// The database's clock. No two calls see the same time.
    pub fn now_micros(&self) -> i64 {
        EPOCH_MICROS + self.started.elapsed().as_micros() as i64 + 10 * self.calls
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        self.stormy && self.rng.u8(..100) < percent
    }

    pub fn pause(&mut self) -> Duration {
        let longest = pick(&mut self.rng, [5, 50, 50, 400, 400, 2500]);
        Duration::from_millis(self.rng.u64(1..=longest))
    }

    pub fn note(&mut self, line: Arguments) {
        if self.trace.is_some() {
            let line = format!("{} {line}", self.now_micros());
            self.trace.get_or_insert_default().push(line);
        }
    }
}

pub struct World {
    model: RefCell<Model>,
    /// Wakes whoever waits for the model to change.
    pub changed: Notify,
    pub crashed: Notify,
}

impl World {
    pub fn new(seed: u64, traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let scenario = Scenario::draw(&mut rng);
        let model = Model {
            rng,
            source: scenario.source,
            postgres: Postgres::new(),
            broker: Broker::default(),
            ledger: Ledger::default(),
            stormy: true,
            happened: Vec::new(),
            stop: watch::Sender::new(false),
            trace: traced.then(|| vec![format!("{scenario:?}")]),
            scenario,
            started: Instant::now(),
            calls: 0,
        };
        Self {
            model: RefCell::new(model),
            changed: Notify::new(),
            crashed: Notify::new(),
        }
    }

    pub fn model(&self) -> RefMut<'_, Model> {
        self.model.borrow_mut()
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut Model) -> T) -> T {
        self.changed.notify_waiters();
        change(&mut self.model())
    }

    pub fn connect(&self) -> Link<'_> {
        let mut model = self.model();
        // Limit: only the duplicate window can stop a message that arrives after the read-back, or a row that
        // went out from the WAL and becomes visible after a switch to polling.
        if model.scenario.short_duplicate_window {
            model.land_stragglers();
            if model.happened.contains(&Incident::SwitchSource) {
                model.postgres.finish_transactions();
            }
        }
        Link {
            world: self,
            source: model.source,
            publication_version: model.postgres.publication_version.max(1),
            postgres_boot: model.postgres.boot,
            broker_boot: model.broker.boot,
            revision: Cell::new(0),
            open_batch: RefCell::default(),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Server {
    Postgres,
    Nats,
}

/// One session's connections to both servers.
pub struct Link<'a> {
    pub world: &'a World,
    pub source: SourceKind,
    pub publication_version: u32,
    postgres_boot: u32,
    broker_boot: u32,
    /// The revision of the record that this session last saw.
    pub revision: Cell<usize>,
    pub open_batch: RefCell<OpenBatch>,
}

impl Link<'_> {
    /// A request and its reply, either of which may be slow, be lost, or be the moment of a crash.
    pub async fn call<T>(
        &self,
        server: Server,
        effect: impl FnOnce(&mut Model) -> Result<T>,
    ) -> Result<T> {
        self.travel(server).await?;
        let outcome = effect(&mut self.world.model());
        self.travel(server).await?;
        outcome
    }

    pub async fn travel(&self, server: Server) -> Result<()> {
        if let Some(pause) = self.delay() {
            sleep(pause).await;
        }
        let (fails, crashes) = {
            let mut model = self.world.model();
            let percent = model.scenario.failure_percent;
            (model.chance(percent) && model.rng.bool(), model.chance(50))
        };
        if fails && crashes || self.world.model().ledger.breach.is_some() {
            self.world.crashed.notify_waiters();
            return pending().await;
        }
        match server {
            _ if !fails && self.is_open(server) => Ok(()),
            Server::Postgres => Err(Fault::PostgresAway("simulated".into())),
            Server::Nats => Err(Fault::NatsAway("simulated".into())),
        }
    }

    fn delay(&self) -> Option<Duration> {
        let mut model = self.world.model();
        model.calls += 1;
        if model.calls > MAX_CALLS {
            model.breach(Breach::Stuck, "the relay spins".into());
        }
        // The world also moves between two calls that take no time.
        if model.chance(2) {
            model.step();
            self.world.changed.notify_waiters();
        }
        let percent = model.scenario.slow_percent;
        model.chance(percent).then(|| model.pause() / 4)
    }

    pub fn is_open(&self, server: Server) -> bool {
        let model = self.world.model();
        match server {
            Server::Postgres => self.postgres_boot == model.postgres.boot,
            Server::Nats => self.broker_boot == model.broker.boot,
        }
    }
}
