//! A standby of the old version is still running when the new version has taken over.

use std::time::Duration;

use outbox_tests::{Workload, holds_for};

use crate::{BATCH, Upgrade, wait_state};

/// Long enough for a blocked relay to try again.
const WATCH: Duration = Duration::from_secs(3);

impl Upgrade {
    /// All that a relay could change: the stream, the checkpoint, the ledger, the rows and the slot.
    async fn state(&self) -> (u64, u64, String) {
        let bucket = self.world.nats.stream("KV_outbox_relay").await;
        let in_postgres = "SELECT concat_ws(' ',
            (SELECT md5(string_agg(l::text, '' ORDER BY kind, number)) FROM outbox_relay_ledger l),
            (SELECT md5(string_agg(o::text, '' ORDER BY id)) FROM outbox o),
            (SELECT string_agg(slot_name || confirmed_flush_lsn::text, '') FROM pg_replication_slots))";
        (
            self.world.stream().await.count().await,
            bucket.info().await.state.last_sequence,
            self.world.postgres.value(in_postgres).await,
        )
    }

    async fn check_old_standby(&self) {
        let world = &self.world;
        let active = self.old.ready().await;
        let (old_standby, new) = (self.old.start(), self.new.start());
        wait_state(&old_standby, "standby").await;
        wait_state(&new, "standby").await;

        let writers = world.write(Workload::default());
        world.wait_further(BATCH).await;
        // Either standby could win the lock, and this test needs the new one to.
        old_standby.freeze();
        active.kill();
        wait_state(&new, "delivering").await;
        old_standby.thaw();
        world.wait_further(BATCH).await;
        writers.stop().await;
        self.assert_whole().await;

        old_standby.freeze();
        new.terminate().await.assert_code(0);
        world.insert(BATCH, 3).await;
        let before = self.state().await;
        old_standby.thaw();
        old_standby.wait_unready("it has format 2").await;
        holds_for(WATCH, "the old relay changes nothing", async || {
            self.state().await == before
        })
        .await;

        let new = self.new.start();
        wait_state(&new, "delivering").await;
        assert!(old_standby.is_running());
        self.assert_whole().await;
        self.assert_no_incident().await;
    }
}

#[tokio::test]
async fn an_old_standby_does_no_harm_with_marks() {
    Upgrade::with_marks().await.check_old_standby().await;
}

#[tokio::test]
async fn an_old_standby_does_no_harm_without_marks() {
    Upgrade::without_marks().await.check_old_standby().await;
}

#[tokio::test]
async fn an_old_standby_does_no_harm_while_polling() {
    Upgrade::polling().await.check_old_standby().await;
}
