//! Creating and following the replication slot.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use outbox_event::{Lsn, Position};
use outbox_fault::{Fault, Result};
use outbox_replication::{Chunk, WalReader, Walsender};
use outbox_table::{Slot, SlotState};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::Live;
use super::database::{SILENCE_LIMIT, promptly};
use crate::SourceKind;
use crate::rules::Writers;

const SHORT_PAUSE: Duration = Duration::from_millis(10);
/// Without a synchronous standby, a commit that is in the WAL is visible well within this.
const VISIBLE_WITHIN: Duration = Duration::from_secs(1);
const CONFIRMED_WITHIN: Duration = Duration::from_secs(2);
const REPORT_WAIT_EVERY: Duration = Duration::from_secs(2);

impl Live<'_> {
    pub async fn slot_state(&self) -> Result<SlotState> {
        let slot = promptly(Slot::find(&self.client, &self.config.slot)).await?;
        slot.map_or(Ok(SlotState::Missing), |slot| slot.state())
    }

    pub(super) async fn replace_slot(&self) -> Result<Lsn> {
        let (name, mut wire) = (&self.config.slot, self.wire.lock().await);
        let mut walsender = Walsender(&mut wire);
        if self.slot_state().await? != SlotState::Missing {
            walsender.drop_slot(name).await?;
        }
        let position = tokio::select! {
            created = walsender.create_slot(name, self.outbox.server_version) => created?,
            Err(fault) = self.report_open_transactions() => return Err(fault),
        };
        tracing::info!("created replication slot {name}");
        Ok(position)
    }

    async fn report_open_transactions(&self) -> Result<Infallible> {
        let mut reported = String::new();
        loop {
            sleep(REPORT_WAIT_EVERY).await;
            if let Some(blocker) =
                promptly(Slot::creation_waits_for(&self.client, &self.config.slot)).await?
                && blocker != reported
            {
                tracing::warn!("creating the slot waits for an open transaction to end: {blocker}");
                reported = blocker;
            }
        }
    }

    /// A transaction whose commit is in the WAL and not yet visible still holds its lock on the table.
    pub(super) async fn watch_writers(&self, which: Writers) -> Result<()> {
        let query = "SELECT current_setting('synchronous_standby_names') <> ''";
        let waits_for_standby: bool = self.client.query_one(query, &[]).await?.get(0);
        let (started, mut reported) = (Instant::now(), false);
        let mut open = self.outbox.writers(&self.client).await?;
        while let Some((process, _)) = open.first() {
            if started.elapsed() > VISIBLE_WITHIN {
                if which == Writers::Committing && !waits_for_standby {
                    break;
                } else if !std::mem::replace(&mut reported, true) {
                    tracing::warn!(
                        process,
                        "waiting for a transaction that wrote to the outbox to end"
                    );
                }
            }
            sleep(SHORT_PAUSE).await;
            let still_open = self.outbox.writers(&self.client).await?;
            open.retain(|writer| still_open.contains(writer));
        }
        Ok(())
    }

    pub(super) async fn stream_slot(
        &self,
        from: Position,
        confirmed: watch::Receiver<Lsn>,
        mut take: impl AsyncFnMut(Chunk) -> Result<()>,
    ) -> Result<Infallible> {
        let (config, mut wire) = (self.config, self.wire.lock().await);
        let start = Walsender(&mut wire).start(&config.slot, &config.publication, self.outbox.oid);
        let (mut reader, feedback) = promptly(start).await?;
        if let Some(prefix) = &config.message_prefix {
            reader.decoder.accept_messages(prefix, &self.outbox.shape);
        }
        // Only now is the slot ours, and it may have been moved since the plan was made.
        if !matches!(self.slot_state().await?, SlotState::At(slot) if slot <= from.lsn) {
            return Err(Fault::SourceMoved);
        }
        let read = async {
            loop {
                take(self.next_chunk(&mut reader).await?).await?;
            }
        };
        tokio::select! {
            biased;
            outcome = read => outcome,
            outcome = feedback.run(confirmed) => outcome,
        }
    }

    /// Silence is a dead link, unless the walsender is at work. Some versions answer nothing for as long as
    /// they replay the rewrite of a large table, and reconnecting would only start that again.
    async fn next_chunk(&self, reader: &mut WalReader<'_>) -> Result<Chunk> {
        let arrivals = reader.arrivals();
        let mut chunk = pin!(reader.next_chunk());
        loop {
            let before = arrivals();
            if let Ok(chunk) = timeout(SILENCE_LIMIT, &mut chunk).await {
                return chunk;
            }
            let is_busy = Slot::is_decoding(&self.client, &self.config.slot);
            if arrivals() == before && !promptly(is_busy).await? {
                return Err(Fault::PostgresAway("the replication link is silent".into()));
            }
        }
    }

    pub(super) async fn watch_slot_reach(&self, lsn: Lsn) -> Result<()> {
        let reached = async {
            while self.config.source == SourceKind::Wal
                && matches!(self.slot_state().await?, SlotState::At(slot) if slot < lsn)
            {
                sleep(SHORT_PAUSE).await;
            }
            Ok(())
        };
        // The ledger is what counts. A slot that is behind it only keeps some WAL for longer.
        timeout(CONFIRMED_WITHIN, reached).await.unwrap_or(Ok(()))
    }
}
