//! Notices a new event that has the id of an earlier one, before it goes out and is dropped as a duplicate.

use outbox_checkpoint::{Entry, IdUse, UsedIds};
use outbox_event::{Position, integer_id, is_uuid};
use outbox_fault::Result;

use super::feed::{Feed, Item};
use crate::rules::Database;

pub(super) struct IdCheck {
    /// The ledger's, and those that have been queued since.
    used: UsedIds,
    /// The last suspect, if only the sequence can say more of it.
    forgotten_id: Option<i64>,
    /// The sequence was found not to be behind while the highest id was this.
    sound_at: Option<i64>,
}

impl IdCheck {
    pub fn new(entry: &Entry) -> Self {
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
        let stored_at = event.and_then(|event| feed.stored.borrow().position(event.message_id()));
        let id = integer_id(id);
        let earlier_use = id.map(|id| self.used.look_up(id));
        if let Some(id) = id {
            self.used.insert(id);
        }
        match (stored_at, item.row.commit, earlier_use) {
            (Some(stored_at), Some(commit), _) if stored_at != Position::default() => {
                stored_at != commit.position
            }
            (Some(_), _, Some(IdUse::New | IdUse::Unknown)) | (_, _, None | Some(IdUse::New)) => {
                false
            }
            (_, _, Some(IdUse::Used)) => true,
            (None, _, Some(IdUse::Unknown)) => {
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
