//! Another Postgres takes the place of the one that the relay knew.

use outbox_tests::{Audit, Postgres, Proxy, Relay, Shutdown, eventually};
use serde_json::json;

use crate::scene::{BATCH, Mode, Scene, Snapshot, assert_no_alarm};

in_modes!([marked, unmarked, polled]:
    without_a_failover_slot,
    to_a_standby_that_lagged,
    a_restore_from_a_base_backup,
    a_restore_of_the_files_slot_and_all,
    a_restore_of_an_outbox_that_was_always_quiet,
);
in_modes!([marked, unmarked]: with_a_failover_slot);

const SLOT_MISSING: &str = "the replication slot is missing";

async fn start_standby(primary: &Postgres, flags: &[&str]) -> Postgres {
    let flags = [&["--write-recovery-conf"], flags].concat();
    let mut standby = primary.base_backup(&flags).await;
    standby.start_again().await;
    let streaming = "SELECT EXISTS (SELECT FROM pg_stat_replication \
                     WHERE application_name = 'walreceiver' AND state = 'streaming')";
    eventually("a standby", async || primary.value(streaming).await).await;
    standby
}

/// Gives the relay's address to `successor`.
fn replace(scene: &mut Scene, proxy: &Proxy, successor: Postgres) {
    scene.postgres = successor;
    proxy.redirect(scene.postgres.port());
    proxy.heal();
}

/// The standby gets every transaction, the last of which the relay has not seen.
async fn switch_over(scene: &mut Scene, proxy: &Proxy, standby: Postgres) {
    proxy.refuse();
    scene.commit().await;
    scene.postgres.stop(Shutdown::Fast).await;
    standby.execute("SELECT pg_promote()").await;
    replace(scene, proxy, standby);
    scene.commit().await;
}

async fn without_a_failover_slot(mode: Mode) {
    let mut scene = Scene::new(mode).await;
    let proxy = scene.proxy_postgres().await;
    let standby = start_standby(&scene.postgres, &[]).await;
    let relay = scene.delivering().await;
    switch_over(&mut scene, &proxy, standby).await;
    if mode != Mode::Polled {
        scene.close_gap(&relay, SLOT_MISSING).await;
    }
    scene.assert_whole(&relay).await;
}

async fn with_a_failover_slot(mode: Mode) {
    let world = mode.world();
    let world = world.postgres(|server| server.setting("hot_standby_feedback", "on"));
    let mut scene = Scene::in_world(mode, world.start().await, |_| {}).await;
    let proxy = scene.proxy_postgres().await;
    let flags = ["--slot=standby", "--create-slot", "-d", "dbname=postgres"];
    let standby = start_standby(&scene.postgres, &flags).await;
    let relay = scene.delivering().await;
    let has_failover_slots = scene.postgres.major() >= 17;
    if has_failover_slots {
        copy_slot(&scene, &standby).await;
    }
    switch_over(&mut scene, &proxy, standby).await;
    if !has_failover_slots {
        scene.close_gap(&relay, SLOT_MISSING).await;
    }
    scene.assert_whole(&relay).await;
    if has_failover_slots {
        assert_no_alarm(&relay);
    }
}

/// A standby keeps a copy only once the slot has moved past what the standby has already cleaned up.
async fn copy_slot(scene: &Scene, standby: &Postgres) {
    standby
        .execute("ALTER SYSTEM SET sync_replication_slots = on")
        .await;
    standby.execute("SELECT pg_reload_conf()").await;
    let copied = "SELECT EXISTS (SELECT FROM pg_replication_slots WHERE synced AND NOT temporary)";
    eventually("a copy of the slot", async || {
        let advance = "SELECT pg_log_standby_snapshot()";
        scene.postgres.execute(advance).await;
        scene.wait_saved().await;
        standby.value(copied).await
    })
    .await;
}

/// Leaves one batch delivered and one waiting, which is what a copy taken now will have.
async fn before_the_copy(scene: &mut Scene) -> Proxy {
    let proxy = scene.proxy_postgres().await;
    scene.deliver_and_stop().await;
    scene.commit().await;
    proxy
}

/// Delivers the waiting batch, and one that the copy never gets.
async fn after_the_copy(scene: &mut Scene, proxy: &Proxy) -> Relay {
    let relay = scene.delivering().await;
    proxy.refuse();
    scene.postgres.crash();
    relay
}

/// The batch that the database lost stays in the stream, and nothing else is amiss.
pub async fn assert_whole_but_for_the_lost_batch(scene: &Scene, relay: &Relay) {
    relay.wait_ready().await;
    scene.commit().await;
    let committed = scene.postgres.committed().await;
    scene.stream().await.wait_count(committed + BATCH).await;
    let expected = Audit {
        phantom: BATCH,
        ..Audit::CLEAN
    };
    assert_eq!(scene.audit().await, expected);
}

pub async fn go_back_to_a_copy(scene: &mut Scene, promote: bool) -> (Relay, Proxy) {
    let proxy = before_the_copy(scene).await;
    let flags: &[&str] = if promote { &["-R"] } else { &[] };
    let mut copy = scene.postgres.base_backup(flags).await;
    // A copy begins its own WAL in the next segment, and the original must be further than that.
    let switch = "CREATE TABLE other (); SELECT pg_switch_wal()";
    scene.postgres.execute(switch).await;
    let relay = after_the_copy(scene, &proxy).await;
    copy.start_again().await;
    if promote {
        copy.execute("SELECT pg_promote()").await;
    }
    replace(scene, &proxy, copy);
    (relay, proxy)
}

async fn check_going_back(mode: Mode, promote: bool) {
    let mut scene = Scene::new(mode).await;
    let (relay, _proxy) = go_back_to_a_copy(&mut scene, promote).await;
    scene.commit().await;
    if mode != Mode::Polled {
        scene.close_gap(&relay, SLOT_MISSING).await;
    }
    assert_whole_but_for_the_lost_batch(&scene, &relay).await;
    assert_orphans_are_named(&scene, &relay).await;
}

/// Exactly the lost batch is in an incident, which is a fault everywhere until it is acknowledged.
async fn assert_orphans_are_named(scene: &Scene, relay: &Relay) {
    let incident = scene.incident().await;
    let lost_batch = &scene.messages(3 * BATCH).await[2 * BATCH as usize..3 * BATCH as usize];
    let ids = Vec::from_iter(lost_batch.iter().map(|message| message.header("Outbox-Id")));
    assert_eq!(incident["orphans"]["ids"], json!(ids));

    let number = incident["number"].to_string();
    let shown = scene.command.output(&["incidents", "show", &number]).await;
    shown.assert_code(0).assert_says(ids[0].unwrap());
    let gauge_shows = async |count: f64| {
        let shows_it = async || relay.metric("open_incidents").await == Some(count);
        eventually("the gauge", shows_it).await;
    };
    gauge_shows(1.0).await;
    for command in ["doctor", "status"] {
        let output = scene.command.output(&[command]).await;
        output.assert_code(1).assert_says("outbox-relay incidents");
    }
    let verified = scene.command.output(&["verify", "--json"]).await.json();
    assert_eq!(
        [&verified["phantom"], &verified["reordered"]],
        [BATCH, 0],
        "{verified}"
    );
    let acknowledged = scene.command.output(&["incidents", "ack", &number]).await;
    acknowledged.assert_code(0);
    gauge_shows(0.0).await;
    scene.command.output(&["verify"]).await.assert_code(0);
}

async fn to_a_standby_that_lagged(mode: Mode) {
    check_going_back(mode, true).await;
}

async fn a_restore_from_a_base_backup(mode: Mode) {
    check_going_back(mode, false).await;
}

/// The same system id, timeline and slot, with other transactions at the same positions.
async fn a_restore_of_the_files_slot_and_all(mode: Mode) {
    let mut scene = Scene::new(mode).await;
    let proxy = before_the_copy(&mut scene).await;
    scene.postgres.stop(Shutdown::Fast).await;
    let snapshot = Snapshot::take(scene.postgres.data_dir());
    scene.postgres.start_again().await;
    let relay = after_the_copy(&mut scene, &proxy).await;
    snapshot.restore();
    scene.postgres.start_again().await;
    scene.insert(3, 3).await;
    scene.insert(50 * BATCH, 3).await;
    proxy.heal();
    assert_whole_but_for_the_lost_batch(&scene, &relay).await;
    assert_orphans_are_named(&scene, &relay).await;
}

/// No event was published before the snapshot or after it, so only the position has gone back.
async fn a_restore_of_an_outbox_that_was_always_quiet(mode: Mode) {
    let mut scene = Scene::new(mode).await;
    scene.command.ready().await.terminate().await.assert_code(0);
    scene.postgres.stop(Shutdown::Fast).await;
    let snapshot = Snapshot::take(scene.postgres.data_dir());
    scene.postgres.start_again().await;
    let relay = scene.command.ready().await;
    let other_work = "CREATE TABLE other AS SELECT generate_series(1, 30000)";
    scene.postgres.execute(other_work).await;
    scene.wait_saved().await;
    let old_position = scene.postgres.wal_position().await;
    relay.terminate().await.assert_code(0);
    scene.postgres.crash();
    snapshot.restore();
    scene.postgres.start_again().await;
    while scene.postgres.wal_position().await <= old_position {
        scene.insert(50 * BATCH, 3).await;
    }
    scene.assert_whole(&scene.command.start()).await;
}

#[tokio::test]
async fn orphans_that_the_stream_has_dropped_still_open_an_incident() {
    let mut scene = Scene::new(Mode::Marked).await;
    let proxy = before_the_copy(&mut scene).await;
    scene.postgres.stop(Shutdown::Fast).await;
    let snapshot = Snapshot::take(scene.postgres.data_dir());
    scene.postgres.start_again().await;
    let relay = after_the_copy(&mut scene, &proxy).await;
    scene.stream().await.purge().await;
    snapshot.restore();
    scene.postgres.start_again().await;
    proxy.heal();
    relay.wait_log("an incident needs your attention").await;
    assert_eq!(scene.incident().await["may_have_other_orphans"], true);
}
