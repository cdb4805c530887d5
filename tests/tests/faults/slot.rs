//! The slot is dropped, recreated, advanced or invalidated.

use outbox_tests::{Relay, eventually};

use crate::scene::{BATCH, DELETIONS_COUNTED, Mode, RETAIN, Scene};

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

async fn check_drop_under(relay: &Relay, scene: &Scene) {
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
async fn check_removal(damage: &str, removal: &str, counted: &str, flags: &[&str]) {
    let mut scene = Scene::new(Mode::Marked).await;
    scene.command = scene.command.clone().args(flags);
    scene.deliver_and_stop().await;
    scene.commit().await;
    scene.postgres.execute(damage).await;
    scene.postgres.execute(removal).await;
    scene.wait_until(counted).await;
    let relay = scene.command.start();
    let cause = "rows may have been deleted";
    scene.recover_from(&relay, "gap", cause).await;
    relay.wait_ready().await;
    scene.commit().await;
    scene.stream().await.wait_count(2 * BATCH).await;
    let audit = scene.audit().await;
    assert_eq!((audit.lost, audit.duplicated), (BATCH, 0));
}

#[tokio::test]
async fn rows_deleted_in_a_gap_block() {
    check_removal(DROP, "DELETE FROM outbox", DELETIONS_COUNTED, &[]).await;
}

#[tokio::test]
async fn rows_deleted_in_a_gap_block_also_a_relay_that_cleans_up() {
    check_removal(DROP, "DELETE FROM outbox", DELETIONS_COUNTED, &RETAIN).await;
}

#[tokio::test]
async fn rows_deleted_behind_an_advanced_slot_block_a_relay_that_cleans_up() {
    check_removal(ADVANCE, "DELETE FROM outbox", DELETIONS_COUNTED, &RETAIN).await;
}

#[tokio::test]
async fn rows_truncated_in_a_gap_block() {
    check_removal(DROP, "TRUNCATE outbox", "SELECT true", &[]).await;
}
