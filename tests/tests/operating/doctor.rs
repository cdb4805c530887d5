use outbox_tests::{Outbox, Shutdown, Workload, World, eventually};

use crate::{Diagnosis, footprint, marked_world};

#[tokio::test]
async fn a_healthy_set_up_passes_and_is_left_as_it_was() {
    let world = World::builder()
        .postgres(|postgres| postgres.setting("autovacuum", "off"))
        .outbox(Outbox::marked())
        .start()
        .await;
    for source in ["wal", "poll"] {
        world.insert(3, 1).await;
        let before = footprint(&world).await;
        let output = world.relay().output(&["doctor", "--source", source]).await;
        output.assert_code(0).assert_says("Faults: 0.");
        assert_eq!(footprint(&world).await, before);
    }

    let relay = world.relay().ready().await;
    world.assert_delivered(6).await;
    relay.terminate().await.assert_code(0);
    world.insert(3, 1).await;
    let before = footprint(&world).await;
    let found = Diagnosis::of(&world.relay()).await.faults(&[]);
    let warnings = found.reasons("warning").into_iter();
    let warnings: Vec<_> = warnings
        .filter(|reason| *reason != "no_fast_batches")
        .collect();
    assert_eq!(warnings, ["fsync_off", "wal_unbounded"]);
    assert_eq!(footprint(&world).await, before);
}

#[tokio::test]
async fn it_works_beside_a_busy_relay_and_does_not_disturb_it() {
    let world = World::start().await;
    let relay = world.relay().ready().await;
    let writers = world.write(Workload::default());
    for _ in 0..5 {
        let output = world.relay().output(&["doctor"]).await;
        output.assert_code(0).assert_says("a relay is running");
    }
    writers.stop().await;
    world.assert_delivered(1).await;
    assert!(!relay.logs().contains("standby"), "{}", relay.logs());
}

#[tokio::test]
async fn a_relay_on_the_last_walsender_is_no_fault() {
    let builder = World::builder().postgres(|postgres| postgres.setting("max_wal_senders", "1"));
    let world = builder.start().await;
    let _relay = world.relay().ready().await;
    world.postgres.wait_confirmed().await;
    let found = Diagnosis::of(&world.relay()).await;
    found.faults(&[]).warns(&["no_spare_walsender"]);
}

#[tokio::test]
async fn a_slot_that_another_reads_is_a_fault_also_while_our_relay_has_the_lock() {
    let world = World::start().await;
    let _reader = world.relay().ready().await;
    world.postgres.wait_confirmed().await;
    world.create(&Outbox::marked().named("other")).await;
    let other = (world.relay()).args(["--table", "other", "--publication", "other"]);
    let migration = "CREATE PUBLICATION other FOR TABLE other";
    world.postgres.execute(migration).await;
    let kept_out = other.start();
    eventually("the second relay to be caught with its lock", async || {
        kept_out.thaw();
        world.wait_rows(LOCKS, 2).await;
        kept_out.freeze();
        world.rows(LOCKS).await == 2
    })
    .await;
    Diagnosis::of(&other).await.faults(&["foreign_slot"]);
}

#[tokio::test]
async fn with_one_server_down_it_checks_the_other() {
    let builder = World::builder().postgres(|postgres| postgres.setting("wal_level", "replica"));
    let mut world = builder.without_table().start().await;
    let in_memory = async_nats::jetstream::stream::StorageType::Memory;
    world.nats.stop().await;
    let found = Diagnosis::of(&world.relay()).await;
    found.faults(&["missing_table", "nats_unavailable", "wal_level"]);

    world.nats.start_again().await;
    world
        .stream()
        .await
        .create(|config| config.storage = in_memory)
        .await;
    world.postgres.stop(Shutdown::Fast).await;
    let found = Diagnosis::of(&world.relay()).await;
    found.faults(&["memory_storage", "postgres_unavailable"]);
    let output = world.relay().output(&["doctor"]).await;
    output.assert_code(1).assert_says("skipped  table");
}

#[tokio::test]
async fn it_names_what_run_would_block_on() {
    let world = World::start().await;
    world.insert(3, 1).await;
    Diagnosis::of(&world.relay())
        .await
        .faults(&["existing_rows"]);

    let relay = world.relay().args(["--existing", "all"]).ready().await;
    world.assert_delivered(3).await;
    relay.terminate().await;
    let elsewhere = world.relay().args(["--stream", "OTHER"]);
    Diagnosis::of(&elsewhere)
        .await
        .faults(&["stranger", "subjects_not_covered"]);

    world.postgres.execute(DROP_SLOT).await;
    Diagnosis::of(&world.relay()).await.faults(&["gap"]);
    let blocked = world.relay().start();
    blocked.wait_unready("gap").await;
    Diagnosis::of(&world.relay()).await.faults(&["gap"]);
}

#[tokio::test]
async fn a_gap_that_the_relay_closes_unasked_is_a_warning() {
    let world = marked_world().await;
    crate::deliver_one(&world).await;
    world.postgres.execute(DROP_SLOT).await;
    Diagnosis::of(&world.relay())
        .await
        .faults(&[])
        .warns(&["gap"]);
}

const LOCKS: &str = "pg_locks WHERE locktype = 'advisory'";

/// The walsender of a relay that has exited takes a moment to go.
const DROP_SLOT: &str = "DO $$ BEGIN
    WHILE (SELECT bool_or(active) FROM pg_replication_slots) LOOP PERFORM pg_sleep(0.01); END LOOP;
    PERFORM pg_drop_replication_slot('outbox_relay'); END $$";
