//! Joins rows, dead letters and messages by event id, in bounded memory.

use std::pin::pin;

use bytemuck::{Pod, Zeroable};
use futures_util::TryStreamExt;
use jiff::Timestamp;
use outbox_event::header;
use outbox_fault::{Fault, Result};
use outbox_publisher::{Detail, Stored};
use outbox_table::DeadLetters;

use crate::inspector::row_text;
use crate::snapshot::{Id, Query, RowFacts, Snapshot, digest};
use crate::sorter::Sorter;
use crate::{Inspector, OnProgress};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Original = 1,
    Replay,
    Parked,
    Discarded,
}

/// A trace of an event outside the table.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Sighting {
    pub id: Id,
    pub key: u64,
    pub sequence: u64,
    /// From `Outbox-Position`, or zero.
    pub lsn: u64,
    pub commit_seconds: i64,
    pub place: u32,
    pub kind: u32,
}

impl Sighting {
    fn of(message: &Stored) -> Self {
        let position = message.position().unwrap_or_default();
        let time = message
            .header(header::TIME)
            .and_then(|text| text.parse().ok());
        let kind = message
            .header(header::REPLAY)
            .map_or(Kind::Original, |_| Kind::Replay);
        Self {
            id: digest(&row_text(message, header::ID)),
            key: digest(&row_text(message, header::KEY))[0],
            sequence: message.sequence,
            lsn: position.lsn.0,
            commit_seconds: time.map_or(0, Timestamp::as_second),
            place: position.place,
            kind: kind as u32,
        }
    }
}

pub(crate) enum Finding<'a> {
    /// With all that was seen of it filled in.
    Row(RowFacts),
    /// An event's first copy, and its row if the table has it.
    Original(&'a Sighting, Option<&'a RowFacts>),
    Duplicate(&'a Sighting),
}

pub(crate) struct Survey {
    rows: Sorter<RowFacts, Id>,
    sightings: Sorter<Sighting, (Id, u64)>,
}

impl Survey {
    /// Reads the table and the dead letters.
    pub async fn of_table(
        inspector: &Inspector,
        snapshot: &mut Snapshot<'_>,
        query: Query<'_>,
        progress: OnProgress<'_>,
    ) -> Result<Self> {
        let mut survey = Self {
            rows: Sorter::new(|row| row.id),
            sightings: Sorter::new(|sighting| (sighting.id, sighting.sequence)),
        };
        let keep = |row, _: &_| survey.rows.push(row);
        snapshot.visit(query, progress, keep).await?;
        let keep = |letter: Letter| {
            survey.sightings.push(Sighting {
                id: digest(&letter.event_id),
                kind: letter.kind() as u32,
                ..Sighting::default()
            })
        };
        inspector.letters("true", keep).await?;
        Ok(survey)
    }

    pub fn rows(&self) -> u64 {
        self.rows.len()
    }

    /// Reads the stream from a sequence on, and gives the number of this outbox's messages.
    pub async fn add_stream(
        &mut self,
        inspector: &Inspector,
        from: u64,
        progress: OnProgress<'_>,
    ) -> Result<u64> {
        let extent = inspector.extent().await?;
        let (from, last) = (from.max(extent.first()), extent.last());
        let mut scan = extent.scan(from..=last, Detail::Headers).await?;
        let before = self.sightings.len();
        while let Some(chunk) = scan.next_chunk().await? {
            for message in chunk.iter().filter(|message| inspector.is_ours(message)) {
                self.sightings.push(Sighting::of(message))?;
            }
            let reached = chunk.last().map_or(last, |message| message.sequence);
            progress("reading the stream", reached + 1 - from, last + 1 - from);
        }
        Ok(self.sightings.len() - before)
    }

    pub fn join(
        self,
        progress: OnProgress<'_>,
        mut found: impl FnMut(Finding) -> Result<()>,
    ) -> Result<()> {
        let (total, mut done) = (self.rows.len(), 0);
        let (mut rows, mut sightings) = (self.rows.finish()?, self.sightings.finish()?);
        loop {
            let heads = [rows.peek().map(|r| r.id), sightings.peek().map(|s| s.id)];
            let Some(id) = heads.into_iter().flatten().min() else {
                return Ok(());
            };
            let (mut sequence, mut replayed, mut letter) = (0, 0, 0);
            while let Some(sighting) = sightings.pop_if(|sighting| sighting.id == id)? {
                if sighting.kind == Kind::Replay as u32 {
                    replayed = 1;
                } else if sighting.kind != Kind::Original as u32 {
                    letter = sighting.kind as u8;
                } else if sequence > 0 {
                    found(Finding::Duplicate(&sighting))?;
                } else {
                    sequence = sighting.sequence;
                    let row = rows.peek().filter(|row| row.id == id);
                    found(Finding::Original(&sighting, row))?;
                }
            }
            while let Some(row) = rows.pop_if(|row| row.id == id)? {
                found(Finding::Row(RowFacts {
                    sequence,
                    replayed,
                    letter,
                    ..row
                }))?;
                done += 1;
                if done % 8192 == 0 {
                    progress("comparing", done, total);
                }
            }
        }
    }
}

pub(crate) struct Letter {
    pub event_id: String,
    pub aggregate_id: String,
    pub state: String,
    pub reason: Option<String>,
}

impl Letter {
    pub fn kind(&self) -> Kind {
        match self.state.as_str() {
            "discarded" => Kind::Discarded,
            _ => Kind::Parked,
        }
    }
}

impl Inspector {
    /// Visits the dead letters that meet a condition on the alias `d`. They are read outside the
    /// snapshot, since the relay may have parked a row after it was taken.
    pub(crate) async fn letters(
        &self,
        condition: &str,
        mut visit: impl FnMut(Letter) -> Result<()>,
    ) -> Result<()> {
        let letters = DeadLetters(&self.outbox);
        if !letters.exist(&self.client).await? {
            return Ok(());
        }
        let (table, ours) = (letters.table(), letters.ours_sql());
        let query = format!(
            "SELECT event_id, aggregate_id, state, reason FROM {table} d \
             WHERE {ours} AND {condition} ORDER BY place"
        );
        let denied = |error| {
            let grant = format!("GRANT SELECT ON {table} TO {};", self.outbox.role);
            Fault::from(error).needing("read the dead letters", grant)
        };
        let mut rows = pin!(
            self.client
                .query_raw(&query, [""; 0])
                .await
                .map_err(denied)?
        );
        while let Some(row) = rows.try_next().await.map_err(denied)? {
            visit(Letter {
                event_id: row.get(0),
                aggregate_id: row.get(1),
                state: row.get(2),
                reason: row.get(3),
            })?;
        }
        Ok(())
    }
}
