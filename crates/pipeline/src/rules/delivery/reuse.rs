//! Notices a new event that has the id of an earlier one, before it goes out and is dropped as a duplicate.

use std::collections::HashMap;

use outbox_checkpoint::{Entry, IdUse, Store, UsedIds};
use outbox_event::{Position, Row, integer_id, is_uuid};
use outbox_fault::Result;
use outbox_publisher::{Detail, Stored, Stream};

use super::acked::AckedWork;
use super::feed::{Feed, Item};
use super::stored::{content_of_message, content_of_row};
use crate::rules::{Database, Rows, Session};

/// How many of the newest messages are compared with their rows.
const SAMPLE_MESSAGES: u64 = 16;

/// The default knows only what the read-back found.
#[derive(Default)]
pub(super) struct IdCheck {
    /// The ledger's, and those that have been queued since.
    used: UsedIds,
    /// The last suspect, if the ledger cannot say whether its id was used.
    forgotten_id: Option<i64>,
    /// Ids were found not to have gone back, which holds for all that had committed by this time.
    sound_at_micros: Option<i64>,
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
            ..Self::default()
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
                // The position settles it, also where the format has changed since.
                Some(commit) if stored.position != Position::default() => {
                    stored.position != commit.position || earlier_use == Some(IdUse::Used)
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
                // A table read's snapshot is older than any check.
                let committed = item.row.commit.map_or(0, |commit| commit.time_unix_micros);
                self.sound_at_micros <= Some(committed)
            }
        }
    }

    /// An id from among the forgotten ones is that of a late commit, unless ids have gone back. Then either their
    /// sequence is still behind, or it has handed out the newest ids again too.
    pub async fn is_reused<D: Database, S: Stream, C: Store>(
        &mut self,
        session: &Session<'_, D, S, C>,
        acked: &AckedWork,
    ) -> Result<bool> {
        let Some(id) = self.forgotten_id else {
            return Ok(true);
        };
        self.sound_at_micros = Some(session.database.observe().await?.now_micros);
        if let Some(sequence) = session.database.id_sequence().await? {
            let drawn = sequence.drawn_through.ok_or(sequence.unreadable())?;
            if (id..self.used.highest()).contains(&drawn) {
                return Ok(true);
            }
        }
        let entry = acked.entry().clone();
        match entry.marks_decide() {
            true => newest_rows_wait_again(session.database, &entry).await,
            false => newest_rows_differ(session, &entry).await,
        }
    }
}

async fn newest_rows_wait_again(database: &impl Database, entry: &Entry) -> Result<bool> {
    let newest = [&entry.guard[..], &[entry.used_ids.highest().to_string()]].concat();
    let found = database.find_rows(&newest).await?;
    Ok(found
        .iter()
        .any(|(id, unmarked)| !entry.may_be_published_row(id, *unmarked)))
}

async fn newest_rows_differ<D: Database, S: Stream, C: Store>(
    session: &Session<'_, D, S, C>,
    entry: &Entry,
) -> Result<bool> {
    let (mut sent, mut router) = (HashMap::new(), session.router.clone());
    let note = |message: &Stored| {
        sent.insert(
            message.event_id().into_owned(),
            content_of_message(&router, message),
        );
    };
    let after = entry.last_sequence().saturating_sub(SAMPLE_MESSAGES);
    session.stream.read_back(after, Detail::Whole, note).await?;
    sent.retain(|id, _| integer_id(id.as_bytes()).is_some());
    let (ids, mut differs) = (Vec::from_iter(sent.keys().cloned()), false);
    let compare = async |rows: Vec<Row>| {
        for row in rows {
            let (id, content) = content_of_row(&mut router, &row)?;
            differs |= content.is_some() && content.as_ref() != sent.get(&id);
        }
        Ok(())
    };
    session
        .database
        .read_rows(Rows::WithIds(&ids), compare)
        .await?;
    Ok(differs)
}
