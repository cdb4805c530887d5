//! Which rows a first run publishes, and that it joins the WAL with no hole and no second copy.

use outbox_tests::{Outbox, POLL, Workload, World, from_both_sources};

use crate::{UNMARKED, insert_number, marked_world, numbers};

from_both_sources!(
    an_unmarked_table_is_published_whole_while_writers_go_on,
    existing_chooses_among_marked_rows,
    kills_during_a_first_run_with_marks,
);

/// Enough for several rounds and saves.
const MANY: u64 = 20_000;

async fn create_slot(world: &World) {
    world
        .postgres
        .execute("CREATE PUBLICATION outbox_relay FOR TABLE outbox")
        .await;
    let slot = "SELECT pg_create_logical_replication_slot('outbox_relay', 'pgoutput')";
    world.postgres.execute(slot).await;
}

async fn an_unmarked_table_is_published_whole_while_writers_go_on(source: [&str; 2]) {
    let world = marked_world().await;
    world.insert(3000, 7).await;
    let writers = world.write(Workload::default());
    let _relay = world.relay().args(source).ready().await;
    world.wait_further(50).await;
    writers.stop().await;
    world.assert_marked_and_delivered(3050).await;
}

async fn existing_chooses_among_marked_rows(source: [&str; 2]) {
    for (choice, expected) in [
        ("all", &[1, 2, 3, 4, 5, 6][..]),
        ("unmarked", &[3, 4, 5, 6]),
        ("none", &[6]),
    ] {
        let world = marked_world().await;
        world.insert(5, 1).await;
        world
            .postgres
            .execute("UPDATE outbox SET published_at = now() WHERE seq <= 2")
            .await;
        let command = world.relay().args(source);
        let reason = command.start().wait_unready("earlier_run").await;
        for words in [
            "5 rows, 3 of them unmarked",
            &format!("--existing {choice}"),
        ] {
            assert!(reason.contains(words), "{reason}");
        }

        let command = command.args(["--existing", choice]);
        let relay = command.ready().await;
        // The flag answers for a first run only, and is harmless afterwards.
        world.kill_and_forget(relay).await;
        let _relay = command.ready().await;
        insert_number(&world, "a0", 6).await;
        world.wait_rows(&format!("{UNMARKED} AND seq = 6"), 0).await;
        assert_eq!(numbers(&world, 1).await, expected, "--existing {choice}");
    }
}

#[tokio::test]
async fn a_publication_of_ours_with_no_record_blocks() {
    let mut world = World::start().await;
    world.run_relay_once().await;
    world.nats.wipe().await;
    world
        .postgres
        .execute("DROP TABLE outbox_relay_ledger")
        .await;
    world.insert(3, 1).await;
    let reason = world.relay().start().wait_unready("earlier_run").await;
    assert!(reason.contains("created the publication"), "{reason}");
    assert_eq!(world.stream().await.count().await, 0);

    let _relay = world.relay().args(["--existing", "all"]).ready().await;
    world.assert_delivered(3).await;
}

#[tokio::test]
async fn rows_with_no_mark_and_no_slot_block_until_existing_says() {
    for (choice, expected) in [("all", &[1, 2, 3, 4][..]), ("none", &[4])] {
        let world = World::start().await;
        world.insert(3, 1).await;
        let reason = world.relay().start().wait_unready("existing_rows").await;
        for words in [
            "3 rows",
            "--existing all",
            "--existing none",
            "--existing unmarked",
        ] {
            assert!(reason.contains(words), "{reason}");
        }
        let relay = world.relay().args(["--existing", "unmarked"]).start();
        relay.wait_unready("needs a published_at column").await;
        drop(relay);
        assert_eq!(world.rows("pg_replication_slots").await, 0);

        let _relay = world.relay().args(["--existing", choice]).ready().await;
        insert_number(&world, "a0", 4).await;
        assert_eq!(numbers(&world, expected.len() as u64).await, expected);
    }
}

#[tokio::test]
async fn with_no_mark_a_slot_is_adopted_for_what_it_holds() {
    let world = World::start().await;
    insert_number(&world, "a", 1).await;
    create_slot(&world).await;
    insert_number(&world, "a", 2).await;
    let _relay = world.relay().ready().await;
    insert_number(&world, "a", 3).await;
    assert_eq!(numbers(&world, 2).await, [2, 3]);
}

#[tokio::test]
async fn a_row_that_is_both_waiting_and_in_an_adopted_slot_goes_out_once() {
    let world = marked_world().await;
    world.insert(50, 3).await;
    create_slot(&world).await;
    world.insert(50, 3).await;
    let _relay = world.relay().ready().await;
    world.insert(1, 1).await;
    world.assert_marked_and_delivered(101).await;

    let messages = world.messages(101).await;
    let from_wal = messages
        .iter()
        .map(|message| message.header("Outbox-Position").is_some());
    assert!(from_wal.eq((0..101).map(|n| n >= 50)));
}

async fn kills_during_a_first_run_with_marks(source: [&str; 2]) {
    kill_during_a_first_run(marked_world().await, &source).await;
}

#[tokio::test]
async fn kills_during_a_first_run_without_marks() {
    let world = World::without_deduplication(Outbox::integer_ids()).await;
    kill_during_a_first_run(world, &["--existing", "all"]).await;
}

#[tokio::test]
async fn kills_during_a_first_run_that_deletes() {
    let world = World::without_deduplication(Outbox::integer_ids()).await;
    let flags = [POLL, ["--existing", "all"], ["--after-publish", "delete"]];
    kill_during_a_first_run(world, flags.as_flattened()).await;
}

async fn kill_during_a_first_run(world: World, flags: &[&str]) {
    world.insert(MANY, 50).await;
    let writers = world.write(Workload::default());
    let command = world.relay().args(flags);
    let mut interrupted = 0;
    for _ in 0..3 {
        let relay = world.start_publishing(&command).await;
        world.kill_and_forget(relay).await;
        interrupted += u32::from(world.stream().await.count().await < MANY);
    }
    assert!(interrupted > 0, "the first run ended before a kill");
    let _relay = command.ready().await;
    writers.stop().await;
    world.insert(1, 1).await;
    world.assert_delivered(MANY).await;
}

#[tokio::test]
async fn without_an_order_column_rows_follow_their_transactions_and_statements() {
    for outbox in [Outbox::debezium(), Outbox::event_id()] {
        let world = World::builder().outbox(outbox).start().await;
        // Free space early in the table, so that physical order misleads.
        world
            .postgres
            .execute("ALTER TABLE outbox DISABLE TRIGGER audit")
            .await;
        world
            .postgres
            .execute(world.outbox.insert_series(300, "'gone'", "'0'"))
            .await;
        world
            .postgres
            .execute("ALTER TABLE outbox ENABLE TRIGGER audit")
            .await;
        world.insert(100, 1).await;
        world.postgres.execute(world.outbox.delete("gone")).await;
        world.postgres.execute("VACUUM outbox").await;
        world
            .postgres
            .execute(world.outbox.insert(2, 1).repeat(12))
            .await;

        let _relay = world.relay().args(["--existing", "all"]).ready().await;
        world.assert_delivered(124).await;
    }
}
