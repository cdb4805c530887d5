//! Rows are deleted while the relay is behind, or has begun to close a gap.

use async_nats::jetstream::stream::{Config, DiscardPolicy};
use outbox_tests::Relay;

use crate::scene::{BATCH, DELETIONS_COUNTED, Mode, Scene, assert_blocked};
use crate::slot::{DROP, check_drop_under};

in_modes!([marked, polled]: before_the_read_for_a_gap_is_resumed_they_block);

const ALL: &str = "true";
const WAITING: &str = "published_at IS NULL";

async fn delete(scene: &Scene, condition: &str) {
    let delete = format!("DELETE FROM outbox WHERE {condition}");
    scene.postgres.execute(delete).await;
    scene.wait_until(DELETIONS_COUNTED).await;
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
    delete(&scene, WAITING).await;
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
    delete(&scene, ALL).await;
    scene.commit().await;
    let relay = scene.delivering().await;
    scene.commit().await;
    scene.wait_saved().await;
    check_drop_under(&relay, &scene).await;
}

/// Gives a relay that has gone on to a new slot, for a gap of one batch whose rows are gone.
async fn delete_while_the_slot_is_created(scene: &Scene, condition: &str) -> Relay {
    scene.deliver_and_stop().await;
    scene.commit().await;
    scene.postgres.execute(DROP).await;
    let open = scene.postgres.session().await;
    let begin = "BEGIN; SELECT pg_current_xact_id()";
    open.batch_execute(begin).await.unwrap();
    let relay = scene.command.start();
    relay.wait_log("waits for an open transaction").await;
    delete(scene, condition).await;
    open.batch_execute("COMMIT").await.unwrap();
    relay
}

#[tokio::test]
async fn while_the_slot_for_a_gap_is_created_they_block() {
    let scene = Scene::new(Mode::Marked).await;
    let relay = delete_while_the_slot_is_created(&scene, WAITING).await;
    scene.give_up_a_batch(&relay).await;
}

#[tokio::test]
async fn a_table_emptied_meanwhile_blocks_and_skip_ends_that() {
    let scene = Scene::new(Mode::Marked).await;
    let relay = delete_while_the_slot_is_created(&scene, ALL).await;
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
    delete(&scene, ALL).await;
    make_room(&scene).await;
    scene.give_up_a_batch(&scene.command.start()).await;
}
