//! NATS no longer has what it acknowledged.

use std::fs;
use std::path::PathBuf;

use outbox_tests::{Nats, Relay, eventually, stream_count};

use crate::scene::{BATCH, Mode, RETAIN, Scene, Snapshot, assert_blocked, assert_no_alarm};

in_modes!([marked, unmarked, polled]:
    the_stream_loses_acknowledged_writes,
    the_whole_store_goes_back_while_the_relay_is_down,
    the_last_block_is_cut_short,
    a_removed_message_is_no_loss,
    a_deleted_stream_blocks_until_it_is_back,
    recover_has_a_deleted_stream_created,
    nothing_overtakes_the_refill_of_a_new_stream,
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

/// The ledger names the events, so this needs no marks.
async fn assert_repaired(scene: &Scene, relay: &Relay) {
    let warning = format!("closing a gap from the table: {LOST_WRITES}");
    relay.wait_log(&warning).await;
    scene.assert_whole(relay).await;
    let incident = scene.incident().await;
    assert_eq!(incident["resent"]["count"], BATCH);
    assert_eq!(incident["needs_acknowledgement"], false);
}

/// The index still names the last sequence, so the stream looks as if those messages had been deleted.
async fn the_last_block_is_cut_short(mode: Mode) {
    let mut scene = Scene::new(mode).await;
    let relay = scene.delivering().await;
    let block = scene.nats.store_dir().join(STREAM_FILES).join("msgs/1.blk");
    scene.nats.restart().await;
    let length = fs::metadata(&block).unwrap().len();
    scene.commit().await;
    scene.wait_saved().await;
    scene.nats.stop().await;
    let file = fs::File::options().write(true).open(&block).unwrap();
    file.set_len(length).unwrap();
    scene.nats.start_again().await;
    assert_repaired(&scene, &relay).await;
}

async fn a_removed_message_is_no_loss(mode: Mode) {
    let mut scene = Scene::new(mode).await;
    let relay = scene.delivering().await;
    let stream = scene.nats.jetstream().await.get_stream("OUTBOX").await;
    assert!(stream.unwrap().delete_message(BATCH).await.unwrap());
    let noted = "outbox_relay_ledger WHERE facts->'last_message'->'server_run' = 'null'";
    eventually("the relay to note it", async || scene.rows(noted).await > 0).await;
    scene.nats.restart().await;
    scene.commit().await;
    scene.wait_saved().await;
    let audit = scene.audit().await;
    assert_eq!((audit.lost, audit.duplicated), (1, 0));
    assert_no_alarm(&relay);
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
    assert_repaired(&scene, &relay).await;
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
    assert_repaired(&scene, &relay).await;
}

async fn check_removal_of_lost_writes(removal: &str) {
    let mut scene = Scene::new(Mode::Marked).await;
    scene.command = scene.command.clone().args(RETAIN);
    let snapshot = deliver_around_a_snapshot(&mut scene).await;
    scene.postgres.execute(removal).await;
    go_back(&mut scene, snapshot).await;
    scene.give_up_a_batch(&scene.command.start()).await;
}

#[tokio::test]
async fn lost_writes_whose_rows_were_deleted_block_a_relay_that_cleans_up() {
    check_removal_of_lost_writes("DELETE FROM outbox").await;
}

#[tokio::test]
async fn lost_writes_whose_rows_were_truncated_block_a_relay_that_cleans_up() {
    check_removal_of_lost_writes("TRUNCATE outbox").await;
}

#[tokio::test]
async fn lost_writes_whose_rows_a_shorter_retention_took_block() {
    let mut scene = Scene::new(Mode::Marked).await;
    let snapshot = deliver_around_a_snapshot(&mut scene).await;
    let hasty = scene.command.clone().args(["--retain", "1s"]).ready().await;
    scene.publish_one_more().await;
    scene.wait_rows("outbox", 1).await;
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
    assert_repaired(&scene, &scene.command.start()).await;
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
async fn delete_the_stream(mode: Mode) -> (Scene, Relay) {
    let scene = Scene::new(mode).await;
    let relay = scene.delivering().await;
    scene.stream().await.delete().await;
    assert_blocked(&relay, "stream_missing", "Create it again").await;
    assert!(!scene.stream().await.exists().await);
    (scene, relay)
}

async fn a_deleted_stream_blocks_until_it_is_back(mode: Mode) {
    let (scene, relay) = delete_the_stream(mode).await;
    scene.stream().await.create(|_| {}).await;
    assert_repaired(&scene, &relay).await;
}

async fn recover_has_a_deleted_stream_created(mode: Mode) {
    let (scene, relay) = delete_the_stream(mode).await;
    assert_eq!(scene.recover().await["reason"], "stream_missing");
    scene.assert_whole(&relay).await;
}

async fn nothing_overtakes_the_refill_of_a_new_stream(mode: Mode) {
    let scene = Scene::new(mode).await;
    let relay = scene.delivering().await;
    // The relay finds the event waiting before it next looks at the stream.
    scene.wait_for_a_checkpoint().await;
    relay.freeze();
    scene.stream().await.delete().await;
    scene.stream().await.create(|_| {}).await;
    scene.insert_one("a1", "1").await;
    relay.thaw();
    assert_repaired(&scene, &relay).await;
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
    // A flag that was left in the settings after the first run counts for nothing.
    for flags in [&[][..], &["--existing", "all"], &["--existing", "unmarked"]] {
        let astray = scene
            .command
            .clone()
            .nats_url(&wrong.url())
            .args(flags)
            .start();
        assert_blocked(&astray, "earlier_run", "Check --nats-url").await;
        astray.terminate().await.assert_code(0);
    }
    assert_eq!(stream_count(&wrong.jetstream().await).await, Some(0));

    let relay = scene.command.start();
    scene.assert_whole(&relay).await;
    assert_no_alarm(&relay);
}
