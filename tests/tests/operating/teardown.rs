use outbox_tests::{Nats, Outbox, Output, RelayCommand, World, eventually};
use serde_json::json;

use crate::{footprint, marked_world};

/// Runs a relay once, and waits until Postgres has seen it go.
async fn set_up(world: &World, relay: &RelayCommand) {
    relay.ready().await.terminate().await.assert_code(0);
    wait_for_no_relay(world).await;
}

async fn wait_for_no_relay(world: &World) {
    let sql = "SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'outbox-relay'";
    eventually("the relay's sessions to end", async || {
        world.postgres.value(sql).await
    })
    .await;
}

async fn slots_and_publications(world: &World) -> Vec<String> {
    let sql = "SELECT 'slot ' || slot_name FROM pg_replication_slots
               UNION SELECT 'publication ' || pubname FROM pg_publication ORDER BY 1";
    world.postgres.column(sql).await
}

async fn has_checkpoint(nats: &Nats) -> bool {
    let entries = nats.stream("KV_outbox_relay").await.messages().await;
    entries.iter().any(|entry| !entry.body.is_empty())
}

async fn tear_down(relay: &RelayCommand) -> Output {
    relay.output(&["teardown", "--yes"]).await
}

#[tokio::test]
async fn it_refuses_then_asks_then_removes_and_is_harmless_twice() {
    let world = marked_world().await;
    let relay = world.relay().ready().await;
    world.insert(5, 2).await;
    world.assert_delivered(5).await;
    let refused = tear_down(&world.relay()).await;
    refused.assert_code(1).assert_says("a relay is running");
    relay.terminate().await.assert_code(0);
    wait_for_no_relay(&world).await;

    world.insert(7, 2).await;
    let before = footprint(&world).await;
    let unanswered = world.relay().output(&["teardown", "--json"]).await;
    let report = unanswered.assert_code(1).assert_says("[y/N]").json();
    assert_eq!(
        report["unpublished"],
        json!({ "in_slot": 7, "in_table": 7, "dead_letters": 0 })
    );
    assert_eq!(report["done"], false);
    assert_eq!(footprint(&world).await, before);

    wait_for_no_relay(&world).await;
    tear_down(&world.relay())
        .await
        .assert_code(0)
        .assert_says("events in the slot: 7");
    assert_eq!(slots_and_publications(&world).await, [""; 0]);
    assert!(!has_checkpoint(&world.nats).await);
    assert_eq!(world.stream().await.count().await, 5);

    wait_for_no_relay(&world).await;
    let before = footprint(&world).await;
    let again = world.relay().output(&["teardown"]).await;
    again.assert_code(0).assert_says("nothing to remove");
    assert_eq!(footprint(&world).await, before);

    let _relay = world.relay().args(["--existing", "unmarked"]).ready().await;
    world.assert_delivered(12).await;
}

#[tokio::test]
async fn it_refuses_beside_a_poller_and_a_blocked_relay() {
    let world = marked_world().await;
    let poller = world.relay().args(["--source", "poll"]).ready().await;
    tear_down(&world.relay())
        .await
        .assert_code(1)
        .assert_says("a relay is running");
    poller.terminate().await;

    let blocked = world.relay().args(["--stream", "OTHER"]).start();
    blocked.wait_unready("belongs to").await;
    tear_down(&world.relay())
        .await
        .assert_code(1)
        .assert_says("a relay is running");
    assert!(has_checkpoint(&world.nats).await);
}

#[tokio::test]
async fn a_publication_that_is_not_only_the_relays_stays() {
    let world = World::start().await;
    set_up(&world, &world.relay()).await;
    let shared = "CREATE TABLE other (a int); ALTER PUBLICATION outbox_relay ADD TABLE other";
    world.postgres.execute(shared).await;
    tear_down(&world.relay())
        .await
        .assert_code(0)
        .assert_says("also covers public.other");

    wait_for_no_relay(&world).await;
    let theirs = "DROP PUBLICATION outbox_relay; CREATE PUBLICATION outbox_relay FOR TABLE outbox";
    world.postgres.execute(theirs).await;
    let output = tear_down(&world.relay()).await.assert_code(0);
    output
        .assert_says("did not create it")
        .assert_says("DROP PUBLICATION");
    assert_eq!(
        slots_and_publications(&world).await,
        ["publication outbox_relay"]
    );
}

#[tokio::test]
async fn a_publication_that_another_slot_is_read_through_stays() {
    let world = World::start().await;
    set_up(&world, &world.relay()).await;
    let second = world.relay().args(["--slot", "second", "--name", "second"]);
    let _second = second.ready().await;
    world.insert(1, 1).await;
    world.messages(1).await;
    tear_down(&world.relay())
        .await
        .assert_code(0)
        .assert_says("Slot second is being read");
    let left = ["publication outbox_relay", "slot second"];
    assert_eq!(slots_and_publications(&world).await, left);
}

#[tokio::test]
async fn mistaken_settings_remove_nothing_and_a_dropped_table_is_no_obstacle() {
    let (mut world, copy) = tokio::join!(World::start(), World::start());
    // The harness copies the clusters of one version from one template, system id and all.
    let major = if world.postgres.major() == 15 { 18 } else { 15 };
    let stranger = World::builder().postgres(|postgres| postgres.major(major));
    let stranger = stranger.start().await;
    set_up(&world, &world.relay()).await;
    let misspelt = world.relay().args(["--table", "outbx"]);
    tear_down(&misspelt)
        .await
        .assert_code(1)
        .assert_says("another outbox");
    let other_cluster = stranger.relay().nats_url(&world.nats.url());
    tear_down(&other_cluster)
        .await
        .assert_code(0)
        .assert_says("another Postgres cluster");
    let copy = copy.relay().nats_url(&world.nats.url());
    tear_down(&copy)
        .await
        .assert_code(0)
        .assert_says("seems to be a copy");
    world.nats.stop().await;
    tear_down(&world.relay())
        .await
        .assert_code(1)
        .assert_says("Nothing was removed");
    world.nats.start_again().await;
    assert_eq!(slots_and_publications(&world).await.len(), 2);
    assert!(has_checkpoint(&world.nats).await);

    world.postgres.execute("DROP TABLE outbox").await;
    tear_down(&world.relay())
        .await
        .assert_code(0)
        .assert_says("events in the slot: unknown");
    assert_eq!(slots_and_publications(&world).await, [""; 0]);
    assert!(!has_checkpoint(&world.nats).await);
}

#[tokio::test]
async fn a_slot_that_may_be_another_outboxs_stays() {
    let world = World::start().await;
    // As a migration makes it, so that it bears no outbox's name.
    let migration = "CREATE PUBLICATION outbox_relay FOR TABLE outbox";
    world.postgres.execute(migration).await;
    set_up(&world, &world.relay()).await;
    world.create(&Outbox::marked().named("other")).await;
    let slot_forgotten = world
        .relay()
        .args(["--table", "other", "--publication", "other"]);
    set_up(&world, &slot_forgotten.clone().args(["--slot", "other"])).await;
    let before = slots_and_publications(&world).await;

    let misspelt = world.relay().args(["--table", "outbx"]);
    for mistaken in [&misspelt, &slot_forgotten] {
        let output = tear_down(mistaken).await.assert_code(1);
        output.assert_says("may be another reader's");
    }
    let output = tear_down(&slot_forgotten.args(["--slot", "othr"])).await;
    output.assert_code(0).assert_says("check --slot");

    world.create(&Outbox::marked().named("polled")).await;
    let poller = world
        .relay()
        .args(["--table", "polled", "--source", "poll"]);
    set_up(&world, &poller).await;
    let output = tear_down(&poller).await.assert_code(0);
    output.assert_says("remove  checkpoint");
    assert_eq!(slots_and_publications(&world).await, before);
}

#[tokio::test]
async fn a_poller_goes_and_leaves_another_outboxs_publication() {
    let world = World::start().await;
    set_up(&world, &world.relay()).await;
    world.create(&Outbox::marked().named("other")).await;
    let poller = world.relay().args(["--table", "other", "--source", "poll"]);
    set_up(&world, &poller).await;
    let output = poller.output(&["teardown", "-y", "--json"]).await;
    let report = output.assert_code(0).json();
    let actions = ["slot", "publication", "checkpoint"].map(|part| report[part]["action"].clone());
    assert_eq!(actions, ["keep", "keep", "remove"]);

    let comment = r"COMMENT ON PUBLICATION outbox_relay IS E'Read by outbox-relay as \x1b[2J'";
    world.postgres.execute(comment).await;
    let output = tear_down(&poller).await.assert_code(1);
    output.assert_says(r"another outbox, \u{1b}[2J");
}

#[tokio::test]
async fn neither_a_wiped_nats_nor_a_count_that_hangs_is_an_obstacle() {
    let mut world = World::start().await;
    set_up(&world, &world.relay()).await;
    world.nats.wipe().await;
    let tables = world.relay().output(&["init", "--print"]).await.stdout;
    let letters = tables.find("-- For events").expect("the dead-letter table");
    world.postgres.execute(&tables[letters..]).await;
    let migration = world.postgres.session().await;
    let lock = "BEGIN; LOCK outbox_relay_dead_letters";
    migration.batch_execute(lock).await.unwrap();
    let output = tear_down(&world.relay()).await.assert_code(0);
    output.assert_says("events behind them: unknown");
    assert_eq!(slots_and_publications(&world).await, [""; 0]);
}

#[tokio::test]
async fn a_discarded_row_is_not_waiting() {
    let world = marked_world().await;
    let relay = world.relay().ready().await;
    world
        .insert_one("a", &format!("{:?}", "x".repeat(1_100_000)))
        .await;
    world.insert_one("b", "{}").await;
    world
        .wait_rows("outbox_relay_ledger WHERE event_ids <> ''", 1)
        .await;
    let id = "SELECT event_id FROM outbox_relay_dead_letters";
    let id: String = world.postgres.value(id).await;
    let discard = ["dead-letters", "discard", &id, "--yes"];
    world.relay().output(&discard).await.assert_code(0);
    relay.terminate().await.assert_code(0);
    wait_for_no_relay(&world).await;

    world.insert(2, 1).await;
    let report = world.relay().output(&["teardown", "--json"]).await.json();
    let unpublished = &report["unpublished"];
    assert_eq!(
        [&unpublished["in_table"], &unpublished["dead_letters"]],
        [2, 0]
    );
}
