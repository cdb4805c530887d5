//! Ordinary work on the database that must not cost an event or stop the relay unseen.

use outbox_tests::{Outbox, POLL, Relay, World, eventually};

async fn marked() -> World {
    World::builder().outbox(Outbox::marked()).start().await
}

#[tokio::test]
async fn a_standby_notices_that_the_table_was_swapped() {
    let world = marked().await;
    let (active, standby) = (world.relay().ready().await, world.relay().ready().await);
    active.freeze();
    let swap = "ALTER TABLE outbox RENAME TO old; CREATE TABLE outbox (LIKE old INCLUDING ALL)";
    world.postgres.execute(swap).await;
    active.kill();
    standby.wait_unready("does not cover").await;
}

#[tokio::test]
async fn a_child_table_blocks_since_its_rows_would_be_ignored() {
    let world = marked().await;
    let relay = world.relay().ready().await;
    world
        .postgres
        .execute("CREATE TABLE child () INHERITS (outbox)")
        .await;
    relay.wait_unready("child holds rows").await;
}

#[tokio::test]
async fn a_second_outbox_on_the_same_slot_is_no_standby() {
    let world = marked().await;
    let _first = world.relay().ready().await;
    world.create(&Outbox::marked().named("second")).await;
    let second = world.relay().args(["--table", "second"]).start();
    second.wait_unready("which is no relay of").await;
}

#[tokio::test]
async fn events_in_the_wal_outlast_a_change_of_the_ids_type() {
    let columns =
        "id bigserial PRIMARY KEY, aggregate_type text, aggregate_id text, event_type text,
                   payload jsonb, published_at timestamptz";
    let world = World::builder()
        .outbox(Outbox::with_columns(columns))
        .start()
        .await;
    world.run_relay_once().await;
    world.insert(3, 1).await;
    let add = "ALTER TABLE outbox ADD event_id uuid UNIQUE DEFAULT gen_random_uuid()";
    world.postgres.execute(add).await;
    world.postgres.track("outbox").await;
    world.insert(3, 1).await;
    let _relay = world
        .relay()
        .args(["--id-column", "event_id"])
        .ready()
        .await;
    world.assert_delivered(6).await;
    world.postgres.wait_confirmed().await;
}

#[tokio::test]
async fn recover_keeps_a_slot_that_has_the_only_copy() {
    let world = World::start().await;
    world.run_relay_once().await;
    let harmless = "ALTER PUBLICATION outbox_relay SET (publish = 'insert')";
    world.postgres.execute(harmless).await;
    let (insert, delete) = (world.outbox.insert_one("7", "1"), world.outbox.delete("7"));
    world.postgres.execute(format!("{insert} {delete}")).await;
    let relay = world.relay().start();
    relay.wait_unready("there is a gap").await;
    world
        .relay()
        .output(&["recover", "--yes"])
        .await
        .assert_code(0);
    world.assert_delivered(1).await;
}

#[tokio::test]
async fn a_poller_blocks_when_a_trigger_swallows_its_marks() {
    let world = marked().await;
    let guard = "CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
                 CREATE TRIGGER guard BEFORE UPDATE ON outbox FOR EACH ROW EXECUTE FUNCTION guard()";
    world.postgres.execute(guard).await;
    world.insert(3, 1).await;
    let relay = world.relay().args(["--source", "poll"]).start();
    relay.wait_unready("a trigger or rule").await;
    world.postgres.execute("DROP TRIGGER guard ON outbox").await;
    let waiting = "SELECT count(*) FROM outbox WHERE published_at IS NULL";
    eventually("marks", async || {
        world.postgres.value::<i64>(waiting).await == 0
    })
    .await;
    world.assert_delivered(3).await;
}

/// To Postgres, a relay that is killed looks like one that has given up a statement to try again.
async fn check_departure(world: &World, relay: impl FnOnce() -> Relay) {
    let migration = world.postgres.session().await;
    migration.batch_execute("BEGIN; LOCK outbox").await.unwrap();
    let relay = relay();
    // The monitor's statements wait too, but only for a moment.
    let waiting = "pg_locks WHERE waitstart < now() - interval '200 ms'";
    world.wait_rows(waiting, 1).await;
    relay.kill();
    world.wait_rows("pg_locks WHERE NOT granted", 0).await;
}

#[tokio::test]
async fn a_start_that_waits_for_a_lock_leaves_no_backend_behind() {
    let world = marked().await;
    check_departure(&world, || world.relay().start()).await;
}

#[tokio::test]
async fn a_poll_that_waits_for_a_lock_leaves_no_backend_behind() {
    let world = marked().await;
    let relay = world.relay().args(POLL).ready().await;
    check_departure(&world, || relay).await;
}
