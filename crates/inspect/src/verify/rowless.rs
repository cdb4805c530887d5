//! Messages without a row. Most are of rows that were deleted since. One is a phantom if an open incident names
//! it as an orphan, or if the ledger shows that the relay never published it.

use std::collections::HashMap;
use std::time::Duration;

use outbox_checkpoint::Listing;
use outbox_fault::Result;
use tokio::time::{Instant, sleep};

use super::Verdict;
use super::verdict::note_example;
use crate::Inspector;
use crate::snapshot::{Id, digest};
use crate::survey::Sighting;

/// A running relay lists an event well within this.
const LISTED_WITHIN: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Rowless {
    /// The ledger lists all that the relay published after this sequence.
    listed_after: Option<u64>,
    /// With whether their incident is still open.
    named_orphans: HashMap<Id, bool>,
    count: u64,
    orphans: Vec<u64>,
    /// Those that the ledger should list, with their sequences.
    recent: HashMap<Id, u64>,
}

impl Rowless {
    pub fn is_orphan(&self, message: &Sighting) -> bool {
        self.named_orphans.contains_key(&message.id)
    }

    pub fn add(&mut self, message: &Sighting) {
        self.count += 1;
        if self.named_orphans.get(&message.id) == Some(&true) {
            self.orphans.push(message.sequence);
        } else if self
            .listed_after
            .is_some_and(|after| message.sequence > after)
        {
            self.recent.insert(message.id, message.sequence);
        }
    }
}

/// Only the entries since the last repair count: a repair passes over messages that it does not list.
fn listed_after(listings: &[Listing]) -> Option<u64> {
    let mut after = None;
    for listing in listings.iter().rev() {
        let is_steady = listing
            .last_message
            .is_some_and(|last| last.sequence <= listing.read_back_after);
        if !is_steady || after.is_some_and(|after| after < listing.read_back_after) {
            break;
        }
        after = Some(listing.read_back_after);
    }
    after
}

impl Inspector {
    pub(super) async fn rowless(&self) -> Result<Rowless> {
        let (ledger, mut rowless) = (&self.opened.ledger, Rowless::default());
        if self.opened.recorded.is_some() {
            rowless.listed_after = listed_after(&ledger.listings(&self.client).await?);
            for record in ledger.incidents(&self.client, None).await? {
                let ids = record.incident.orphans.ids.iter();
                let is_open = record.needs_acknowledgement;
                rowless
                    .named_orphans
                    .extend(ids.map(|id| (digest(id), is_open)));
            }
        }
        Ok(rowless)
    }

    pub(super) async fn judge_rowless(
        &self,
        mut rowless: Rowless,
        verdict: &mut Verdict,
    ) -> Result<()> {
        self.keep_unlisted(&mut rowless.recent).await?;
        if !rowless.orphans.is_empty() {
            verdict.notes.push(
                "Some phantoms are events whose transactions the database has lost. See `outbox-relay \
                 incidents list`."
                    .into(),
            );
        }
        for sequence in rowless
            .orphans
            .into_iter()
            .chain(rowless.recent.into_values())
        {
            verdict.phantom += 1;
            note_example(&mut verdict.examples.phantom, sequence);
        }
        verdict.without_row = rowless.count - verdict.phantom;
        if verdict.without_row > 0 {
            verdict.notes.push(
                "Messages without a row are no proven phantoms: their rows may have been deleted since.".into(),
            );
        }
        Ok(())
    }

    /// Leaves those that the relay has not published.
    async fn keep_unlisted(&self, recent: &mut HashMap<Id, u64>) -> Result<()> {
        let (ledger, deadline, mut number) =
            (&self.opened.ledger, Instant::now() + LISTED_WITHIN, 0);
        while !recent.is_empty() {
            let Some(entry) = self.relay_progress().await?.entry else {
                break;
            };
            while let Some((next, ids)) = ledger
                .next_events(&self.client, number, entry.number)
                .await?
            {
                number = next;
                for id in ids.iter() {
                    recent.remove(&digest(&id));
                }
            }
            // A relay that pruned the ledger meanwhile has taken the proof with it.
            let after = listed_after(&ledger.listings(&self.client).await?);
            recent.retain(|_, &mut sequence| after.is_some_and(|after| sequence > after));
            if recent
                .values()
                .all(|&sequence| sequence <= entry.read_back_after)
            {
                break;
            } else if Instant::now() >= deadline {
                // A relay may have stopped before it could list them.
                if self.opened.loses_rows(&self.client, &entry).await? {
                    recent.retain(|_, &mut sequence| sequence <= entry.read_back_after);
                }
                break;
            }
            sleep(LOOK_EVERY).await;
        }
        Ok(())
    }
}
