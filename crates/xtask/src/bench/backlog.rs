//! Events that wait in the WAL, and the relay's run through them.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use outbox_tests::{Outbox, Profile, RelayCommand, World};

use super::servers;

#[derive(Clone, Copy)]
pub struct Backlog {
    pub events: u64,
    pub per_transaction: u64,
    pub payload_bytes: u64,
    /// The column's SQL type.
    pub payload_type: &'static str,
    pub aggregates: u64,
    /// Rows of an event's size that another table gets, for each event.
    pub other_rows: u64,
}

pub struct Drain {
    pub events_per_second: f64,
    pub first_event_after: Duration,
    pub cpu_per_event: Duration,
    pub peak_rss_bytes: u64,
}

impl Backlog {
    pub fn usual(events: u64) -> Self {
        Self {
            events,
            per_transaction: 100,
            payload_bytes: 250,
            payload_type: "jsonb",
            aggregates: 10_000,
            other_rows: 0,
        }
    }

    /// New servers, with these events in Debezium's table and in the relay's slot.
    pub async fn load(&self, profile: Profile) -> World {
        let world = servers::plain(Outbox::debezium()).await;
        self.pile_up(&world, &world.relay().profile(profile)).await;
        world
    }

    /// Has `relay` make its slot, and then commits the events.
    pub async fn pile_up(&self, world: &World, relay: &RelayCommand) {
        relay.ready().await.terminate().await.assert_code(0);
        self.fill(world).await;
    }

    pub async fn fill(&self, world: &World) {
        let postgres = &world.postgres;
        postgres.execute(self.insert(world)).await;
        // Leaves Postgres nothing to catch up on while the relay is timed.
        postgres.execute("VACUUM ANALYZE").await;
        postgres.execute("CHECKPOINT").await;
    }

    fn insert(&self, world: &World) -> String {
        let Self {
            events,
            per_transaction,
            payload_bytes,
            payload_type,
            aggregates,
            other_rows,
        } = *self;
        let filler = payload_bytes - r#"{"data": ""}"#.len() as u64;
        let key = format!("'a' || (done + n) % {aggregates}");
        let payload = format!(
            r#"('{{"data": "' || left(repeat(md5((done + n)::text), {filler} / 32 + 1), {filler}) || '"}}')::{payload_type}"#
        );
        let [full, rest] = [per_transaction, events % per_transaction]
            .map(|count| world.outbox.insert_series(count, &key, &payload));
        let others = match other_rows * per_transaction {
            0 => String::new(),
            rows => format!(
                "INSERT INTO other SELECT repeat('x', {payload_bytes} + 150) FROM generate_series(1, {rows});"
            ),
        };
        format!(
            "DO $$ DECLARE done bigint := 0; BEGIN
                 PERFORM set_config('synchronous_commit', 'off', false);
                 CREATE TABLE IF NOT EXISTS other (filler text);
                 WHILE done + {per_transaction} <= {events} LOOP
                     {others} {full} COMMIT;
                     done := done + {per_transaction};
                 END LOOP;
                 {rest}
                 TRUNCATE other;
             END $$"
        )
    }

    /// Times the relay from its launch until the stream has stored the last event.
    pub async fn drain(&self, world: &World, relay: RelayCommand) -> Result<Drain> {
        let stream = world.stream().await;
        let launched = SystemTime::now();
        let relay = relay.start();
        stream.wait_count_quietly(self.events).await;
        // The stream's own clock, which does not depend on how often we look.
        let state = stream.info().await.state;
        let [first, last] = [state.first_timestamp, state.last_timestamp]
            .map(|stored| SystemTime::from(stored).duration_since(launched));
        let drain = Drain {
            events_per_second: self.events as f64 / last?.as_secs_f64(),
            first_event_after: first?,
            cpu_per_event: relay.cpu_time().div_f64(self.events as f64),
            peak_rss_bytes: relay.peak_rss_bytes(),
        };
        relay.terminate().await.assert_code(0);
        Ok(drain)
    }
}
