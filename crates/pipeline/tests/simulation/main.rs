//! Drives the real rules against models of Postgres and NATS, on a paused clock, with faults at every step.
//!
//! `SIMULATION_SEEDS=100000` runs more seeds. `SIMULATION_SEED=7` replays one, and prints its trace.

mod broker;
mod database;
mod ledger;
mod letters;
mod mishaps;
mod oracle;
mod planted;
mod postgres;
mod run;
mod scenario;
mod world;

use std::thread;

use oracle::Breach;
use planted::Bug;
use run::simulate;

const DEFAULT_SEEDS: u64 = 3000;
/// A planted bug must show within this many.
const SEEDS_PER_BUG: u64 = 3000;

fn number_from(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{variable} must be a whole number")),
    )
}

fn failure(seed: u64, traced: bool) -> Option<String> {
    let outcome = simulate(seed, None, traced);
    outcome.trace.iter().for_each(|line| println!("{line}"));
    let (breach, detail) = outcome.breach?;
    Some(format!("SIMULATION_SEED={seed} {breach:?}: {detail}"))
}

fn failures_among(seeds: u64) -> Vec<String> {
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let share = |first| {
        let seeds = (first as u64..seeds).step_by(threads);
        Vec::from_iter(seeds.filter_map(|seed| failure(seed, false)))
    };
    thread::scope(|scope| {
        let workers = Vec::from_iter((0..threads).map(|first| scope.spawn(move || share(first))));
        workers
            .into_iter()
            .flat_map(|worker| worker.join().unwrap())
            .collect()
    })
}

#[test]
fn the_promises_hold_for_every_seed() {
    let failures = match number_from("SIMULATION_SEED") {
        Some(seed) => Vec::from_iter(failure(seed, true)),
        None => failures_among(number_from("SIMULATION_SEEDS").unwrap_or(DEFAULT_SEEDS)),
    };
    assert!(failures.is_empty(), "replay with:\n{}", failures.join("\n"));
}

#[test]
fn a_seed_replays_exactly() {
    let trace = |seed| simulate(seed, None, true).trace;
    for seed in 0..30 {
        assert_eq!(trace(seed), trace(seed), "seed {seed}");
    }
    assert_ne!(trace(0), trace(1));
}

fn check_caught(bug: Bug, expected: Breach) {
    let breach = |seed, bug| simulate(seed, bug, false).breach.map(|(breach, _)| breach);
    let seed = (0..SEEDS_PER_BUG).find(|&seed| breach(seed, Some(bug)) == Some(expected));
    let seed = seed.unwrap_or_else(|| panic!("{bug:?} went unnoticed"));
    assert_eq!(
        breach(seed, None),
        None,
        "seed {seed} fails without the bug"
    );
}

/// Makes a test of each bug, with the breach that it must cause.
macro_rules! caught {
    ($($test:ident: $bug:ident => $breach:ident,)+) => {$(
        #[test]
        fn $test() {
            check_caught(Bug::$bug, Breach::$breach);
        }
    )+};
}

caught! {
    confirming_before_the_ack_is_caught: ConfirmBeforeAck => ProgressBeforeAck,
    overlapping_rounds_are_caught: OverlapRounds => OutOfOrder,
    skipping_the_read_back_is_caught: SkipReadBack => SecondCopy,
    marking_before_the_ack_is_caught: MarkBeforeAck => MarkBeforeAck,
    marking_outside_the_entrys_transaction_is_caught: MarkApartFromEntry => Lost,
    listing_no_ids_is_caught: ListNoIds => Lost,
    resending_in_another_order_is_caught: ListIdsBackwards => OutOfOrder,
    not_stating_the_last_sequence_is_caught: StateNoSequence => OutOfOrder,
    ignoring_a_relation_message_is_caught: IgnoreRelation => OutOfOrder,
    taking_a_lost_block_for_a_deletion_is_caught: IgnoreNatsRestart => Lost,
    closing_a_gap_without_the_guard_is_caught: TrustGuard => Lost,
    sweeping_the_guard_is_caught: SweepGuard => FalseAlarm,
    forgetting_used_ids_is_caught: ForgetUsedIds => ReusedId,
    overlooking_a_failover_is_caught: IgnorePostgresRestart => UnnamedOrphan,
    taking_a_copy_for_the_original_is_caught: IgnoreAddress => CopyWrote,
    confirming_ahead_of_a_standby_is_caught: IgnoreStandby => SlotAheadOfStandby,
    publishing_moved_rows_is_caught: IgnoreMarkOnInsert => SecondCopy,
    saving_over_a_successor_is_caught: SaveWithoutFence => ForkedLedger,
}
