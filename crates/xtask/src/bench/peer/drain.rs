//! Both read copies of one slot, timed from the first stored event to the last.

use std::time::Duration;

use anyhow::Result;
use outbox_tests::{Outbox, World, cpu_time_of, relay_binary};

use super::comparison::{self, Better, Comparison};
use super::contender::{Contender, create_publication, drop_slot};
use super::debezium::Debezium;
use super::{RUNS, walsender};
use crate::bench::backlog::Backlog;
use crate::bench::spread::Spread;
use crate::bench::{Bench, bare, report, servers};

/// Holds the backlog, and is never read.
const ORIGINAL_SLOT: &str = "original";

#[derive(Default)]
struct Figures {
    events_per_second: Spread,
    cpu_micros_per_event: Spread,
    peak_megabytes: Spread,
    nats_micros_per_event: Spread,
    walsender_micros_per_event: Spread,
}

/// Gives the rate, the CPU and the memory.
pub async fn compare(bench: &Bench, per_transaction: u64, target: f64) -> Result<[Comparison; 3]> {
    let backlog = Backlog {
        per_transaction,
        ..Backlog::usual(bench.events)
    };
    let mut world = servers::plain(Outbox::debezium()).await;
    create_publication(&world).await;
    let create_slot =
        format!("SELECT pg_create_logical_replication_slot('{ORIGINAL_SLOT}', 'pgoutput')");
    world.postgres.execute(create_slot).await;
    backlog.fill(&world).await;
    report::heading(&backlog, &world).await;

    let jvm = Debezium::launch(&world).await;
    let (debezium, relay) = (
        Contender::Debezium(&jvm),
        Contender::Relay(relay_binary(bench.profile())),
    );
    let (mut ours, mut theirs) = (Figures::default(), Figures::default());
    Figures::default()
        .measure(debezium, &world, "warm_up", bench.events)
        .await?;
    for run in 0..RUNS {
        theirs
            .measure(debezium, &world, &format!("debezium_{run}"), bench.events)
            .await?;
        ours.measure(relay, &world, &format!("relay_{run}"), bench.events)
            .await?;
    }
    drop(jvm);
    let row = |name: &str, relay, debezium, better, target| Comparison {
        label: format!("{name}, {per_transaction} per transaction"),
        relay,
        debezium,
        better,
        target,
    };
    let rows = [
        row(
            "events a second",
            ours.events_per_second,
            theirs.events_per_second,
            Better::Higher,
            Some(target),
        ),
        row(
            "CPU per event in µs",
            ours.cpu_micros_per_event,
            theirs.cpu_micros_per_event,
            Better::Lower,
            Some(12.0),
        ),
        row(
            "peak memory in MB",
            ours.peak_megabytes,
            theirs.peak_megabytes,
            Better::Lower,
            None,
        ),
    ];
    comparison::print(&rows);
    println!(
        "  beside the relay, an event costs NATS {} µs and the walsender {} µs",
        ours.nats_micros_per_event, ours.walsender_micros_per_event
    );

    copy_slot(&world, "ceiling").await;
    let walsender_rate = walsender::discard(&world, "ceiling", bench.events).await?;
    drop_slot(&world, "ceiling").await;
    let bare_rate = bare::republish(&mut world).await?;
    println!(
        "  ceilings: the walsender alone {walsender_rate:.0}/s, a bare publisher alone {bare_rate}/s"
    );
    Ok(rows)
}

async fn copy_slot(world: &World, slot: &str) {
    let sql = format!("SELECT pg_copy_logical_replication_slot('{ORIGINAL_SLOT}', '{slot}')");
    world.postgres.execute(sql).await;
}

impl Figures {
    async fn measure(
        &mut self,
        contender: Contender<'_>,
        world: &World,
        slot: &str,
        events: u64,
    ) -> Result<()> {
        copy_slot(world, slot).await;
        let nats_before = world.nats.process().cpu_time();
        let turn = contender.start(world, slot).await?;
        let stream = world.stream().await;
        stream.wait_count_quietly(events).await;
        let state = stream.info().await.state;
        let seconds = (state.last_timestamp - state.first_timestamp).as_seconds_f64();
        self.events_per_second.add(events as f64 / seconds);
        let per_event = |cpu: Duration| cpu.as_secs_f64() * 1e6 / events as f64;
        self.cpu_micros_per_event.add(per_event(turn.cpu_time()));
        self.nats_micros_per_event
            .add(per_event(world.nats.process().cpu_time() - nats_before));
        let reader =
            format!("SELECT active_pid FROM pg_replication_slots WHERE slot_name = '{slot}'");
        let walsender: i32 = world.postgres.value(reader).await;
        self.walsender_micros_per_event
            .add(per_event(cpu_time_of(walsender as u32)));
        self.peak_megabytes
            .add(turn.process().peak_rss_bytes() as f64 / 1e6);
        turn.finish(world).await
    }
}
