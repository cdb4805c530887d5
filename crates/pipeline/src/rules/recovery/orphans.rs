//! Compares the messages that no entry lists with the database. One that neither the table nor the slot has is
//! an orphan: it was published, and a failover or a restore has since taken its transaction.

use std::collections::{HashMap, HashSet};

use outbox_checkpoint::{Entry, NamedEvents, Store};
use outbox_event::{Digest, Position, Row, integer_id, is_uuid};
use outbox_fault::{Fault, Result};
use outbox_publisher::{Stored, Stream};
use outbox_table::Selection;

use super::Evidence;
use crate::rules::delivery::{content_of_message, content_of_row};
use crate::rules::{Database, Rows, Session};

const IDS_PER_QUERY: usize = 4096;

#[derive(Debug, Clone, Default)]
pub struct Unlisted {
    pub orphans: NamedEvents,
    /// The highest sequence among them.
    pub orphans_through: u64,
    /// One of them has an id that the database can hand out again.
    pub ids_can_repeat: bool,
    /// The first of their ids that another event has by now.
    pub reused_id: Option<String>,
    /// Among all the messages, orphans or not.
    pub highest_id: i64,
}

/// How the slot's events compare with the table's rows.
#[derive(Debug, Clone, Default)]
pub struct SlotContents {
    /// The row of some event has another id by now.
    pub has_old_ids: bool,
    pub without_row: NamedEvents,
    /// `None` unless the slot was read.
    pub ids: Option<HashSet<String>>,
}

struct Candidate {
    sequence: u64,
    position: Option<Position>,
    content: Digest,
    /// Whether the database's event with this id is this one. `None` while none was found.
    is_same: Option<bool>,
}

impl<D: Database, S: Stream, C: Store> Session<'_, D, S, C> {
    pub(super) async fn compare_unlisted(
        &self,
        entry: &Entry,
        evidence: &Evidence,
    ) -> Result<Unlisted> {
        let mut candidates = self.read_unlisted(entry, evidence).await?;
        let (ids, mut router) = (
            Vec::from_iter(candidates.keys().cloned()),
            self.router.clone(),
        );
        let mut compare = |candidates: &mut HashMap<String, Candidate>, row: &Row| {
            let (id, content) = content_of_row(&mut router, row)?;
            let position = row.commit.map(|commit| commit.position);
            if let Some(candidate) = candidates.get_mut(&id) {
                let has_content = content == Some(candidate.content);
                // A row may have been edited since, and an equal one may have been written anew.
                candidate.is_same = Some(match candidate.position.zip(position) {
                    _ if is_uuid(id.as_bytes()) => true,
                    Some((published, found)) => {
                        published == found && (has_content || content.is_none())
                    }
                    None => has_content || candidate.is_same == Some(true),
                });
            }
            Ok::<_, Fault>(())
        };
        for ids in ids.chunks(IDS_PER_QUERY) {
            let take = async |rows: Vec<Row>| {
                rows.iter()
                    .try_for_each(|row| compare(&mut candidates, row))
            };
            self.database.read_rows(Rows::WithIds(ids), take).await?;
        }
        let in_doubt = candidates
            .iter()
            .filter(|(id, one)| one.is_same.is_none() || !is_uuid(id.as_bytes()));
        let until = in_doubt
            .filter_map(|(_, candidate)| candidate.position)
            .max();
        if let Some(until) = until.filter(|_| evidence.can_read_slot(entry)) {
            let take = async |row| compare(&mut candidates, &row);
            self.database.peek_slot(Some(until.lsn), take).await?;
        }

        let (mut unlisted, mut candidates) = (Unlisted::default(), Vec::from_iter(candidates));
        candidates.sort_by_key(|(_, candidate)| candidate.sequence);
        for (id, candidate) in candidates {
            unlisted.highest_id = unlisted
                .highest_id
                .max(integer_id(id.as_bytes()).unwrap_or(0));
            if candidate.is_same != Some(true) {
                unlisted.orphans.push(&id);
                unlisted.orphans_through = candidate.sequence;
                unlisted.ids_can_repeat |= !is_uuid(id.as_bytes());
                unlisted.reused_id = unlisted.reused_id.or(candidate.is_same.and(Some(id)));
            }
        }
        Ok(unlisted)
    }

    pub(super) async fn compare_slot(&self, entry: &Entry) -> Result<SlotContents> {
        let (mut events, mut router) = (Vec::new(), self.router.clone());
        let take = async |row: Row| {
            if row.commit.map(|commit| commit.position) > entry.position
                && router.mark(&row).is_none()
            {
                events.push(content_of_row(&mut router, &row)?);
            }
            Ok(())
        };
        self.database.peek_slot(None, take).await?;
        let mut unmatched = HashSet::<_>::from_iter(events.iter().cloned());
        let (contents, mut moved) = (
            HashSet::<_>::from_iter(events.iter().map(|event| event.1)),
            HashSet::new(),
        );
        let take = async |rows: Vec<Row>| {
            for row in rows {
                let event = content_of_row(&mut router, &row)?;
                let is_fresh =
                    integer_id(event.0.as_bytes()).is_none_or(|id| id > entry.highest_id());
                if !unmatched.remove(&event) && is_fresh && contents.contains(&event.1) {
                    moved.insert(event.1);
                }
            }
            Ok(())
        };
        self.database
            .read_rows(Rows::Selected(&Selection::default()), take)
            .await?;
        let mut found = SlotContents {
            ids: Some(events.iter().map(|event| event.0.clone()).collect()),
            ..SlotContents::default()
        };
        for (id, content) in events.iter().filter(|event| unmatched.contains(event)) {
            match moved.contains(content) {
                true => found.has_old_ids = true,
                false => found.without_row.push(id),
            }
        }
        Ok(found)
    }

    async fn read_unlisted(
        &self,
        entry: &Entry,
        evidence: &Evidence,
    ) -> Result<HashMap<String, Candidate>> {
        let listed_through = evidence.last_message.map_or(0, |message| message.sequence);
        let named_through = entry.orphans_through * u64::from(evidence.loss.is_none());
        let after = evidence
            .read_back_after(entry)
            .max(listed_through)
            .max(named_through);
        let detail = evidence.facts.detail();
        let mut candidates = HashMap::new();
        let note = |message: &Stored| {
            let candidate = Candidate {
                sequence: message.sequence,
                position: message.position(),
                content: content_of_message(self.router, message),
                is_same: None,
            };
            candidates.insert(message.event_id().into_owned(), candidate);
        };
        self.stream.read_back(after, detail, note).await?;
        Ok(candidates)
    }
}
