//! `--after-publish`: only after the ack, and never in the application's way.

use std::time::Duration;

use outbox_tests::{Outbox, POLL, WAL, Workload, World, from_both_sources, holds_for};

use crate::{UNMARKED, marked_world, world_with};

from_both_sources!(
    nothing_is_marked_before_its_ack,
    a_locked_row_is_marked_later_and_sent_once,
    a_locked_table_delays_only_the_marks,
    delete_mode_empties_the_table_around_a_locked_row,
    a_role_that_may_not_hand_off_is_given_the_grant,
    a_partitioned_table_is_marked,
    marks_in_whole_seconds_survive_kills,
);

async fn nothing_is_marked_before_its_ack(source: [&str; 2]) {
    let world = World::builder().outbox(Outbox::marked()).start().await;
    let stream = world.stream().await;
    stream
        .create(|stream| {
            stream.max_messages = 5;
            stream.discard = async_nats::jetstream::stream::DiscardPolicy::New;
        })
        .await;
    let relay = world.relay().args(source).ready().await;
    world.insert(20, 1).await;
    relay.wait_unready("stream_full").await;
    assert_eq!(world.rows(&format!("{UNMARKED} AND seq > 5")).await, 15);

    stream.update(|stream| stream.max_messages = -1).await;
    world.assert_marked_and_delivered(20).await;
}

#[tokio::test]
async fn keep_leaves_rows_alone_and_mark_needs_its_column() {
    let world = marked_world().await;
    let relay = world
        .relay()
        .args(["--after-publish", "keep"])
        .ready()
        .await;
    world.insert(10, 2).await;
    world.assert_delivered(10).await;
    relay.terminate().await.assert_code(0);
    assert_eq!(world.rows(UNMARKED).await, 10);

    world
        .postgres
        .execute("ALTER TABLE outbox DROP published_at")
        .await;
    for flags in [["--after-publish", "mark"], POLL, ["--retain", "1h"]] {
        let relay = world.relay().args(flags).start();
        relay.wait_unready("needs a published_at column").await;
    }
    let relay = world
        .relay()
        .args(POLL)
        .args(["--after-publish", "keep"])
        .start();
    relay
        .wait_unready("Use --after-publish mark or delete")
        .await;
}

async fn a_locked_row_is_marked_later_and_sent_once(source: [&str; 2]) {
    let world = marked_world().await;
    let command = world.relay().args(source);
    command.ready().await.terminate().await.assert_code(0);
    world.insert(10, 1).await;
    let application = world.postgres.session().await;
    let lock = "BEGIN; SELECT FROM outbox WHERE seq = 3 FOR UPDATE";
    application.batch_execute(lock).await.unwrap();

    let relay = command.ready().await;
    world.wait_rows(UNMARKED, 1).await;
    world.kill_and_forget(relay).await;
    let _relay = command.ready().await;
    world.insert(10, 1).await;
    world.wait_rows(UNMARKED, 1).await;

    application.batch_execute("COMMIT").await.unwrap();
    world.assert_marked_and_delivered(20).await;
}

async fn a_locked_table_delays_only_the_marks(source: [&str; 2]) {
    let world = marked_world().await;
    let command = world.relay().args(source);
    // A publication cannot be created under the lock. A poller's first run meets it.
    if source == WAL {
        world.run_relay_once().await;
    }
    world.insert(50, 5).await;
    let application = world.postgres.session().await;
    application
        .batch_execute("BEGIN; LOCK outbox IN SHARE MODE")
        .await
        .unwrap();

    let relay = command.ready().await;
    world.assert_delivered(50).await;
    relay.terminate().await.assert_code(0);
    assert_eq!(world.rows(UNMARKED).await, 50);

    let _relay = command.ready().await;
    application.batch_execute("COMMIT").await.unwrap();
    world.wait_rows(UNMARKED, 0).await;
    world.assert_delivered(50).await;
}

#[tokio::test]
async fn delivery_pauses_when_a_lock_holds_too_many_marks() {
    let world = marked_world().await;
    world.run_relay_once().await;
    world.insert(10_000, 50).await;
    let application = world.postgres.session().await;
    let lock = "BEGIN; LOCK outbox IN SHARE MODE";
    application.batch_execute(lock).await.unwrap();
    let relay = world.relay().start();
    relay.wait_log("marks_held").await;

    application.batch_execute("COMMIT").await.unwrap();
    world.assert_marked_and_delivered(10_000).await;
}

#[tokio::test]
async fn many_marks_go_in_statements_of_a_bounded_size() {
    let world = world_with(
        "CREATE TABLE outbox (id bigserial PRIMARY KEY, aggregate_type text, aggregate_id text,
             event_type text, payload jsonb, published_at timestamptz);
         CREATE TABLE statements (marks bigint);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN INSERT INTO statements SELECT count(*) FROM marked; RETURN NULL; END';
         CREATE TRIGGER note AFTER UPDATE ON outbox REFERENCING NEW TABLE AS marked
             FOR EACH STATEMENT EXECUTE FUNCTION note()",
    )
    .await;
    world.run_relay_once().await;
    world.insert(10_000, 50).await;
    // Under the lock the marks pile up, so that all are due at once.
    let application = world.postgres.session().await;
    let lock = "BEGIN; LOCK outbox IN SHARE MODE";
    application.batch_execute(lock).await.unwrap();
    let _relay = world.relay().ready().await;
    world.postgres.wait_confirmed().await;
    application.batch_execute("COMMIT").await.unwrap();

    world.assert_marked_and_delivered(10_000).await;
    let largest = "SELECT max(marks) FROM statements";
    assert_eq!(world.postgres.value::<i64>(largest).await, 4096);
    let distinct = "(SELECT DISTINCT published_at FROM outbox) marks";
    assert_eq!(world.rows(distinct).await, 10_000);
}

#[tokio::test]
async fn a_row_that_is_not_yet_visible_is_marked_when_it_is() {
    let world = World::builder()
        .outbox(Outbox::marked())
        .postgres(|server| {
            let server = server.setting("synchronous_standby_names", "absent");
            server.setting("synchronous_commit", "local")
        })
        .start()
        .await;
    let _relay = world.relay().ready().await;
    let application = world.postgres.session().await;
    let insert = format!("SET synchronous_commit = on; {}", world.outbox.insert(3, 1));
    let commit = tokio::spawn(async move { application.batch_execute(&insert).await });
    world.stream().await.wait_count(3).await;
    world.postgres.wait_confirmed().await;
    assert_eq!(
        world.rows("outbox").await,
        0,
        "the commit waits for the standby"
    );

    let release =
        "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    world.postgres.execute(release).await;
    commit.await.unwrap().unwrap();
    world.assert_marked_and_delivered(3).await;
}

#[tokio::test]
async fn rows_that_the_application_deletes_hold_nothing_up() {
    let world = marked_world().await;
    let _relay = world.relay().ready().await;
    let writers = world.write(Workload {
        delete_rows: true,
        ..Workload::default()
    });
    world.stream().await.wait_count(100).await;
    writers.stop().await;
    world.insert(5, 1).await;
    world.assert_marked_and_delivered(100).await;
    world.postgres.wait_confirmed().await;
}

async fn delete_mode_empties_the_table_around_a_locked_row(source: [&str; 2]) {
    let world = World::without_deduplication(Outbox::integer_ids()).await;
    let command = world
        .relay()
        .args(source)
        .args(["--after-publish", "delete"]);
    command.ready().await.terminate().await.assert_code(0);
    world.insert(100, 3).await;
    let application = world.postgres.session().await;
    let lock = "BEGIN; SELECT FROM outbox WHERE id = 7 FOR KEY SHARE";
    application.batch_execute(lock).await.unwrap();

    let relay = command.ready().await;
    world.wait_rows("outbox", 1).await;
    let writers = world.write(Workload::default());
    world.stream().await.wait_count(150).await;
    world.kill_and_forget(relay).await;
    let _relay = command.ready().await;
    writers.stop().await;
    application.batch_execute("COMMIT").await.unwrap();
    world.wait_rows("outbox", 0).await;
    world.assert_delivered(150).await;
}

async fn a_role_that_may_not_hand_off_is_given_the_grant(source: [&str; 2]) {
    let world = marked_world().await;
    let replication = if source == WAL { "REPLICATION" } else { "" };
    world
        .postgres
        .execute(format!(
            "CREATE ROLE relay LOGIN {replication} PASSWORD 'secret'; GRANT SELECT ON outbox TO relay;
             CREATE PUBLICATION outbox_relay FOR TABLE outbox"
        ))
        .await;
    world.grant_ledger("relay").await;
    world.insert(5, 1).await;
    let url = world.postgres.url_as("relay", "secret");
    for (mode, grant) in [
        (
            "mark",
            r#"GRANT UPDATE ("published_at") ON "public"."outbox" TO relay;"#,
        ),
        ("delete", r#"GRANT DELETE ON "public"."outbox" TO relay;"#),
    ] {
        let command = world.relay().database_url(&url).args(source);
        let relay = command.args(["--after-publish", mode]).start();
        relay.wait_unready(grant).await;
        world.postgres.execute(grant).await;
        relay.wait_ready().await;
        world.insert(5, 1).await;
        world.assert_marked_and_delivered(10).await;
        relay.terminate().await.assert_code(0);
    }
}

async fn a_partitioned_table_is_marked(source: [&str; 2]) {
    let world = world_with(
        "CREATE TABLE outbox (id bigserial PRIMARY KEY, aggregate_type text, aggregate_id text,
             event_type text, payload jsonb, published_at timestamptz) PARTITION BY HASH (id);
         CREATE TABLE even PARTITION OF outbox FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE odd PARTITION OF outbox FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         CREATE INDEX ON outbox (id) WHERE published_at IS NULL",
    )
    .await;
    world.insert(100, 3).await;
    let relay = world.relay().args(source).ready().await;
    world.insert(100, 3).await;
    world.assert_marked_and_delivered(200).await;
    assert!(
        !relay.logs().contains("scans the table"),
        "{}",
        relay.logs()
    );
}

#[tokio::test]
async fn a_table_partitioned_by_its_mark_can_only_be_polled() {
    let world = world_with(
        "CREATE TABLE outbox (id bigserial, aggregate_type text, aggregate_id text,
             event_type text, payload jsonb, published_at timestamptz) PARTITION BY LIST (published_at);
         CREATE TABLE waiting PARTITION OF outbox FOR VALUES IN (NULL);
         CREATE TABLE sent PARTITION OF outbox DEFAULT",
    )
    .await;
    // The ledger, too, would take a moved row for a new one.
    world.insert(20, 3).await;
    world.postgres.execute("DROP TRIGGER audit ON outbox").await;
    world
        .relay()
        .start()
        .wait_unready("partitioned by its mark")
        .await;

    let relay = world.relay().args(POLL).ready().await;
    world.assert_marked_and_delivered(20).await;
    relay
        .wait_log(r#"CREATE INDEX ON "public"."outbox" ("id");"#)
        .await;
}

async fn marks_in_whole_seconds_survive_kills(source: [&str; 2]) {
    let world = World::without_deduplication(Outbox::with_columns(
        "id bigserial PRIMARY KEY, aggregate_type text, aggregate_id text, event_type text,
         payload jsonb, published_at timestamp(0)",
    ))
    .await;
    let command = world.relay().args(source);
    let writers = world.write(Workload::default());
    for _ in 0..4 {
        let relay = world.start_publishing(&command).await;
        relay.wait_ready().await;
        world.kill_and_forget(relay).await;
    }
    writers.stop().await;
    let _relay = command.ready().await;
    world.assert_marked_and_delivered(20).await;
    let (stream, committed) = (world.stream().await, world.postgres.committed().await);
    let no_copies = async || stream.count().await == committed;
    holds_for(Duration::from_millis(300), "no second copy", no_copies).await;
}
