//! Many events through real servers, while random faults strike.
//!
//! The run is cut into laps. After each, its events are audited and then cleared out of the table and the
//! stream, so that a server's restart stays quick. The auditor remembers every lap, so a late copy counts.

mod faults;
mod orphans;
mod progress;
mod rewind;
mod rig;
mod writers;

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Result, ensure};
use fastrand::Rng;
use outbox_tests::{Audit, Auditor, Profile};

use faults::Fault;
use orphans::Orphans;
use rig::Rig;

const LAPS: u64 = 20;

#[derive(clap::Args)]
pub struct Soak {
    /// Events to commit
    #[arg(long, default_value_t = 10_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    events: u64,
    /// Faults to cause meanwhile
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u64).range(1..))]
    faults: u64,
    /// Chooses the faults and the transactions [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Cause only this kind of fault. May be repeated [default: all]
    #[arg(long)]
    only: Vec<Fault>,
    /// Use unoptimised builds, to try the soak itself
    #[arg(long)]
    debug: bool,
}

impl Soak {
    /// The auditor runs in this process, and unoptimised it would take most of the time.
    pub fn needs_release_build(&self) -> bool {
        cfg!(debug_assertions) && !self.debug
    }

    pub async fn run(&self) -> Result<()> {
        ensure!(
            self.events >= self.faults,
            "each fault needs an event to meet: give at least as many --events as --faults"
        );
        let seed = self.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
        let mut rng = Rng::with_seed(seed);
        let profile = match self.debug {
            true => Profile::Debug,
            false => Profile::Release,
        };
        let mut rig = Rig::start(profile).await?;
        println!("Seed {seed}, {}\n", rig.versions().await);
        println!(
            "Memory is that of the relay which runs throughout. The other is killed many times."
        );
        println!(" seconds      events  faults  memory MB  peak MB");
        let (started, mut auditor) = (Instant::now(), Auditor::default());
        let mut orphans = Orphans::default();
        let mut struck = BTreeMap::<Fault, u64>::new();
        let faults_per_lap = self.faults.div_ceil(LAPS).max(self.faults.min(10));
        let mut written = 0;
        for number in 1..=self.faults {
            let (fault, goal) = (
                Fault::pick(&self.only, &mut rng),
                self.events * number / self.faults,
            );
            rig.write_during(fault, written, goal, &mut rng).await;
            written = goal;
            *struck.entry(fault).or_default() += 1;
            if number % faults_per_lap == 0 || number == self.faults {
                rig.end_lap(written, &mut auditor, &mut orphans).await?;
                let seconds = started.elapsed().as_secs();
                let [now, peak] = rig.memory_bytes().map(|bytes| bytes as f64 / 1e6);
                println!("{seconds:>8}{written:>12}{number:>8}{now:>11.1}{peak:>9.1}");
            }
        }
        println!("\nFaults");
        for (fault, count) in struck {
            println!("{count:>8}  {fault:?}");
        }
        let audit = auditor.counts();
        println!("\nOf {written} events: {audit}");
        let (named, misnamed) = (orphans.named(), orphans.not_stored_once());
        println!(
            "Of {named} orphans named in incidents: {misnamed} not in the stream exactly once"
        );
        if audit != Audit::CLEAN || misnamed > 0 {
            rig.print_logs();
        }
        ensure!(
            audit == Audit::CLEAN,
            "the stream differs from what was committed"
        );
        ensure!(misnamed == 0, "the incidents differ from the stream");
        Ok(())
    }
}
