//! The old relay is killed with work half done, and the new one finishes it.

use async_nats::jetstream::stream::DiscardPolicy;
use outbox_tests::Relay;

use crate::Upgrade;

const TRANSACTIONS: u64 = 20;
const PER_TRANSACTION: u64 = 1000;
const EVENTS: u64 = TRANSACTIONS * PER_TRANSACTION;
/// More than a round, and less than half of the events.
const ROOM: u64 = 8000;

impl Upgrade {
    async fn commit_many(&self) {
        for _ in 0..TRANSACTIONS {
            self.world.insert(PER_TRANSACTION, 7).await;
        }
    }

    /// Returns once it has published some. The stream's limit keeps it from finishing, however fast it is.
    async fn start_old_with_little_room(&self) -> Relay {
        let stream = self.world.stream().await;
        let limit = stream.count().await + ROOM;
        stream
            .update(|config| {
                config.discard = DiscardPolicy::New;
                config.max_messages = limit as i64;
            })
            .await;
        self.world.start_publishing(&self.old).await
    }

    async fn check_kill(&self) {
        // The first run leaves a checkpoint in the middle of the work, and the second publishes past it.
        self.start_old_with_little_room().await.terminate().await;
        let old = self.start_old_with_little_room().await;
        self.world.kill_and_forget(old).await;
        let stream = self.world.stream().await;
        assert!(stream.count().await < EVENTS, "the old relay finished");
        stream.update(|config| config.max_messages = -1).await;

        let _new = self.new.ready().await;
        self.assert_whole().await;
        self.assert_no_incident().await;
    }

    async fn check_backlog(&self) {
        self.old.ready().await.terminate().await.assert_code(0);
        self.commit_many().await;
        self.check_kill().await;
    }

    /// The rows are there before the first run, so they are in no slot.
    async fn check_table_read(&mut self) {
        self.commit_many().await;
        self.old = self.old.clone().args(["--existing", "all"]);
        self.check_kill().await;
    }

    async fn assert_all_marked(&self) {
        self.world.assert_marked_and_delivered(EVENTS).await;
    }
}

#[tokio::test]
async fn in_a_backlog_with_marks() {
    let upgrade = Upgrade::with_marks().await;
    upgrade.check_backlog().await;
    upgrade.assert_all_marked().await;
}

#[tokio::test]
async fn in_a_backlog_without_marks() {
    Upgrade::without_marks().await.check_backlog().await;
}

#[tokio::test]
async fn in_a_backlog_while_polling() {
    let upgrade = Upgrade::polling().await;
    upgrade.check_backlog().await;
    upgrade.assert_all_marked().await;
}

#[tokio::test]
async fn in_a_table_read_with_marks() {
    let mut upgrade = Upgrade::with_marks().await;
    upgrade.check_table_read().await;
    upgrade.assert_all_marked().await;
}

#[tokio::test]
async fn in_a_table_read_without_marks() {
    Upgrade::without_marks().await.check_table_read().await;
}
