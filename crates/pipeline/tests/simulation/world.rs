//! The state of one run, and the hazards that every call to a server goes through.

use std::cell::{Cell, RefCell, RefMut};
use std::fmt::Arguments;
use std::future::pending;
use std::time::Duration;

use fastrand::Rng;
use outbox_fault::{Fault, Result};
use outbox_pipeline::SourceKind;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until};

use crate::broker::{Broker, OpenBatch};
use crate::mishaps::Mishap;
use crate::oracle::{Breach, Truth};
use crate::planted::Bug;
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
    /// What a restore or a failover goes back to.
    pub backup: Option<Postgres>,
    /// A copy of the database, for a relay that must stay out of this NATS.
    pub copy: Option<Postgres>,
    pub truth: Truth,
    pub bug: Option<Bug>,
    /// The session that holds the outbox's lock, and one that is frozen until a time.
    pub lock_holder: Option<u32>,
    pub frozen: Option<(u32, Instant)>,
    sessions: u32,
    /// Faults are injected only while this holds.
    pub stormy: bool,
    pub happened: Vec<Mishap>,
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

    pub fn has_bug(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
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
    pub fn new(seed: u64, bug: Option<Bug>, traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let scenario = Scenario::draw(&mut rng);
        let model = Model {
            rng,
            source: scenario.source,
            postgres: Postgres::new(scenario.integer_ids),
            broker: Broker::default(),
            backup: None,
            copy: None,
            truth: Truth::default(),
            bug,
            lock_holder: None,
            frozen: None,
            sessions: 0,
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

    pub fn connect(&self, is_copy: bool) -> Link<'_> {
        let mut model = self.model();
        // Only the duplicate window stops a message that arrives after the read-back: guarantee 4.
        if model.scenario.short_duplicate_window && !is_copy {
            model.land_stragglers();
        }
        model.sessions += 1;
        Link {
            world: self,
            number: model.sessions,
            is_copy,
            source: model.source,
            postgres_boot: model.postgres.boot,
            broker_boot: model.broker.boot,
            checked_epoch: Cell::new(model.broker.epoch),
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
    pub number: u32,
    pub is_copy: bool,
    /// The stream's epoch when this session last made sure that it had lost nothing.
    pub checked_epoch: Cell<u32>,
    postgres_boot: u32,
    broker_boot: u32,
    /// The revision of the checkpoint that this session last saw.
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
        let outcome = {
            let model = &mut *self.world.model();
            let swap = |model: &mut Model| {
                if let Some(copy) = model.copy.as_mut().filter(|_| self.is_copy) {
                    std::mem::swap(copy, &mut model.postgres);
                }
            };
            swap(model);
            let outcome = effect(model);
            swap(model);
            outcome
        };
        self.travel(server).await?;
        outcome
    }

    pub async fn travel(&self, server: Server) -> Result<()> {
        if let Some(pause) = self.delay() {
            sleep(pause).await;
        }
        let frozen = self.world.model().frozen;
        if let Some((_, until)) =
            frozen.filter(|&(session, until)| session == self.number && until > Instant::now())
        {
            sleep_until(until).await;
        }
        let (fails, crashes) = {
            let mut model = self.world.model();
            let percent = model.scenario.failure_percent;
            (model.chance(percent) && model.rng.bool(), model.chance(50))
        };
        if fails && crashes || self.world.model().truth.breach.is_some() {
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

    pub fn is_connected(&self, model: &Model) -> bool {
        self.postgres_boot == model.postgres.boot
    }

    pub fn is_open(&self, server: Server) -> bool {
        let model = self.world.model();
        match server {
            Server::Postgres => self.is_copy || self.is_connected(&model),
            Server::Nats => self.broker_boot == model.broker.boot,
        }
    }
}

impl Drop for Link<'_> {
    fn drop(&mut self) {
        // A panic may have left the model borrowed.
        if let Ok(mut model) = self.world.model.try_borrow_mut() {
            model.lock_holder.take_if(|holder| *holder == self.number);
        }
    }
}
