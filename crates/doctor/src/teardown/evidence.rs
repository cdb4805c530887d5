//! What the two servers show of whose the slot, the publication and the checkpoint are.

use outbox_checkpoint::Store;
use outbox_fault::{Fault, Result};
use outbox_table::{Publication, Slot};

use super::Teardown;

pub(super) struct Evidence {
    pub checkpoint: Checkpoint,
    pub slot: Option<Slot>,
    pub publication: Option<FoundPublication>,
}

/// The record under the outbox's name and slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Checkpoint {
    Absent,
    /// With that cluster's system id.
    OfCluster(u64),
    InSlot,
    /// A poller's, that of a start that never reached a slot, or one that cannot be read.
    WithoutPosition,
}

/// The lists have commas between their entries.
pub(super) struct FoundPublication {
    /// The outbox whose relay created it.
    pub creator: Option<String>,
    pub may_drop: bool,
    covers_table: bool,
    pub other_tables: Option<String>,
    /// Slots that are being read through it, as far as Postgres shows their queries.
    pub read_by: Option<String>,
    /// Slots beside ours that could be: Postgres does not record which publication a slot is read through.
    pub other_slots: Option<String>,
    is_the_only_one: bool,
}

impl Checkpoint {
    pub fn is_ours(self) -> bool {
        matches!(self, Self::InSlot | Self::WithoutPosition)
    }
}

impl Evidence {
    /// A slot bears no sign of its reader, and every outbox has the same default name for it. Without a
    /// position in it, it is ours only in a database that replicates nothing else.
    pub fn ties_slot_to(&self, outbox: &str) -> bool {
        let serves_only_us = |found: &FoundPublication| {
            let is_ours = match &found.creator {
                Some(creator) => creator == outbox,
                None => found.covers_table && found.other_tables.is_none(),
            };
            is_ours && found.is_the_only_one && found.other_slots.is_none()
        };
        self.checkpoint == Checkpoint::InSlot
            || self.publication.as_ref().is_some_and(serves_only_us)
    }
}

impl Teardown<'_> {
    pub(super) async fn evidence(&self) -> Result<Evidence> {
        Ok(Evidence {
            checkpoint: self.find_checkpoint().await?,
            slot: Slot::find(&self.client, &self.config.slot).await?,
            publication: self.find_publication().await?,
        })
    }

    async fn find_checkpoint(&self) -> Result<Checkpoint> {
        let ours = outbox_table::system_id(&self.client).await?;
        Ok(match self.bucket.load().await {
            Ok(None) => Checkpoint::Absent,
            Ok(Some(record)) if record.system_id != ours => Checkpoint::OfCluster(record.system_id),
            Ok(Some(record)) if record.position.is_some() => Checkpoint::InSlot,
            Ok(Some(_)) | Err(Fault::UnreadableRecord(_)) => Checkpoint::WithoutPosition,
            Err(fault) => return Err(fault),
        })
    }

    async fn find_publication(&self) -> Result<Option<FoundPublication>> {
        let query = "SELECT obj_description(oid, 'pg_publication') AS comment, \
                     pg_has_role(pubowner, 'USAGE') AS may_drop, \
                     EXISTS (SELECT FROM pg_publication_tables t WHERE t.pubname = p.pubname \
                      AND (schemaname::text, tablename::text) = ($2, $3)) AS covers_table, \
                     (SELECT string_agg(format('%I.%I', schemaname, tablename), ', ') \
                      FROM pg_publication_tables t WHERE t.pubname = p.pubname \
                      AND (schemaname::text, tablename::text) <> ($2, $3)) AS other_tables, \
                     (SELECT string_agg(slot_name, ', ') FROM pg_stat_activity a \
                      JOIN pg_replication_slots ON active_pid = a.pid WHERE datname = current_database() \
                      AND translate(substring(query FROM 'publication_names.*'), ',\"''', '   ') \
                          LIKE '% ' || pubname || ' %') AS read_by, \
                     (SELECT string_agg(slot_name, ', ') FROM pg_replication_slots \
                      WHERE database = current_database() AND plugin = 'pgoutput' \
                      AND slot_name::text <> $4) AS other_slots, \
                     (SELECT count(*) = 1 FROM pg_publication) AS is_the_only_one \
                     FROM pg_publication p WHERE pubname::text = $1";
        let (name, slot, table) = (&self.config.publication, &self.config.slot, &self.table);
        let row = self
            .client
            .query_opt(query, &[name, &table.schema, &table.table, slot])
            .await?;
        let creator = |comment: &str| Some(comment.strip_prefix(Publication::SIGNED_AS)?.into());
        Ok(row.map(|row| FoundPublication {
            creator: row.get::<_, Option<&str>>("comment").and_then(creator),
            may_drop: row.get("may_drop"),
            covers_table: row.get("covers_table"),
            other_tables: row.get("other_tables"),
            read_by: row.get("read_by"),
            other_slots: row.get("other_slots"),
            is_the_only_one: row.get("is_the_only_one"),
        }))
    }
}
