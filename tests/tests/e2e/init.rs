//! `outbox-relay init`.

use outbox_tests::{Outbox, Process, World};

async fn empty_world() -> World {
    World::builder()
        .outbox(Outbox::marked())
        .without_table()
        .start()
        .await
}

/// The outbox's columns and indexes, and every publication and slot.
async fn objects(world: &World) -> Vec<String> {
    let sql = "
        SELECT concat_ws(' ', 'column', column_name, data_type, is_nullable)
            FROM information_schema.columns WHERE table_name = 'outbox'
        UNION ALL SELECT indexdef FROM pg_indexes WHERE tablename = 'outbox'
        UNION ALL SELECT concat_ws(' ', 'publication', pubname, tablename) FROM pg_publication_tables
        UNION ALL SELECT concat_ws(' ', 'slot', slot_name, plugin) FROM pg_replication_slots
        ORDER BY 1";
    world.postgres.column(sql).await
}

async fn assert_recommended_table(world: &World) {
    let objects = objects(world).await.join("\n");
    for expected in [
        "column seq ",
        "column aggregate_type ",
        "column schema_version ",
        "column headers ",
        "column created_at ",
        "column published_at ",
        "WHERE (published_at IS NULL)",
        "publication outbox_relay outbox",
    ] {
        assert!(objects.contains(expected), "no {expected:?} in:\n{objects}");
    }
}

#[tokio::test]
async fn init_creates_everything_and_twice_is_harmless() {
    let world = empty_world().await;
    world.relay().output(&["init"]).await.assert_code(0);
    assert_recommended_table(&world).await;
    let before = objects(&world).await;
    assert!(before.contains(&"slot outbox_relay pgoutput".to_owned()));
    assert!(world.stream().await.exists().await);

    world.postgres.track("outbox").await;
    world.insert(10, 2).await;
    world.relay().output(&["init"]).await.assert_code(0);
    assert_eq!(objects(&world).await, before);

    let _relay = world.relay().ready().await;
    world.relay().output(&["init"]).await.assert_code(0);
    world.insert(10, 2).await;
    world.assert_delivered(20).await;
}

#[tokio::test]
async fn init_leaves_an_existing_table_as_it_is() {
    let world = World::start().await;
    let before = objects(&world).await;
    world.relay().output(&["init"]).await.assert_code(0);
    let mut after = objects(&world).await;
    after.retain(|object| !object.starts_with("slot") && !object.starts_with("publication"));
    assert_eq!(after, before);

    world.insert(10, 2).await;
    let _relay = world.relay().ready().await;
    world.assert_delivered(10).await;
}

#[tokio::test]
async fn print_gives_a_migration_and_changes_nothing() {
    let world = empty_world().await;
    let sql = world
        .relay()
        .output(&["init", "--print"])
        .await
        .assert_code(0)
        .stdout;
    assert_eq!(objects(&world).await, [""; 0]);
    assert!(!world.stream().await.exists().await);

    world.postgres.write_file("migration.sql", sql);
    let mut psql = world.postgres.command("psql");
    psql.args(["--set=ON_ERROR_STOP=1", "--file"]);
    psql.arg(world.postgres.data_dir().join("migration.sql"));
    Process::spawn("psql", psql)
        .wait_exit()
        .await
        .assert_code(0);
    assert_recommended_table(&world).await;

    world.postgres.track("outbox").await;
    world.insert(10, 2).await;
    let _relay = world.relay().ready().await;
    world.assert_delivered(10).await;
}
