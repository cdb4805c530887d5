//! `--retain`: deletes rows once they were marked long enough ago.

use std::convert::Infallible;
use std::time::Duration;

use outbox_fault::Result;
use tokio::time::{Instant, sleep};

use super::{Servers, open_client};
use crate::rules::Database;

const SWEEPS_PER_RETENTION: u32 = 10;
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(3600);

impl Servers<'_> {
    /// A sweep that fails costs only space, so it never stops delivery.
    pub(crate) async fn clean_up(&self) -> Infallible {
        let Some(age) = self.database.resolved.retain else {
            return std::future::pending().await;
        };
        let mut pause = MIN_INTERVAL;
        loop {
            sleep(pause).await;
            pause = (age / SWEEPS_PER_RETENTION).clamp(MIN_INTERVAL, MAX_INTERVAL);
            match self.sweep(age).await {
                Ok(None) => pause = MIN_INTERVAL,
                Ok(Some(0)) => {}
                Ok(Some(rows)) => tracing::info!("deleted {rows} rows that are past --retain"),
                Err(fault) => tracing::warn!("clean-up failed, and will be tried again: {fault}"),
            }
        }
    }

    /// `None` while a repair may still need marked rows. The guard's rows stay, however old.
    async fn sweep(&self, age: Duration) -> Result<Option<u64>> {
        let (database, outbox) = (&self.database, &self.database.outbox);
        let before = database.observe().await?.now_micros - age.as_micros() as i64;
        // Until the session has started, the ledger may not show a repair that is due.
        let entry = match database.has_started.get() {
            true => database.ledger().newest_entry(&database.client).await?,
            false => None,
        };
        let Some(entry) = entry.filter(|entry| !entry.is_repairing()) else {
            return Ok(None);
        };
        let client = open_client(database.config).await?;
        let mut deleted = 0;
        for pages in outbox.sweep_batches(&client).await? {
            let started = Instant::now();
            let has_letters = self.database.has_dead_letter_table.get();
            deleted += outbox
                .delete_marked(&client, pages, before, &entry.guard, has_letters)
                .await?;
            // Half of the time at most, so that the application keeps the rest.
            sleep(started.elapsed()).await;
        }
        Ok(Some(deleted))
    }
}
