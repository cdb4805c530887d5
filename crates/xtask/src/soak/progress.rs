//! Waits for the relay. The stream's length cannot show how far it is, since orphans add to that.

use std::time::{Duration, Instant};

use outbox_tests::{Postgres, World, eventually};

const NEWEST_ENTRY: &str = "(SELECT facts FROM outbox_relay_ledger WHERE kind = 'entry' ORDER BY number DESC LIMIT 1) entry";
const NUDGE_AFTER: Duration = Duration::from_secs(1);

/// Every row that is inserted from now on has a higher `seq`.
pub async fn last_seq(postgres: &Postgres) -> i64 {
    let sql = "SELECT coalesce(pg_sequence_last_value('outbox_seq_seq'), 0)";
    postgres.value(sql).await
}

/// Waits until the stream's last message is that of a row with a higher `seq`.
pub async fn wait_published_past(world: &World, seq: i64) {
    let jetstream = world.nats.jetstream().await;
    let stream = jetstream.get_stream("OUTBOX").await.expect("the stream");
    let session = world.postgres.session().await;
    let is_newer = "SELECT FROM outbox WHERE id = $1::text::uuid AND seq > $2";
    eventually("a new event in the stream", async || {
        let Ok(last) = stream.get_last_raw_message_by_subject("outbox.>").await else {
            return false;
        };
        let id = last.headers.get("Outbox-Id").expect("an event").as_str();
        let row = session.query_opt(is_newer, &[&id, &seq]).await;
        row.expect("the outbox").is_some()
    })
    .await;
}

/// Waits until the ledger's sample of published rows is in the table. A lap's `TRUNCATE` takes the last
/// sample's rows, and the relay rightly blocks at a gap until it has another.
pub async fn wait_for_a_fresh_sample(postgres: &Postgres) {
    let sql = format!(
        "SELECT coalesce(bool_and(EXISTS (SELECT FROM outbox WHERE id = sampled::uuid)), false)
         FROM {NEWEST_ENTRY}, jsonb_array_elements_text(facts -> 'guard') sampled"
    );
    eventually("a sample of published rows", async || {
        postgres.value(&sql).await
    })
    .await;
}

/// Waits until all that is committed is published, marked and saved, and no repair is under way.
pub async fn wait_saved(postgres: &Postgres) {
    let (end, mut nudged) = (postgres.wal_position().await, Instant::now());
    let sql = format!(
        "SELECT EXISTS (SELECT FROM pg_replication_slots WHERE confirmed_flush_lsn - '0/0' >= {end})
            AND facts ->> 'position' IS NOT NULL
            AND facts ->> 'table_read' IS NULL AND facts ->> 'resend' IS NULL
            AND NOT EXISTS (SELECT FROM outbox WHERE published_at IS NULL)
         FROM {NEWEST_ENTRY}"
    );
    eventually("the relay to save its progress", async || {
        if nudged.elapsed() > NUDGE_AFTER {
            postgres.nudge_relay().await;
            nudged = Instant::now();
        }
        postgres.value(&sql).await
    })
    .await;
}
