//! `--retain`: deletes rows once they were handed off long enough ago.

use std::convert::Infallible;
use std::time::Duration;

use outbox_checkpoint::{Bucket, Store};
use outbox_fault::Result;
use outbox_table::Swept;
use tokio::time::{Instant, sleep};

use super::Servers;
use crate::rules::Database;

const SWEEPS_PER_RETENTION: u32 = 10;
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(3600);

impl Servers<'_> {
    /// A sweep that fails costs only space, so it never stops delivery.
    pub(crate) async fn clean_up(&self) -> Infallible {
        let Some(age) = self.database.terms.retain else {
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

    /// `None` while a table read may still need marked rows.
    async fn sweep(&self, age: Duration) -> Result<Option<u64>> {
        let (config, outbox) = (self.database.config, &self.database.outbox);
        // A bucket of its own, because loading sets the revision that the keeper's next write expects.
        let record = Bucket::new(self.api.clone(), &outbox.name, &config.slot)
            .load()
            .await?;
        let Some(record) = record.filter(|record| record.table_read.is_none()) else {
            return Ok(None);
        };
        let old_enough = self.database.observe().await?.now_micros - age.as_micros() as i64;
        let rounding = outbox.require_mark("--retain")?.resolution_micros;
        let before = old_enough.min(record.head().time + rounding);
        let client = config.postgres.client().await?;
        client.batch_execute("SET jit = off").await?;
        let mut deleted = 0;
        for pages in outbox.sweep_batches(&client).await? {
            let started = Instant::now();
            let has_letters = self.database.has_dead_letter_table.get();
            let rows = outbox
                .delete_marked(&client, pages, before, has_letters)
                .await?;
            if rows > 0 {
                deleted += rows;
                self.database.swept.update(|swept| Swept {
                    rows: swept.rows + rows,
                    before_micros: swept.before_micros.max(Some(before)),
                });
            }
            // Half of the time at most, so that the application keeps the rest.
            sleep(started.elapsed()).await;
        }
        Ok(Some(deleted))
    }
}
