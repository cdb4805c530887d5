//! `dead-letters`, as an operator meets it.

use serde_json::json;

use crate::*;

#[tokio::test]
async fn with_no_letters_every_action_says_so() {
    let world = world().await;
    let command = world.relay();
    for words in ["list", "retry --all", "discard --all"] {
        run(&command, words)
            .await
            .assert_code(0)
            .assert_says("No dead letters");
    }
    for words in ["show 9", "retry 9", "discard 9 --yes"] {
        run(&command, words)
            .await
            .assert_code(1)
            .assert_says(r#"no letter for event "9""#);
    }
    for words in ["retry", "discard --yes", "retry 9 --all"] {
        run(&command, words).await.assert_code(2);
    }
    assert_eq!(json(&command, "list").await["letters"], json!([]));
}

#[tokio::test]
async fn an_operator_needs_neither_nats_nor_a_running_relay() {
    let mut world = world().await;
    let relay = world.relay().ready().await;
    park_two(&world).await;
    relay.terminate().await.assert_code(0);
    world.nats.stop().await;
    world
        .postgres
        .execute("CREATE ROLE operator LOGIN PASSWORD 'secret'")
        .await;
    let command = world
        .relay()
        .database_url(&world.postgres.url_as("operator", "secret"));
    for table in ["ledger", "dead_letters"] {
        let refusal = run(&command, "list")
            .await
            .assert_code(1)
            .assert_says(table)
            .text();
        world
            .postgres
            .execute(refusal.split('`').nth(1).unwrap())
            .await;
    }

    let list = json(&command, "list").await;
    assert_eq!(
        list["counts"],
        json!({"dead": 1, "parked": 2, "decided": 0, "discarded": 0})
    );
    for (field, value) in [
        ("event_id", json!("2")),
        ("aggregate_id", json!("a")),
        ("state", json!("dead")),
        ("attempts", json!(1)),
        ("parked_behind", json!(2)),
    ] {
        assert_eq!(list["letters"][0][field], value, "{field}");
    }
    let queue = json(&command, "list --aggregate a --limit 2").await;
    assert_eq!(
        (&queue["letters"][1]["event_id"], &queue["more"]),
        (&json!("3"), &json!(true))
    );
    assert_eq!(json(&command, "show 4").await["row"]["payload"], "2");

    run(&command, "retry 2 3")
        .await
        .assert_code(1)
        .assert_says(r#"waits behind event "2""#);
    run(&command, "discard 2")
        .await
        .assert_code(1)
        .assert_says("Discard 1 dead letter?");
    assert_eq!(json(&command, "show 2").await["state"], "dead");
    run(&command, "discard 2 --yes --wait 0.3s")
        .await
        .assert_code(0)
        .assert_says("no relay has carried it out");
    run(&command, "retry 2")
        .await
        .assert_code(1)
        .assert_says("already marked");

    world.nats.start_again().await;
    let _relay = world.relay().ready().await;
    assert_eq!(published(&world, 5).await, [1, 5, 6, 3, 4]);
    run(&command, "retry 2")
        .await
        .assert_code(1)
        .assert_says("was discarded");
}

#[tokio::test]
async fn all_takes_every_aggregate_of_this_outbox_and_no_other() {
    let world = world().await;
    let command = world.relay();
    let _relay = command.ready().await;
    let each = "INSERT INTO outbox (aggregate_id, payload) SELECT 'a' || n, '0' FROM generate_series(0, 599) n";
    world.postgres.execute(each).await;
    world.insert(1200, 600).await;
    wait_letters(&world, "true", 1800).await;
    assert_eq!(
        json(&command, "retry --all --name other").await["recorded"],
        0
    );

    world.postgres.execute(CORRECT_ALL).await;
    let outcome = json(&command, "retry --all --wait 50s").await;
    assert_eq!(
        (&outcome["carried_out"], &outcome["pending"]),
        (&json!(600), &json!(0))
    );
    world.assert_marked_and_delivered(1800).await;
}

#[tokio::test]
async fn a_rows_text_cannot_steer_the_terminal() {
    let world = world().await;
    let text = "ALTER TABLE outbox ALTER id TYPE text, ALTER payload TYPE text";
    world.postgres.execute(text).await;
    let command = world.relay();
    let relay = command.ready().await;
    let odd = "it's\\\x1b[2J\r\u{9b}\u{202e}é";
    let insert = "INSERT INTO outbox (id, aggregate_id, payload) VALUES ($1, $1, $1)";
    world
        .postgres
        .session()
        .await
        .execute(insert, &[&odd])
        .await
        .unwrap();
    relay.wait_log("dead letter").await;

    let mut texts = vec![relay.logs()];
    for words in ["list", &format!("show {odd}"), &format!("discard {odd}")] {
        texts.push(
            run(&command, words)
                .await
                .assert_says(r"it's\\u{1b}[2J\r\u{9b}\u{202e}é")
                .text(),
        );
    }
    let as_json = run(&command, "list --json").await.text();
    assert!(
        !as_json.trim_end().contains(char::is_control),
        "{as_json:?}"
    );
    for text in texts {
        assert!(
            !text.contains(['\x1b', '\r', '\u{9b}', '\u{202e}']),
            "{text:?}"
        );
    }
    assert_eq!(
        json(&command, &format!("show {odd}")).await["row"]["payload"],
        odd
    );
    decide(&command, &format!("discard {odd} --yes"))
        .await
        .assert_code(0);
}
