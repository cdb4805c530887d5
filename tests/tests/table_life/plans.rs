//! Work stays in proportion to the rows, although the statistics mislead the planner. Postgres does the counting.

use outbox_tests::{POLL, World, from_both_sources};

use crate::{UNMARKED, world_with};

from_both_sources!(marks_and_clean_up_read_each_row_a_few_times);

const ROWS: u64 = 30_000;

/// The order column has an index of its own, and so has the mark: both tempt the planner.
async fn tempting_world() -> World {
    world_with(
        "CREATE TABLE outbox (id bigserial PRIMARY KEY, aggregate_type text, aggregate_id text,
             event_type text, payload jsonb, created_at timestamptz DEFAULT now(), published_at timestamptz)
             WITH (autovacuum_enabled = off, fillfactor = 10);
         CREATE INDEX ON outbox (created_at) WHERE published_at IS NULL;
         CREATE INDEX ON outbox (published_at) WHERE published_at IS NOT NULL",
    )
    .await
}

/// Clean-up leaves a sample of the newest rows.
const SPARED_ROWS: u64 = 16;

async fn marks_and_clean_up_read_each_row_a_few_times(source: [&str; 2]) {
    let world = tempting_world().await;
    let command = world.relay().args(source);
    world.insert(3, 1).await;
    world.postgres.execute("ANALYZE outbox").await;
    world.insert(ROWS, 100).await;
    let relay = command.ready().await;
    world.stream().await.wait_count(ROWS + 3).await;
    relay.terminate().await.assert_code(0);
    let after_marks = world.tuples_read("outbox").await;
    assert!(after_marks < 10 * ROWS, "marking read {after_marks}");

    let age = "UPDATE outbox SET published_at = '2001-01-01' WHERE id % 2 = 0";
    world.postgres.execute(age).await;
    let before = world.tuples_read("outbox").await;
    let relay = command.args(["--retain", "7d"]).ready().await;
    relay.wait_log("past --retain").await;
    relay.terminate().await.assert_code(0);
    let swept = world.tuples_read("outbox").await - before;
    assert!(swept < 8 * ROWS, "clean-up read {swept}");
    assert_eq!(world.rows("outbox WHERE id % 2 = 1").await, ROWS / 2 + 2);
    assert!(world.rows("outbox WHERE id % 2 = 0").await <= SPARED_ROWS);
}

#[tokio::test]
async fn a_poll_reads_no_marked_row() {
    const POLLS: u64 = 20;
    let world = tempting_world().await;
    world.insert(ROWS, 100).await;
    // From now on the planner believes that every row is waiting.
    world.postgres.execute("ANALYZE outbox").await;
    let relay = world
        .relay()
        .args(POLL)
        .args(["--existing", "none"])
        .ready()
        .await;
    let stream = world.stream().await;
    for count in 1..=POLLS {
        world.insert(1, 1).await;
        stream.wait_count(count).await;
    }
    relay.terminate().await.assert_code(0);
    let read = world.tuples_read("outbox").await;
    assert!(read < 8 * ROWS, "{POLLS} polls read {read}");
    assert_eq!(world.rows(UNMARKED).await, 0);
}
