//! What the first run fixed stays fixed: the columns' roles, the name, and who marks the rows.

use outbox_tests::Nats;

use crate::scene::{BATCH, Mode, Scene, assert_blocked, assert_no_alarm};

in_modes!([marked, unmarked, polled]: a_new_event_id_column_is_not_the_id, a_renamed_database_keeps_the_name);
in_modes!([marked, polled]: marked_rows_that_move_are_not_published_again);

async fn a_new_event_id_column_is_not_the_id(mode: Mode) {
    let scene = Scene::new(mode).await;
    let relay = scene.delivering().await;
    let add = "ALTER TABLE outbox ADD event_id text DEFAULT 'the same'";
    scene.postgres.execute(add).await;
    scene.assert_whole(&relay).await;
    relay.terminate().await.assert_code(0);
    scene.assert_whole(&scene.command.start()).await;
}

async fn a_renamed_database_keeps_the_name(mode: Mode) {
    let mut scene = Scene::new(mode).await;
    scene.deliver_and_stop().await;
    let outside = scene.postgres.session_in("template1").await;
    let rename = async |from: &str, to: &str| {
        let sql = format!("ALTER DATABASE {from} RENAME TO {to}");
        outside.batch_execute(&sql).await.unwrap();
    };
    scene.commit().await;
    rename("postgres", "shop").await;
    let url = scene.postgres.url();
    let renamed = format!("{}/shop", url.rsplit_once('/').unwrap().0);
    scene.command = scene.command.clone().database_url(&renamed);
    assert!(scene.recover().await["reason"].is_null());
    let relay = scene.command.ready().await;
    scene.stream().await.wait_count(2 * BATCH).await;
    relay.terminate().await.assert_code(0);
    assert_no_alarm(&relay);
    // The auditor knows the database, and the events' source, by the first name.
    rename("shop", "postgres").await;
    scene.assert_delivered(2 * BATCH).await;
}

#[tokio::test]
async fn a_second_marker_is_told_to_keep() {
    let scene = Scene::new(Mode::Marked).await;
    scene.deliver_and_stop().await;
    let own = "--name second --slot second --stream SECOND --subject second.{aggregate_type} --existing all";
    let second = scene.command.clone().args(own.split(' '));
    for mode in ["mark", "delete"] {
        let refused = second.clone().args(["--after-publish", mode]).start();
        assert_blocked(&refused, "second_marker", "--after-publish keep").await;
    }
    assert_eq!(scene.rows("pg_replication_slots").await, 1);
    let _keeping = second.args(["--after-publish", "keep"]).ready().await;
    scene.assert_whole(&scene.command.start()).await;
    scene
        .nats
        .stream("SECOND")
        .await
        .wait_count(2 * BATCH)
        .await;
}

#[tokio::test]
async fn recover_takes_no_ledger_from_a_running_relay() {
    let scene = Scene::new(Mode::Marked).await;
    let relay = scene.delivering().await;
    let nats = Nats::start().await;
    let own = ["--slot", "second", "--after-publish", "keep"];
    let second = scene.command.clone().nats_url(&nats.url()).args(own);
    let refusal = second.output(&["recover", "--yes"]).await;
    refusal.assert_code(1).assert_says("its own --name");
    scene.assert_whole(&relay).await;
    assert_no_alarm(&relay);
}

/// Without triggers, so that the auditor does not count the rows twice.
const MOVE_ROWS: &str = "SET session_replication_role = replica;
    CREATE TEMPORARY TABLE moving AS TABLE rest; DELETE FROM rest;
    CREATE TABLE first PARTITION OF outbox FOR VALUES FROM (0) TO (1000);
    INSERT INTO outbox SELECT * FROM moving ORDER BY id";

async fn partitioned_scene(mode: Mode) -> Scene {
    let world = mode.world().without_table().start().await;
    let create = "CREATE TABLE outbox (id bigserial, aggregate_type text, aggregate_id text,
                      event_type text, payload jsonb, published_at timestamptz) PARTITION BY RANGE (id);
                  CREATE TABLE rest PARTITION OF outbox DEFAULT";
    world.postgres.execute(create).await;
    world.postgres.track("outbox").await;
    Scene::in_world(mode, world, |_| {}).await
}

async fn marked_rows_that_move_are_not_published_again(mode: Mode) {
    let scene = partitioned_scene(mode).await;
    let relay = scene.delivering().await;
    scene.postgres.execute(MOVE_ROWS).await;
    scene.assert_whole(&relay).await;
    assert_no_alarm(&relay);
}

/// Nothing shows that the first row went out, so it does now.
#[tokio::test]
async fn one_moved_row_of_a_predecessor_casts_no_doubt_on_the_rest() {
    let mut scene = partitioned_scene(Mode::Marked).await;
    let old_row = "INSERT INTO outbox VALUES (0, 'order', 'old', 'x', '0', '2001-01-01')";
    scene.postgres.execute(old_row).await;
    scene.command = scene.command.clone().args(["--existing", "unmarked"]);
    let relay = scene.delivering().await;
    scene.postgres.execute(MOVE_ROWS).await;
    scene.assert_whole(&relay).await;
    assert_no_alarm(&relay);
}

#[tokio::test]
async fn two_rows_with_one_id_do_not_stall_a_repair() {
    let scene = partitioned_scene(Mode::Marked).await;
    scene.deliver_and_stop().await;
    let twin = "SET session_replication_role = replica; INSERT INTO outbox SELECT * FROM outbox WHERE id = 5";
    scene.postgres.execute(twin).await;
    scene.stream().await.delete().await;
    scene.stream().await.create(|_| {}).await;
    scene.assert_whole(&scene.command.start()).await;
}
