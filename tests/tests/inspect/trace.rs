//! `trace`.

use outbox_tests::{Outbox, World};
use serde_json::Value;

use crate::support::*;

fn states(trace: &Value) -> Vec<&str> {
    let events = trace["events"].as_array().unwrap().iter();
    events
        .map(|event| event["state"].as_str().unwrap())
        .collect()
}

#[tokio::test]
async fn every_state_of_an_event_is_told() {
    let world = world_with(Outbox::marked()).await;
    let relay = world.relay();
    let running = relay.ready().await;
    world.insert(4, 1).await;
    wait_marked(&world).await;
    park_three(&world).await;
    running.terminate().await;
    world.insert(1, 1).await;
    let messages = world.messages(4).await;

    let text = relay.output(&["trace", id_of(&messages[1])]).await;
    let text = text.assert_code(0).assert_says(": published");
    text.assert_says("committed  yes")
        .assert_says("sequence 2,");
    let stuck = report(&relay, &["trace", "--aggregate", "stuck"], 0).await;
    assert_eq!(states(&stuck), ["dead", "parked", "parked"]);
    assert!(stuck["events"][0]["reason"].is_string());

    delete_message(&world, 1).await;
    delete_message(&world, 3).await;
    world
        .postgres
        .execute("DELETE FROM outbox WHERE seq = 4")
        .await;
    let late = "UPDATE outbox SET published_at = now() + '1 minute' WHERE seq = 3";
    world.postgres.execute(late).await;
    let all = report(&relay, &["trace", "--aggregate", "a0"], 1).await;
    assert_eq!(
        states(&all),
        ["aged_out", "published", "published", "missing", "waiting"]
    );
    assert_eq!(all["events"][2]["in_table"], false);

    let unknown = relay
        .output(&["trace", "00000000-0000-0000-0000-000000000000"])
        .await;
    unknown.assert_code(1).assert_says("never committed");
    let typo = relay.output(&["trace", "not-a-uuid"]).await;
    typo.assert_code(1)
        .assert_says("invalid input syntax for type uuid");
}

#[tokio::test]
async fn an_aggregates_letters_are_found_without_reading_another_queue() {
    const LETTERS: &str = "outbox_relay_dead_letters";
    let world = world_with(Outbox::marked()).await;
    let running = world.relay().ready().await;
    park_three(&world).await;
    running.terminate().await;
    let history = format!(
        "UPDATE {LETTERS} SET state = CASE place WHEN 1 THEN 'discarded' ELSE 'dead' END WHERE place < 3;
         INSERT INTO {LETTERS} (outbox, event_id, aggregate_id, key_digest, state, attempts, size_bytes, outbox_row)
         SELECT outbox, n, 'other', 'other', 'parked', 0, size_bytes, outbox_row
         FROM {LETTERS}, generate_series(1, 5000) n WHERE place = 1;
         ANALYZE {LETTERS}"
    );
    world.postgres.execute(history).await;
    let before = world.tuples_read(LETTERS).await;
    let stuck = report(&world.relay(), &["trace", "--aggregate", "stuck"], 0).await;
    assert_eq!(states(&stuck), ["discarded", "dead", "parked"]);
    let read = world.tuples_read(LETTERS).await - before;
    assert!(read < 100, "{read} letters were read");
}

#[tokio::test]
async fn a_long_stream_is_read_whole_only_when_the_time_misleads_about_an_old_event() {
    let world = world_with(Outbox::marked()).await;
    let _running = world.relay().ready().await;
    world.insert(21_000, 1000).await;
    wait_marked(&world).await;
    // The newest 2,048 messages begin at 18,953.
    for (seq, skew, whole_stream) in [(500, 0, false), (18_952, 1, true), (18_953, 1, false)] {
        let skewed = format!(
            "UPDATE outbox SET published_at = published_at + '{skew} day' WHERE seq = {seq} RETURNING id::text"
        );
        let id: String = world.postgres.value(skewed).await;
        let trace = report(&world.relay(), &["trace", &id], 0).await;
        assert_eq!(trace["events"][0]["messages"][0]["sequence"], seq);
        assert_eq!(trace["whole_stream"], whole_stream);
    }
}

#[tokio::test]
async fn row_text_cannot_steer_the_terminal() {
    let world = World::start().await;
    let _running = world.relay().ready().await;
    let key = "a\u{1b}[2J\u{9b}%\n";
    world.insert_one(key, "\"\u{9b}31m\"").await;
    world.stream().await.wait_count(1).await;
    let trace = ["trace", "--aggregate", key];
    let tail = ["tail", "--aggregate", key, "--since", "1h", "--count", "1"];
    for command in [&trace[..], &tail] {
        for (form, escape) in [(&[][..], r"a\u{1b}[2J"), (&["--json"], r"a\u001b[2J")] {
            let output = world.relay().output(&[command, form].concat()).await;
            let output = output.assert_code(0).assert_says(escape);
            assert!(!output.stdout.contains(['\u{1b}', '\u{9b}']));
        }
    }
}

#[tokio::test]
async fn a_row_is_traced_before_any_relay_has_run() {
    let world = world_with(Outbox::marked()).await;
    world.insert(1, 1).await;
    let trace = report(&world.relay(), &["trace", "--aggregate", "a0"], 0).await;
    assert_eq!(states(&trace), ["waiting"]);
}
