//! The last release hands an outbox over to this build.

mod dead_letters;
mod integer_ids;
mod kills;
mod privileges;
mod rolling;

use outbox_tests::{
    Outbox, POLL, Profile, Relay, RelayCommand, WAL, World, eventually, released_binary,
};

const BATCH: u64 = 20;

/// One outbox, and the same settings for both versions.
struct Upgrade {
    world: World,
    old: RelayCommand,
    new: RelayCommand,
}

impl Upgrade {
    async fn of(outbox: Outbox, source: [&str; 2]) -> Self {
        let released = released_binary(Profile::Debug);
        let world = World::without_deduplication(outbox).await;
        let new = world.relay().args(source);
        Self {
            old: new.clone().binary(released),
            new,
            world,
        }
    }

    async fn with_marks() -> Self {
        Self::of(Outbox::marked(), WAL).await
    }

    async fn without_marks() -> Self {
        Self::of(Outbox::debezium(), WAL).await
    }

    async fn polling() -> Self {
        Self::of(Outbox::marked(), POLL).await
    }

    /// Commits a batch and audits. No second copy can still be on its way behind that batch.
    async fn assert_whole(&self) {
        self.world.insert(BATCH, 3).await;
        self.world.assert_delivered(BATCH).await;
    }

    /// An upgrade is no gap, and needs nobody's attention.
    async fn assert_no_incident(&self) {
        let listed = self.new.output(&["incidents", "--json"]).await;
        let listed = listed.assert_code(0).json();
        assert_eq!(listed["incidents"], serde_json::json!([]));
    }
}

async fn wait_state(relay: &Relay, state: &str) {
    relay.wait_log("listening").await;
    eventually(&format!("a relay to say {state:?}"), async || {
        relay.get("/readyz").await.1.starts_with(state)
    })
    .await;
}
