//! `status` and `/api/status` tell the truth, whatever is down.

use outbox_tests::{Outbox, Output, Relay, RelayCommand, Shutdown, World};
use serde_json::json;

use crate::{add_consumer, age, insert_poison, status_json, status_when, world_with};

async fn status_beside(command: RelayCommand, relay: &Relay) -> Output {
    let command = command.args(["--listen", &relay.port().to_string()]);
    command.output(&["status", "--json"]).await
}

async fn assert_status_says(world: &World, code: i32, words: &str) {
    let output = world.relay().output(&["status"]).await;
    output.assert_code(code).assert_says(words);
}

#[tokio::test]
async fn works_with_no_relay_running() {
    let world = World::start().await;
    assert_status_says(&world, 1, "relay_down: no relay has run").await;
    world.run_relay_once().await;
    world.insert(100, 5).await;
    let least_lag = world.postgres.wal_position().await - world.postgres.confirmed_position().await;

    let status = status_json(&world, 0).await;
    assert!(status["slot"]["lag_bytes"].as_i64().unwrap() >= least_lag.max(1));
    assert_eq!(status["state"], "unknown");
    assert_eq!(status["problem"]["reason"], "relay_down");
    assert_eq!(age(&status), None, "Debezium's table does not say");
    let text = world.relay().output(&["status"]).await.assert_code(0);
    text.assert_says("oldest unpublished  unknown")
        .assert_says("not yet decoded");

    let drop_slot = "SELECT pg_drop_replication_slot('outbox_relay')";
    world.postgres.execute(drop_slot).await;
    assert_status_says(&world, 1, "gap: replication slot").await;
}

#[tokio::test]
async fn takes_the_state_only_from_a_relay_of_the_same_outbox() {
    let world = World::start().await;
    world.create(&Outbox::debezium().named("other")).await;
    let relay = world.relay().ready().await;
    add_consumer(&world, "billing").await;
    world.insert(7, 2).await;
    world.assert_delivered(7).await;
    status_when(&relay, "a count", |status| {
        status["relay"]["events_published"] == 7
    })
    .await;

    let same = world.relay().args(["--table", "public.outbox"]);
    let status = status_beside(same, &relay).await.assert_code(0).json();
    assert_eq!([&status["state"], &status["health"]], ["delivering", "ok"]);
    assert_eq!(status["stream"]["consumers"][0]["backlog"], 7);
    let other = world.relay().args(["--table", "other"]);
    let status = status_beside(other, &relay).await.json();
    assert_eq!(
        [&status["state"], &status["problem"]["reason"]],
        ["unknown", "relay_down"],
        "though a slot of its name is being read"
    );
    assert_status_says(&world, 0, "A relay elsewhere").await;
}

#[tokio::test]
async fn a_polling_relay_has_no_slot_and_is_found_by_its_checkpoint() {
    let world = world_with(Outbox::marked()).await;
    let command = world.relay().args(["--source", "poll"]);
    let relay = command.ready().await;
    status_when(&relay, "an empty table", |status| age(status) == Some(0.0)).await;
    assert_eq!(relay.metric("slot_lag_bytes").await, None);
    command
        .output(&["status"])
        .await
        .assert_code(0)
        .assert_says("A relay elsewhere");
}

const AN_HOUR_OLD: &str = "INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload, created_at)
                           VALUES ('order', 'a0', 'order.created', '{}', now() - interval '1 hour')";

#[tokio::test]
async fn a_relay_elsewhere_that_is_behind_is_a_warning() {
    let world = world_with(Outbox::marked()).await;
    let relay = world.relay().ready().await;
    world.postgres.wait_confirmed().await;
    relay.freeze();
    world.postgres.execute(AN_HOUR_OLD).await;
    let status = status_json(&world, 0).await;
    assert_eq!(
        [&status["health"], &status["problem"]["reason"]],
        ["warning", "slot_lag"]
    );
}

#[tokio::test]
async fn rows_that_a_first_run_passed_over_are_not_waiting() {
    let world = world_with(Outbox::marked()).await;
    world.postgres.execute(AN_HOUR_OLD).await;
    let relay = world.relay().args(["--existing", "none"]).ready().await;
    let is_idle = |status: &serde_json::Value| {
        assert!(age(status) < Some(60.0), "{status}");
        age(status) == Some(0.0) && status["table"]["growth_bytes_per_second"].is_number()
    };
    let status = status_when(&relay, "several samples", is_idle).await;
    assert_eq!(status["health"], "ok");
    let status = status_json(&world, 0).await;
    assert_eq!(status["health"], "ok");
    assert!(status["unpublished_rows"].is_null());
}

async fn an_outage_shows_in_lag_and_age(outbox: Outbox) {
    let mut world = world_with(outbox).await;
    let relay = world.relay().ready().await;
    status_when(&relay, "an idle outbox", |status| age(status) == Some(0.0)).await;
    world.nats.stop().await;
    relay.wait_unready("nats_unavailable").await;
    let inserted = std::time::Instant::now();
    world.insert(500, 5).await;

    let status = status_when(&relay, "an old event", |status| age(status) > Some(2.0)).await;
    assert!(age(&status).unwrap() <= inserted.elapsed().as_secs_f64());
    assert_eq!(
        status["slot"]["lag_bytes"],
        status["slot"]["lag_parts"]["not_decoded_bytes"]
    );
    assert!(relay.metric("slot_lag_bytes").await > Some(50_000.0));
    assert_eq!(relay.metric("stream_messages").await, None);
    let output = status_beside(world.relay(), &relay).await.assert_code(1);
    assert!(age(&output.json()) > Some(2.0));

    world.nats.start_again().await;
    status_when(&relay, "the backlog to go", |status| {
        age(status) == Some(0.0)
    })
    .await;
    world.assert_delivered(500).await;
}

#[tokio::test]
async fn an_outage_shows_with_marks() {
    an_outage_shows_in_lag_and_age(Outbox::marked()).await;
}

#[tokio::test]
async fn an_outage_shows_with_debeziums_table() {
    an_outage_shows_in_lag_and_age(Outbox::debezium()).await;
}

#[tokio::test]
async fn figures_are_unknown_while_postgres_is_down() {
    let mut world = World::start().await;
    let relay = world.relay().ready().await;
    status_when(&relay, "a slot", |status| {
        status["slot"]["lag_bytes"].is_u64()
    })
    .await;
    world.postgres.stop(Shutdown::Fast).await;
    let status = status_when(&relay, "no slot", |status| status["slot"].is_null()).await;
    assert!(status["stream"]["messages"].is_u64());
    for name in [
        "slot_lag_bytes",
        "oldest_unpublished_age_seconds",
        "dead_letters",
    ] {
        assert_eq!(relay.metric(name).await, None, "{name}");
    }
    assert_status_says(&world, 1, "Postgres is not available").await;
}

#[tokio::test]
async fn an_invalidated_slot_is_never_zero_lag() {
    let builder = World::builder().postgres(|server| server.setting("max_slot_wal_keep_size", "0"));
    let world = builder.start().await;
    world.run_relay_once().await;
    for _ in 0..2 {
        world.insert(1, 1).await;
        world
            .postgres
            .execute("SELECT pg_switch_wal(); CHECKPOINT")
            .await;
    }
    let status = status_json(&world, 1).await;
    assert_eq!(status["slot"]["state"], "invalidated");

    let relay = world.relay().start();
    relay.wait_unready("gap").await;
    let blocked =
        |status: &serde_json::Value| status["state"] == "blocked" && status["slot"].is_object();
    let status = status_when(&relay, "a block", blocked).await;
    assert_eq!(
        (age(&status), &status["slot"]["lag_bytes"]),
        (None, &json!(null))
    );
    assert_eq!(relay.metric("slot_lag_bytes").await, None);
    assert_eq!(relay.metric("slot_invalidated").await, Some(1.0));
    assert_eq!(relay.metric(r#"problem{reason="gap"}"#).await, Some(1.0));
}

#[tokio::test]
async fn dead_letters_count_as_unpublished_until_discarded() {
    let world = world_with(Outbox::marked()).await;
    let relay = world.relay().ready().await;
    let key = "a\u{9b}2J";
    insert_poison(&world, key).await;
    for _ in 0..3 {
        world.insert_one(key, "{}").await;
    }
    let status = status_when(&relay, "parked events", |status| {
        status["dead_letters"]["parked_events"]["count"] == 3 && age(status) > Some(1.0)
    });
    let status = status.await;
    assert_eq!(relay.metric("dead_letters").await, Some(1.0));
    assert_status_says(&world, 1, "dead-letters list").await;
    assert_status_says(&world, 1, "1, with 3 events parked").await;
    let printed = world.relay().output(&["status", "--json"]).await;
    printed.assert_says(r"a\u009b2J");

    let id = status["dead_letters"]["oldest"][0]["event_id"]
        .as_str()
        .unwrap();
    world
        .relay()
        .output(&["dead-letters", "discard", id, "--yes"])
        .await
        .assert_code(0);
    status_when(&relay, "nothing to wait", |status| age(status) == Some(0.0)).await;
    assert_eq!(relay.metric("dead_letters").await, Some(0.0));
}

#[tokio::test]
async fn a_standby_with_few_rights_reports_what_it_may_see() {
    let users = r#"no_auth_user: app
        authorization { users: [{ user: app, password: app }, { user: watcher, password: watcher,
            permissions: { publish: { deny: ["$JS.API.CONSUMER.LIST.>"] } } }] }"#;
    let world = World::builder()
        .nats(|nats| nats.config(users))
        .start()
        .await;
    let _active = world.relay().ready().await;
    add_consumer(&world, "billing").await;
    let role = "CREATE ROLE watcher LOGIN REPLICATION PASSWORD 'watcher'; GRANT SELECT ON outbox TO watcher";
    world.postgres.execute(role).await;
    world.grant_ledger("watcher").await;
    let command = world
        .relay()
        .database_url(&world.postgres.url_as("watcher", "watcher"));
    let command = command.args(["--nats-user", "watcher", "--nats-password", "watcher"]);
    let standby = command.ready().await;
    let report = world.postgres.session().await;
    report
        .batch_execute("BEGIN; SELECT pg_current_xact_id()")
        .await
        .unwrap();

    let named = |status: &serde_json::Value| status["long_transaction"]["user"] == "postgres";
    let status = status_when(&standby, "a long transaction", named).await;
    assert_eq!([&status["state"], &status["health"]], ["standby", "ok"]);
    assert!(status["slot"]["lag_bytes"].is_u64() && status["slot"]["lag_parts"].is_null());
    assert!(status["long_transaction"]["age_seconds"].is_null());
    assert_eq!(status["stream"]["consumer_count"], 1);
    assert!(status["stream"]["consumers"].is_null());
}
