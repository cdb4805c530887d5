//! Finds out which events the stream has lost, and whether their rows are still there.

use std::collections::{HashMap, HashSet};

use outbox_checkpoint::{Entry, Listing, NamedEvents, Resend, Store};
use outbox_event::Digest;
use outbox_fault::{Fault, Result};
use outbox_publisher::{Detail, LastMessage, Stored, Stream};

use super::Evidence;
use crate::rules::{Database, Session, Writers};

/// The stream no longer has the newest entry's last message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Loss {
    /// The newest entry whose events it has kept. `None` if the ledger does not reach back that far.
    pub kept_through: Option<u64>,
    pub read_back_after: u64,
}

/// The listed events that the stream lacks.
#[derive(Debug, Clone, Default)]
pub struct Unsent {
    pub with_row: NamedEvents,
    pub without_row: NamedEvents,
}

impl Evidence {
    pub(super) fn is_past_the_ledger(&self) -> bool {
        self.loss.is_some_and(|loss| loss.kept_through.is_none())
    }

    /// The entries whose events are to be sent again: those of a new loss, and of a repair that is under way.
    pub(super) fn resend(&self, entry: &Entry) -> Option<Resend> {
        let Some(loss) = self.loss else {
            return entry.resend;
        };
        let after = loss.kept_through.unwrap_or(0);
        Some(Resend {
            after: entry.resend.map_or(after, |resend| resend.after.min(after)),
            through: entry.number,
            accepts_missing_rows: false,
        })
    }
}

impl<D: Database, S: Stream, C: Store> Session<'_, D, S, C> {
    pub(super) async fn look_for_loss(&self, entry: &Entry, evidence: &mut Evidence) -> Result<()> {
        // Under another name or in another stream, nothing of this outbox is there yet.
        let (ours, recorded) = (&evidence.facts.definition, evidence.recorded.as_ref());
        let has_moved =
            recorded.is_some_and(|old| (&old.name, &old.stream) != (&ours.name, &ours.stream));
        let look_up = async |message: LastMessage| match evidence.stream {
            Some(state) if !has_moved && message.sequence <= state.last_sequence => Ok(message
                .look_up(self.stream)
                .await?
                .map(|found| found.seen_in(&state))),
            _ => Ok::<_, Fault>(None),
        };
        let (mut last_message, mut loss) = (None, None);
        if let Some(newest) = entry.last_message {
            last_message = look_up(newest).await?;
            if last_message.is_none() {
                // An imported entry has no entries before it.
                let listings = match evidence.import {
                    Some(_) => Vec::new(),
                    None => self.database.listings().await?,
                };
                let found = find_kept(&listings, newest.sequence, look_up).await?;
                (last_message, loss) = (found.0, Some(found.1));
            }
        }
        (evidence.last_message, evidence.loss) = (last_message, loss);
        Ok(())
    }

    pub(super) async fn find_unsent(
        &self,
        entry: &Entry,
        resend: Resend,
        evidence: &mut Evidence,
    ) -> Result<()> {
        let mut held = HashMap::new();
        let note = |message: &Stored| {
            held.insert(message.message_id(), message.sequence);
        };
        let after = evidence.read_back_after(entry);
        self.stream.read_back(after, Detail::Headers, note).await?;
        self.database.await_writers(Writers::Committing).await?;
        let all_held = held.iter().map(|(&id, &sequence)| (sequence, id));
        let mut newest_held = all_held.max().filter(|_| evidence.is_past_the_ledger());
        let (mut seen, mut number) = (HashSet::new(), resend.after);
        while let Some((next, ids)) = self.database.next_events(number, resend.through).await? {
            number = next;
            let mut lacking = Vec::new();
            for id in ids.iter() {
                let digest = Digest::of(self.router.message_id(id.as_bytes()));
                match held.get(&digest) {
                    Some(&sequence) => newest_held = newest_held.max(Some((sequence, digest))),
                    None if seen.insert(digest) => lacking.push(id),
                    None => {}
                }
            }
            let found = self.database.find_rows(&lacking).await?;
            let gone = HashSet::<String>::from_iter(entry.rows_gone(&lacking, &found));
            for id in &lacking {
                match !gone.contains(id) {
                    true => evidence.unsent.with_row.push(id),
                    false => evidence.unsent.without_row.push(id),
                }
            }
        }
        // So that a second loss, which takes these too, is noticed.
        let kept_sequence = evidence.last_message.map_or(0, |message| message.sequence);
        if let Some((sequence, id)) = newest_held.filter(|&(sequence, _)| sequence > kept_sequence)
        {
            let server_run = evidence.stream.map(|stream| stream.server_run);
            evidence.last_message = Some(LastMessage {
                sequence,
                id,
                server_run,
            });
        }
        Ok(())
    }
}

/// Goes back through the entries to the newest whose last message the stream still has, and gives that message.
async fn find_kept(
    listings: &[Listing],
    mut lost_from: u64,
    look_up: impl AsyncFn(LastMessage) -> Result<Option<LastMessage>>,
) -> Result<(Option<LastMessage>, Loss)> {
    let mut read_back_after = u64::MAX;
    for listing in listings.iter().rev() {
        read_back_after = read_back_after.min(listing.read_back_after);
        let kept = match listing.last_message {
            // After a repair, older entries name messages that were lost before.
            Some(message) if message.sequence >= lost_from => continue,
            Some(message) => {
                lost_from = message.sequence;
                let Some(kept) = look_up(message).await? else {
                    continue;
                };
                Some(kept)
            }
            None => None,
        };
        // In the middle of a repair, the stream did not yet have all that earlier entries list.
        let kept_through = listing.resend.map_or(listing.number, |resend| resend.after);
        if kept_through >= listings[0].number {
            let loss = Loss {
                kept_through: Some(kept_through),
                read_back_after: read_back_after.min(kept.map_or(0, |message| message.sequence)),
            };
            return Ok((kept, loss));
        }
    }
    Ok((None, Loss::default()))
}
