//! `tail`.

use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::stream::RetentionPolicy::{Interest, Limits, WorkQueue};
use futures_util::StreamExt;
use outbox_tests::{Output, World, eventually};
use serde_json::Value;

use crate::support::delete_message;

fn bodies(output: Output) -> Vec<String> {
    let body = |line| {
        serde_json::from_str::<Value>(line).unwrap()["body"]
            .as_str()
            .map(Into::into)
    };
    output
        .assert_code(0)
        .stdout
        .lines()
        .filter_map(body)
        .collect()
}

#[tokio::test]
async fn a_consumer_gets_every_message_once_whatever_the_retention() {
    for retention in [Limits, Interest, WorkQueue] {
        let world = World::start().await;
        let stream = world.stream().await;
        stream.create(|config| config.retention = retention).await;
        let jetstream = world.nats.jetstream().await;
        let worker = jetstream.create_consumer_on_stream(pull::Config::default(), "OUTBOX");
        let mut work = worker.await.unwrap().messages().await.unwrap();
        let _running = world.relay().ready().await;
        let tail = world.relay().spawn(&["tail", "--json"]);
        tail.wait_log("following").await;

        world.insert(100, 1).await;
        for sequence in 1..=100 {
            let message = work.next().await.unwrap().unwrap();
            let info = message.info().unwrap();
            assert_eq!((info.stream_sequence, info.delivered), (sequence, 1));
            message.double_ack().await.unwrap();
        }
        let left = if retention == Limits { 100 } else { 0 };
        eventually("acks to take effect", async || stream.count().await == left).await;
        tail.wait_log(r#"\"n\": 100"#).await;
        assert_eq!(tail.logs().matches(r#""sequence""#).count(), 100);
    }
}

#[tokio::test]
async fn it_outlasts_a_restart_with_no_line_lost_or_repeated() {
    let mut world = World::start().await;
    let _running = world.relay().ready().await;
    world.insert_one("a", "0").await;
    world.stream().await.wait_count(1).await;
    let tail = world.relay().env_remove("OUTBOX_DATABASE_URL");
    let tail = tail.spawn(&["tail", "--json", "--count", "3"]);
    tail.wait_log("following").await;
    world.insert_one("a", "1").await;
    tail.wait_log(r#""sequence":2"#).await;
    world.nats.stop().await;
    world.insert_one("a", "2").await;
    world.insert_one("a", "3").await;
    world.nats.start_again().await;
    assert_eq!(bodies(tail.wait_exit().await), ["1", "2", "3"]);
}

#[tokio::test]
async fn a_restart_brings_no_old_line_after_the_newest_message_was_deleted() {
    let mut world = World::start().await;
    let _running = world.relay().ready().await;
    world.insert(3, 1).await;
    world.postgres.wait_confirmed().await;
    delete_message(&world, 3).await;
    // A relay that had not seen the deletion before the restart would take it for a lost write.
    let noted = "outbox_relay_ledger WHERE facts->'last_message'->'server_run' = 'null'";
    eventually("the relay to note it", async || world.rows(noted).await > 0).await;
    let tail = world.relay().spawn(&["tail", "--json", "--count", "1"]);
    tail.wait_log("following").await;
    world.nats.restart().await;
    world.insert_one("a", "4").await;
    assert_eq!(bodies(tail.wait_exit().await), ["4"]);
}

#[tokio::test]
async fn filters_choose_by_subject_aggregate_and_type() {
    let world = World::start().await;
    let absent = world.relay().output(&["tail"]).await;
    absent
        .assert_code(1)
        .assert_says("stream OUTBOX does not exist");
    let hopeless = world.relay().output(&["tail", "--filter", "outbox*"]).await;
    hopeless.assert_code(2).assert_says("* stands for one word");
    let _running = world.relay().ready().await;
    let insert = "INSERT INTO outbox (aggregatetype, aggregateid, type, payload) VALUES \
                  ('order', 'a', 'made', '1'), ('refund', 'a', 'made', '2'), \
                  ('order', 'b', 'made', '3'), ('order', 'a', 'paid', '4')";
    world.postgres.execute(insert).await;
    for (flag, value, body) in [
        ("--filter", "outbox.*.refund", "2"),
        ("--subject", "outbox.event.refund", "2"),
        ("--aggregate", "b", "3"),
        ("--type", "paid", "4"),
    ] {
        let words = [
            "tail", "--json", "--since", "1h", "--count", "1", flag, value,
        ];
        assert_eq!(bodies(world.relay().output(&words).await), [body]);
    }
}
