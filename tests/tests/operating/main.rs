//! Operating the relay: `doctor`, `teardown`, secure connections and least privileges.

mod connections;
mod doctor;
mod doctor_nats;
mod doctor_postgres;
mod least_privileges;
mod packaging;
mod questions;
mod secrets;
mod teardown;

use futures_util::TryStreamExt;
use outbox_tests::{Outbox, RelayCommand, World};
use serde_json::Value;

async fn marked_world() -> World {
    World::builder().outbox(Outbox::marked()).start().await
}

/// Leaves one event published, and no relay running.
async fn deliver_one(world: &World) {
    let relay = world.relay().ready().await;
    world.insert(1, 1).await;
    world.postgres.wait_confirmed().await;
    relay.terminate().await.assert_code(0);
    world
        .wait_rows("pg_replication_slots WHERE active", 0)
        .await;
}

/// Everything that a command could create, drop, move or write.
async fn footprint(world: &World) -> Vec<String> {
    let sql =
        "SELECT concat_ws(' ', 'slot', slot_name, confirmed_flush_lsn) FROM pg_replication_slots
               UNION ALL SELECT concat_ws(' ', 'publication', pubname, xmin) FROM pg_publication
               UNION ALL SELECT 'next transaction ' || pg_snapshot_xmax(pg_current_snapshot())";
    let mut lines: Vec<String> = world.postgres.column(sql).await;
    let streams = world.nats.jetstream().await.streams();
    for stream in streams.try_collect::<Vec<_>>().await.unwrap() {
        let (name, state) = (stream.config.name, stream.state);
        lines.push(format!(
            "stream {name} {} {}",
            state.last_sequence, state.consumer_count
        ));
    }
    lines.sort();
    lines
}

/// What `doctor --json` said.
struct Diagnosis(Value);

impl Diagnosis {
    async fn of(relay: &RelayCommand) -> Self {
        let output = relay.output(&["doctor", "--json"]).await;
        let report = output.json();
        output.assert_code(i32::from(report["faults"] != 0));
        Self(report)
    }

    fn findings(&self) -> impl Iterator<Item = &Value> {
        let checks = self.0["checks"].as_array().unwrap().iter();
        checks.flat_map(|check| check["findings"].as_array().unwrap())
    }

    fn reasons(&self, severity: &str) -> Vec<&str> {
        let matching = self
            .findings()
            .filter(|found| found["severity"] == severity);
        let mut reasons: Vec<_> = matching
            .map(|found| found["reason"].as_str().unwrap())
            .collect();
        reasons.sort();
        reasons
    }

    /// These faults, in alphabetical order, and no others.
    #[track_caller]
    fn faults(self, expected: &[&str]) -> Self {
        assert_eq!(self.reasons("fault"), expected, "{:#}", self.0);
        self
    }

    #[track_caller]
    fn warns(self, expected: &[&str]) -> Self {
        for reason in expected {
            assert!(
                self.reasons("warning").contains(reason),
                "no {reason} in {:#}",
                self.0
            );
        }
        self
    }

    #[track_caller]
    fn advises(&self, words: &str) {
        let has_them = |found: &Value| found["remedy"].as_str().unwrap().contains(words);
        assert!(self.findings().any(has_them), "no {words} in {:#}", self.0);
    }

    /// Runs the first statement in each remedy for these reasons.
    async fn follow(&self, world: &World, reasons: &[&str]) {
        for found in self
            .findings()
            .filter(|found| reasons.iter().any(|reason| found["reason"] == *reason))
        {
            let sql = found["remedy"].as_str().unwrap().split('`').nth(1);
            world
                .postgres
                .execute(sql.expect("SQL in the remedy"))
                .await;
        }
    }
}
