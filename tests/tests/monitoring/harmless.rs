//! Watching costs the database nothing that matters.

use outbox_tests::{Outbox, Shutdown, World};

use crate::{age, insert_poison, status_json, status_when, world_with};

async fn rows_read_by_status(world: &World, table: &str) -> (serde_json::Value, u64) {
    let before = world.tuples_read(table).await;
    let status = world.relay().output(&["status", "--json"]).await.json();
    (status, world.tuples_read(table).await - before)
}

#[tokio::test]
async fn a_large_table_is_never_scanned() {
    let world = world_with(Outbox::marked()).await;
    world.run_relay_once().await;
    world.insert(50_000, 10).await;
    let (status, read) = rows_read_by_status(&world, "outbox").await;
    assert_eq!((read, age(&status)), (0, None), "with no index");

    world
        .postgres
        .execute("CREATE INDEX ON outbox (seq) WHERE published_at IS NULL")
        .await;
    let (status, read) = rows_read_by_status(&world, "outbox").await;
    assert!((1..1_100).contains(&read), "{read}");
    assert!(age(&status) > Some(0.0));
    assert_eq!(status["unpublished_rows"]["capped"], true);
}

#[tokio::test]
async fn many_parked_events_are_counted_up_to_a_cap() {
    let world = World::start().await;
    let relay = world.relay().ready().await;
    insert_poison(&world, "a0").await;
    world.insert(1, 1).await;
    status_when(&relay, "a letter", |status| {
        status["dead_letters"]["parked_events"]["count"] == 1
    })
    .await;
    relay.terminate().await;
    let columns = "outbox, aggregate_id, key_digest, state, attempts, size_bytes, outbox_row";
    let copies = format!(
        "INSERT INTO outbox_relay_dead_letters (event_id, {columns}) SELECT n::text, {columns} \
         FROM outbox_relay_dead_letters, generate_series(1, 50000) n WHERE state = 'parked'; ANALYZE"
    );
    world.postgres.execute(copies).await;

    let (status, read) = rows_read_by_status(&world, "outbox_relay_dead_letters").await;
    assert!((1..11_000).contains(&read), "{read}");
    assert_eq!(status["dead_letters"]["parked_events"]["capped"], true);
    assert!(age(&status) > Some(0.0));
}

#[tokio::test]
async fn an_applications_lock_is_not_waited_for() {
    let world = world_with(Outbox::marked()).await;
    world.run_relay_once().await;
    let migration = world.postgres.session().await;
    migration.batch_execute("BEGIN; LOCK outbox").await.unwrap();
    let status = status_json(&world, 0).await;
    assert!(status["slot"]["lag_bytes"].is_u64());
    assert!(status["table"]["size_bytes"].is_null() && status["postgres_problem"].is_null());
}

#[tokio::test]
async fn a_watched_relay_lets_postgres_shut_down() {
    let mut world = World::start().await;
    let relay = world.relay().ready().await;
    status_when(&relay, "a sample", |status| status["slot"].is_object()).await;
    let watching = status_when(&relay, "Postgres to go", |status| status["slot"].is_null());
    let ((), status) = tokio::join!(world.postgres.stop(Shutdown::Smart), watching);
    assert_eq!(status["postgres_problem"]["reason"], "postgres_unavailable");
}
