//! The WAL stops carrying what the relay needs.

use std::time::Duration;

use outbox_tests::{Relay, Workload, holds_for};

use crate::scene::{BATCH, Mode, Scene, assert_blocked};
use crate::slot::DROP;

in_modes!([marked, unmarked]: dropped, the_table_leaves, inserts_are_left_out, a_hole_that_was_mended_unseen);
in_modes!([marked, unmarked, polled]: a_needed_column_is_dropped_and_mapped_again);

const BROKEN: &str = "the publication did not cover the table";
const LEAVE: &str = "ALTER PUBLICATION outbox_relay DROP TABLE outbox";

/// Commits a batch, which the slot must not pass while the relay says `words`.
async fn assert_holds_back(scene: &Scene, relay: &Relay, reason: &str, words: &str) {
    let before = scene.postgres.wal_position().await;
    scene.commit().await;
    assert_blocked(relay, reason, words).await;
    if scene.mode != Mode::Polled {
        let held_back = async || scene.postgres.confirmed_position().await <= before;
        let what = "the slot is before the hole";
        holds_for(Duration::from_secs(1), what, held_back).await;
    }
}

/// The block is mended with the very statement that it names.
async fn check(mode: Mode, damage: &str, words: &str) {
    let scene = Scene::new(mode).await;
    let relay = scene.delivering().await;
    scene.postgres.execute(damage).await;
    assert_holds_back(&scene, &relay, "publication", words).await;
    let said = relay.wait_unready(words).await;
    let remedy = said.split('`').nth(1).expect("a statement");
    scene.postgres.execute(remedy).await;
    scene.close_gap(&relay, BROKEN).await;
    scene.assert_whole(&relay).await;
}

async fn dropped(mode: Mode) {
    let damage = "DROP PUBLICATION outbox_relay";
    check(mode, damage, "CREATE PUBLICATION").await;
}

async fn the_table_leaves(mode: Mode) {
    check(mode, LEAVE, "ADD TABLE").await;
}

async fn inserts_are_left_out(mode: Mode) {
    let damage = "ALTER PUBLICATION outbox_relay SET (publish = 'truncate')";
    check(mode, damage, "does not publish inserts").await;
}

async fn a_hole_that_was_mended_unseen(mode: Mode) {
    let scene = Scene::new(mode).await;
    scene.deliver_and_stop().await;
    scene.postgres.execute(LEAVE).await;
    scene.commit().await;
    let mend = "ALTER PUBLICATION outbox_relay ADD TABLE outbox";
    scene.postgres.execute(mend).await;
    scene.commit().await;
    let relay = scene.command.start();
    scene.close_gap(&relay, BROKEN).await;
    scene.assert_whole(&relay).await;
}

#[tokio::test]
async fn order_holds_across_holes_under_load() {
    let scene = Scene::new(Mode::Marked).await;
    let relay = scene.delivering().await;
    let (writers, stream) = (scene.write(Workload::default()), scene.stream().await);
    for _ in 0..3 {
        stream.wait_count(stream.count().await + 10 * BATCH).await;
        scene.postgres.execute(LEAVE).await;
        let before = scene.postgres.committed().await;
        scene
            .wait_until(&format!("SELECT count(*) > {before} + 20 FROM outbox"))
            .await;
        scene
            .postgres
            .execute("ALTER PUBLICATION outbox_relay ADD TABLE outbox")
            .await;
        stream.wait_count(scene.postgres.committed().await).await;
    }
    writers.stop().await;
    scene.assert_whole(&relay).await;
}

async fn a_needed_column_is_dropped_and_mapped_again(mode: Mode) {
    let scene = Scene::new(mode).await;
    let relay = scene.delivering().await;
    let replace = "ALTER TABLE outbox ADD body jsonb DEFAULT '7', DROP payload";
    scene.postgres.execute(replace).await;
    let insert = scene.outbox.insert_one("a0", "7");
    let insert = insert.replace("payload", "body");
    scene.postgres.execute(&insert).await;
    assert_blocked(&relay, "missing_column", "payload").await;
    assert_blocked(&relay, "missing_column", "--payload-column").await;
    relay.terminate().await.assert_code(0);

    let mapped = scene.command.clone().args(["--payload-column", "body"]);
    let _relay = mapped.ready().await;
    scene.postgres.execute(&insert).await;
    scene.assert_delivered(2).await;
    assert_eq!(scene.messages(2).await.last().unwrap().text(), "7");
}

/// The WAL keeps such a row as it was written, so only the table can supply it.
#[tokio::test]
async fn rows_written_without_the_column_come_from_the_table() {
    let scene = Scene::new(Mode::Marked).await;
    scene.deliver_and_stop().await;
    let hole = "ALTER TABLE outbox DROP payload;
        INSERT INTO outbox (aggregate_type, aggregate_id, event_type) VALUES ('order', 'a0', 'x');
        ALTER TABLE outbox ADD payload jsonb DEFAULT '7'";
    scene.postgres.execute(hole).await;
    let relay = scene.command.start();
    assert_blocked(&relay, "missing_column", "payload").await;
    relay.terminate().await.assert_code(0);
    scene
        .wait_until("SELECT NOT active FROM pg_replication_slots")
        .await;
    scene.postgres.execute(DROP).await;
    scene.assert_whole(&scene.command.start()).await;
}
