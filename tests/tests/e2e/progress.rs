//! The slot moves only after the ack, and does move when there is nothing to publish.

use std::time::Duration;

use async_nats::jetstream::stream::DiscardPolicy;
use outbox_tests::{
    Direction, Outbox, POLL, Proxy, Publishing, Relay, WAL, World, eventually, holds_for,
    on_both_paths,
};

on_both_paths!(
    a_frozen_nats_holds_the_slot_back,
    a_stored_event_without_its_ack_holds_the_slot_back,
    a_refused_event_is_not_overtaken_by_a_smaller_one,
);

/// Commits an event, and gives a WAL position that the slot reaches only by passing it.
async fn commit(world: &World, sql: &str) -> i64 {
    let session = world.postgres.session().await;
    // One message, so that nothing else writes WAL between the commit and the reading.
    let script = format!("BEGIN; {sql} COMMIT; SELECT pg_current_wal_lsn() - '0/0'");
    let replies = session.simple_query(&script).await.unwrap();
    let position = replies.iter().find_map(|reply| match reply {
        tokio_postgres::SimpleQueryMessage::Row(row) => row.get(0),
        _ => None,
    });
    position.unwrap().parse().unwrap()
}

/// Watches the slot until the relay has given up on its round, and a little longer.
async fn assert_slot_stays_before(position: i64, world: &World, relay: &Relay) {
    // WAL of other tables tempts the relay to confirm idle progress.
    world
        .postgres
        .execute("CREATE TABLE other AS SELECT generate_series(1, 1000)")
        .await;
    let held_back = async || world.postgres.confirmed_position().await < position;
    eventually("the relay to notice", async || {
        assert!(held_back().await, "the slot passed an unacknowledged event");
        relay.get("/readyz").await.0 == 503
    })
    .await;
    holds_for(
        Duration::from_secs(2),
        "the slot is before the event",
        held_back,
    )
    .await;
    assert_eq!(relay.get("/livez").await.0, 200);
}

async fn a_frozen_nats_holds_the_slot_back(publishing: Publishing) {
    let world = World::on(publishing).await;
    let relay = world.relay().ready().await;
    world.insert(10, 2).await;
    world.assert_delivered(10).await;

    world.nats.freeze();
    let position = commit(&world, &world.outbox.insert(10, 2)).await;
    world.insert(200, 2).await;
    assert_slot_stays_before(position, &world, &relay).await;
    world.nats.thaw();

    relay.wait_ready().await;
    world.postgres.wait_confirmed().await;
    world.assert_delivered(220).await;
}

async fn a_stored_event_without_its_ack_holds_the_slot_back(publishing: Publishing) {
    let world = World::on(publishing).await;
    let stream = world.stream().await;
    stream
        .create(|stream| stream.duplicate_window = Duration::from_millis(100))
        .await;
    let proxy = Proxy::start(world.nats.port()).await;
    let relay = world
        .relay()
        .nats_url(&proxy.url(&world.nats.url()))
        .ready()
        .await;
    world.insert(10, 2).await;
    world.postgres.wait_confirmed().await;

    proxy.swallow(Direction::ToClient);
    let position = commit(&world, &world.outbox.insert(10, 2)).await;
    assert_slot_stays_before(position, &world, &relay).await;
    proxy.heal();
    proxy.cut();

    relay.wait_ready().await;
    world.postgres.wait_confirmed().await;
    world.assert_delivered(20).await;
}

/// Here the checkpoint's bucket still takes writes, so only the missing ack holds the slot.
async fn a_refused_event_is_not_overtaken_by_a_smaller_one(publishing: Publishing) {
    let world = World::on(publishing).await;
    let stream = world.stream().await;
    stream
        .create(|stream| {
            stream.max_bytes = 10_000;
            stream.discard = DiscardPolicy::New;
            // nats-server 2.9 remembers the id of a refused message for this long.
            stream.duplicate_window = Duration::from_secs(2);
        })
        .await;
    let relay = world.relay().ready().await;
    let large = world
        .outbox
        .insert_one("a", &format!("\"{}\"", "x".repeat(6_000)));
    let small = world.outbox.insert_one("a", "1");
    world.postgres.execute(&large).await;
    stream.wait_count(1).await;

    let position = commit(&world, &(large + &small)).await;
    world.postgres.execute(&small).await;
    relay.wait_unready("full").await;
    assert_slot_stays_before(position, &world, &relay).await;
    assert_eq!(
        stream.count().await,
        1,
        "a smaller event overtook the refused one"
    );

    stream.update(|stream| stream.max_bytes = -1).await;
    world.assert_delivered(4).await;
    relay.wait_ready().await;
}

#[tokio::test]
async fn an_idle_outbox_pins_no_wal() {
    let world = World::start().await;
    world.postgres.execute("CREATE DATABASE elsewhere").await;
    let _relay = world.relay().ready().await;

    for database in ["postgres", "elsewhere"] {
        let session = world.postgres.session_in(database).await;
        let work = "CREATE TABLE busy AS SELECT generate_series(1, 50000)";
        session.batch_execute(work).await.unwrap();
        let end = world.postgres.wal_position().await;
        let released = format!("SELECT restart_lsn - '0/0' >= {end} FROM pg_replication_slots");
        // Postgres lets go of WAL only up to a checkpoint's record that the slot has passed.
        eventually(
            &format!("the WAL of {database} to be released"),
            async || {
                world.postgres.execute("CHECKPOINT").await;
                world.postgres.wait_confirmed().await;
                world.postgres.value(&released).await
            },
        )
        .await;
    }

    world.insert(1, 1).await;
    world.assert_delivered(1).await;
}

#[tokio::test]
async fn an_idle_relay_leaves_the_database_alone() {
    for source in [WAL, POLL] {
        let world = World::builder().outbox(Outbox::marked()).start().await;
        let _relay = world.relay().args(source).ready().await;
        world.insert(3, 1).await;
        world.assert_marked_and_delivered(3).await;
        let bucket = world.nats.stream("KV_outbox_relay").await;
        let turns = async || bucket.info().await.state.last_sequence;
        let next_xid = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text";
        let next_xid_after_turns = async |count| {
            let until = turns().await + count;
            eventually("checkpoints", async || turns().await >= until).await;
            world.postgres.value::<String>(next_xid).await
        };
        // One more entry follows the last event, to pass the WAL of its mark.
        assert_eq!(next_xid_after_turns(4).await, next_xid_after_turns(6).await);
    }
}

#[tokio::test]
async fn old_entries_leave_the_ledger() {
    let world = World::start().await;
    let _relay = world.relay().ready().await;
    for _ in 0..5 {
        world.publish_one_more().await;
    }
    let age = "UPDATE outbox_relay_ledger SET saved_at = '2001-01-01' WHERE kind = 'entry'";
    world.postgres.execute(age).await;
    let old = "outbox_relay_ledger WHERE saved_at = '2001-01-01'";
    assert!(world.rows(old).await >= 5);
    world.publish_one_more().await;
    // The last of them stays, to show where the stream stood before the entries that are left.
    world.wait_rows(old, 1).await;
}
