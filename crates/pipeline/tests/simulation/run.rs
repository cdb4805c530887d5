//! One seed: a storm of faults, then calm, in which the relay must come to rest.

use std::convert::Infallible;
use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use outbox_fault::{Fault, Result};
use outbox_pipeline::rules::{Consent, Memory, Plan, ResolvedConfig, Session};
use outbox_pipeline::{Activity, AfterPublish};
use outbox_router::{Options, Router};
use tokio::runtime::Builder;
use tokio::time::{Instant, sleep};

use crate::mishaps::Mishap;
use crate::oracle::Breach;
use crate::planted::{Bug, Planted};
use crate::postgres::SHAPE;
use crate::world::{Link, Model, World};

const CONVERGES_WITHIN: Duration = Duration::from_secs(90);
const LOOK_EVERY: Duration = Duration::from_millis(500);
const STANDBY_INTERVAL: Duration = Duration::from_millis(250);

pub struct Outcome {
    pub breach: Option<(Breach, String)>,
    pub trace: Vec<String>,
}

pub fn simulate(seed: u64, bug: Option<Bug>, traced: bool) -> Outcome {
    let mut builder = Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    let world = runtime.block_on(async { World::new(seed, bug, traced) });
    let relay = Relay {
        world: &world,
        router: Router::new("simulation", &Options::default(), &SHAPE).unwrap(),
    };
    let scenario = world.model().scenario.clone();
    let second_relay = async {
        match scenario.has(Mishap::RelayFreezes) {
            true => relay.supervise().await,
            false => pending().await,
        }
    };
    let run = async {
        tokio::select! {
            biased;
            () = weather(&world) => {}
            never = relay.supervise() => match never {},
            never = second_relay => match never {},
            never = relay.run_copies(), if scenario.has(Mishap::CopyStarts) => match never {},
        }
    };
    let panicked = catch_unwind(AssertUnwindSafe(|| runtime.block_on(run))).is_err();
    let mut model = world.model();
    let panic = panicked.then(|| (Breach::Panic, "see above".into()));
    Outcome {
        breach: model.truth.breach.take().or(panic),
        trace: model.trace.take().unwrap_or_default(),
    }
}

async fn weather(world: &World) {
    let scenario = world.model().scenario.clone();
    for _ in 0..scenario.steps_before_start {
        world.model().application_step();
    }
    for _ in 0..scenario.stormy_steps {
        let pause = world.model().pause() / 2;
        sleep(pause).await;
        world.change(|model| model.step());
    }
    world.change(|model| model.calm());
    let deadline = Instant::now() + CONVERGES_WITHIN;
    while world.model().truth.breach.is_none() {
        sleep(LOOK_EVERY).await;
        let mut model = world.model();
        model.decide_on_a_letter();
        match model.unfinished() {
            None => break,
            Some((breach, detail)) if Instant::now() > deadline => model.breach(breach, detail),
            Some(_) => {}
        }
    }
    if scenario.has(Mishap::CopyStarts) {
        // A copy at the original's own address shows only by the relay that keeps running.
        sleep(Duration::from_secs(10)).await;
        world.model().make_copy("production");
        sleep(Duration::from_secs(10)).await;
    }
}

struct Relay<'a> {
    world: &'a World,
    router: Router,
}

/// What dies with a process.
#[derive(Default)]
struct Process {
    memory: Memory,
    activity: Activity,
}

impl Relay<'_> {
    /// A crash drops the process's future, wherever it stands.
    async fn supervise(&self) -> Infallible {
        loop {
            let end = tokio::select! {
                biased;
                () = self.world.crashed.notified() => "crashes",
                () = self.run_process() => "exits",
            };
            self.world.model().note(format_args!("the relay {end}"));
            self.rest().await;
        }
    }

    async fn rest(&self) {
        let pause = self.world.model().pause() / 2;
        sleep(pause).await;
    }

    async fn run_process(&self) {
        let process = Process::default();
        while let Err(fault) = self.run_session(&process).await {
            self.world
                .model()
                .note(format_args!("the session ends: {fault}"));
            let needs_recover = self.world.model().check_block(&fault);
            self.rest().await;
            if *self.world.model().stop.borrow() {
                return;
            } else if needs_recover {
                self.recover().await;
            }
        }
    }

    async fn run_session(&self, process: &Process) -> Result<()> {
        let link = loop {
            let link = self.world.connect(false);
            if self.world.model().try_lock(link.number) {
                break link;
            }
            drop(link);
            sleep(STANDBY_INTERVAL).await;
        };
        self.world.model().stop.send_replace(false);
        let stop = self.world.model().stop.subscribe();
        let outcome = self
            .with_session(&link, process, async |session| session.run(stop).await)
            .await;
        if self.world.model().lock_holder != Some(link.number) {
            // What a replaced relay concludes comes from before its freeze and after.
            return outcome.map_err(|_| Fault::Replaced);
        }
        if process.activity.gaps.get() > 0 {
            self.world.model().check_gap();
        }
        outcome
    }

    /// No session on a copy may get as far as a write to NATS.
    async fn run_copies(&self) -> Infallible {
        loop {
            sleep(LOOK_EVERY).await;
            if self.world.model().copy.is_some() {
                let (link, process) = (self.world.connect(true), Process::default());
                tokio::select! {
                    biased;
                    () = self.world.crashed.notified() => {}
                    _ = self.with_session(&link, &process, async |session| session.prepare().await) => {}
                }
            }
        }
    }

    async fn recover(&self) {
        let consent = match self.world.model().chance(20) {
            true => Consent::Skip,
            false => Consent::Republish,
        };
        let (link, process) = (self.world.connect(false), Process::default());
        let decide = async |session: &Session<'_, _, Planted<'_>, _>| {
            let plan = session.plan_from_outside(consent).await?;
            let Some(plan) = plan.filter(|plan| plan.block.is_some()) else {
                return Ok(());
            };
            if let (_, Some(refusal)) = session.review(&plan).await? {
                self.world.change(|model| model.follow_remedy(&refusal));
                return Err(refusal);
            }
            self.world.model().consent_to(&plan, consent);
            session.commit_to(&plan).await?;
            self.world.model().consent_to(&plan, consent);
            Ok(())
        };
        let outcome = self.with_session(&link, &process, decide).await;
        self.world
            .model()
            .note(format_args!("recover with {consent:?}: {outcome:?}"));
    }

    async fn with_session<'a, T>(
        &self,
        link: &'a Link<'a>,
        process: &'a Process,
        work: impl AsyncFnOnce(&Session<'_, Link<'a>, Planted<'a>, Link<'a>>) -> T,
    ) -> T {
        let (scenario, bug) = {
            let model = self.world.model();
            (model.scenario.clone(), model.bug)
        };
        let activity = &process.activity;
        work(&Session {
            database: link,
            stream: &Planted {
                link,
                activity,
                bug,
            },
            store: link,
            router: &self.router,
            config: &ResolvedConfig {
                takes_messages: false,
                source: link.source,
                existing: scenario.existing,
                after_publish: scenario.after_publish,
                retain: scenario.has(Mishap::RetainSweeps).then_some(Duration::ZERO),
            },
            memory: &process.memory,
            activity,
        })
        .await
    }
}

impl Model {
    /// Republishing cannot bring back a row that is gone, and skipping brings back none.
    fn consent_to(&mut self, plan: &Plan, consent: Consent) {
        let skips = consent == Consent::Skip;
        self.truth.has_skipped |= skips;
        self.truth.was_past_the_ledger |= self.scenario.short_ledger && self.has_open_loss();
        self.give_up(|row| skips || row.deleted);
        if plan.entry.position.is_some() && plan.entry.table_read.is_some() {
            self.accept_a_hole();
        }
        // Guarantee 2: without marks, old events that are sent again after a gap wait behind a dead letter.
        let in_gap = plan
            .entry
            .table_read
            .is_some_and(|read| read.with_marked_rows && !read.repeats_only);
        if in_gap
            && self.scenario.after_publish == AfterPublish::Keep
            && !self.postgres.letters.is_empty()
        {
            self.truth.displaced.extend(&self.truth.stored);
        }
    }

    /// Moves the sequence on, and gives new ids to the waiting rows from the first reused one on.
    fn follow_remedy(&mut self, refusal: &Fault) {
        let remedy = refusal.problem().remedy;
        let numbers = remedy.split('`').nth(1).unwrap().split(' ');
        let [highest, first, with_marked_rows, ref published @ ..] =
            Vec::from_iter(numbers.map(|number| number.parse::<i64>().unwrap()))[..]
        else {
            panic!("{remedy}");
        };
        let postgres = &mut self.postgres;
        postgres.finish_transactions();
        let id = |row: &crate::postgres::TableRow| row.id.parse::<i64>().unwrap();
        postgres.sequence = postgres
            .table()
            .map(|(_, row)| id(row))
            .max()
            .max(Some(highest));
        let due = postgres
            .table()
            .filter(|(_, row)| id(row) >= first && (row.mark.is_none() || with_marked_rows == 1))
            .filter(|(_, row)| {
                !published
                    .chunks(2)
                    .any(|range| (range[0]..=range[1]).contains(&id(row)))
            });
        for event in Vec::from_iter(due.map(|(event, _)| event)) {
            (postgres.rows[event].id, postgres.rows[event].mark) = (postgres.draw_id(event), None);
        }
    }
}
