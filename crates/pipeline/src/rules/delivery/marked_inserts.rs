//! Inserts that arrive with a mark. Some are published rows that were moved to another partition. Others are
//! new, from an application that fills the column itself. In doubt they are published.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use outbox_checkpoint::{Entry, IdUse, Store, UsedIds};
use outbox_event::{Digest, integer_id, is_uuid};
use outbox_fault::Result;
use outbox_publisher::{Detail, Stored, Stream};
use tokio::time::Instant;

use super::feed::Item;
use crate::rules::{Database, Session};

const FORGET_AFTER: Duration = Duration::from_secs(120);

pub(super) struct MarkedInserts {
    /// Then an id that can repeat proves nothing.
    pub application_marks: bool,
    /// A row was marked so lately that the ledger would list it, and did not. So the marks are the application's,
    /// and later ones are not worth a look.
    recent_marks_are_foreign: bool,
    published: Option<Published>,
}

/// The ids that are known to have gone out.
struct Published {
    ids: HashSet<Digest>,
    /// The ledger lists the rows that were marked since.
    ledger_since_micros: i64,
    ledger_read_through: u64,
    has_read_stream: bool,
    used_at: Instant,
}

impl MarkedInserts {
    pub fn new(entry: &Entry) -> Self {
        Self {
            application_marks: entry.rows_arrive_marked,
            recent_marks_are_foreign: false,
            published: None,
        }
    }

    pub fn forget_if_idle(&mut self) {
        self.published
            .take_if(|known| known.used_at.elapsed() > FORGET_AFTER);
    }

    pub async fn went_out<D: Database, S: Stream, C: Store>(
        &mut self,
        session: &Session<'_, D, S, C>,
        item: &Item,
        mark: Timestamp,
        used: &UsedIds,
    ) -> Result<bool> {
        let id = item.identity.id.as_deref().unwrap_or_default();
        let number = integer_id(id);
        let (went_out, may_have_moved) = match number.map(|id| used.look_up(id)) {
            _ if self.application_marks && !is_uuid(id) => (false, false),
            Some(IdUse::Used) => (true, true),
            _ if number > Some(used.highest()) => (false, false),
            _ => {
                let (went_out, is_recent) = self.look_up(session, Digest::of(id), mark).await?;
                // An old row whose message has aged out says nothing of the rows after it.
                (went_out, !is_recent && number.is_some())
            }
        };
        self.application_marks |= !went_out && !may_have_moved;
        Ok(went_out)
    }

    /// Whether the id went out, and whether the mark is so recent that the ledger would list it.
    async fn look_up<D: Database, S: Stream, C: Store>(
        &mut self,
        session: &Session<'_, D, S, C>,
        id: Digest,
        mark: Timestamp,
    ) -> Result<(bool, bool)> {
        let known = match &mut self.published {
            Some(known) => known,
            None => {
                let oldest = session.database.listings().await?.first().copied();
                self.published.insert(Published {
                    ids: HashSet::new(),
                    ledger_since_micros: oldest.map_or(0, |listing| listing.saved_at_micros),
                    ledger_read_through: 0,
                    has_read_stream: false,
                    used_at: Instant::now(),
                })
            }
        };
        known.used_at = Instant::now();
        let is_recent = mark.as_microsecond() >= known.ledger_since_micros;
        if known.ids.contains(&id) {
            return Ok((true, is_recent));
        } else if is_recent && !self.recent_marks_are_foreign
            || !is_recent && !known.has_read_stream
        {
            while let Some((number, ids)) = session
                .database
                .next_events(known.ledger_read_through, u64::MAX)
                .await?
            {
                known.ids.extend(ids.iter().map(Digest::of));
                known.ledger_read_through = number;
            }
        }
        if !is_recent
            && !known.ids.contains(&id)
            && !std::mem::replace(&mut known.has_read_stream, true)
        {
            let note = |message: &Stored| {
                known.ids.insert(Digest::of(&*message.event_id()));
            };
            tracing::info!("reading the stream, to tell marked rows that were moved from new ones");
            session.stream.read_back(0, Detail::Headers, note).await?;
        }
        let went_out = known.ids.contains(&id);
        self.recent_marks_are_foreign |= is_recent && !went_out;
        Ok((went_out, is_recent))
    }
}
