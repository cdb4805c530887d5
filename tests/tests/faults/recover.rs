//! `recover`, and the page that explains each block.

use std::collections::BTreeSet;
use std::fs;

use outbox_tests::{Audit, Postgres, Workload, workspace_root};
use serde_json::json;

use crate::failover::assert_whole_but_for_the_lost_batch;
use crate::scene::{BATCH, Mode, Scene, assert_blocked, assert_no_alarm};
use crate::slot::DROP;

in_modes!([unmarked, polled]: changes_nothing_under_a_healthy_relay, an_outbox_moves_to_another_stream);

/// One batch is delivered, and the next is in the table alone.
async fn with_a_gap(mode: Mode) -> Scene {
    let scene = Scene::new(mode).await;
    scene.deliver_and_stop().await;
    scene.commit().await;
    scene.postgres.execute(DROP).await;
    scene
}

async fn assert_one_batch_skipped(scene: &Scene) {
    let _relay = scene.delivering().await;
    let expected = Audit {
        lost: BATCH,
        ..Audit::CLEAN
    };
    assert_eq!(scene.audit().await, expected);
}

#[tokio::test]
async fn explains_and_asks_and_the_next_relay_carries_it_out() {
    let scene = with_a_gap(Mode::Unmarked).await;
    let revision = scene.checkpoint_revision().await;
    let unanswered = scene.command.output(&["recover"]).await.assert_code(1);
    unanswered
        .assert_says("the replication slot is missing")
        .assert_says("Rows that the stream lacks: 20")
        .assert_says("cannot be brought back")
        .assert_says("--yes");
    let unanswered = scene.command.output(&["recover", "--json"]).await;
    assert_eq!(unanswered.assert_code(1).json()["decision"], json!(null));
    assert_eq!(scene.checkpoint_revision().await, revision);

    let report = scene.recover().await;
    assert_eq!(report["decision"], "republish");
    assert_eq!(report["rows_missing"], BATCH);
    assert_eq!(report["rows_in_stream"], BATCH);
    assert_eq!(scene.stream().await.count().await, BATCH);
    assert_eq!(scene.recover().await["reason"], json!(null));
    scene.assert_whole(&scene.command.start()).await;
    let first_recovered = &scene.messages(2 * BATCH).await[BATCH as usize];
    let id = first_recovered.header("Outbox-Id").unwrap();
    assert_eq!(report["first_missing_ids"][0], id);
}

#[tokio::test]
async fn skip_leaves_the_gap_open() {
    let scene = with_a_gap(Mode::Unmarked).await;
    let skip = scene.command.output(&["recover", "--skip", "--yes"]).await;
    skip.assert_code(0).assert_says("stay unpublished");
    // No relay runs yet, and this batch is past the gap.
    scene.commit().await;
    assert_one_batch_skipped(&scene).await;
}

#[tokio::test]
async fn a_gap_that_the_relay_closes_needs_no_decision() {
    let scene = with_a_gap(Mode::Marked).await;
    let revision = scene.checkpoint_revision().await;
    let skip = scene.command.output(&["recover", "--skip", "--yes"]).await;
    skip.assert_code(0).assert_says("by itself");
    assert_eq!(scene.checkpoint_revision().await, revision);
}

async fn changes_nothing_under_a_healthy_relay(mode: Mode) {
    let scene = Scene::new(mode).await;
    let relay = scene.delivering().await;
    let writers = scene.write(Workload::default());
    for _ in 0..10 {
        let skip = scene.command.output(&["recover", "--skip", "--yes"]).await;
        skip.assert_code(0).assert_says("nothing to recover");
    }
    writers.stop().await;
    scene.assert_whole(&relay).await;
    assert_no_alarm(&relay);
    assert!(!relay.logs().contains("replaced"));
}

#[tokio::test]
async fn publishes_the_rows_of_a_first_run() {
    let scene = Scene::new(Mode::Unmarked).await;
    scene.commit().await;
    let relay = scene.command.start();
    let cause = "already has 20 rows";
    scene.recover_from(&relay, "existing_rows", cause).await;
    scene.assert_whole(&relay).await;
}

#[tokio::test]
async fn skip_leaves_out_what_a_wiped_nats_had() {
    let mut scene = Scene::new(Mode::Marked).await;
    scene.deliver_and_stop().await;
    scene.nats.wipe().await;
    scene.commit().await;
    let relay = scene.command.start();
    assert_blocked(&relay, "earlier_run", "outbox-relay recover").await;
    let skip = scene.command.output(&["recover", "--skip", "--yes"]).await;
    skip.assert_code(0);
    scene.assert_one_batch_lost(&relay).await;
    assert_eq!(scene.incident().await["lost"]["count"], BATCH);
}

#[tokio::test]
async fn skips_the_rows_of_a_first_run() {
    let scene = Scene::new(Mode::Unmarked).await;
    scene.commit().await;
    let skip = scene.command.output(&["recover", "--skip", "--yes"]).await;
    skip.assert_code(0);
    assert_one_batch_skipped(&scene).await;
}

/// Gives the server another system id, which every copy of the harness's template would share.
fn initdb_again(postgres: &Postgres) {
    fs::remove_dir_all(postgres.data_dir()).unwrap();
    let mut initdb = postgres.command("initdb");
    initdb.args(["--username=postgres", "--auth=trust", "--no-sync", "-EUTF8"]);
    assert!(initdb.output().unwrap().status.success());
    let settings = "listen_addresses = '127.0.0.1'\nwal_level = logical\nfsync = off\n\
                    dynamic_shared_memory_type = mmap";
    postgres.write_file("postgresql.conf", settings);
}

#[tokio::test]
async fn a_successor_on_another_cluster_takes_the_name_over() {
    let mut scene = Scene::new(Mode::Marked).await;
    scene.deliver_and_stop().await;
    scene.postgres.crash();
    initdb_again(&scene.postgres);
    scene.postgres.start_again().await;
    scene.create(&scene.outbox).await;
    scene.commit().await;
    let relay = scene.command.start();
    let cause = "another Postgres cluster";
    scene.recover_from(&relay, "stranger", cause).await;
    assert_whole_but_for_the_lost_batch(&scene, &relay).await;
}

async fn an_outbox_moves_to_another_stream(mode: Mode) {
    let mut scene = Scene::new(mode).await;
    scene.deliver_and_stop().await;
    scene.commit().await;
    scene.stream().await.delete().await;
    scene.command = scene.command.clone().args(["--stream", "MOVED"]);
    let relay = scene.command.start();
    assert_blocked(&relay, "stranger", "--name").await;
    // The other batch is still waiting in the source.
    assert_eq!(scene.recover().await["rows_missing"], BATCH);
    let moved = scene.nats.stream("MOVED").await;
    moved.wait_count(2 * BATCH).await;
    let mut auditor = scene.postgres.auditor().await;
    moved
        .for_each_header(|stored| auditor.stored(&stored))
        .await;
    assert_eq!(auditor.counts(), Audit::CLEAN);
}

#[tokio::test]
async fn replaces_a_checkpoint_that_cannot_be_read() {
    let scene = Scene::new(Mode::Marked).await;
    scene.deliver_and_stop().await;
    scene.commit().await;
    let bucket = scene.nats.stream("KV_outbox_relay").await;
    let key = bucket.messages().await.remove(0).subject;
    let jetstream = scene.nats.jetstream().await;
    let damage = jetstream.publish(key, "\u{7f}".into()).await.unwrap();
    damage.await.unwrap();
    let relay = scene.command.start();
    scene
        .recover_from(&relay, "unreadable_checkpoint", "cannot be read")
        .await;
    scene.assert_whole(&relay).await;
}

#[test]
fn the_runbook_has_an_entry_for_each_reason_and_alert() {
    let read = |path| fs::read_to_string(workspace_root().join(path)).unwrap();
    let (advice, runbook) = (read("crates/fault/src/advice.rs"), read("docs/runbook.md"));
    let calls = ["wait(", "block("].map(|call| advice.split(call).skip(1));
    let reasons = calls.into_iter().flatten().filter_map(|arguments| {
        let reason = arguments.trim_start().strip_prefix('"')?;
        reason.split('"').next()
    });
    let alerts = [
        "slot_lag",
        "wal_retention",
        "dead_letters",
        "relay_down",
        "incident",
    ];
    let headings = runbook.lines().filter_map(|line| line.strip_prefix("### "));
    assert_eq!(
        headings.collect::<BTreeSet<_>>(),
        reasons.chain(alerts).collect()
    );
}
