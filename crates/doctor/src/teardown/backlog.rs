//! What has not been published when the relay goes.

use outbox_checkpoint::Opened;
use outbox_fault::Result;
use outbox_pipeline::live::resolve_config;
use outbox_table::{DeadLetters, Outbox, Publication, Selection, Slot, identifier};
use serde::Serialize;

use super::Teardown;

/// Counting decodes all the WAL that the slot keeps, into temporary files on a disk that may be nearly full.
const GIVE_UP_COUNTING: &str = "SET statement_timeout = '10s'";

/// `None` is unknown. One event can count in the slot and in another figure.
#[derive(Debug, Default, Serialize)]
pub struct Backlog {
    /// Events past the slot's confirmed position.
    pub in_slot: Option<u64>,
    /// Rows that wait to be marked or deleted, less those that are dead letters, parked or discarded.
    pub in_table: Option<u64>,
    /// Dead letters, and the events behind them.
    pub dead_letters: Option<u64>,
}

impl Teardown<'_> {
    /// A broken set-up is a common reason to tear down, so what cannot be counted is no obstacle.
    pub(super) async fn backlog(&self) -> Result<Backlog> {
        let Some(opened @ Opened { outbox, .. }) = &self.outbox else {
            return Ok(Backlog::default());
        };
        self.client.batch_execute(GIVE_UP_COUNTING).await?;
        let backlog = Backlog {
            in_slot: self.events_in_slot(outbox).await.ok(),
            in_table: self.waiting_rows(opened).await.ok().flatten(),
            dead_letters: self.letters(outbox).await.ok(),
        };
        self.client.batch_execute("RESET statement_timeout").await?;
        Ok(backlog)
    }

    async fn events_in_slot(&self, outbox: &Outbox) -> Result<u64> {
        let (slot, name) = (&self.config.slot, &self.config.publication);
        if Slot::find(&self.client, slot).await?.is_none() {
            return Ok(0);
        }
        Publication { outbox, name }.check(&self.client).await?;
        // An insert begins with I and its table's OID. A message has its prefix after M, flags and an LSN.
        let query = "SELECT count(*) FROM pg_logical_slot_peek_binary_changes($1::text::name, NULL, NULL, \
                     'proto_version', '1', 'publication_names', $2, 'messages', 'true') \
                     WHERE substring(data FOR 5) = 'I'::bytea || oidsend($3) \
                     OR substring(data FOR 2) = 'M\\001' AND substring(data FROM 11 FOR length($4::bytea)) = $4";
        let prefix = self.config.message_prefix.as_ref();
        let prefix = prefix.map(|prefix| format!("{prefix}\0").into_bytes());
        let row = self
            .client
            .query_one(query, &[slot, &identifier(name), &outbox.oid, &prefix])
            .await?;
        Ok(row.get::<_, i64>(0) as u64)
    }

    async fn waiting_rows(&self, opened: &Opened) -> Result<Option<u64>> {
        let (outbox, progress) = (&opened.outbox, opened.progress(&self.client).await?);
        if !progress.marks_decide || resolve_config(self.config, outbox)?.keeps_rows() {
            return Ok(None);
        }
        let query = outbox.count_sql(&Selection {
            except_dead_letters: DeadLetters(outbox).exist(&self.client).await?,
            ..Selection::default()
        });
        let row = self.client.query_one(&query, &[]).await?;
        Ok(Some(row.get::<_, i64>(0) as u64))
    }

    async fn letters(&self, outbox: &Outbox) -> Result<u64> {
        let letters = DeadLetters(outbox);
        if !letters.exist(&self.client).await? {
            return Ok(0);
        }
        let counts = letters.counts(&self.client).await?;
        Ok(counts.dead + counts.decided + counts.parked)
    }
}
