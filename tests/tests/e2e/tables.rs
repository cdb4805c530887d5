//! The tables and publications that users have, and what happens to them over time.

use outbox_tests::{Outbox, Stored, World};

#[tokio::test]
async fn debeziums_table_needs_no_settings() {
    let world = World::start().await;
    let _relay = world.relay().ready().await;
    world.insert_one("42", r#"{"total":7}"#).await;

    let message = &world.messages(1).await[0];
    let id: String = world.postgres.value("SELECT id::text FROM outbox").await;
    assert_eq!(message.subject, "outbox.event.order");
    assert_eq!(message.text(), r#"{"total": 7}"#);
    assert_eq!(message.header("Nats-Msg-Id"), Some(&*id));
    assert_eq!(message.header("Outbox-Id"), Some(&*id));
    assert_eq!(
        message.header("Outbox-Source"),
        Some("postgres.public.outbox")
    );
    assert_eq!(message.header("Outbox-Key"), Some("42"));
    assert_eq!(message.header("Outbox-Type"), Some("order.created"));
    let time = message.header("Outbox-Time").unwrap();
    let recent = format!("SELECT '{time}' BETWEEN pg_postmaster_start_time() AND now()");
    assert!(world.postgres.value::<bool>(recent).await, "{time}");
}

#[tokio::test]
async fn the_event_id_table_needs_no_settings() {
    let world = World::builder().outbox(Outbox::event_id()).start().await;
    let _relay = world.relay().ready().await;
    world.insert_one("42", "[1]").await;

    let message = &world.messages(1).await[0];
    let id: String = world
        .postgres
        .value("SELECT event_id::text FROM outbox")
        .await;
    assert_eq!(message.subject, "outbox.event.order.created");
    assert_eq!(message.text(), "[1]");
    assert_eq!(message.header("Nats-Msg-Id"), Some(&*id));
    assert_eq!(message.header("Outbox-Key"), Some("42"));
}

#[tokio::test]
async fn a_table_may_have_a_qualified_and_quoted_name() {
    let world = World::builder().without_table().start().await;
    let outbox = Outbox::debezium().named(r#""Sales Dept"."Out""box""#);
    world
        .postgres
        .execute(r#"CREATE SCHEMA "Sales Dept""#)
        .await;
    world.create(&outbox).await;
    let _relay = world
        .relay()
        .args(["--table", outbox.table()])
        .ready()
        .await;

    world.postgres.execute(outbox.insert(5, 2)).await;
    world.assert_delivered(5).await;
}

#[tokio::test]
async fn a_partitioned_outbox_gains_and_loses_partitions() {
    let world = World::builder()
        .outbox(Outbox::integer_ids())
        .without_table()
        .start()
        .await;
    let postgres = &world.postgres;
    postgres
        .execute(
            "CREATE TABLE outbox (id bigserial, aggregate_type text, aggregate_id text,
                 event_type text, payload jsonb) PARTITION BY RANGE (id);
             CREATE TABLE first PARTITION OF outbox FOR VALUES FROM (1) TO (11);
             CREATE TABLE second (payload jsonb, event_type text, aggregate_id text,
                 aggregate_type text, id bigint NOT NULL);
             ALTER TABLE outbox ATTACH PARTITION second FOR VALUES FROM (11) TO (21);",
        )
        .await;
    postgres.track("outbox").await;
    let _relay = world.relay().ready().await;
    world.insert(20, 3).await;
    world.assert_delivered(20).await;

    postgres
        .execute("CREATE TABLE third PARTITION OF outbox DEFAULT; DROP TABLE first")
        .await;
    postgres
        .execute(format!(
            "{} {}",
            world.outbox.insert(5, 3),
            world.outbox.insert(5, 1)
        ))
        .await;
    world.assert_delivered(30).await;
    assert_eq!(
        world.messages(30).await[14].json()["n"],
        15,
        "columns in another order"
    );
}

#[tokio::test]
async fn columns_change_while_events_wait_in_the_wal() {
    let outbox = Outbox::with_columns(
        "legacy int, id serial PRIMARY KEY, aggregate_type text, aggregate_id text,
         event_type text, payload jsonb",
    );
    let world = World::builder().outbox(outbox).start().await;
    world.run_relay_once().await;
    world.insert_one("7", "[1,1]").await;
    for (change, payload) in [
        ("ADD COLUMN schema_version int DEFAULT 3", "[2,2]"),
        ("DROP COLUMN legacy", "[3,3]"),
        ("ALTER payload TYPE text, ALTER id TYPE bigint", "[4,4]"),
        (
            "ALTER payload TYPE bytea USING payload::bytea, DROP schema_version",
            "five",
        ),
        ("ALTER aggregate_id TYPE int USING aggregate_id::int", "six"),
    ] {
        // An event on either side of the change, in one transaction. The ledger's trigger needs
        // new plans for the new types.
        let other = world.outbox.insert_one("8", "0");
        let event = world.outbox.insert_one("7", payload);
        world
            .postgres
            .execute(format!(
                "{other} ALTER TABLE outbox {change}; DISCARD PLANS; {event}"
            ))
            .await;
    }

    let _relay = world.relay().ready().await;
    world.assert_delivered(11).await;
    let messages = world.messages(11).await;
    let seen: Vec<_> = messages
        .iter()
        .filter(|message| message.header("Outbox-Key") == Some("7"))
        .map(|message| message.text())
        .collect();
    let expected = ["[1, 1]", "[2, 2]", "[3, 3]", "[4,4]", "five", "six"];
    assert_eq!(seen, expected);
}

#[tokio::test]
async fn a_users_own_publication_may_carry_anything() {
    let world = World::start().await;
    let postgres = &world.postgres;
    let namesake = Outbox::debezium().named("other.outbox");
    postgres
        .execute(format!("CREATE SCHEMA other; {}", namesake.create()))
        .await;
    postgres
        .execute("CREATE PUBLICATION everything FOR ALL TABLES")
        .await;
    let _relay = world
        .relay()
        .args(["--publication", "everything"])
        .ready()
        .await;

    world.insert_one("a", "1").await;
    for noise in [
        &namesake.insert(3, 1),
        "UPDATE outbox SET payload = '0', id = gen_random_uuid()",
        "ALTER TABLE outbox REPLICA IDENTITY FULL; UPDATE outbox SET payload = NULL",
        "DELETE FROM outbox",
        "TRUNCATE other.outbox",
        "CREATE TYPE mood AS ENUM ('fine'); CREATE TABLE moods AS SELECT 'fine'::mood",
        "SELECT pg_logical_emit_message(true, 'outbox', '{}')",
    ] {
        postgres.execute(noise).await;
    }
    postgres
        .execute(world.outbox.insert_one("a", "2") + &world.outbox.delete("a"))
        .await;

    world.assert_delivered(2).await;
    assert_eq!(
        Vec::from_iter(world.messages(2).await.iter().map(Stored::text)),
        ["1", "2"]
    );
    assert_eq!(
        postgres
            .column::<String>("SELECT pubname::text FROM pg_publication")
            .await
            .len(),
        1
    );
}

#[tokio::test]
async fn rows_of_one_copy_are_separate_events() {
    let world = World::start().await;
    world.run_relay_once().await;
    let copy = r#"COPY outbox (aggregatetype, aggregateid, type, payload)
                  FROM PROGRAM 'seq -f order,a,created,%g 500' (FORMAT csv)"#;
    world.postgres.execute(copy).await;

    let _relay = world.relay().ready().await;
    world.assert_delivered(500).await;
}
