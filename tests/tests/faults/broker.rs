//! NATS no longer has what it acknowledged.

use std::path::PathBuf;

use outbox_tests::{Nats, Relay, stream_count};

use crate::scene::{BATCH, Mode, Scene, Snapshot, assert_blocked, assert_no_alarm};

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

/// What `--retain` has deleted since is older than anything that the stream lost.
async fn lost_writes_are_made_good_after_a_clean_up(mode: Mode) {
    let mut scene = Scene::new(mode).await;
    scene.deliver_and_stop().await;
    let files = scene.nats.store_dir().join(STREAM_FILES);
    let snapshot = snapshot(&mut scene, files).await;
    scene.deliver_and_stop().await;
    let relay = scene.sweeping().await;
    go_back(&mut scene, snapshot).await;
    scene.close_gap(&relay, LOST_WRITES).await;
    scene.assert_whole(&relay).await;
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

/// One batch is gone for good, and the next gets through.
async fn assert_goes_on(scene: &Scene, relay: &Relay) {
    relay.wait_ready().await;
    scene.commit().await;
    scene.wait_saved().await;
    let audit = scene.audit().await;
    assert_eq!((audit.lost, audit.duplicated), (BATCH, 0));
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
    assert_goes_on(&scene, &relay).await;
}

#[tokio::test]
async fn a_wipe_under_a_relay_that_deletes_is_ended_by_recover() {
    let (mut scene, relay) = deleting_poller().await;
    scene.nats.wipe().await;
    scene
        .recover_from(&relay, "earlier_run", NO_CHECKPOINT)
        .await;
    assert_goes_on(&scene, &relay).await;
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
