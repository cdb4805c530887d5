//! What the first run fixed stays fixed: the columns' roles, the name, and who marks the rows.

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

async fn marked_rows_that_move_are_not_published_again(mode: Mode) {
    let world = mode.world().without_table().start().await;
    let create = "CREATE TABLE outbox (id bigserial PRIMARY KEY, aggregate_type text, aggregate_id text,
                      event_type text, payload jsonb, published_at timestamptz) PARTITION BY RANGE (id);
                  CREATE TABLE rest PARTITION OF outbox DEFAULT";
    world.postgres.execute(create).await;
    world.postgres.track("outbox").await;
    let scene = Scene::in_world(mode, world, |_| {}).await;
    let relay = scene.delivering().await;
    // Without triggers, so that the auditor does not count the rows twice.
    let move_rows = "SET session_replication_role = replica;
                     CREATE TEMPORARY TABLE moving AS TABLE rest; DELETE FROM rest;
                     CREATE TABLE first PARTITION OF outbox FOR VALUES FROM (1) TO (1000);
                     INSERT INTO outbox TABLE moving";
    scene.postgres.execute(move_rows).await;
    scene.assert_whole(&relay).await;
    assert_no_alarm(&relay);
}
