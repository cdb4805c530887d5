//! What the two servers show of whose the slot, the publication and the checkpoint are.

use std::time::UNIX_EPOCH;

use outbox_checkpoint::{Found, Store};
use outbox_fault::Result;
use outbox_table::catalog::publishers::{self, FoundPublication};
use outbox_table::{Server, Slot};

use super::Teardown;

/// No relay runs here, so a checkpoint that is this fresh and was written for another server is in use there.
const IN_USE_WITHIN_MICROS: i64 = 5_000_000;

pub(super) struct Evidence {
    pub checkpoint: Checkpoint,
    /// A relay of this outbox has saved a position in the slot.
    pub has_position: bool,
    pub has_ledger: bool,
    pub slot: Option<Slot>,
    pub publication: Option<FoundPublication>,
}

/// What NATS has under the outbox's name and slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Checkpoint {
    Absent,
    /// With that cluster's system id.
    OfCluster(u64),
    /// This database seems to be a copy of the one that it was written for.
    OfOriginal,
    Ours,
}

impl Evidence {
    /// A relay of this outbox has run here.
    pub fn has_run(&self) -> bool {
        self.has_ledger || self.checkpoint == Checkpoint::Ours
    }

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
        self.has_position || self.publication.as_ref().is_some_and(serves_only_us)
    }
}

impl Teardown<'_> {
    pub(super) async fn evidence(&self) -> Result<Evidence> {
        let (client, config) = (&self.client, self.config);
        let (server, found) = (Server::identify(client).await?, self.bucket.load().await?);
        let entry = match &self.ledger {
            Some(ledger) => ledger.newest_entry(client).await?,
            None => None,
        };
        let now_micros = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64;
        let checkpoint = match (&found, found.system_id()) {
            (Found::Nothing, _) => Checkpoint::Absent,
            (_, Some(id)) if id != server.system_id => Checkpoint::OfCluster(id),
            (Found::Current(theirs), _)
                if !theirs.is_for(server, &config.postgres.address())
                    || theirs.server() != server
                        && now_micros - theirs.renewed_at < IN_USE_WITHIN_MICROS =>
            {
                Checkpoint::OfOriginal
            }
            _ => Checkpoint::Ours,
        };
        let is_in_old_checkpoint = matches!(&found, Found::Old(old) if old.has_position());
        Ok(Evidence {
            has_position: entry.is_some_and(|entry| entry.position.is_some())
                || is_in_old_checkpoint && checkpoint == Checkpoint::Ours,
            has_ledger: self.ledger.is_some(),
            slot: Slot::find(client, &config.slot).await?,
            publication: publishers::describe(
                client,
                &config.publication,
                &self.table,
                &config.slot,
            )
            .await?,
            checkpoint,
        })
    }
}
