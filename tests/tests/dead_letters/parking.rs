//! What moves aside, what flows, and what comes back in which order.

use outbox_tests::{POLL, WAL, from_both_sources};

use crate::*;

from_both_sources!(
    a_corrected_row_is_retried_and_its_queue_follows,
    a_discarded_event_stays_out_for_good,
    parked_events_outlive_their_rows,
    a_message_too_large_for_nats_is_a_dead_letter,
    a_row_past_the_limit_is_kept_by_reference,
    one_retry_takes_up_every_corrected_row_of_a_queue,
    clean_up_leaves_dead_and_parked_rows,
    a_long_queue_costs_work_in_proportion,
);

async fn a_corrected_row_is_retried_and_its_queue_follows(source: [&str; 2]) {
    let world = world().await;
    let command = world.relay().args(source);
    let relay = command.ready().await;
    park_two(&world).await;
    assert_eq!(published(&world, 3).await, [1, 5, 6]);
    relay.wait_log("dead letter").await;
    relay.wait_ready().await;
    world
        .wait_rows("outbox WHERE published_at IS NULL", 3)
        .await;

    decide(&command, "retry 2")
        .await
        .assert_code(1)
        .assert_says("aggregate_type");
    assert_eq!(json(&command, "show 2").await["attempts"], 2);

    world.postgres.execute(CORRECT_ALL).await;
    decide(&command, "retry 2")
        .await
        .assert_code(0)
        .assert_says("The relay published 1 dead letter");
    world.postgres.execute(events(&world, "a", 1)).await;
    assert_eq!(published(&world, 7).await, [1, 5, 6, 2, 3, 4, 7]);
    world.assert_marked_and_delivered(7).await;
    wait_letters(&world, "true", 0).await;
}

async fn a_discarded_event_stays_out_for_good(source: [&str; 2]) {
    let world = world().await;
    let command = world.relay().args(source);
    let relay = command.ready().await;
    park_two(&world).await;
    decide(&command, "discard 2 --yes")
        .await
        .assert_code(0)
        .assert_says("The relay discarded");
    assert_eq!(published(&world, 5).await, [1, 5, 6, 3, 4]);
    world.kill_and_forget(relay).await;

    // A switch of source reads the table, where the row is unmarked and could now be routed.
    world.postgres.execute(CORRECT_ALL).await;
    let _relay = world
        .relay()
        .args(if source == WAL { POLL } else { WAL })
        .ready()
        .await;
    world.postgres.execute(events(&world, "a", 1)).await;
    assert_eq!(published(&world, 6).await, [1, 5, 6, 3, 4, 7]);
    assert_eq!(
        json(&command, "list --discarded").await["letters"][0]["event_id"],
        "2"
    );
}

async fn parked_events_outlive_their_rows(source: [&str; 2]) {
    let world = world().await;
    let command = world.relay().args(source);
    let _relay = command.ready().await;
    park_two(&world).await;
    world.postgres.execute("DELETE FROM outbox").await;
    decide(&command, "retry 2").await.assert_code(1);
    decide(&command, "discard --all --yes").await.assert_code(0);
    let messages = world.messages(5).await;
    assert_eq!([messages[3].text(), messages[4].text()], ["1", "2"]);
    assert_eq!(
        messages[4].header("Outbox-Position").is_some(),
        source == WAL
    );
}

async fn a_message_too_large_for_nats_is_a_dead_letter(source: [&str; 2]) {
    let world = world().await;
    let stream = world.stream().await;
    stream.update(|stream| stream.max_message_size = 2000).await;
    let command = world.relay().args(source);
    let relay = command.ready().await;
    let large = world
        .outbox
        .insert_series(1, "'a'", "to_jsonb(repeat('x', 3000))");
    world
        .postgres
        .execute(large + &events(&world, "a", 1))
        .await;
    wait_letters(&world, "true", 2).await;
    run(&command, "list")
        .await
        .assert_says("NATS takes at most 2000");
    world.postgres.execute("DELETE FROM outbox").await;

    stream.update(|stream| stream.max_message_size = -1).await;
    decide(&command, "retry 1").await.assert_code(0);
    assert_eq!(world.messages(2).await[0].body.len(), 3002);
    world.assert_delivered(2).await;
    relay.wait_ready().await;
}

async fn a_row_past_the_limit_is_kept_by_reference(source: [&str; 2]) {
    let world = world().await;
    let command = world.relay().args(source);
    let relay = command
        .clone()
        .args(["--max-row-size", "100KiB"])
        .ready()
        .await;
    let row = |key, size| {
        world
            .outbox
            .insert_series(1, key, &format!("to_jsonb(repeat('x', {size}))"))
    };
    let baseline = relay.peak_rss_bytes();
    let sql = [
        row("'a'", 200_000),
        row("'a'", 1),
        row("'b'", 80_000_000),
        row("'c'", 1),
    ];
    world.postgres.execute(sql.concat()).await;
    wait_letters(&world, "true", 3).await;
    assert_eq!(published(&world, 1).await, [4]);
    assert!(relay.peak_rss_bytes() < baseline + 40_000_000);
    run(&command, "show 1")
        .await
        .assert_says("--max-row-size")
        .assert_says("only in the outbox");
    relay.terminate().await.assert_code(0);

    let _relay = command
        .clone()
        .args(["--max-row-size", "1MiB"])
        .ready()
        .await;
    world
        .postgres
        .execute("UPDATE outbox SET payload = '0' WHERE id = 3")
        .await;
    decide(&command, "retry --all").await.assert_code(0);
    world.assert_marked_and_delivered(4).await;
    assert_eq!(world.messages(4).await[1].body.len(), 200_002);
}

async fn one_retry_takes_up_every_corrected_row_of_a_queue(source: [&str; 2]) {
    let world = world().await;
    let command = world.relay().args(source);
    let _relay = command.ready().await;
    world
        .postgres
        .execute((poison("a") + &events(&world, "a", 1)).repeat(3))
        .await;
    wait_letters(&world, "true", 6).await;

    world
        .postgres
        .execute(format!("{CORRECT_ALL} AND id < 5"))
        .await;
    decide(&command, "retry 1").await.assert_code(0);
    wait_letters(&world, "state = 'dead' AND event_id = '5'", 1).await;
    assert_eq!(published(&world, 4).await, [1, 2, 3, 4]);
}

async fn clean_up_leaves_dead_and_parked_rows(source: [&str; 2]) {
    let world = world().await;
    // A row that came with a mark, which alone would let it be deleted.
    world
        .postgres
        .execute(poison("old") + "UPDATE outbox SET published_at = '2001-01-01'")
        .await;
    let command = world
        .relay()
        .args(source)
        .args(["--existing", "all", "--retain", "1s"]);
    let _relay = command.ready().await;
    let sql = [
        poison("a"),
        events(&world, "a", 600),
        events(&world, "b", 10),
    ];
    world.postgres.execute(sql.concat()).await;
    world
        .wait_rows(
            "outbox WHERE aggregate_id = 'b' AND published_at IS NULL",
            0,
        )
        .await;
    world.insert_one("last", "0").await;
    world.wait_rows("outbox WHERE aggregate_id = 'b'", 0).await;
    assert_eq!(world.rows("outbox WHERE aggregate_id <> 'last'").await, 602);
    assert_eq!(
        world
            .rows("outbox WHERE aggregate_id = 'a' AND isfinite(published_at)")
            .await,
        0
    );
}

#[tokio::test]
async fn delete_mode_leaves_rows_until_they_are_released() {
    let world = world().await;
    world
        .postgres
        .execute("ALTER TABLE outbox DROP published_at")
        .await;
    let command = world.relay().args(POLL).args(["--after-publish", "delete"]);
    let _relay = command.ready().await;
    park_two(&world).await;
    world.wait_rows("outbox", 3).await;
    world.postgres.execute(CORRECT_ALL).await;
    decide(&command, "retry 2").await.assert_code(0);
    world.wait_rows("outbox", 0).await;
    world.assert_delivered(6).await;
}

/// Postgres counts what is read, while its statistics know only of one aggregate's first letters.
async fn a_long_queue_costs_work_in_proportion(source: [&str; 2]) {
    const PARKED: u64 = 15_000;
    const POLLS: u64 = 20;
    let world = world().await;
    let command = world.relay().args(source);
    let relay = command.ready().await;
    park_two(&world).await;
    let freeze = format!(
        "ALTER TABLE {LETTERS} SET (autovacuum_enabled = off);
         ALTER TABLE outbox SET (autovacuum_enabled = off); ANALYZE"
    );
    world.postgres.execute(freeze).await;
    world.postgres.execute(events(&world, "a", PARKED)).await;
    relay.terminate().await.assert_code(0);

    // A poller inherits the queue, whichever source began it.
    let relay = command.ready().await;
    let stream = world.stream().await;
    world.postgres.execute(events(&world, "b", 1)).await;
    stream.wait_count(4).await;
    relay.terminate().await.assert_code(0);
    let relay = world.relay().args(POLL).ready().await;
    for count in 1..=POLLS {
        world.postgres.execute(events(&world, "b", 1)).await;
        stream.wait_count(4 + count).await;
    }
    world.postgres.execute(CORRECT_ALL).await;
    decide(&command, "retry 2").await.assert_code(0);
    world.assert_delivered(PARKED).await;
    relay.terminate().await.assert_code(0);
    for table in ["outbox", LETTERS] {
        let read = world.tuples_read(table).await;
        assert!(read < 18 * PARKED, "{read} tuples of {table} were read");
    }
    assert_eq!(
        world
            .rows("outbox WHERE isfinite(published_at) IS NOT TRUE")
            .await,
        0
    );
}
