//! The slot is dropped, recreated, advanced or invalidated.

use outbox_tests::{Relay, eventually};

use crate::scene::{BATCH, Mode, RETAIN, Scene};

in_modes!([marked, unmarked]: dropped, recreated, advanced_by_hand, invalidated, dropped_under_a_running_relay);

pub const DROP: &str = "SELECT pg_drop_replication_slot('outbox_relay')";
const ADVANCE: &str = "SELECT pg_replication_slot_advance('outbox_relay', pg_current_wal_lsn())";

/// Events are committed before and after the damage, while no relay runs.
async fn check(mode: Mode, cause: &str, damage: impl AsyncFnOnce(&Scene)) {
    let scene = Scene::new(mode).await;
    scene.deliver_and_stop().await;
    scene.commit().await;
    damage(&scene).await;
    scene.commit().await;
    let relay = scene.command.start();
    scene.close_gap(&relay, cause).await;
    scene.assert_whole(&relay).await;
}

async fn dropped(mode: Mode) {
    check(mode, "the replication slot is missing", async |scene| {
        scene.postgres.execute(DROP).await;
    })
    .await;
}

async fn recreated(mode: Mode) {
    check(mode, "the replication slot is ahead", async |scene| {
        scene.postgres.execute(DROP).await;
        let create = "SELECT pg_create_logical_replication_slot('outbox_relay', 'pgoutput')";
        scene.postgres.execute(create).await;
    })
    .await;
}

async fn advanced_by_hand(mode: Mode) {
    check(mode, "the replication slot is ahead", async |scene| {
        scene.postgres.execute(ADVANCE).await;
    })
    .await;
}

async fn invalidated(mode: Mode) {
    check(
        mode,
        "the replication slot was invalidated",
        async |scene| {
            let postgres = &scene.postgres;
            let limit = "ALTER SYSTEM SET max_slot_wal_keep_size = '32MB'";
            postgres.execute(limit).await;
            postgres.execute("SELECT pg_reload_conf()").await;
            eventually("the slot to be lost", async || {
                postgres.execute("SELECT pg_switch_wal(); CHECKPOINT").await;
                let lost = "SELECT wal_status = 'lost' FROM pg_replication_slots";
                postgres.value(lost).await
            })
            .await;
        },
    )
    .await;
}

async fn dropped_under_a_running_relay(mode: Mode) {
    let scene = Scene::new(mode).await;
    check_drop_under(&scene.delivering().await, &scene).await;
}

#[tokio::test]
async fn rows_that_the_relay_itself_deleted_do_not_block() {
    let mut scene = Scene::new(Mode::Marked).await;
    scene.deliver_and_stop().await;
    let relay = scene.sweeping().await;
    check_drop_under(&relay, &scene).await;
}

pub async fn check_drop_under(relay: &Relay, scene: &Scene) {
    relay.freeze();
    let evict = "SELECT pg_terminate_backend(active_pid, 60000) FROM pg_replication_slots";
    scene.postgres.execute(evict).await;
    scene.commit().await;
    scene.postgres.execute(DROP).await;
    relay.thaw();
    let cause = "the replication slot is missing";
    scene.close_gap(relay, cause).await;
    scene.assert_whole(relay).await;
}

/// Marks prove nothing about rows that are gone.
async fn check_removal(damage: &str, removal: &str, flags: &[&str]) {
    let mut scene = Scene::new(Mode::Marked).await;
    scene.command = scene.command.clone().args(flags);
    scene.deliver_and_stop().await;
    open_gap(&scene, damage, removal).await;
    scene.give_up_a_batch(&scene.command.start()).await;
}

#[tokio::test]
async fn rows_deleted_in_a_gap_block() {
    check_removal(DROP, "DELETE FROM outbox", &[]).await;
}

#[tokio::test]
async fn rows_deleted_in_a_gap_block_also_a_relay_that_cleans_up() {
    check_removal(DROP, "DELETE FROM outbox", &RETAIN).await;
}

#[tokio::test]
async fn rows_deleted_behind_an_advanced_slot_block_a_relay_that_cleans_up() {
    check_removal(ADVANCE, "DELETE FROM outbox", &RETAIN).await;
}

#[tokio::test]
async fn rows_truncated_in_a_gap_block() {
    check_removal(DROP, "TRUNCATE outbox", &[]).await;
}

#[tokio::test]
async fn a_crash_does_not_hide_deleted_rows() {
    let mut scene = Scene::new(Mode::Marked).await;
    scene.deliver_and_stop().await;
    open_gap(&scene, DROP, "DELETE FROM outbox").await;
    scene.postgres.crash();
    scene.postgres.start_again().await;
    scene.give_up_a_batch(&scene.command.start()).await;
}

#[tokio::test]
async fn a_crash_after_a_clean_up_does_not_block() {
    let mut scene = Scene::new(Mode::Marked).await;
    scene.deliver_and_stop().await;
    let relay = scene.sweeping().await;
    relay.terminate().await.assert_code(0);
    scene.postgres.crash();
    scene.postgres.start_again().await;
    scene.commit().await;
    scene.postgres.execute(DROP).await;
    let relay = scene.command.start();
    scene
        .close_gap(&relay, "the replication slot is missing")
        .await;
    scene.assert_whole(&relay).await;
}

async fn open_gap(scene: &Scene, damage: &str, removal: &str) {
    scene.commit().await;
    scene.postgres.execute(damage).await;
    scene.postgres.execute(removal).await;
}

async fn check_partition_removal(removal: &str) {
    let world = Mode::Marked.world().without_table().start().await;
    let create = format!(
        "CREATE TABLE outbox (id bigserial PRIMARY KEY, aggregate_type text, aggregate_id text,
             event_type text, payload jsonb, published_at timestamptz) PARTITION BY RANGE (id);
         CREATE TABLE early PARTITION OF outbox FOR VALUES FROM (1) TO ({});
         CREATE TABLE late PARTITION OF outbox DEFAULT",
        2 * BATCH + 1
    );
    world.postgres.execute(create).await;
    world.postgres.track("outbox").await;
    let scene = Scene::in_world(Mode::Marked, world, |_| {}).await;
    scene.deliver_and_stop().await;
    open_gap(&scene, DROP, removal).await;
    scene.give_up_a_batch(&scene.command.start()).await;
}

#[tokio::test]
async fn a_partition_dropped_in_a_gap_blocks() {
    check_partition_removal("DROP TABLE early").await;
}

#[tokio::test]
async fn a_partition_detached_in_a_gap_blocks() {
    check_partition_removal("ALTER TABLE outbox DETACH PARTITION early").await;
}
