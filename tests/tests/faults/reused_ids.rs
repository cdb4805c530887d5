//! The database hands out integer ids that were published before.

use std::collections::HashSet;

use outbox_tests::{Relay, eventually};

use crate::failover::go_back_to_a_copy;
use crate::scene::{BATCH, Mode, Scene, assert_blocked, marked_with_integer_ids};

in_modes!([marked, polled]: a_base_backup_becomes_the_database, an_older_dump_is_restored, the_identity_restarts);

const NEW_EVENTS: u64 = 5 * BATCH;

async fn scene_in(mode: Mode) -> Scene {
    let world = mode.world().outbox(marked_with_integer_ids()).start().await;
    Scene::in_world(mode, world, |_| {}).await
}

/// Their ids run past every id that was published, so the sequence by itself looks harmless afterwards.
async fn write_new_events(scene: &Scene) {
    let insert = scene
        .outbox
        .insert_series(NEW_EVENTS, "'new'", "to_jsonb(n)");
    scene.postgres.execute(insert).await;
}

/// `recover` refuses until its SQL has been run, and then every new event arrives once and in order.
async fn assert_blocked_until_renumbered(scene: &Scene, relay: &Relay) {
    relay.wait_unready("outbox-relay recover").await;
    let stream = scene.stream().await;
    let held = stream.count().await;
    let mut refusal = String::new();
    for words in [&["recover", "--yes", "--skip"][..], &["recover", "--yes"]] {
        let output = scene.command.output(words).await.assert_code(1);
        refusal = output.assert_says("setval").text();
    }
    relay.wait_unready("blocked").await;
    assert_eq!(stream.count().await, held);
    let remedy = refusal.split('`').find(|part| part.contains("setval"));
    scene.postgres.execute(remedy.unwrap()).await;
    scene.recover().await;

    let new_bodies = async || {
        let messages = stream.messages().await;
        let new = messages
            .iter()
            .filter(|message| message.header("Outbox-Key") == Some("new"));
        Vec::from_iter(new.map(|message| message.text().parse::<u64>().unwrap()))
    };
    eventually("the new events", async || {
        new_bodies().await.contains(&NEW_EVENTS)
    })
    .await;
    scene.wait_saved().await;
    assert_eq!(new_bodies().await, Vec::from_iter(1..=NEW_EVENTS));
    let messages = stream.messages().await;
    let ids = HashSet::<_>::from_iter(messages.iter().map(|message| message.header("Outbox-Id")));
    assert_eq!(ids.len(), messages.len());
}

async fn a_base_backup_becomes_the_database(mode: Mode) {
    let mut scene = scene_in(mode).await;
    let (relay, _proxy) = go_back_to_a_copy(&mut scene, false).await;
    // A sequence is logged 32 values ahead, which is more than this test's lost batch.
    let rewind = "SELECT setval('outbox_id_seq', max(id)) FROM outbox";
    scene.postgres.execute(rewind).await;
    assert_blocked(&relay, "reused_ids", "outbox-relay recover").await;
    write_new_events(&scene).await;
    let past_the_old_position = "CREATE TABLE later (); SELECT pg_switch_wal(); DROP TABLE later";
    scene.postgres.execute(past_the_old_position).await;
    relay.terminate().await.assert_code(0);
    assert_blocked_until_renumbered(&scene, &scene.command.start()).await;
}

async fn an_older_dump_is_restored(mode: Mode) {
    let scene = scene_in(mode).await;
    scene.deliver_and_stop().await;
    let (directory, url) = (scene.postgres.data_dir(), scene.postgres.url());
    let dump = directory.join("dump");
    let run = |program: &str, flags: &[&str]| {
        let mut command = scene.postgres.command(program);
        let output = command
            .args(["-d", &url])
            .args(flags)
            .arg(&dump)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    run("pg_dump", &["--format=custom", "--file"]);
    scene.deliver_and_stop().await;
    scene.deliver_and_stop().await;
    run("pg_restore", &["--clean"]);
    write_new_events(&scene).await;
    assert_blocked_until_renumbered(&scene, &scene.command.start()).await;
}

async fn the_identity_restarts(mode: Mode) {
    let scene = scene_in(mode).await;
    let relay = scene.delivering().await;
    scene
        .postgres
        .execute("TRUNCATE outbox RESTART IDENTITY")
        .await;
    write_new_events(&scene).await;
    assert_blocked(&relay, "reused_ids", "outbox-relay recover").await;
    assert_blocked_until_renumbered(&scene, &relay).await;
}
