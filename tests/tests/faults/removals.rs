//! Rows are deleted while the relay is behind, or has begun to close a gap.

use async_nats::jetstream::stream::{Config, DiscardPolicy};
use outbox_tests::Relay;

use crate::scene::{BATCH, Mode, Scene, assert_blocked};
use crate::slot::{DROP, check_drop_under};

in_modes!([marked, polled]: before_the_read_for_a_gap_is_resumed_they_block);

async fn purge(scene: &Scene) {
    scene.postgres.execute("DELETE FROM outbox").await;
}

async fn start_on_a_full_stream(scene: &Scene) -> Relay {
    let relay = scene.command.start();
    assert_blocked(&relay, "stream_full", "nats stream edit").await;
    relay
}

async fn make_room(scene: &Scene) {
    let unlimited = |stream: &mut Config| (stream.max_messages, stream.max_bytes) = (-1, -1);
    scene.stream().await.update(unlimited).await;
}

#[tokio::test]
async fn in_a_backlog_that_is_lost_with_the_slot_they_block() {
    let small = |stream: &mut Config| {
        stream.max_messages = BATCH as i64;
        stream.discard = DiscardPolicy::New;
    };
    let scene = Scene::in_world(Mode::Marked, Mode::Marked.world().start().await, small).await;
    scene.deliver_and_stop().await;
    scene.commit().await;
    purge(&scene).await;
    // It saves a checkpoint before it tries to publish.
    start_on_a_full_stream(&scene).await.kill();
    scene
        .wait_rows("pg_replication_slots WHERE active", 0)
        .await;
    scene.postgres.execute(DROP).await;
    make_room(&scene).await;
    scene.give_up_a_batch(&scene.command.start()).await;
}

#[tokio::test]
async fn once_the_relay_has_passed_them_they_do_not_block() {
    let scene = Scene::new(Mode::Marked).await;
    scene.deliver_and_stop().await;
    purge(&scene).await;
    scene.commit().await;
    let relay = scene.delivering().await;
    scene.commit().await;
    scene.wait_saved().await;
    check_drop_under(&relay, &scene).await;
}

/// Gives a relay that has gone on to a new slot, for a gap of one batch whose rows are gone.
async fn delete_while_the_slot_is_created(scene: &Scene) -> Relay {
    scene.deliver_and_stop().await;
    scene.commit().await;
    scene.postgres.execute(DROP).await;
    let open = scene.postgres.session().await;
    let begin = "BEGIN; SELECT pg_current_xact_id()";
    open.batch_execute(begin).await.unwrap();
    let relay = scene.command.start();
    relay.wait_log("waits for an open transaction").await;
    purge(scene).await;
    open.batch_execute("COMMIT").await.unwrap();
    relay
}

#[tokio::test]
async fn while_the_slot_for_a_gap_is_created_they_block() {
    let scene = Scene::new(Mode::Marked).await;
    let relay = delete_while_the_slot_is_created(&scene).await;
    scene.give_up_a_batch(&relay).await;
}

#[tokio::test]
async fn a_table_emptied_meanwhile_blocks_and_skip_ends_that() {
    let scene = Scene::new(Mode::Marked).await;
    let relay = delete_while_the_slot_is_created(&scene).await;
    assert_blocked(&relay, "gap", "slot is missing, and rows may").await;
    let skip = scene.command.output(&["recover", "--skip", "--yes"]).await;
    skip.assert_code(0);
    scene.assert_one_batch_lost(&relay).await;
}

async fn before_the_read_for_a_gap_is_resumed_they_block(mode: Mode) {
    let scene = Scene::new(mode).await;
    scene.deliver_and_stop().await;
    let stream = scene.stream().await;
    stream.delete().await;
    let full = |stream: &mut Config| {
        stream.max_bytes = 1;
        stream.discard = DiscardPolicy::New;
    };
    stream.create(full).await;
    start_on_a_full_stream(&scene).await.kill();
    purge(&scene).await;
    make_room(&scene).await;
    scene.give_up_a_batch(&scene.command.start()).await;
}

/// Such a purge leaves the table's oldest row newer than it was, and neither empties the table nor goes by marks.
#[tokio::test]
async fn a_purge_by_seq_that_runs_while_the_slot_is_lost_blocks() {
    let scene = Scene::new(Mode::Marked).await;
    let purge = "DELETE FROM outbox WHERE seq <= (SELECT max(seq) - 5 FROM outbox)";
    let relay = scene.delivering().await;
    scene.postgres.execute(purge).await;
    scene.commit().await;
    scene.wait_saved().await;
    relay.kill();
    scene
        .wait_rows("pg_replication_slots WHERE active", 0)
        .await;
    scene.postgres.execute(DROP).await;
    scene.insert(BATCH + 5, 3).await;
    scene.postgres.execute(purge).await;
    scene.give_up_a_batch(&scene.command.start()).await;
    let incident = scene.incident().await;
    assert_eq!(incident["may_have_lost_others"], true);
    assert_eq!(incident["needs_acknowledgement"], true);
}

#[tokio::test]
async fn after_recover_a_row_that_vanished_once_no_longer_blocks() {
    let scene = Scene::new(Mode::Marked).await;
    let relay = scene.delivering().await;
    let fleeting = scene.outbox.insert_one("gone", "1") + &scene.outbox.delete("gone");
    scene.postgres.execute(fleeting).await;
    scene.wait_saved().await;
    relay.terminate().await.assert_code(0);
    scene
        .wait_rows("pg_replication_slots WHERE active", 0)
        .await;
    scene.commit().await;
    scene.postgres.execute(DROP).await;
    let relay = scene.command.start();
    scene
        .recover_from(&relay, "gap", "deleted from the table")
        .await;
    scene.assert_whole(&relay).await;
    scene.wait_saved().await;
    check_drop_under(&relay, &scene).await;
}
