//! Parking through restarts, kills, takeovers and mistakes.

use outbox_tests::{POLL, Workload, from_both_sources};

use crate::*;

from_both_sources!(
    kills_while_parking_and_releasing,
    a_standby_takes_over_letters_that_came_after_its_start,
    a_letter_that_cannot_be_written_blocks,
);

async fn kills_while_parking_and_releasing(source: [&str; 2]) {
    const PARKED: u64 = 8000;
    let world = world().await;
    let command = world.relay().args(source);
    command.ready().await.terminate().await.assert_code(0);
    // The writers use these two aggregates as well.
    let backlog = world.outbox.insert_series(
        PARKED * 3 / 2,
        "(ARRAY['w0', 'w1', 'free'])[1 + n % 3]",
        "'0'",
    );
    let sql = [events(&world, "w0", 5), poison("w0"), poison("w1"), backlog];
    world.postgres.execute(sql.concat()).await;
    let writers = world.write(Workload::default());
    for _ in 0..3 {
        world
            .kill_and_forget(world.start_publishing(&command).await)
            .await;
    }

    let relay = command.ready().await;
    let backlog_parked = format!("event_id::bigint <= {}", PARKED * 3 / 2 + 7);
    wait_letters(&world, &backlog_parked, PARKED + 2).await;
    relay.kill();
    world.postgres.execute(CORRECT_ALL).await;
    run(&command, "retry --all --wait 0s").await.assert_code(0);
    for _ in 0..2 {
        let (stream, relay) = (world.stream().await, command.start());
        stream.wait_count(stream.count().await + 1500).await;
        world.kill_and_forget(relay).await;
    }
    let _relay = command.ready().await;
    writers.stop().await;
    wait_letters(&world, "true", 0).await;
    world.assert_marked_and_delivered(PARKED).await;
}

async fn a_standby_takes_over_letters_that_came_after_its_start(source: [&str; 2]) {
    let world = world().await;
    let command = world.relay().args(source);
    let (active, _standby) = (command.ready().await, command.ready().await);
    park_two(&world).await;
    active.terminate().await.assert_code(0);

    world
        .postgres
        .execute(events(&world, "a", 1) + &events(&world, "b", 1))
        .await;
    assert_eq!(published(&world, 4).await, [1, 5, 6, 8]);
    wait_letters(&world, "true", 4).await;
}

async fn a_letter_that_cannot_be_written_blocks(source: [&str; 2]) {
    let world = world().await;
    let role = "CREATE ROLE relay LOGIN REPLICATION PASSWORD 'secret'; GRANT SELECT, UPDATE ON outbox TO relay;
                CREATE PUBLICATION outbox_relay FOR TABLE outbox; REVOKE CREATE ON SCHEMA public FROM public";
    world.postgres.execute(role).await;
    world.grant_ledger("relay").await;
    let command = world
        .relay()
        .args(source)
        .database_url(&world.postgres.url_as("relay", "secret"));
    let relay = command.ready().await;
    world
        .postgres
        .execute(poison("a") + &events(&world, "a", 2))
        .await;
    let reason = relay.wait_unready("dead_letter_unwritable").await;
    assert_eq!(world.stream().await.count().await, 0);

    // Do as it says.
    let [_, _, _, grant, ..] = reason.split('`').collect::<Vec<_>>()[..] else {
        panic!("no grant in {reason}");
    };
    let migration = command
        .output(&["init", "--print"])
        .await
        .assert_code(0)
        .stdout;
    let create = migration
        .split("\n\n")
        .find(|section| section.contains(LETTERS));
    world
        .postgres
        .execute(create.unwrap().to_owned() + grant)
        .await;
    relay.wait_ready().await;
    wait_letters(&world, "true", 3).await;
    world.postgres.execute(CORRECT_ALL).await;
    decide(&command, "retry 1").await.assert_code(0);
    world.assert_marked_and_delivered(3).await;
}

#[tokio::test]
async fn an_oversize_row_that_is_already_deleted_blocks_until_the_limit_is_raised() {
    let world = world().await;
    let relay = world
        .relay()
        .args(["--max-row-size", "100KiB"])
        .ready()
        .await;
    let large = world
        .outbox
        .insert_series(1, "'a'", "to_jsonb(repeat('x', 200000))");
    world
        .postgres
        .execute(large + &world.outbox.delete("a"))
        .await;
    relay.wait_unready("Raise --max-row-size").await;
    drop(relay);

    let _relay = world.relay().ready().await;
    world.assert_delivered(1).await;
}

#[tokio::test]
async fn an_oversize_row_in_an_adopted_slot_keeps_its_place() {
    let world = world().await;
    for sql in [
        "CREATE PUBLICATION outbox_relay FOR TABLE outbox",
        "SELECT pg_create_logical_replication_slot('outbox_relay', 'pgoutput')",
        &events(&world, "a", 1),
        &world
            .outbox
            .insert_series(1, "'a'", "to_jsonb(repeat('x', 200000))"),
        &events(&world, "a", 1),
        "UPDATE outbox SET payload = to_jsonb(repeat('y', 200000)) WHERE id = 2",
    ] {
        world.postgres.execute(sql).await;
    }
    let command = world.relay().args(["--max-row-size", "100KiB"]);
    let _relay = command.ready().await;
    wait_letters(&world, "true", 2).await;
    world
        .postgres
        .execute("UPDATE outbox SET payload = '0'")
        .await;
    decide(&command, "retry 2").await.assert_code(0);
    world.assert_marked_and_delivered(3).await;
}

#[tokio::test]
async fn a_queue_whose_head_was_deleted_by_hand_moves_on_at_the_next_start() {
    let world = world().await;
    let relay = world.relay().ready().await;
    park_two(&world).await;
    relay.terminate().await.assert_code(0);
    world
        .postgres
        .execute(format!("DELETE FROM {LETTERS} WHERE state = 'dead'"))
        .await;
    world.postgres.execute(events(&world, "a", 1)).await;

    let _relay = world.relay().ready().await;
    assert_eq!(published(&world, 6).await, [1, 5, 6, 3, 4, 7]);
}

#[tokio::test]
async fn an_aggregate_whose_queue_was_deleted_by_hand_flows_again() {
    let world = world().await;
    let _relay = world.relay().ready().await;
    park_two(&world).await;
    world.postgres.execute(format!("TRUNCATE {LETTERS}")).await;
    world.postgres.execute(events(&world, "a", 2)).await;
    assert_eq!(published(&world, 5).await, [1, 5, 6, 7, 8]);
}

#[tokio::test]
async fn rows_hidden_from_polls_are_found_under_a_new_name() {
    let world = world().await;
    let command = world.relay().args(POLL);
    let relay = command.ready().await;
    let sql = poison("a") + &events(&world, "a", 600);
    world.postgres.execute(sql).await;
    let hidden = "outbox WHERE published_at = 'infinity' AND id = 601";
    world.wait_rows(hidden, 1).await;
    relay.terminate().await.assert_code(0);
    world.postgres.execute(CORRECT_ALL).await;

    let renamed = command.args(["--name", "renamed"]);
    renamed.output(&["recover", "--yes"]).await.assert_code(0);
    let _relay = renamed.ready().await;
    assert_eq!(published(&world, 601).await, Vec::from_iter(1..=601));
}

#[tokio::test]
async fn a_retry_heeds_a_max_payload_that_was_raised_by_a_reload() {
    let mut world = world().await;
    let command = world.relay();
    let _relay = command.ready().await;
    let payload = "to_jsonb(repeat('x', 1500000))";
    let large = world.outbox.insert_series(1, "'a'", payload);
    world.postgres.execute(large).await;
    wait_letters(&world, "true", 1).await;

    world.nats.reload("max_payload: 2MB").await;
    decide(&command, "retry 1").await.assert_code(0);
    world.assert_marked_and_delivered(1).await;
}
