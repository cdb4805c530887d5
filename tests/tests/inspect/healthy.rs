//! `verify` raises no false alarm.

use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::stream::RetentionPolicy;
use futures_util::StreamExt;
use outbox_tests::{Outbox, Publishing, Workload, World, eventually};

use crate::support::*;

async fn is_clean_under_load(outbox: Outbox, flags: &[&str], delete_rows: bool) {
    let world = World::builder()
        .outbox(outbox)
        .publishing(Publishing::Waves);
    let world = world.start().await;
    let stream = world.stream().await;
    stream.create(|config| config.max_messages = 150).await;
    let relay = world.relay().args(flags);
    let _running = relay.ready().await;
    let writers = world.write(Workload {
        delete_rows,
        ..Workload::default()
    });
    stream.wait_count(150).await;
    for _ in 0..3 {
        let found = report(&relay, &["verify"], 0).await;
        assert!(found["messages"].as_u64() > Some(0), "{found:#}");
    }
    writers.stop().await;
}

#[tokio::test]
async fn debeziums_table_is_clean_while_it_is_written_and_ages_out() {
    is_clean_under_load(Outbox::debezium(), &[], false).await;
}

#[tokio::test]
async fn a_polled_table_is_clean_while_it_is_written_and_ages_out() {
    is_clean_under_load(Outbox::event_id(), &["--source", "poll"], false).await;
}

#[tokio::test]
async fn rows_that_the_application_deletes_are_no_phantoms() {
    is_clean_under_load(Outbox::debezium(), &[], true).await;
}

#[tokio::test]
async fn rows_that_the_relay_deletes_are_no_phantoms() {
    is_clean_under_load(Outbox::marked(), &["--after-publish", "delete"], false).await;
}

#[tokio::test]
async fn parked_and_discarded_rows_are_not_lost_to_a_role_that_only_reads() {
    let world = world_with(Outbox::marked()).await;
    let _running = world.relay().args(["--source", "poll"]).ready().await;
    world.insert(4, 2).await;
    park_three(&world).await;
    let grant = "CREATE ROLE reader LOGIN PASSWORD 'pw'; \
                 GRANT SELECT ON outbox, outbox_relay_dead_letters, outbox_relay_ledger TO reader";
    world.postgres.execute(grant).await;
    let reader = world
        .relay()
        .database_url(&world.postgres.url_as("reader", "pw"));
    let found = report(&reader, &["verify"], 0).await;
    assert_counts(&found, &[("in_stream", 4), ("parked", 3)]);

    let discard = "UPDATE outbox_relay_dead_letters SET state = 'discard' WHERE state = 'dead'";
    world.postgres.execute(discard).await;
    wait_letters(&world, "parked", 0).await;
    let found = report(&reader, &["verify"], 0).await;
    assert_counts(&found, &[("in_stream", 6), ("discarded", 1)]);
}

#[tokio::test]
async fn rows_before_the_first_run_and_other_outboxes_are_no_fault() {
    let world = World::start().await;
    let other = Outbox::marked().named("other");
    world.create(&other).await;
    world.insert(7, 2).await;
    world
        .postgres
        .execute(other.insert(5, 2) + "UPDATE other SET published_at = now()")
        .await;
    let first = world.relay().args(["--existing", "none"]);
    let second = [
        "--table",
        "other",
        "--source",
        "poll",
        "--existing",
        "unmarked",
    ];
    let second = world.relay().args(second);
    let _running = (first.ready().await, second.ready().await);
    world.insert(3, 2).await;
    world.postgres.execute(other.insert(4, 2)).await;
    world.stream().await.wait_count(7).await;
    let found = report(&first, &["verify"], 0).await;
    assert_counts(
        &found,
        &[("before_first_run", 7), ("in_stream", 3), ("messages", 3)],
    );
    let found = report(&second, &["verify"], 0).await;
    assert_counts(
        &found,
        &[("before_first_run", 5), ("in_stream", 4), ("messages", 4)],
    );
    let timeless = first.output(&["verify", "--since", "1h"]).await;
    timeless
        .assert_code(1)
        .assert_says("needs a created_at or published_at column");
}

#[tokio::test]
async fn a_low_seq_that_commits_late_is_not_reordered() {
    let world = world_with(Outbox::marked()).await;
    let _running = world.relay().args(["--source", "poll"]).ready().await;
    commit_low_seq_late(&world).await;
    let found = report(&world.relay(), &["verify"], 0).await;
    assert_counts(&found, &[("reordered", 0), ("order_unproven", 1)]);
}

#[tokio::test]
async fn a_low_id_that_commits_after_a_table_read_is_not_reordered_without_marks() {
    let world = world_with(Outbox::integer_ids()).await;
    let insert = |id| format!("INSERT INTO outbox VALUES ({id}, 'order', 'a', 'made', '{{}}')");
    world.postgres.execute(insert(2)).await;
    let _running = world.relay().args(["--existing", "all"]).ready().await;
    world.stream().await.wait_count(1).await;
    world.postgres.execute(insert(1)).await;
    world.assert_delivered(2).await;
    let found = report(&world.relay(), &["verify"], 0).await;
    assert_counts(&found, &[("reordered", 0), ("order_unproven", 1)]);
}

#[tokio::test]
async fn what_a_work_queue_has_handed_out_is_not_lost() {
    let world = world_with(Outbox::marked()).await;
    let stream = world.stream().await;
    stream
        .create(|config| config.retention = RetentionPolicy::WorkQueue)
        .await;
    let _running = world.relay().ready().await;
    world.insert(6, 2).await;
    wait_marked(&world).await;
    let jetstream = world.nats.jetstream().await;
    let worker = jetstream.create_consumer_on_stream(pull::Config::default(), "OUTBOX");
    let mut work = worker.await.unwrap().messages().await.unwrap().skip(2);
    work.next()
        .await
        .unwrap()
        .unwrap()
        .double_ack()
        .await
        .unwrap();
    eventually("a consumed message", async || stream.count().await == 5).await;
    let found = report(&world.relay(), &["verify"], 0).await;
    assert_counts(&found, &[("aged_out", 1), ("in_stream", 5)]);
}

#[tokio::test]
async fn more_rows_than_are_sorted_in_memory_are_compared() {
    let world = world_with(Outbox::marked()).await;
    world.postgres.execute("DROP TRIGGER audit ON outbox").await;
    world.insert(40_000, 1000).await;
    let _running = world.relay().ready().await;
    world.stream().await.wait_count(40_000).await;
    wait_marked(&world).await;
    assert_counts(
        &report(&world.relay(), &["verify"], 0).await,
        &[("in_stream", 40_000)],
    );
}
