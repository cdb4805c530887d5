//! The status, the metrics, the dashboard and the files in deploy/, against a real relay.

mod browser;
mod dashboard;
mod harmless;
mod http;
mod prometheus;
mod status;

use outbox_tests::{Outbox, Relay, World, eventually_some};
use serde_json::Value;

/// Waits until `/api/status` passes the check.
async fn status_when(relay: &Relay, what: &str, check: impl Fn(&Value) -> bool) -> Value {
    let status = async || serde_json::from_str(&relay.get("/api/status").await.1).ok();
    eventually_some(what, async || status().await.filter(&check)).await
}

/// What `status --json` prints where no relay answers it. It must exit with `code`.
async fn status_json(world: &World, code: i32) -> Value {
    let output = world.relay().output(&["status", "--json"]).await;
    output.assert_code(code).json()
}

/// The value of `outbox_relay_<name>`.
fn age(status: &Value) -> Option<f64> {
    status["oldest_unpublished_age_seconds"].as_f64()
}

async fn world_with(outbox: Outbox) -> World {
    let builder = World::builder().outbox(outbox);
    let limited = builder.postgres(|server| server.setting("max_slot_wal_keep_size", "64MB"));
    limited.start().await
}

/// An event that is larger than NATS takes.
async fn insert_poison(world: &World, key: &str) {
    let payload = format!(r#"{{"secret": "{}"}}"#, "x".repeat(1_100_000));
    world.insert_one(key, &payload).await;
}

async fn add_consumer(world: &World, name: &str) {
    world.nats.durable(name, |_| {}).await;
}
