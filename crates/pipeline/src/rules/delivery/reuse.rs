//! Notices a new event that has the id of an earlier one, before it goes out and is dropped as a duplicate.

use outbox_checkpoint::{Entry, IdUse, UsedIds};
use outbox_event::{Position, integer_id, is_uuid};
use outbox_fault::Result;

use super::feed::{Feed, Item};
use crate::rules::Database;

/// The default knows only what the read-back found.
#[derive(Default)]
pub(super) struct IdCheck {
    /// The ledger's, and those that have been queued since.
    used: UsedIds,
    /// The last suspect, if only the sequence can say more of it.
    forgotten_id: Option<i64>,
    /// The sequence was found not to be behind while the highest id was this.
    sound_at: Option<i64>,
}

impl IdCheck {
    pub fn for_wal(entry: &Entry) -> Self {
        let mut check = Self::for_table(entry);
        check.used.extend(&entry.parked_ids);
        check
    }

    pub fn for_table(entry: &Entry) -> Self {
        Self {
            used: entry.used_ids.clone(),
            forgotten_id: None,
            sound_at: None,
        }
    }

    pub fn used(&self) -> &UsedIds {
        &self.used
    }

    /// Is shown each event once. If it gives true, ask `is_reused`.
    pub fn is_suspect(&mut self, item: &Item, feed: &Feed) -> bool {
        self.forgotten_id = None;
        let Some(id) = item.identity.id.as_deref().filter(|id| !is_uuid(id)) else {
            return false;
        };
        let event = item.event.as_ref().ok();
        let stored =
            event.and_then(|event| Some((event, feed.stored.borrow().find(event.message_id())?)));
        let id = integer_id(id);
        let earlier_use = id.map(|id| match feed.stored.borrow().gone.look_up(id) {
            IdUse::Used => IdUse::Used,
            _ => self.used.look_up(id),
        });
        if let Some(id) = id {
            self.used.insert(id);
        }
        match (stored, earlier_use) {
            (Some((event, stored)), _) => match item.row.commit {
                Some(commit)
                    if stored.position != Position::default()
                        && stored.position != commit.position =>
                {
                    true
                }
                // A marked row may have been edited since.
                _ if feed.router.borrow_mut().mark(&item.row).is_some() => false,
                _ => {
                    earlier_use == Some(IdUse::Used)
                        || stored.content != feed.router.borrow().content(event.key(), &event.body)
                }
            },
            (None, None | Some(IdUse::New)) => false,
            (None, Some(IdUse::Used)) => true,
            (None, Some(IdUse::Unknown)) => {
                self.forgotten_id = id;
                self.sound_at != Some(self.used.highest())
            }
        }
    }

    /// An id from among the forgotten ones is that of a late commit, unless its sequence has gone back.
    pub async fn is_reused(&mut self, database: &impl Database) -> Result<bool> {
        let Some(id) = self.forgotten_id else {
            return Ok(true);
        };
        let drawn = database
            .id_sequence()
            .await?
            .and_then(|sequence| sequence.drawn_through);
        self.sound_at = Some(self.used.highest());
        Ok(drawn.is_some_and(|drawn| (id..self.used.highest()).contains(&drawn)))
    }
}
