//! `--retain`.

use std::time::Duration;

use outbox_tests::{World, from_both_sources, holds_for};

use crate::{UNMARKED, marked_world, world_with};

from_both_sources!(only_rows_that_are_old_and_marked_are_deleted);

async fn only_rows_that_are_old_and_marked_are_deleted(source: [&str; 2]) {
    let world = marked_world().await;
    let command = world.relay().args(source);
    let relay = command.ready().await;
    for (batch, total) in [(20, 20), (10, 30)] {
        world.insert(batch, 3).await;
        world.assert_marked_and_delivered(total).await;
    }
    let age = "UPDATE outbox SET published_at = now() - interval '8 days' WHERE seq <= 20;
               UPDATE outbox SET created_at = now() - interval '9 days'";
    world.postgres.execute(age).await;
    let all_there = async || world.rows("outbox").await == 30;
    holds_for(
        Duration::from_millis(1500),
        "clean-up is off by default",
        all_there,
    )
    .await;
    relay.terminate().await.assert_code(0);

    let application = world.postgres.session().await;
    let lock = "BEGIN; SELECT FROM outbox WHERE seq = 1 FOR SHARE";
    application.batch_execute(lock).await.unwrap();
    let relay = command.args(["--retain", "7d"]).ready().await;
    relay.wait_log("deleted 19 rows").await;
    assert_eq!(world.rows("outbox WHERE seq = 1 OR seq > 20").await, 11);
}

#[tokio::test]
async fn rows_that_were_never_published_stay() {
    let world = marked_world().await;
    world.insert(10, 1).await;
    world
        .postgres
        .execute("UPDATE outbox SET created_at = '2001-01-01'")
        .await;
    let _relay = world
        .relay()
        .args(["--existing", "none", "--retain", "1s"])
        .ready()
        .await;
    world.insert(10, 1).await;
    world.publish_one_more().await;
    world.wait_rows("outbox", 11).await;
    assert_eq!(world.rows(&format!("{UNMARKED} AND seq <= 10")).await, 10);
    assert_eq!(world.stream().await.count().await, 11);
}

#[tokio::test]
async fn partitions_that_share_row_addresses_are_told_apart() {
    let world: World = world_with(
        "CREATE TABLE outbox (id bigserial PRIMARY KEY, aggregate_type text, aggregate_id text,
             event_type text, payload jsonb, published_at timestamptz(0)) PARTITION BY RANGE (id);
         CREATE TABLE passed_over PARTITION OF outbox FOR VALUES FROM (1) TO (101);
         CREATE TABLE published PARTITION OF outbox DEFAULT",
    )
    .await;
    world.insert(100, 1).await;
    let _relay = world
        .relay()
        .args(["--existing", "none", "--retain", "1s"])
        .ready()
        .await;
    world.insert(40, 1).await;
    world.publish_one_more().await;
    world.wait_rows("published", 1).await;
    assert_eq!(world.rows("passed_over").await, 100);
}
