//! The database hands out integer ids that were published before.

use std::collections::HashSet;

use outbox_tests::{Outbox, Relay, eventually};

use crate::failover::go_back_to_a_copy;
use crate::scene::{BATCH, Mode, Scene, assert_blocked, assert_no_alarm, marked_with_integer_ids};

in_modes!([marked, polled]: a_base_backup_becomes_the_database, an_older_dump_is_restored, the_identity_restarts);
in_modes!([marked, unmarked, polled]:
    the_sequence_goes_back_among_forgotten_ids,
    the_identity_restarts_after_a_teardown,
    a_late_commit_is_no_reuse,
);

const NEW_EVENTS: u64 = 5 * BATCH;

async fn scene_in(mode: Mode) -> Scene {
    let outbox = match mode {
        Mode::Unmarked => Outbox::integer_ids(),
        _ => marked_with_integer_ids(),
    };
    let world = mode.world().outbox(outbox).start().await;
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
    let refusal = scene.command.output(&["recover", "--yes"]).await;
    let refusal = refusal.assert_code(1).assert_says("setval").text();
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
    assert_eq!(
        messages.len() as u64,
        held + NEW_EVENTS,
        "an old event went out under a new id"
    );
}

async fn a_base_backup_becomes_the_database(mode: Mode) {
    let mut scene = scene_in(mode).await;
    let (relay, _proxy) = go_back_to_a_copy(&mut scene, false).await;
    // A sequence is logged 32 values ahead, which is more than this test's lost batch.
    let rewind = "SELECT setval('outbox_id_seq', max(id)) FROM outbox";
    scene.postgres.execute(rewind).await;
    assert_blocked(&relay, "reused_ids", "outbox-relay recover").await;
    let skip = scene.command.output(&["recover", "--yes", "--skip"]).await;
    skip.assert_code(1)
        .assert_says("would hand out ids up to 60 again");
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

/// Rollbacks leave a hole after every id, which is more than the ledger remembers one by one.
async fn publish_odd_ids(scene: &Scene) {
    let skip_one = "SELECT nextval('outbox_id_seq');";
    let event = scene.outbox.insert_one("old", "0") + skip_one;
    scene.postgres.execute(event.repeat(45)).await;
    scene.wait_saved().await;
}

async fn the_sequence_goes_back_among_forgotten_ids(mode: Mode) {
    let scene = scene_in(mode).await;
    let relay = scene.command.ready().await;
    publish_odd_ids(&scene).await;
    let rewind = "DELETE FROM outbox WHERE id > 20; SELECT setval('outbox_id_seq', 20)";
    scene.postgres.execute(rewind).await;
    write_new_events(&scene).await;
    assert_blocked(&relay, "reused_ids", "event id 21 ").await;
    assert_blocked_until_renumbered(&scene, &relay).await;
}

async fn a_late_commit_is_no_reuse(mode: Mode) {
    let scene = scene_in(mode).await;
    let relay = scene.command.ready().await;
    publish_odd_ids(&scene).await;
    let late = scene.postgres.session().await;
    let begin = format!("BEGIN; {}", scene.outbox.insert_one("late", "1"));
    late.batch_execute(&begin).await.unwrap();
    publish_odd_ids(&scene).await;
    late.batch_execute("COMMIT").await.unwrap();
    scene.assert_whole(&relay).await;
    assert_no_alarm(&relay);
}

async fn the_identity_restarts_after_a_teardown(mode: Mode) {
    let scene = scene_in(mode).await;
    scene.deliver_and_stop().await;
    scene
        .command
        .output(&["teardown", "--yes"])
        .await
        .assert_code(0);
    scene
        .postgres
        .execute("TRUNCATE outbox RESTART IDENTITY")
        .await;
    let relay = scene.command.ready().await;
    write_new_events(&scene).await;
    assert_blocked_until_renumbered(&scene, &relay).await;
}

#[tokio::test]
async fn published_rows_keep_their_ids_where_no_mark_shows_them() {
    let scene = scene_in(Mode::Unmarked).await;
    let relay = scene.command.ready().await;
    scene.insert(2 * NEW_EVENTS, 3).await;
    scene.wait_saved().await;
    let rewind = format!(
        "DELETE FROM outbox WHERE id <= {NEW_EVENTS}; ALTER SEQUENCE outbox_id_seq RESTART"
    );
    scene.postgres.execute(rewind).await;
    write_new_events(&scene).await;
    assert_blocked_until_renumbered(&scene, &relay).await;
}

#[tokio::test]
async fn a_database_from_before_the_ledger_sends_nothing_under_two_ids() {
    let scene = scene_in(Mode::Marked).await;
    scene.deliver_and_stop().await;
    let go_back = "DROP TABLE outbox_relay_ledger; DELETE FROM outbox WHERE id > 10;
                   SELECT setval('outbox_id_seq', 10)";
    scene.postgres.execute(go_back).await;
    write_new_events(&scene).await;
    assert_blocked_until_renumbered(&scene, &scene.command.start()).await;
    assert_eq!(scene.incident().await["needs_acknowledgement"], true);
}

#[tokio::test]
async fn a_row_that_only_lost_its_mark_is_not_simply_renumbered() {
    let scene = scene_in(Mode::Marked).await;
    scene.deliver_and_stop().await;
    let set_mark = |to| format!("UPDATE outbox SET published_at = {to} WHERE id = 2");
    scene.postgres.execute(set_mark("NULL")).await;
    scene.postgres.execute(crate::slot::DROP).await;
    let relay = scene.command.start();
    relay.wait_unready("outbox-relay recover").await;
    let refusal = scene.command.output(&["recover", "--yes"]).await;
    refusal
        .assert_code(1)
        .assert_says("set its published_at again");
    scene.postgres.execute(set_mark("now()")).await;
    scene.recover().await;
    scene.assert_whole(&relay).await;
}

#[tokio::test]
async fn recover_leaves_the_slot_to_a_healthy_relay() {
    let scene = scene_in(Mode::Marked).await;
    let _relay = scene.delivering().await;
    for _ in 0..5 {
        assert!(scene.recover().await["reason"].is_null());
    }
}

#[tokio::test]
async fn doctors_way_to_uuids_keeps_the_old_ids() {
    let mut scene = scene_in(Mode::Marked).await;
    scene.deliver_and_stop().await;
    let advice = scene.command.output(&["doctor"]).await.text();
    let sql = advice.split('`').find(|part| part.contains("ADD event_id"));
    scene.postgres.execute(sql.unwrap()).await;
    scene.postgres.track("outbox").await;
    scene.command = scene.command.clone().args(["--id-column", "event_id"]);
    scene.assert_whole(&scene.command.start()).await;
    scene.command.output(&["verify"]).await.assert_code(0);
}
