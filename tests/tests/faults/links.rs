//! Links go silent, and acks go missing or mean nothing.

use std::time::Duration;

use futures_util::StreamExt;
use outbox_tests::{Direction, Proxy, Publishing, Relay, Workload, holds_for, on_both_paths};

use crate::scene::{BATCH, Mode, Scene, assert_no_alarm, within};

in_modes!([marked, polled]: nats_goes_silent, nats_is_killed_under_load);
on_both_paths!(
    an_ack_is_lost_after_the_message_was_stored,
    an_ack_says_seq_0
);

async fn check_silence(scene: &Scene, proxy: &Proxy, reason: &str) {
    let relay = scene.delivering().await;
    proxy.swallow(Direction::ToClient);
    proxy.swallow(Direction::ToServer);
    scene.commit().await;
    within(30, "noticing", relay.wait_unready(reason)).await;
    proxy.heal();
    scene.assert_whole(&relay).await;
    assert_no_alarm(&relay);
}

/// All in one test, which spends its time waiting.
#[tokio::test]
async fn postgres_goes_silent() {
    let check = async |mode| {
        let mut scene = Scene::new(mode).await;
        let proxy = scene.proxy_postgres().await;
        check_silence(&scene, &proxy, "postgres_unavailable").await;
    };
    tokio::join!(
        check(Mode::Marked),
        check(Mode::Polled),
        a_busy_walsender_is_kept()
    );
}

/// A lock on the labels of an enum keeps the walsender as busy and silent as the rewrite of a large table does.
async fn a_busy_walsender_is_kept() {
    const PAST_THE_SILENCE_LIMIT: Duration = Duration::from_secs(27);
    let scene = Scene::new(Mode::Marked).await;
    let column =
        "CREATE TYPE tier AS ENUM ('gold'); ALTER TABLE outbox ADD tier tier DEFAULT 'gold'";
    scene.postgres.execute(column).await;
    let relay = scene.command.ready().await;
    let locker = scene.postgres.session().await;
    locker.batch_execute("BEGIN; LOCK pg_enum").await.unwrap();
    scene.commit().await;
    let busy = "pg_stat_activity WHERE backend_type = 'walsender' AND wait_event_type = 'Lock'";
    scene.wait_rows(busy, 1).await;
    let walsender = "SELECT active_pid FROM pg_replication_slots";
    let before: i32 = scene.postgres.value(walsender).await;

    let is_ready = async || relay.get("/readyz").await.0 == 200;
    holds_for(PAST_THE_SILENCE_LIMIT, "the relay is ready", is_ready).await;
    assert_eq!(scene.stream().await.count().await, 0);
    locker.batch_execute("COMMIT").await.unwrap();
    scene.assert_whole(&relay).await;
    assert_eq!(scene.postgres.value::<i32>(walsender).await, before);
}

async fn nats_goes_silent(mode: Mode) {
    let mut scene = Scene::new(mode).await;
    let proxy = scene.proxy_nats().await;
    check_silence(&scene, &proxy, "nats_unavailable").await;
}

async fn nats_is_killed_under_load(mode: Mode) {
    let mut scene = Scene::new(mode).await;
    let relay = scene.delivering().await;
    let writers = scene.write(Workload::default());
    for _ in 0..3 {
        let stream = scene.stream().await;
        stream.wait_count(stream.count().await + 5 * BATCH).await;
        scene.nats.kill();
        scene.nats.start_again().await;
    }
    writers.stop().await;
    scene.assert_whole(&relay).await;
}

async fn scene_on(publishing: Publishing) -> Scene {
    let world = Mode::Marked.world().publishing(publishing).start().await;
    Scene::in_world(Mode::Marked, world, |_| {}).await
}

async fn assert_unmarked(scene: &Scene, relay: &Relay, reason: &str) {
    relay.wait_log(reason).await;
    let unmarked = "SELECT count(*) FROM outbox WHERE published_at IS NULL";
    assert_eq!(scene.postgres.value::<i64>(unmarked).await as u64, BATCH);
}

async fn an_ack_is_lost_after_the_message_was_stored(publishing: Publishing) {
    let mut scene = scene_on(publishing).await;
    let proxy = scene.proxy_nats().await;
    let relay = scene.delivering().await;
    let (stream, session) = (scene.stream().await, scene.postgres.session().await);
    proxy.swallow_replies_after("PUB outbox.event.order");
    let insert = scene.outbox.insert(BATCH, BATCH);
    session.batch_execute(&insert).await.unwrap();
    stream.wait_count(BATCH + 1).await;
    assert_unmarked(&scene, &relay, "nats_unavailable").await;
    proxy.heal();
    proxy.cut();
    scene.assert_whole(&relay).await;
}

/// NATS hands the publishes to the test, which answers as a replicated 2.10 server can.
async fn an_ack_says_seq_0(publishing: Publishing) {
    let mut scene = scene_on(publishing).await;
    let relay = scene.delivering().await;
    let lead_to = |subject| format!(r#"mappings {{ "outbox.event.order": "{subject}" }}"#);
    scene.nats.reload(&lead_to("nowhere")).await;
    let client = scene.nats.client().await;
    let mut publishes = client.subscribe("nowhere").await.unwrap();
    let impostor = tokio::spawn(async move {
        while let Some(publish) = publishes.next().await {
            let ack = r#"{"stream":"OUTBOX","seq":0,"duplicate":true}"#;
            let reply = publish.reply.unwrap();
            client.publish(reply, ack.into()).await.unwrap();
        }
    });
    scene.commit().await;
    assert_unmarked(&scene, &relay, "an ack names no sequence").await;
    impostor.abort();
    scene.nats.reload(&lead_to("outbox.event.order")).await;
    scene.assert_whole(&relay).await;
}
