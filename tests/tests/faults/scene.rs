//! What the fault tests share.

use std::fs;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use async_nats::jetstream::stream::Config;
use outbox_tests::{Outbox, Proxy, Relay, RelayCommand, World, WorldBuilder, eventually};
use tempfile::TempDir;

/// The events of one [`Scene::commit`].
pub const BATCH: u64 = 20;
pub const RETAIN: [&str; 2] = ["--retain", "7d"];
/// So short that only the relay, and not the stream's deduplication, can prevent second copies.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// The WAL, and a table with `published_at`.
    Marked,
    /// The WAL, and a table without.
    Unmarked,
    Polled,
}

/// Makes a test of each `async fn(Mode)` for each of the modes.
macro_rules! in_modes {
    ($modes:tt: $($test:ident),+ $(,)?) => {$(in_modes!(@each $test $modes);)+};
    (@each $test:ident [$($mode:ident),+]) => {
        mod $test {$(
            #[tokio::test]
            async fn $mode() {
                super::$test(in_modes!(@mode $mode)).await;
            }
        )+}
    };
    (@mode marked) => { crate::scene::Mode::Marked };
    (@mode unmarked) => { crate::scene::Mode::Unmarked };
    (@mode polled) => { crate::scene::Mode::Polled };
}

/// A table with marks, whose ids count from 1.
pub fn marked_with_integer_ids() -> Outbox {
    Outbox::with_columns(
        "id bigserial PRIMARY KEY, aggregate_type text, aggregate_id text, event_type text,
         payload jsonb, published_at timestamptz",
    )
}

impl Mode {
    pub fn world(self) -> WorldBuilder {
        World::builder().outbox(match self {
            Self::Unmarked => Outbox::debezium(),
            Self::Marked | Self::Polled => Outbox::marked(),
        })
    }
}

pub struct Scene {
    pub world: World,
    pub mode: Mode,
    pub command: RelayCommand,
}

impl Deref for Scene {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Scene {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

impl Scene {
    pub async fn new(mode: Mode) -> Self {
        Self::in_world(mode, mode.world().start().await, |_| {}).await
    }

    pub async fn in_world(mode: Mode, world: World, adjust: impl FnOnce(&mut Config)) -> Self {
        let forgetful = |stream: &mut Config| {
            stream.duplicate_window = DUPLICATE_WINDOW;
            adjust(stream);
        };
        world.stream().await.create(forgetful).await;
        let source = if mode == Mode::Polled { "poll" } else { "wal" };
        Self {
            command: world.relay().env("OUTBOX_SOURCE", source),
            world,
            mode,
        }
    }

    /// Leads relays that start from now on through a proxy.
    pub async fn proxy_postgres(&mut self) -> Proxy {
        let proxy = Proxy::start(self.postgres.port()).await;
        let url = proxy.url(&self.postgres.url());
        self.command = self.command.clone().database_url(&url);
        proxy
    }

    pub async fn proxy_nats(&mut self) -> Proxy {
        let proxy = Proxy::start(self.nats.port()).await;
        self.command = self.command.clone().nats_url(&proxy.url(&self.nats.url()));
        proxy
    }

    pub async fn commit(&self) {
        self.insert(BATCH, 3).await;
    }

    /// A relay that has delivered a batch, and saved its position.
    pub async fn delivering(&self) -> Relay {
        let relay = self.command.ready().await;
        self.commit().await;
        self.wait_saved().await;
        relay
    }

    /// Delivers a batch, and leaves no relay running.
    pub async fn deliver_and_stop(&self) {
        self.delivering().await.terminate().await.assert_code(0);
        let in_use = "SELECT EXISTS (SELECT FROM pg_replication_slots WHERE active AND slot_type = 'logical')";
        self.wait_until(&format!("SELECT NOT ({in_use})")).await;
    }

    /// Waits until everything committed is delivered, and the relay has saved that.
    pub async fn wait_saved(&self) {
        if self.mode != Mode::Polled {
            return self.postgres.wait_confirmed().await;
        }
        let waiting = "SELECT FROM outbox WHERE published_at IS NULL";
        self.wait_until(&format!("SELECT NOT EXISTS ({waiting})"))
            .await;
        self.wait_for_a_checkpoint().await;
    }

    /// Starts a relay with `--retain`, which deletes rows of the first batch.
    pub async fn sweeping(&mut self) -> Relay {
        let age = format!("UPDATE outbox SET published_at = '2001-01-01' WHERE seq <= {BATCH}");
        self.postgres.execute(age).await;
        self.command = self.command.clone().args(RETAIN);
        let relay = self.command.ready().await;
        relay.wait_log("past --retain").await;
        relay
    }

    pub async fn wait_for_a_checkpoint(&self) {
        let before = self.checkpoint_revision().await;
        eventually("a checkpoint", async || {
            self.checkpoint_revision().await > before
        })
        .await;
    }

    pub async fn checkpoint_revision(&self) -> u64 {
        let bucket = self.nats.stream("KV_outbox_relay").await;
        bucket.info().await.state.last_sequence
    }

    pub async fn wait_until(&self, condition: &str) {
        eventually(condition, async || self.postgres.value(condition).await).await;
    }

    pub async fn recover(&self) -> serde_json::Value {
        let output = self.command.output(&["recover", "--yes", "--json"]).await;
        output.assert_code(0).json()
    }

    /// The newest incident, as `incidents --json` shows it.
    pub async fn incident(&self) -> serde_json::Value {
        let list = self
            .command
            .output(&["incidents", "--json"])
            .await
            .assert_code(0)
            .json();
        let newest = list["incidents"].as_array().and_then(|all| all.last());
        newest.expect("an incident").clone()
    }

    /// The relay must say this and publish nothing, until `recover` ends the block.
    pub async fn recover_from(&self, relay: &Relay, reason: &str, cause: &str) {
        let held = self.stream().await.count().await;
        assert_blocked(relay, reason, cause).await;
        assert_blocked(relay, reason, "outbox-relay recover").await;
        assert_eq!(self.stream().await.count().await, held);
        assert_eq!(self.recover().await["reason"], reason);
    }

    /// With marks the relay closes the gap unasked, and without them it blocks until `recover`.
    pub async fn close_gap(&self, relay: &Relay, cause: &str) {
        match self.mode {
            Mode::Unmarked => self.recover_from(relay, "gap", cause).await,
            _ => {
                let warning = format!("closing a gap from the table: {cause}");
                relay.wait_log(&warning).await;
            }
        }
    }

    /// The relay blocks on a batch that is in neither the stream nor the table, and goes on after `recover`.
    pub async fn give_up_a_batch(&self, relay: &Relay) {
        let cause = "deleted from the table";
        self.recover_from(relay, "gap", cause).await;
        self.assert_one_batch_lost(relay).await;
    }

    /// One batch is gone for good, and the next gets through.
    pub async fn assert_one_batch_lost(&self, relay: &Relay) {
        relay.wait_ready().await;
        self.commit().await;
        self.wait_saved().await;
        let audit = self.audit().await;
        assert_eq!((audit.lost, audit.duplicated), (BATCH, 0));
    }

    /// Asserts the four counts after one more batch, behind which no second copy can still be on its way.
    pub async fn assert_whole(&self, relay: &Relay) {
        relay.wait_ready().await;
        self.commit().await;
        self.assert_delivered(2 * BATCH).await;
    }
}

pub async fn assert_blocked(relay: &Relay, reason: &str, words: &str) {
    let said = relay.wait_unready(words).await;
    assert!(said.starts_with(&format!("blocked ({reason})")), "{said}");
    assert_eq!(relay.get("/livez").await.0, 200);
}

#[track_caller]
pub fn assert_no_alarm(relay: &Relay) {
    let logs = relay.logs();
    let alarmed = logs.contains("closing a gap") || logs.contains("blocked");
    assert!(!alarmed, "{logs}");
}

/// For the bounds that the relay promises.
pub async fn within<T>(seconds: u64, what: &str, work: impl Future<Output = T>) -> T {
    let started = Instant::now();
    let outcome = work.await;
    let took = started.elapsed();
    assert!(took <= Duration::from_secs(seconds), "{what} took {took:?}");
    outcome
}

/// A copy of a stopped server's files.
pub struct Snapshot {
    original: PathBuf,
    copy: TempDir,
}

impl Snapshot {
    pub fn take(original: PathBuf) -> Self {
        let copy = TempDir::new().unwrap();
        copy_tree(&original, &copy.path().join("files"));
        Self { original, copy }
    }

    pub fn restore(self) {
        fs::remove_dir_all(&self.original).unwrap();
        copy_tree(&self.copy.path().join("files"), &self.original);
    }
}

fn copy_tree(from: &Path, to: &Path) {
    let status = Command::new("cp").arg("-Rp").args([from, to]).status();
    assert!(status.unwrap().success());
}
