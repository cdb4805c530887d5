//! NATS no longer has what it acknowledged.

use std::path::PathBuf;

use outbox_tests::{Nats, Relay, stream_count};

use crate::scene::{
    DELETIONS_COUNTED, Mode, RETAIN, Scene, Snapshot, assert_blocked, assert_no_alarm,
};

in_modes!([marked, unmarked, polled]:
    the_stream_loses_acknowledged_writes,
    the_whole_store_goes_back_while_the_relay_is_down,
    the_stream_is_deleted,
    wiped_under_a_running_relay,
    wiped_while_the_relay_is_down,
    the_wrong_nats,
);
in_modes!([marked, polled]: lost_writes_are_made_good_after_a_clean_up);

const LOST_WRITES: &str = "the stream has lost messages";
const NO_CHECKPOINT: &str = "this NATS has no checkpoint";
const STREAM_FILES: &str = "jetstream/$G/streams/OUTBOX";

async fn snapshot(scene: &mut Scene, files: PathBuf) -> Snapshot {
    scene.nats.stop().await;
    let snapshot = Snapshot::take(files);
    scene.nats.start_again().await;
    snapshot
}

/// As a power cut would, before the server's next sync.
async fn go_back(scene: &mut Scene, snapshot: Snapshot) {
    scene.nats.kill();
    snapshot.restore();
    scene.nats.start_again().await;
}

async fn the_stream_loses_acknowledged_writes(mode: Mode) {
    let mut scene = Scene::new(mode).await;
    let relay = scene.delivering().await;
    let files = scene.nats.store_dir().join(STREAM_FILES);
    let snapshot = snapshot(&mut scene, files).await;
    scene.commit().await;
    scene.wait_saved().await;
    go_back(&mut scene, snapshot).await;
    scene.commit().await;
    scene.close_gap(&relay, LOST_WRITES).await;
    scene.assert_whole(&relay).await;
}

/// Delivers two batches, and gives the stream as it was between them.
async fn deliver_around_a_snapshot(scene: &mut Scene) -> Snapshot {
    scene.deliver_and_stop().await;
    let files = scene.nats.store_dir().join(STREAM_FILES);
    let snapshot = snapshot(scene, files).await;
    scene.deliver_and_stop().await;
    snapshot
}

/// What `--retain` has deleted since is older than anything that the stream lost.
async fn lost_writes_are_made_good_after_a_clean_up(mode: Mode) {
    let mut scene = Scene::new(mode).await;
    let snapshot = deliver_around_a_snapshot(&mut scene).await;
    let relay = scene.sweeping().await;
    go_back(&mut scene, snapshot).await;
    scene.close_gap(&relay, LOST_WRITES).await;
    scene.assert_whole(&relay).await;
}

async fn check_removal_of_lost_writes(removal: &str, counted: &str) {
    let mut scene = Scene::new(Mode::Marked).await;
    scene.command = scene.command.clone().args(RETAIN);
    let snapshot = deliver_around_a_snapshot(&mut scene).await;
    scene.postgres.execute(removal).await;
    scene.wait_until(counted).await;
    go_back(&mut scene, snapshot).await;
    scene.give_up_a_batch(&scene.command.start()).await;
}

#[tokio::test]
async fn lost_writes_whose_rows_were_deleted_block_a_relay_that_cleans_up() {
    check_removal_of_lost_writes("DELETE FROM outbox", DELETIONS_COUNTED).await;
}

#[tokio::test]
async fn lost_writes_whose_rows_were_truncated_block_a_relay_that_cleans_up() {
    check_removal_of_lost_writes("TRUNCATE outbox", "SELECT true").await;
}

#[tokio::test]
async fn lost_writes_whose_rows_a_shorter_retention_took_block() {
    let mut scene = Scene::new(Mode::Marked).await;
    let snapshot = deliver_around_a_snapshot(&mut scene).await;
    let hasty = scene.command.clone().args(["--retain", "1s"]).ready().await;
    scene.wait_rows("outbox", 0).await;
    scene.wait_until(DELETIONS_COUNTED).await;
    hasty.terminate().await.assert_code(0);
    go_back(&mut scene, snapshot).await;
    scene.command = scene.command.clone().args(RETAIN);
    scene.give_up_a_batch(&scene.command.start()).await;
}

/// The checkpoint goes back with the stream, so only Postgres remembers more.
async fn the_whole_store_goes_back_while_the_relay_is_down(mode: Mode) {
    let mut scene = Scene::new(mode).await;
    scene.deliver_and_stop().await;
    let files = scene.nats.store_dir();
    let snapshot = snapshot(&mut scene, files).await;
    scene.deliver_and_stop().await;
    go_back(&mut scene, snapshot).await;
    scene.commit().await;
    let relay = scene.command.start();
    if mode != Mode::Polled {
        let cause = "the replication slot is ahead";
        scene.close_gap(&relay, cause).await;
    }
    scene.assert_whole(&relay).await;
}

async fn deleting_poller() -> (Scene, Relay) {
    let mut scene = Scene::new(Mode::Polled).await;
    scene.command = scene.command.clone().args(["--after-publish", "delete"]);
    let relay = scene.delivering().await;
    (scene, relay)
}

#[tokio::test]
async fn a_rollback_under_a_relay_that_deletes_is_ended_by_recover() {
    let (mut scene, relay) = deleting_poller().await;
    let files = scene.nats.store_dir();
    let snapshot = snapshot(&mut scene, files).await;
    scene.commit().await;
    scene.wait_saved().await;
    go_back(&mut scene, snapshot).await;
    scene.recover_from(&relay, "gap", LOST_WRITES).await;
    scene.assert_one_batch_lost(&relay).await;
}

#[tokio::test]
async fn a_wipe_under_a_relay_that_deletes_is_ended_by_recover() {
    let (mut scene, relay) = deleting_poller().await;
    scene.nats.wipe().await;
    scene
        .recover_from(&relay, "earlier_run", NO_CHECKPOINT)
        .await;
    scene.assert_one_batch_lost(&relay).await;
}

/// Nothing is being published, so the relay has to look by itself.
async fn the_stream_is_deleted(mode: Mode) {
    let scene = Scene::new(mode).await;
    let relay = scene.delivering().await;
    scene.stream().await.delete().await;
    scene.close_gap(&relay, LOST_WRITES).await;
    scene.assert_whole(&relay).await;
}

async fn wiped_under_a_running_relay(mode: Mode) {
    let mut scene = Scene::new(mode).await;
    let relay = scene.delivering().await;
    scene.nats.wipe().await;
    refill(&scene, &relay).await;
}

async fn wiped_while_the_relay_is_down(mode: Mode) {
    let mut scene = Scene::new(mode).await;
    scene.deliver_and_stop().await;
    scene.nats.wipe().await;
    refill(&scene, &scene.command.start()).await;
}

async fn refill(scene: &Scene, relay: &Relay) {
    scene.commit().await;
    scene
        .recover_from(relay, "earlier_run", NO_CHECKPOINT)
        .await;
    scene.assert_whole(relay).await;
}

async fn the_wrong_nats(mode: Mode) {
    let scene = Scene::new(mode).await;
    scene.deliver_and_stop().await;
    scene.commit().await;
    let wrong = Nats::start().await;
    let astray = scene.command.clone().nats_url(&wrong.url()).start();
    assert_blocked(&astray, "earlier_run", "Check --nats-url").await;
    astray.terminate().await.assert_code(0);
    assert_eq!(stream_count(&wrong.jetstream().await).await, Some(0));

    let relay = scene.command.start();
    scene.assert_whole(&relay).await;
    assert_no_alarm(&relay);
}
