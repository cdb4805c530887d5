//! The outbox's rows and dead letters, as tests count and await them.

use std::time::Duration;

use crate::{Outbox, Relay, RelayCommand, World, eventually};

const DUPLICATE_WINDOW: Duration = Duration::from_millis(100);

/// The flags of the two sources.
pub const WAL: [&str; 2] = ["--source", "wal"];
pub const POLL: [&str; 2] = ["--source", "poll"];

/// Makes two tests of each `async fn([&str; 2])`, which gets the flags of one source.
#[macro_export]
macro_rules! from_both_sources {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn wal() {
                super::$test($crate::WAL).await;
            }

            #[tokio::test]
            async fn poll() {
                super::$test($crate::POLL).await;
            }
        }
    )+};
}

impl World {
    /// This table, and a stream that forgets ids at once, so that only the relay can prevent second copies.
    pub async fn without_deduplication(outbox: Outbox) -> Self {
        let world = Self::builder().outbox(outbox).start().await;
        let stream = world.stream().await;
        stream
            .create(|stream| stream.duplicate_window = DUPLICATE_WINDOW)
            .await;
        world
    }

    /// Kills a relay, and returns when that stream has forgotten what it sent.
    pub async fn kill_and_forget(&self, relay: Relay) {
        relay.kill();
        tokio::time::sleep(3 * DUPLICATE_WINDOW).await;
    }

    /// Starts a relay, and returns when the stream has grown.
    pub async fn start_publishing(&self, relay: &RelayCommand) -> Relay {
        let stream = self.stream().await;
        let before = stream.count().await;
        let relay = relay.start();
        stream.wait_count(before + 1).await;
        relay
    }

    /// Waits until the stream holds what is committed now, and `events` more from running writers.
    pub async fn wait_further(&self, events: u64) {
        let count = self.postgres.committed().await + events;
        self.stream().await.wait_count(count).await;
    }

    /// `source` is what follows `FROM`, such as `outbox WHERE published_at IS NULL`.
    pub async fn rows(&self, source: &str) -> u64 {
        self.postgres
            .value::<i64>(format!("SELECT count(*) FROM {source}"))
            .await as u64
    }

    pub async fn wait_rows(&self, source: &str, count: u64) {
        let what = format!("{count} rows in {source}");
        eventually(&what, async || self.rows(source).await == count).await;
    }

    /// Waits until every row has a mark, and asserts that the four counts are 0.
    pub async fn assert_marked_and_delivered(&self, at_least: u64) {
        self.assert_delivered(at_least).await;
        self.wait_rows("outbox WHERE isfinite(published_at) IS NOT TRUE", 0)
            .await;
    }

    /// The rows and index entries of a table that statements have read, once no relay is connected.
    pub async fn tuples_read(&self, table: &str) -> u64 {
        let others = "pg_stat_activity WHERE pid <> pg_backend_pid() \
                      AND backend_type IN ('client backend', 'walsender')";
        self.wait_rows(others, 0).await;
        let query = format!(
            "SELECT (seq_tup_read + (SELECT coalesce(sum(idx_tup_read), 0) FROM pg_stat_user_indexes i \
             WHERE i.relid = t.relid))::bigint FROM pg_stat_user_tables t WHERE relname = '{table}'"
        );
        self.postgres.value::<i64>(query).await as u64
    }

    /// Clean-up spares a sample of the newest save's rows. After this, that is one row of the aggregate `last`.
    pub async fn publish_one_more(&self) {
        let count = "SELECT count(*) FROM outbox_relay_ledger WHERE event_ids <> ''";
        self.postgres.wait_confirmed().await;
        let before: i64 = self.postgres.value(count).await;
        self.insert_one("last", "0").await;
        let is_saved = async || self.postgres.value::<i64>(count).await > before;
        eventually("a save", is_saved).await;
    }

    /// Creates the ledger as a migration would, and lets `role` use it.
    pub async fn grant_ledger(&self, role: &str) {
        let migration = self.relay().output(&["init", "--print"]).await.stdout;
        let mut sections = migration.split("\n\n");
        let create = sections.find(|section| section.contains("outbox_relay_ledger"));
        let grant =
            format!("GRANT SELECT, INSERT, UPDATE, DELETE ON outbox_relay_ledger TO {role}");
        let create = create.expect("the ledger in the migration");
        self.postgres.execute(format!("{create}\n{grant}")).await;
    }
}
