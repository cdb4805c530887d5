use std::time::Duration;

use async_nats::jetstream::stream::{
    Config, DiscardPolicy, PersistenceMode, RetentionPolicy, StorageType,
};
use outbox_tests::{Nats, Publishing, RelayCommand, World};

use crate::Diagnosis;

type Case = (
    fn(&mut Config),
    &'static [&'static str],
    &'static [&'static str],
);

fn as_user(world: &World, name: &str) -> RelayCommand {
    let url = format!("nats://{name}:pw@{}", world.nats.port());
    world.relay().nats_url(&url)
}

#[tokio::test]
async fn streams_that_lose_refuse_or_slow_down_events() {
    let world = World::start().await;
    let stream = world.stream().await;
    let mut cases: Vec<Case> = vec![
        (
            |config| config.retention = RetentionPolicy::Interest,
            &["no_interest"],
            &[],
        ),
        (
            |config| config.retention = RetentionPolicy::WorkQueue,
            &[],
            &["consumed_events"],
        ),
        (|config| config.no_ack = true, &["jetstream_error"], &[]),
        (|config| config.max_messages = 10, &[], &["discards_old"]),
        (
            |config| config.max_messages_per_subject = 10,
            &[],
            &["discards_old"],
        ),
        (
            |config| config.max_age = Duration::from_secs(600),
            &[],
            &["max_age"],
        ),
        (
            |config| config.allow_batch_publish = false,
            &[],
            &["no_fast_batches"],
        ),
        (
            |config| config.duplicate_window = Duration::from_secs(86_400),
            &[],
            &["long_duplicate_window"],
        ),
        (
            |config| config.subjects = vec!["orders.>".into()],
            &["subjects_not_covered"],
            &[],
        ),
    ];
    if stream.server_has_fast_batches() {
        cases.push((
            |config| config.persist_mode = Some(PersistenceMode::Async),
            &["async_persistence"],
            &[],
        ));
    }
    for (adjust, faults, warnings) in cases {
        stream.create(adjust).await;
        Diagnosis::of(&world.relay())
            .await
            .faults(faults)
            .warns(warnings);
        stream.delete().await;
    }

    let holds_one =
        |config: &mut Config| (config.max_messages, config.discard) = (1, DiscardPolicy::New);
    stream.create(holds_one).await;
    let jetstream = world.nats.jetstream().await;
    jetstream
        .publish("outbox.a", "".into())
        .await
        .unwrap()
        .await
        .unwrap();
    let per_aggregate = world.relay().args(["--subject", "outbox.{aggregate_id}"]);
    let found = Diagnosis::of(&per_aggregate).await;
    found
        .faults(&["stream_full"])
        .warns(&["subject_per_aggregate"]);

    let bytes = stream.info().await.state.bytes as i64;
    stream
        .update(|config| (config.max_messages, config.max_bytes) = (-1, bytes + 10))
        .await;
    Diagnosis::of(&world.relay()).await.faults(&["stream_full"]);
    stream
        .update(|config| config.max_bytes = 2 * bytes + 1)
        .await;
    let found = Diagnosis::of(&world.relay()).await;
    found.faults(&[]).warns(&["stream_full"]);

    stream
        .update(|config| (config.max_bytes, config.sealed) = (-1, true))
        .await;
    Diagnosis::of(&world.relay()).await.faults(&["sealed"]);
}

#[tokio::test]
async fn the_remedy_for_a_missing_subject_keeps_the_others() {
    let world = World::start().await;
    let subjects = ["orders.>", "outbox.event.order", "audit"].map(String::from);
    let stream = world.stream().await;
    stream
        .create(|config| config.subjects = subjects.into())
        .await;
    let found = Diagnosis::of(&world.relay()).await;
    found.advises("--subjects 'orders.>,audit,outbox.event.>'`");
}

#[tokio::test]
async fn a_bucket_that_forgets_checkpoints() {
    let world = World::start().await;
    let forgetful = |config: &mut Config| {
        config.subjects = vec!["$KV.outbox_relay.>".into()];
        (config.storage, config.max_age) = (StorageType::Memory, Duration::from_secs(600));
    };
    world
        .nats
        .stream("KV_outbox_relay")
        .await
        .create(forgetful)
        .await;
    let found = Diagnosis::of(&world.relay()).await;
    let found = found.faults(&["memory_storage"]).warns(&["max_age"]);
    found.advises("`nats kv edit outbox_relay --ttl 0`");
}

#[tokio::test]
async fn an_account_needs_room_for_the_stream_and_the_bucket() {
    let accounts = "accounts {
        one { jetstream { max_streams: 1 }, users: [{ user: one, password: pw }] }
        two { jetstream { max_streams: 2 }, users: [{ user: two, password: pw }] } }";
    let world = World::builder().nats(|nats| nats.config(accounts));
    let world = world.start().await;
    let found = Diagnosis::of(&as_user(&world, "one")).await;
    found.faults(&["account_limit"]);
    let roomy = as_user(&world, "two");
    Diagnosis::of(&roomy).await.faults(&[]);
    let _relay = roomy.ready().await;
    Diagnosis::of(&roomy).await.faults(&[]);
}

#[tokio::test]
async fn the_oldest_server_passes_and_one_without_jetstream_does_not() {
    let mut world = World::on(Publishing::Waves).await;
    world.run_relay_once().await;
    Diagnosis::of(&world.relay())
        .await
        .faults(&[])
        .warns(&["no_fast_batches"]);
    world.nats.set_jetstream(false);
    world.nats.restart().await;
    Diagnosis::of(&world.relay())
        .await
        .faults(&["jetstream_off"]);
}

#[tokio::test]
async fn permissions_and_account_limits() {
    let accounts = r#"accounts { app {
        jetstream { max_bytes_required: true }
        users: [
            { user: mute, password: pw, permissions: { publish: { deny: ["outbox.>", "$KV.>"] } } }
            { user: blind, password: pw, permissions: { publish: { deny: ["$SYS.>"] } } }
        ] } }"#;
    let world = World::builder()
        .nats(|nats| nats.config(accounts))
        .start()
        .await;
    let found = Diagnosis::of(&as_user(&world, "mute")).await;
    found
        .faults(&["account_limit", "nats_permission", "nats_permission"])
        .advises("`nats stream add OUTBOX --subjects 'outbox.event.>' --max-bytes");
    Diagnosis::of(&as_user(&world, "blind"))
        .await
        .faults(&[])
        .warns(&["unchecked"]);
}

#[tokio::test]
async fn one_replica_on_a_cluster() {
    let (world, nodes) = tokio::join!(World::start(), Nats::builder().start_cluster(3));
    nodes[0].stream("OUTBOX").await.create(|_| {}).await;
    let found = Diagnosis::of(&world.relay().nats_url(&nodes[0].url())).await;
    found.faults(&[]).warns(&["few_replicas"]);
}
