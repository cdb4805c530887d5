//! Each mistake gets one message with its cause and its fix, and costs no event.

use std::net::TcpListener;
use std::time::Duration;

use outbox_tests::{Outbox, PASSWORD, Port, Relay, RelayCommand, World, WorldBuilder, holds_for};

const WAITING: u64 = 5;

/// A world in which events are already waiting.
async fn with_events(builder: WorldBuilder) -> World {
    let world = builder.outbox(Outbox::marked()).start().await;
    world.insert(WAITING, 2).await;
    world
}

/// A relay that stays up and says why it cannot deliver.
struct Blocked {
    relay: Relay,
    cause: &'static str,
    reason: String,
}

impl Blocked {
    async fn by(cause: &'static str, fix: &str, command: &RelayCommand) -> Self {
        let relay = command.start();
        let reason = relay.wait_unready(cause).await;
        assert!(reason.contains(fix), "no {fix:?} in {reason:?}");
        relay.wait_log(fix).await;
        let alive = async || relay.get("/livez").await.0 == 200;
        holds_for(Duration::from_secs(1), "the relay is alive", alive).await;
        Self {
            relay,
            cause,
            reason,
        }
    }

    /// Also checks that `init` fails in the same words.
    async fn like_init(cause: &'static str, fix: &str, command: &RelayCommand) -> Self {
        let init = command.output(&["init"]).await.assert_code(1);
        let blocked = Self::by(cause, fix, command).await;
        let init = init.assert_says(cause).assert_says(fix).text();
        assert!(!init.contains(PASSWORD), "{init}");
        blocked
    }

    async fn assert_recovers(self, world: &World) {
        self.relay.wait_ready().await;
        world.insert(1, 1).await;
        world.assert_delivered(WAITING + 1).await;
        let logs = self.relay.logs();
        let mentions = logs.lines().filter(|line| line.contains(self.cause));
        assert_eq!(mentions.count(), 1, "lines that say {:?}", self.cause);
        assert!(!logs.contains(PASSWORD) && !self.reason.contains(PASSWORD));
    }
}

#[tokio::test]
async fn wal_level_is_not_logical() {
    let builder = World::builder().postgres(|server| server.setting("wal_level", "replica"));
    let mut world = with_events(builder).await;
    let fix = "ALTER SYSTEM SET wal_level = logical";
    let blocked = Blocked::like_init("wal_level is replica", fix, &world.relay()).await;
    world.postgres.execute(fix).await;
    world.postgres.restart().await;
    blocked.assert_recovers(&world).await;
}

#[tokio::test]
async fn the_role_may_not_replicate() {
    let world = with_events(World::builder()).await;
    let role = format!(
        "CREATE ROLE app LOGIN PASSWORD '{PASSWORD}';
         GRANT CREATE ON DATABASE postgres TO app; GRANT CREATE ON SCHEMA public TO app;
         ALTER TABLE outbox OWNER TO app"
    );
    world.postgres.execute(role).await;
    let relay = world
        .relay()
        .database_url(&world.postgres.url_as("app", PASSWORD));
    let fix = "ALTER ROLE app REPLICATION";
    let blocked = Blocked::like_init("may not open a replication", fix, &relay).await;
    world.postgres.execute(fix).await;
    blocked.assert_recovers(&world).await;
}

#[tokio::test]
async fn no_slot_is_free() {
    let builder = World::builder().postgres(|server| server.setting("max_replication_slots", "1"));
    let world = with_events(builder).await;
    world
        .postgres
        .execute("SELECT pg_create_physical_replication_slot('old')")
        .await;
    let cause = "all replication slots are in use";
    let blocked = Blocked::like_init(cause, "max_replication_slots", &world.relay()).await;
    world
        .postgres
        .execute("SELECT pg_drop_replication_slot('old')")
        .await;
    blocked.assert_recovers(&world).await;
}

#[tokio::test]
async fn the_password_is_wrong() {
    let world = with_events(World::builder()).await;
    world
        .postgres
        .execute("ALTER ROLE postgres PASSWORD 'another'")
        .await;
    let cause = "password authentication failed";
    let blocked = Blocked::like_init(cause, "--database-url", &world.relay()).await;
    world
        .postgres
        .execute(format!("ALTER ROLE postgres PASSWORD '{PASSWORD}'"))
        .await;
    blocked.assert_recovers(&world).await;
}

#[tokio::test]
async fn the_table_is_missing() {
    let world = with_events(World::builder()).await;
    world
        .postgres
        .execute("ALTER TABLE outbox RENAME TO events")
        .await;
    let blocked = Blocked::by(
        "\"outbox\" does not exist",
        "outbox-relay init",
        &world.relay(),
    )
    .await;
    world
        .postgres
        .execute("ALTER TABLE events RENAME TO outbox")
        .await;
    blocked.assert_recovers(&world).await;
}

#[tokio::test]
async fn a_column_is_missing() {
    let world = with_events(World::builder()).await;
    world
        .postgres
        .execute("ALTER TABLE outbox RENAME payload TO body")
        .await;
    let blocked = Blocked::like_init("\"payload\"", "--payload-column", &world.relay()).await;
    world
        .postgres
        .execute("ALTER TABLE outbox RENAME body TO payload")
        .await;
    blocked.assert_recovers(&world).await;
}

async fn assert_foreign_slot_is_left_alone(database: &str, plugin: &str, cause: &'static str) {
    let world = with_events(World::builder()).await;
    world.postgres.execute("CREATE DATABASE elsewhere").await;
    let owner = world.postgres.session_in(database).await;
    let create = format!("SELECT pg_create_logical_replication_slot('outbox_relay', '{plugin}')");
    owner.batch_execute(&create).await.unwrap();
    let position = world.postgres.confirmed_position().await;

    let blocked = Blocked::like_init(cause, "--slot", &world.relay()).await;
    assert_eq!(world.postgres.confirmed_position().await, position);
    owner
        .batch_execute("SELECT pg_drop_replication_slot('outbox_relay')")
        .await
        .unwrap();
    blocked.assert_recovers(&world).await;
}

#[tokio::test]
async fn the_slot_is_of_another_plugin() {
    assert_foreign_slot_is_left_alone("postgres", "test_decoding", "test_decoding").await;
}

#[tokio::test]
async fn the_slot_is_of_another_database() {
    assert_foreign_slot_is_left_alone("elsewhere", "pgoutput", "elsewhere").await;
}

#[tokio::test]
async fn jetstream_is_off() {
    let mut world = with_events(World::builder().nats(|nats| nats.without_jetstream())).await;
    let blocked =
        Blocked::like_init("JetStream is not enabled", "--jetstream", &world.relay()).await;
    world.nats.set_jetstream(true);
    world.nats.restart().await;
    blocked.assert_recovers(&world).await;
}

#[tokio::test]
async fn the_stream_does_not_cover_the_subjects() {
    let world = with_events(World::builder()).await;
    let stream = world.stream().await;
    let too_narrow = vec!["outbox.event.order".to_owned()];
    stream
        .create(|stream| stream.subjects = too_narrow.clone())
        .await;
    let blocked = Blocked::like_init("does not cover", "nats stream edit", &world.relay()).await;
    assert_eq!(stream.info().await.config.subjects, too_narrow);
    stream
        .update(|stream| stream.subjects = vec!["outbox.>".to_owned()])
        .await;
    blocked.assert_recovers(&world).await;
}

#[tokio::test]
async fn a_bad_template_is_wrong_usage() {
    let world = with_events(World::builder()).await;
    for template in [
        "outbox.{aggregate_type",
        "{aggregate_type}.x",
        "outbox.*",
        "o.{partition:0}",
    ] {
        for command in ["run", "init"] {
            let output = world
                .relay()
                .output(&[command, "--subject", template])
                .await;
            let output = output.assert_code(2).assert_says("subject");
            assert!(!output.text().contains(PASSWORD));
        }
    }
    assert_nothing_was_created(&world).await;
}

#[tokio::test]
async fn a_port_in_use_ends_the_run() {
    let world = with_events(World::builder()).await;
    let port = Port::reserve();
    let _occupant = TcpListener::bind(port.address()).unwrap();
    let address = port.to_string();
    let output = world.relay().output(&["run", "--listen", &address]).await;
    output
        .assert_code(1)
        .assert_says(&address)
        .assert_says("in use")
        .assert_says("--listen");
    assert_nothing_was_created(&world).await;
}

async fn assert_nothing_was_created(world: &World) {
    assert_eq!(
        world
            .postgres
            .value::<i64>("SELECT count(*) FROM pg_replication_slots")
            .await,
        0
    );
    assert!(!world.stream().await.exists().await);
}
