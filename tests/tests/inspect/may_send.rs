//! When `replay` and `verify --repair` send nothing.

use outbox_tests::{Outbox, Postgres, RelayCommand, World};

use crate::support::*;

const REPLAY: [&str; 3] = ["replay", "--all", "--yes"];
const REPAIR: [&str; 2] = ["verify", "--repair"];

async fn assert_refused(world: &World, relay: &RelayCommand, reason: &str) {
    let stream = world.stream().await;
    let before = stream.count().await;
    for words in [&REPLAY[..], &REPAIR] {
        relay.output(words).await.assert_code(1).assert_says(reason);
    }
    assert_eq!(stream.count().await, before);
}

/// Publishes four events, and stops the relay.
async fn deliver_four(world: &World, relay: &RelayCommand) {
    let running = relay.ready().await;
    world.insert(4, 2).await;
    world.postgres.wait_confirmed().await;
    running.terminate().await;
}

#[tokio::test]
async fn no_copy_goes_out_under_another_name_than_the_relays() {
    let world = world_with(Outbox::marked()).await;
    deliver_four(&world, &world.relay().args(["--name", "shop"])).await;
    let mistyped = world.relay().args(["--name", "typo"]);
    assert_refused(&world, &mistyped, "published under the name shop").await;
    // Without --name, the ledger supplies it.
    report(&world.relay(), &REPLAY, 0).await;
    let copies = world.messages(8).await;
    assert!(
        copies
            .iter()
            .all(|copy| copy.header("Outbox-Source") == Some("shop"))
    );
}

#[tokio::test]
async fn a_role_that_only_reads_sends_from_the_relays_cluster_and_no_other() {
    let world = world_with(Outbox::marked()).await;
    // The harness's servers of one version share a system id.
    let major = if world.postgres.major() == 15 { 18 } else { 15 };
    let staging = Postgres::builder().major(major).start().await;
    deliver_four(&world, &world.relay()).await;
    let rows = world.outbox.create() + &world.outbox.insert(3, 1);
    staging
        .execute(rows + "UPDATE outbox SET published_at = now()")
        .await;
    let reader_of = async |postgres: &Postgres| {
        let grant = "CREATE ROLE reader LOGIN PASSWORD 'pw'; GRANT SELECT ON outbox TO reader";
        postgres.execute(grant).await;
        world.relay().database_url(&postgres.url_as("reader", "pw"))
    };
    let stranger = reader_of(&staging).await;
    assert_refused(&world, &stranger, "another Postgres cluster").await;
    let reader = reader_of(&world.postgres).await;
    let grant = r#"GRANT SELECT ON "public"."outbox_relay_ledger" TO reader;"#;
    assert_refused(&world, &reader, grant).await;
    world.postgres.execute(grant).await;
    assert_counts(&report(&reader, &REPLAY, 0).await, &[("sent", 4)]);

    let revoke = "REVOKE EXECUTE ON FUNCTION pg_control_system() FROM PUBLIC";
    world.postgres.execute(revoke).await;
    assert_refused(&world, &reader, "GRANT EXECUTE ON FUNCTION").await;
    report(&reader, &["verify"], 0).await;
}

#[tokio::test]
async fn an_open_gap_is_left_to_the_relay() {
    for outbox in [Outbox::marked(), Outbox::debezium()] {
        let world = world_with(outbox).await;
        let (relay, stream) = (world.relay(), world.stream().await);
        deliver_four(&world, &relay).await;
        stream.delete().await;
        stream.create(|_| {}).await;
        assert_refused(&world, &relay, "the stream has lost messages").await;

        let _running = relay.ready().await;
        world.assert_delivered(4).await;
        assert_counts(&report(&relay, &REPAIR, 0).await, &[("repaired", 0)]);
        assert_eq!(stream.count().await, 4);
    }
}
