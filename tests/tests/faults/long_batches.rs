//! A backlog of many rounds, which share one fast batch.

use async_nats::HeaderMap;
use async_nats::jetstream::stream::DiscardPolicy;
use futures_util::StreamExt;
use outbox_tests::World;

const EVENTS: u64 = 20_000;

/// One aggregate's events wait in the slot.
async fn backlog() -> World {
    let world = World::start().await;
    world.run_relay_once().await;
    world.insert(EVENTS, 1).await;
    world
}

#[tokio::test]
async fn a_refusal_in_the_middle_lets_no_later_event_pass() {
    let world = backlog().await;
    // Only the large event does not fit, so each later one could be stored.
    world
        .insert_one("a0", &format!("\"{}\"", "x".repeat(900_000)))
        .await;
    world.insert(EVENTS, 1).await;
    let (stream, sample) = (world.stream().await, backlog().await);
    let _sampling = sample.relay().start();
    sample.assert_delivered(EVENTS).await;
    let room = sample.stream().await.info().await.state.bytes + 450_000;
    stream
        .update(|stream| (stream.max_bytes, stream.discard) = (room as i64, DiscardPolicy::New))
        .await;

    let relay = world.relay().start();
    relay.wait_unready("stream_full").await;
    assert_eq!(stream.count().await, EVENTS);
    stream.update(|stream| stream.max_bytes = -1).await;
    world.assert_delivered(2 * EVENTS + 1).await;
}

#[tokio::test]
async fn events_that_another_publisher_stored_are_passed_over() {
    let world = backlog().await;
    let taken = "SELECT id FROM audit.ledger WHERE place IN (9000, 15000, 15001, 20000)";
    let jetstream = world.nats.jetstream().await;
    for id in world.postgres.column::<String>(taken).await {
        let mut headers = HeaderMap::new();
        headers.insert("Nats-Msg-Id", id);
        let sent = jetstream.publish_with_headers("outbox.event.order", headers, "".into());
        sent.await.unwrap().await.unwrap();
    }
    let _relay = world.relay().start();
    world.postgres.wait_confirmed().await;
    let audit = world.audit().await;
    assert_eq!((audit.lost, audit.duplicated, audit.reordered), (4, 0, 0));
    assert_eq!(world.stream().await.count().await, EVENTS);
}

#[tokio::test]
async fn a_plain_subscriber_gets_the_events_and_nothing_else() {
    let world = backlog().await;
    let client = world.nats.client().await;
    let mut messages = client.subscribe("outbox.>").await.unwrap();
    client.request("$JS.API.INFO", "".into()).await.unwrap();
    let _relay = world.relay().start();
    world.assert_delivered(EVENTS).await;
    world.insert_one("last", "\"last\"").await;
    for _ in 0..EVENTS {
        assert!(
            messages
                .next()
                .await
                .unwrap()
                .payload
                .starts_with(b"{\"n\"")
        );
    }
    assert_eq!(messages.next().await.unwrap().payload, "\"last\"");
}

#[tokio::test]
async fn large_events_follow_small_ones_in_order() {
    let world = backlog().await;
    let large = world
        .outbox
        .insert_series(30, "'a0'", "to_jsonb(repeat('x', 900000))");
    world.postgres.execute(large).await;
    world.insert(EVENTS, 1).await;
    let relay = world.relay().start();
    world.assert_delivered(2 * EVENTS + 30).await;
    assert!(!relay.logs().contains("waiting"), "{}", relay.logs());
}
