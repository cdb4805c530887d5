//! This build beside the last release, in turns, so that the machine's drift falls on both alike.

use std::path::Path;

use anyhow::Result;
use outbox_tests::{RELEASED, relay_binary, released_binary};

use super::backlog::Backlog;
use super::peer::latency;
use super::report::{self, verdict};
use super::spread::Spread;
use super::{Bench, servers};

const ROUNDS: usize = 5;
/// How much worse than the release this build may be.
const TOLERANCE: f64 = 0.1;

pub async fn compare(bench: &Bench) -> Result<()> {
    let released = released_binary(bench.profile());
    let binaries = [relay_binary(bench.profile()), &released];
    // Twenty backlogs are loaded, so each is smaller than in the other scenarios.
    let backlog = Backlog::usual((2 * bench.events).div_ceil(5));
    let rounds = if bench.debug { 1 } else { ROUNDS };
    println!(
        "\nThis build beside {RELEASED}: median (range) of {rounds} turn(s) each, drains of {} events",
        backlog.events
    );
    println!("  {:<24}{:<28}{RELEASED:<28}ratio", "", "this build");
    for after_publish in ["keep", "mark"] {
        let drain = async |binary: &Path| drain_rate(&backlog, binary, after_publish).await;
        let rates = in_turns(binaries, rounds, drain).await?;
        let label = format!("events/s with {after_publish}");
        print(&label, &rates, |ratio| ratio >= 1.0 - TOLERANCE);
    }
    let latency = async |binary: &Path| latency::median_millis(bench, binary).await;
    let latencies = in_turns(binaries, rounds, latency).await?;
    print("median latency in ms", &latencies, |ratio| {
        ratio <= 1.0 + TOLERANCE
    });
    Ok(())
}

/// The two swap places in each round, so that neither always follows the other.
async fn in_turns(
    binaries: [&Path; 2],
    rounds: usize,
    measure: impl AsyncFn(&Path) -> Result<f64>,
) -> Result<[Spread; 2]> {
    let mut figures = [Spread::default(), Spread::default()];
    for round in 0..rounds {
        for turn in [round % 2, 1 - round % 2] {
            figures[turn].add(measure(binaries[turn]).await?);
        }
    }
    Ok(figures)
}

/// On new servers, since marks change the table and the two versions keep their progress differently.
async fn drain_rate(backlog: &Backlog, binary: &Path, after_publish: &str) -> Result<f64> {
    let world = servers::marked().await;
    let relay = world.relay().binary(binary.into());
    let relay = relay.args(["--after-publish", after_publish]);
    backlog.pile_up(&world, &relay).await;
    let drain = backlog.drain(&world, relay).await?;
    report::require_clean(world.audit().await)?;
    Ok(drain.events_per_second)
}

fn print(label: &str, [ours, released]: &[Spread; 2], is_met: impl Fn(f64) -> bool) {
    let ratio = ours.median() / released.median();
    println!(
        "  {label:<24}{ours:<28}{released:<28}{ratio:.2} (at most {:.0}% worse: {})",
        TOLERANCE * 100.0,
        verdict(is_met(ratio))
    );
}
