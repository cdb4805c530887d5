//! Which rows of a snapshot the relay is done with.

use std::time::Duration;

use outbox_checkpoint::{Entry, RelayProgress, Store};
use outbox_fault::Result;
use outbox_table::catalog::settings;
use outbox_table::{Server, Slot, flushed_lsn};
use tokio::time::{Instant, sleep};

use crate::Inspector;
use crate::snapshot::RowFacts;

/// A relay that is not behind records its position every second.
const CATCH_UP: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RowState {
    Waiting,
    /// It has no mark, and no relay has shown that it came past it.
    Undecided,
    Published,
    /// Marked by whatever published before this outbox's first run.
    Earlier,
}

#[derive(Default)]
pub(crate) struct SnapshotProgress {
    pub relay: RelayProgress,
    /// The relay has passed everything in the snapshot.
    pub caught_up: bool,
    pub slot_is_read: bool,
    /// The relay has passed every transaction older than this one.
    pub settled_xid: Option<String>,
}

impl SnapshotProgress {
    pub fn row_state(&self, row: &RowFacts) -> RowState {
        let entry = self.relay.entry.as_ref();
        match row
            .mark()
            .filter(|_| !entry.is_some_and(|entry| entry.rows_arrive_marked))
        {
            Some(_) if entry.is_some_and(Entry::rereads_marked_rows) => RowState::Waiting,
            Some(mark) if Some(mark) <= self.relay.first_run_at_micros => RowState::Earlier,
            Some(_) => RowState::Published,
            None if self.relay.marks_decide => RowState::Waiting,
            None if self.caught_up || row.settled != 0 => RowState::Published,
            None => RowState::Undecided,
        }
    }
}

impl Inspector {
    /// Call this after the snapshot is taken, and before the stream or the dead letters are read.
    pub(crate) async fn snapshot_progress(&self) -> Result<SnapshotProgress> {
        let mut progress = SnapshotProgress {
            relay: self.relay_progress().await?,
            ..SnapshotProgress::default()
        };
        if let Some(entry) = progress
            .relay
            .entry
            .as_ref()
            .filter(|entry| !entry.marks_decide())
            && let Some(slot) = Slot::find(&self.client, &self.config.slot).await?
            && outbox_table::check_server(&self.client, false)
                .await
                .is_ok()
        {
            progress.slot_is_read = slot.active_pid.is_some();
            progress.settled_xid = wal_position(entry).and(slot.catalog_xmin);
            progress.caught_up = self.relay_catches_up(progress.slot_is_read).await?;
        }
        Ok(progress)
    }

    async fn relay_catches_up(&self, is_running: bool) -> Result<bool> {
        let target = self.end_of_visible_commits().await?;
        let (server, deadline) = (
            Server::identify(&self.client).await?,
            Instant::now() + CATCH_UP,
        );
        loop {
            let checkpoint = self.bucket().load().await?;
            let Some(entry) = self.relay_progress().await?.entry else {
                return Ok(false);
            };
            let checkpoint = checkpoint
                .current()
                .filter(|one| one.names(&entry) && one.server() == server);
            let idle_lsn = checkpoint.map_or(0, |checkpoint| checkpoint.idle_lsn);
            if wal_position(&entry).is_some_and(|lsn| lsn.max(idle_lsn) >= target) {
                return Ok(true);
            } else if !is_running || Instant::now() >= deadline {
                return Ok(false);
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// The relay sees only flushed WAL. An asynchronous commit is flushed within three of the WAL
    /// writer's rounds, and other records may not be for a long time.
    async fn end_of_visible_commits(&self) -> Result<u64> {
        let query = "SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint";
        let inserted = self.client.query_one(query, &[]).await?.get::<_, i64>(0) as u64;
        let delay_millis = settings::number(&self.client, "wal_writer_delay").await? as u64;
        let deadline = Instant::now() + 3 * Duration::from_millis(delay_millis);
        loop {
            let overdue = Instant::now() >= deadline;
            let flushed = flushed_lsn(&self.client).await?.0;
            if flushed >= inserted || overdue {
                return Ok(flushed.min(inserted));
            }
            sleep(LOOK_EVERY).await;
        }
    }
}

/// `None` while rows from the table are still to come.
fn wal_position(entry: &Entry) -> Option<u64> {
    let position = entry.position.filter(|_| !entry.is_repairing());
    position.map(|position| position.lsn.0)
}
