//! `verify` finds each planted fault, and counts as the independent auditor does.

use outbox_tests::{Audit, Outbox, World};
use serde_json::json;

use crate::support::*;

async fn finds_each_fault(outbox: Outbox, flags: &[&str], marked: bool) {
    let world = world_with(outbox).await;
    let relay = world.relay().args(flags);
    let _running = relay.ready().await;
    world.insert(30, 3).await;
    let messages = world.messages(30).await;
    if marked {
        wait_marked(&world).await;
    }
    delete_message(&world, 10).await;
    plant(&world, &messages[3], id_of(&messages[3])).await;
    plant(&world, &messages[4], id_of(&messages[4])).await;
    delete_message(&world, 20).await;
    plant(&world, &messages[19], id_of(&messages[19])).await;

    let found = report(&relay, &["verify"], 1).await;
    let planted = Audit {
        lost: 1,
        phantom: 0,
        duplicated: 2,
        reordered: 1,
    };
    assert_eq!(
        (four_counts(&found), world.audit().await),
        (planted, planted)
    );
    let examples = json!({
        "lost": [id_of(&messages[9])], "phantom": [], "duplicated": [31, 32], "reordered": [33],
    });
    assert_eq!(found["examples"], examples);
}

#[tokio::test]
async fn faults_are_found_in_debeziums_table() {
    finds_each_fault(Outbox::debezium(), &[], false).await;
}

#[tokio::test]
async fn faults_are_found_behind_a_poller() {
    finds_each_fault(Outbox::marked(), &["--source", "poll"], true).await;
}

#[tokio::test]
async fn a_phantom_is_proven_only_while_no_row_was_deleted() {
    let world = world_with(Outbox::marked()).await;
    let _running = world.relay().ready().await;
    world.insert(5, 1).await;
    // The proof is the ledger's entry.
    world.postgres.wait_confirmed().await;
    plant(&world, &world.messages(5).await[4], "never-committed").await;
    let found = report(&world.relay(), &["verify"], 1).await;
    assert_eq!(four_counts(&found), world.audit().await);
    assert_counts(&found, &[("phantom", 1)]);

    world
        .postgres
        .execute("DELETE FROM outbox WHERE seq = 3")
        .await;
    let found = report(&world.relay(), &["verify"], 0).await;
    assert_counts(&found, &[("phantom", 0), ("without_row", 2)]);
}

#[tokio::test]
async fn aged_out_is_told_from_lost_and_only_the_lost_is_repaired() {
    let world = world_with(Outbox::marked()).await;
    let running = world.relay().ready().await;
    world.insert(40, 4).await;
    let messages = world.messages(40).await;
    wait_marked(&world).await;
    running.terminate().await;
    world.insert(5, 4).await;
    let (relay, stream) = (world.relay(), world.stream().await);
    let handle = world.nats.jetstream().await.get_stream("OUTBOX").await;
    handle.unwrap().purge().keep(25).await.unwrap();
    assert_counts(&report(&relay, &["verify"], 0).await, &[("aged_out", 15)]);

    delete_message(&world, 30).await;
    let found = report(&relay, &["verify"], 1).await;
    assert_counts(&found, &[("aged_out", 15), ("lost", 1), ("waiting", 5)]);
    let repair = relay.output(&["verify", "--repair"]).await;
    repair
        .assert_code(0)
        .assert_says("after any later events of the same aggregates");
    let after = stream.messages().await;
    let copy = after.last().unwrap();
    assert_eq!((copy.sequence, id_of(copy)), (41, id_of(&messages[29])));
    assert!(copy.header("Outbox-Replay").is_some());
    let found = report(&relay, &["verify"], 0).await;
    assert_counts(
        &found,
        &[("aged_out", 15), ("in_stream", 25), ("waiting", 5)],
    );
}

#[tokio::test]
async fn a_loss_is_told_from_a_backlog_with_no_marks_and_no_relay() {
    let world = World::start().await;
    let running = world.relay().ready().await;
    world.insert(10, 2).await;
    world.postgres.wait_confirmed().await;
    running.terminate().await;
    world.insert(4, 2).await;
    delete_message(&world, 5).await;
    let found = report(&world.relay(), &["verify", "--repair"], 0).await;
    assert_counts(&found, &[("lost", 1), ("repaired", 1), ("waiting", 4)]);
    let _running = world.relay().ready().await;
    world.assert_delivered(14).await;
}

#[tokio::test]
async fn a_stream_created_anew_has_lost_everything() {
    let world = world_with(Outbox::marked()).await;
    let running = world.relay().ready().await;
    world.insert(12, 2).await;
    wait_marked(&world).await;
    running.terminate().await;
    let stream = world.stream().await;
    stream.delete().await;
    let missing = world.relay().output(&["verify"]).await;
    missing
        .assert_code(1)
        .assert_says("stream OUTBOX does not exist");
    stream.create(|_| {}).await;
    let found = report(&world.relay(), &["verify"], 1).await;
    assert_counts(&found, &[("lost", 12)]);
    let notes = found["notes"].to_string();
    assert!(
        notes.contains("Start the relay") && !notes.contains("--repair"),
        "{notes}"
    );
}

#[tokio::test]
async fn since_bounds_what_is_judged() {
    let world = world_with(Outbox::marked()).await;
    let relay = world.relay();
    let _running = relay.ready().await;
    world.insert(10, 2).await;
    wait_marked(&world).await;
    let since: String = world.postgres.value("SELECT now()::text").await;
    world.insert(6, 2).await;
    wait_marked(&world).await;
    delete_message(&world, 5).await;
    let found = report(&relay, &["verify", "--since", &since], 0).await;
    assert_counts(&found, &[("rows", 6), ("in_stream", 6)]);
    assert_counts(
        &report(&relay, &["verify", "--since", "1h"], 1).await,
        &[("lost", 1)],
    );
    let empty = relay.output(&["verify", "--since", "2999-01-01"]).await;
    empty.assert_code(0).assert_says("no rows in that range");
    let typo = relay.output(&["verify", "--since", "soon"]).await;
    typo.assert_code(2).assert_says("an age such as 2h");
}
