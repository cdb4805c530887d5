//! A relay runs on a copy of the database, with the original's NATS.

use crate::scene::{Mode, Scene, assert_blocked, assert_no_alarm};

in_modes!([marked, unmarked, polled]: the_copy_blocks_and_the_original_notices_nothing);

async fn the_copy_blocks_and_the_original_notices_nothing(mode: Mode) {
    let scene = Scene::new(mode).await;
    let original = scene.delivering().await;
    let mut copy = scene.postgres.base_backup(&[]).await;
    copy.start_again().await;
    copy.execute(scene.outbox.insert(5, 1)).await;
    let staging = scene.command.clone().database_url(&copy.url());
    let relay = staging.start();
    assert_blocked(&relay, "copy", "a NATS of its own").await;
    staging
        .output(&["doctor"])
        .await
        .assert_code(1)
        .assert_says("a NATS of its own");
    let refusal = staging.output(&["recover", "--yes"]).await;
    refusal.assert_code(1).assert_says("stop that relay first");
    scene.assert_whole(&original).await;
    assert_no_alarm(&original);
    assert!(!original.logs().contains("replaced"));

    // It does not take the original's absence for its turn.
    original.terminate().await.assert_code(0);
    relay.terminate().await.assert_code(0);
    assert_blocked(&staging.start(), "copy", "a NATS of its own").await;
    scene.assert_whole(&scene.command.start()).await;
}
