use outbox_tests::{Outbox, World, eventually};

use crate::{Diagnosis, marked_world};

#[tokio::test]
async fn every_missing_right_shows_at_once_and_its_sql_mends_it() {
    let world = marked_world().await;
    world.insert(3, 1).await;
    let set_up = "CREATE USER relay PASSWORD 'pw'; REVOKE TEMPORARY ON DATABASE postgres FROM PUBLIC;
                  REVOKE CREATE ON SCHEMA public FROM PUBLIC; ALTER TABLE outbox ENABLE ROW LEVEL SECURITY";
    world.postgres.execute(set_up).await;
    let relay = world
        .relay()
        .database_url(&world.postgres.url_as("relay", "pw"));
    // To create the ledger, replicate, read, mark, and create the publication.
    let found = Diagnosis::of(&relay).await;
    let found = found.faults(&[
        "ledger",
        "privilege",
        "privilege",
        "privilege",
        "privilege",
        "row_security",
    ]);
    let found = found.warns(&["privilege", "dead_letter_unwritable"]);
    found
        .follow(&world, &["ledger", "privilege", "row_security"])
        .await;

    Diagnosis::of(&relay).await.faults(&[]);
    let _running = relay.ready().await;
    world.assert_delivered(3).await;
}

#[tokio::test]
async fn a_weak_table_gets_warnings_whose_sql_ends_them() {
    let columns = "id bigserial, aggregate_type text, aggregate_id text, event_type text, payload jsonb, \
                   published_at timestamptz";
    let world = World::builder()
        .outbox(Outbox::with_columns(columns))
        .start()
        .await;
    let poller = world.relay().args(["--source", "poll"]);
    let found = Diagnosis::of(&poller).await.faults(&[]);
    let weaknesses = [
        "ids_not_unique",
        "integer_ids",
        "missing_index",
        "missing_index",
    ];
    assert_eq!(found.reasons("warning")[1..], weaknesses);
    found.follow(&world, &weaknesses).await;
    assert_eq!(
        Diagnosis::of(&poller).await.reasons("warning"),
        ["fsync_off"]
    );

    world.create(&Outbox::debezium().named("plain")).await;
    let plain = world.relay().args(["--table", "plain"]);
    let weaknesses = ["no_marks", "no_exact_order"];
    let found = Diagnosis::of(&plain).await.warns(&weaknesses);
    found.follow(&world, &weaknesses).await;
    let found = Diagnosis::of(&plain).await;
    assert_eq!(found.reasons("warning"), ["fsync_off", "wal_unbounded"]);
}

#[tokio::test]
async fn publications_that_miss_rows_or_forbid_marks() {
    let world = marked_world().await;
    world
        .postgres
        .execute("ALTER TABLE outbox SET UNLOGGED")
        .await;
    let found = Diagnosis::of(&world.relay()).await.faults(&["publication"]);
    found.follow(&world, &["publication"]).await;

    let theirs =
        "ALTER TABLE outbox DROP CONSTRAINT outbox_pkey; CREATE PUBLICATION theirs FOR ALL TABLES;
                  CREATE PUBLICATION outbox_relay WITH (publish = 'insert')";
    world.postgres.execute(theirs).await;
    let keeping = world.relay().args(["--after-publish", "keep"]);
    Diagnosis::of(&keeping).await.warns(&["replica_identity"]);
    let found = Diagnosis::of(&world.relay()).await;
    let faults = ["ledger", "publication", "replica_identity"];
    found.faults(&faults).follow(&world, &faults).await;
    Diagnosis::of(&world.relay()).await.faults(&[]);
}

#[tokio::test]
async fn slots_that_are_taken_idle_or_held_back() {
    let builder =
        World::builder().postgres(|postgres| postgres.setting("max_replication_slots", "1"));
    let world = builder.start().await;
    let physical = "SELECT pg_create_physical_replication_slot('standby', true)";
    world.postgres.execute(physical).await;
    let taken = world.relay().args(["--slot", "standby"]);
    Diagnosis::of(&taken).await.faults(&["foreign_slot"]);

    let open = world.postgres.session().await;
    let write = "BEGIN; SELECT pg_current_xact_id(), pg_sleep(1)";
    open.batch_execute(write).await.unwrap();
    let found = Diagnosis::of(&world.relay())
        .await
        .faults(&["no_free_slot"]);
    let found = found.warns(&["idle_slot", "failover", "long_transaction"]);
    found
        .follow(&world, &["idle_slot", "long_transaction"])
        .await;
    eventually("the transaction to end", async || open.is_closed()).await;
    Diagnosis::of(&world.relay()).await.faults(&[]);

    let stray = "SELECT pg_create_logical_replication_slot('outbox_relay', 'pgoutput')";
    world.postgres.execute(stray).await;
    Diagnosis::of(&world.relay())
        .await
        .faults(&["foreign_slot"]);
}

#[tokio::test]
async fn a_slot_on_its_way_to_invalidation() {
    let world = World::builder()
        .postgres(|postgres| postgres.setting("max_slot_wal_keep_size", "32MB"))
        .outbox(Outbox::marked())
        .start()
        .await;
    crate::deliver_one(&world).await;
    let use_segments = async |count| {
        for _ in 0..count {
            world.insert(1, 1).await;
            world.postgres.execute("SELECT pg_switch_wal()").await;
        }
    };
    use_segments(2).await;
    Diagnosis::of(&world.relay())
        .await
        .warns(&["slot_near_limit"]);
    use_segments(3).await;
    world.postgres.execute("CHECKPOINT").await;
    let found = Diagnosis::of(&world.relay()).await;
    found.faults(&[]).warns(&["slot_invalidated", "gap"]);
}

#[tokio::test]
async fn a_standby_that_postgres_waits_for_in_vain() {
    let world = World::builder()
        .postgres(|postgres| postgres.major(18))
        .start()
        .await;
    for sql in [
        "SELECT pg_create_physical_replication_slot('standby', true)",
        "ALTER SYSTEM SET synchronized_standby_slots = 'standby'",
        "ALTER SYSTEM SET idle_replication_slot_timeout = '1h'",
        "SELECT pg_reload_conf()",
    ] {
        world.postgres.execute(sql).await;
    }
    eventually("the new settings", async || {
        world
            .postgres
            .value::<String>("SHOW synchronized_standby_slots")
            .await
            == "standby"
    })
    .await;
    let found = Diagnosis::of(&world.relay()).await;
    found.faults(&["standby_absent"]).warns(&["slot_timeout"]);
}

#[tokio::test]
async fn a_slot_that_a_failover_would_lose() {
    let builder = World::builder().postgres(|postgres| postgres.major(18));
    let world = builder.start().await;
    for sql in [
        "CREATE PUBLICATION outbox_relay FOR TABLE outbox",
        "SELECT pg_create_logical_replication_slot('outbox_relay', 'pgoutput')",
        "SELECT pg_create_physical_replication_slot('standby')",
    ] {
        world.postgres.execute(sql).await;
    }
    let output = world.relay().output(&["doctor"]).await.assert_code(0);
    output.assert_says("warning failover: the slot is no failover slot");
}

#[tokio::test]
async fn each_source_has_its_own_risks() {
    let world = marked_world().await;
    let hasty = "ALTER DATABASE postgres SET synchronous_commit = off";
    world.postgres.execute(hasty).await;
    let poller = world.relay().args(["--source", "poll"]);
    Diagnosis::of(&poller).await.warns(&["asynchronous_commit"]);

    let with_messages = world.relay().args(["--message-prefix", "outbox"]);
    let found = Diagnosis::of(&with_messages).await;
    assert!(!found.reasons("warning").contains(&"asynchronous_commit"));
    found.warns(&["forgeable_messages"]);

    let create = "CREATE DATABASE bytes ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0";
    world.postgres.execute(create).await;
    let url = format!("{}?dbname=bytes", world.postgres.url());
    let found = Diagnosis::of(&world.relay().database_url(&url)).await;
    found.warns(&["sql_ascii"]);
}

#[tokio::test]
async fn a_dead_letter_table_that_the_role_may_not_use() {
    let world = World::builder().without_table().start().await;
    let migration = world.relay().output(&["init", "--print"]).await.stdout;
    let role =
        "CREATE USER relay REPLICATION PASSWORD 'pw'; GRANT SELECT, UPDATE ON outbox TO relay";
    world.postgres.execute(migration + role).await;
    world.grant_ledger("relay").await;
    let url = world.postgres.url_as("relay", "pw");
    let (relay, unwritable) = (world.relay().database_url(&url), ["dead_letter_unwritable"]);
    Diagnosis::of(&relay).await.faults(&unwritable);

    let reading = "GRANT SELECT ON outbox_relay_dead_letters TO relay";
    world.postgres.execute(reading).await;
    let found = Diagnosis::of(&relay).await.faults(&[]).warns(&unwritable);
    found.follow(&world, &unwritable).await;
    let found = Diagnosis::of(&relay).await;
    assert!(!found.reasons("warning").contains(&unwritable[0]));
}

#[tokio::test]
async fn restricting_messages_ends_one_warning_and_needs_a_grant_to_the_relay() {
    let world = World::builder().without_table().start().await;
    let migration = world.relay().output(&["init", "--print"]).await.stdout;
    let role = "CREATE USER relay REPLICATION PASSWORD 'pw'; GRANT ALL ON ALL TABLES IN SCHEMA public TO relay";
    world.postgres.execute(migration + role).await;
    world.postgres.execute(ONE_ROW).await;
    let relay = world
        .relay()
        .database_url(&world.postgres.url_as("relay", "pw"));
    let (relay, forgeable) = (
        relay.args(["--message-prefix", "shop"]),
        ["forgeable_messages"],
    );
    let found = Diagnosis::of(&relay).await.faults(&[]).warns(&forgeable);
    found.follow(&world, &forgeable).await;

    let found = Diagnosis::of(&relay).await.faults(&["privilege"]);
    assert!(!found.reasons("warning").contains(&forgeable[0]));
    found.follow(&world, &["privilege"]).await;
    Diagnosis::of(&relay).await.faults(&[]);
    let _running = relay.ready().await;
    world.messages(1).await;
}

const ONE_ROW: &str = "INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload)
                       VALUES ('order', '1', 'order.created', '{}')";
