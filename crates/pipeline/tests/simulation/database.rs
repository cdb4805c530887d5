//! The model of Postgres, as the rules see it.

use std::convert::Infallible;
use std::time::{Duration, UNIX_EPOCH};

use outbox_event::{Lsn, Position, Row};
use outbox_fault::{Fault, Result};
use outbox_pipeline::rules::{Database, Facts, Feed};
use outbox_pipeline::{AfterPublish, SourceKind};
use outbox_replication::{Chunk, System};
use outbox_table::{Census, HandedOff, Mark, Observation, Pass, Selection, SlotState};
use tokio::time::timeout;

use crate::incidents::Incident;
use crate::postgres::{COMMIT_RECORD_BYTES, Entry, INFINITY, Phase};
use crate::world::{Link, Model, Server};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

impl Link<'_> {
    pub async fn query<T>(&self, effect: impl FnOnce(&mut Model) -> T) -> Result<T> {
        self.call(Server::Postgres, |model| Ok(effect(model))).await
    }

    /// A statement that writes WAL, of which the walsender hears.
    pub async fn execute<T>(&self, effect: impl FnOnce(&mut Model) -> T) -> Result<T> {
        let write = |model: &mut Model| {
            model.postgres.write_other_wal();
            self.world.changed.notify_waiters();
            effect(model)
        };
        self.query(write).await
    }

    /// The keeper looks at the publication only once in a while.
    fn note_unseen_hole(&self, model: &mut Model) {
        if model.postgres.publication_version > self.publication_version {
            model.allow_for_a_hole();
        }
    }

    async fn send_wal(&self, slot: Lsn, feed: &Feed<'_>) -> Result<Infallible> {
        let (mut next, mut sent) = (self.world.model().postgres.wal_index(slot), Lsn::ZERO);
        loop {
            while sent == self.world.model().postgres.wal_end && self.is_open(Server::Postgres) {
                self.world.changed.notified().await;
            }
            let chunk = self.query(|model| model.wal_chunk(next)).await?;
            self.note_unseen_hole(&mut self.world.model());
            next += chunk.rows.len();
            sent = chunk.boundary.unwrap_or(sent);
            feed.wal(chunk).await?;
        }
    }

    async fn take_feedback(&self, feed: &Feed<'_>) -> Result<Infallible> {
        let mut confirmed = feed.confirmed();
        loop {
            let lsn = *confirmed.borrow_and_update();
            self.query(|model| model.confirm(lsn)).await?;
            confirmed.changed().await.expect("the feed outlives this");
        }
    }
}

impl Model {
    fn observation(&self) -> Observation {
        Observation {
            now_micros: self.now_micros(),
            coverage: self.postgres.publication_version.to_string(),
            deleted_rows: self.postgres.deleted_rows,
            wal_end: self.postgres.wal_end,
            ..Observation::default()
        }
    }

    /// A chunk may end inside a transaction.
    fn wal_chunk(&mut self, next: usize) -> Chunk {
        let (postgres, mut chunk) = (&self.postgres, Chunk::default());
        let end = postgres.wal.len().min(next + self.rng.usize(1..8));
        for (index, &(position, id)) in postgres.wal.iter().enumerate().take(end).skip(next) {
            chunk.rows.push(postgres.wal_row(position, id));
            let following = postgres.wal.get(index + 1);
            if following.is_none_or(|(following, _)| following.lsn != position.lsn) {
                chunk.boundary = Some(Lsn(position.lsn.0 + COMMIT_RECORD_BYTES));
            }
        }
        if chunk.rows.is_empty() {
            chunk.boundary = Some(postgres.wal_end);
        }
        chunk
    }

    pub fn confirm(&mut self, lsn: Lsn) {
        if matches!(self.postgres.slot, SlotState::At(slot) if slot < lsn) {
            self.note(format_args!("slot confirmed at {}", lsn.0));
            self.check_progress("the slot", Position::before(lsn));
            self.postgres.move_slot(lsn);
        }
    }

    fn select(&mut self, selection: &Selection, wal_from: Option<Position>) -> Result<Vec<Row>> {
        if selection.pass == Pass::Once {
            self.postgres.reveal_strays();
        }
        let postgres = &self.postgres;
        let in_slot = match (wal_from, postgres.slot) {
            (None, _) => &[],
            (_, SlotState::At(slot)) => &postgres.wal[postgres.wal_index(slot)..],
            _ => return Err(Fault::SourceMoved),
        };
        let in_range = |mark| {
            let mut ranges = selection.marked.iter();
            ranges.any(|&(after, through)| after < mark && mark <= through)
        };
        let is_selected = |&(id, entry): &(usize, &Entry)| {
            entry.mark.is_none_or(in_range)
                && !selection.except_ids.contains(&id.to_string())
                && !in_slot
                    .iter()
                    .any(|&(at, other)| other == id && Some(at) > wal_from)
                && !postgres.has_letter(id)
        };
        let ids = Vec::from_iter(postgres.table().filter(is_selected).map(|(id, _)| id));
        let rows = Vec::from_iter(ids.iter().map(|&id| postgres.table_row(id)));
        for (&id, row) in ids.iter().zip(&rows) {
            self.allow_for_queueing(id, row);
        }
        if !ids.is_empty() || !selection.marked.is_empty() {
            self.note(format_args!("a table read finds {ids:?}"));
        }
        Ok(rows)
    }

    fn rounded(&self, micros: i64) -> i64 {
        let resolution = self.scenario.mark_resolution_micros.unwrap_or(1);
        (micros + resolution / 2) / resolution * resolution
    }

    fn hand_off(&mut self, marks: Vec<Mark>, after_micros: i64) -> HandedOff {
        let mut outcome = HandedOff::default();
        for (mark, n) in marks.into_iter().zip(1..) {
            let (id, time) = (
                mark.event_id.parse().unwrap(),
                self.rounded(after_micros + n),
            );
            self.check_hand_off(id);
            // Limit: a poll that is under way when a locked row's letter is released finds that row, and only
            // the duplicate window stops it.
            let may_be_locked =
                !(self.scenario.short_duplicate_window && self.postgres.has_letter(id));
            let entry = &mut self.postgres.rows[id];
            if entry.deleted {
                outcome.vanished = true;
                continue;
            } else if entry.locked && may_be_locked || entry.phase == Phase::Flushed {
                outcome.deferred.push(mark);
                continue;
            } else if self.scenario.after_publish == AfterPublish::Delete {
                entry.deleted = true;
                self.postgres.deleted_rows += 1;
            } else if entry.mark.replace(time).is_some_and(|old| old != INFINITY) {
                // Limit: an older record places the first copy of a row that is marked anew too late.
                self.ledger.hard_to_find.insert(id);
            }
            self.note(format_args!("row {id} is handed off at {time}"));
        }
        outcome
    }
}

impl Database for Link<'_> {
    async fn facts(&self) -> Result<Facts> {
        self.query(|model| Facts {
            system: System {
                id: 1,
                timeline: 1,
                wal_end: model.postgres.wal_end,
                ancestors: Vec::new(),
            },
            observed: model.observation(),
            table_oid: 1,
            slot: match self.source {
                SourceKind::Wal => model.postgres.slot,
                SourceKind::Poll => SlotState::Missing,
            },
            signed: model.postgres.publication.is_some(),
            mark_resolution_micros: model.scenario.mark_resolution_micros,
            integer_ids: true,
            started: UNIX_EPOCH + Duration::from_secs(model.postgres.boot.into()),
        })
        .await
    }

    async fn observe(&self) -> Result<Observation> {
        self.query(|model| model.observation()).await
    }

    async fn has_rows(&self) -> Result<bool> {
        Ok(self.census().await?.rows > 0)
    }

    async fn census(&self) -> Result<Census> {
        self.query(|model| {
            let marks = || model.postgres.table().map(|(_, entry)| entry.mark);
            Census {
                rows: marks().count() as u64,
                unmarked: marks().filter(Option::is_none).count() as u64,
            }
        })
        .await
    }

    async fn newest_mark(&self) -> Result<Option<i64>> {
        self.query(|model| {
            let marks = model.postgres.table().filter_map(|(_, entry)| entry.mark);
            marks.filter(|&mark| mark != INFINITY).max()
        })
        .await
    }

    async fn ensure_publication(&self, create: bool) -> Result<()> {
        let covers = self.query(|model| {
            if create && model.postgres.publication.is_none() {
                model.postgres.set_publication(true);
            }
            model.postgres.publication == Some(true)
        });
        covers.await?.then_some(()).ok_or(Fault::Publication {
            publication: "outbox_relay".into(),
            problem: "does not cover the table".into(),
            fix: String::new(),
        })
    }

    async fn ensure_slot(&self, replace: bool) -> Result<Lsn> {
        self.execute(|model| {
            model.postgres.finish_transactions();
            let lsn = match model.postgres.slot {
                SlotState::At(lsn) if !replace => {
                    if model.happened.contains(&Incident::PublicationToggled) {
                        model.allow_for_a_hole();
                    }
                    lsn
                }
                _ => {
                    model.postgres.slot_history.clear();
                    model.postgres.wal_end
                }
            };
            model.postgres.move_slot(lsn);
            model.note(format_args!("the slot is ready at {}", lsn.0));
            lsn
        })
        .await
    }

    async fn read_table(
        &self,
        selection: Selection,
        wal_from: Option<Position>,
        feed: &Feed<'_>,
    ) -> Result<u64> {
        let select = |model: &mut Model| model.select(&selection, wal_from);
        let rows = self.call(Server::Postgres, select).await?;
        if wal_from.is_some() {
            self.note_unseen_hole(&mut self.world.model());
        }
        let chunk_rows = self.world.model().rng.usize(1..8);
        for chunk in rows.chunks(chunk_rows) {
            feed.rows(chunk.to_vec()).await?;
            self.travel(Server::Postgres).await?;
        }
        Ok(rows.len() as u64)
    }

    async fn await_rows(&self) -> Result<()> {
        timeout(POLL_INTERVAL, self.world.changed.notified())
            .await
            .ok();
        Ok(())
    }

    async fn follow_wal(&self, from: Position, feed: &Feed<'_>) -> Result<Infallible> {
        let slot = match self.query(|model| model.postgres.slot).await? {
            SlotState::At(slot) if slot <= from.lsn => slot,
            _ => return Err(Fault::SourceMoved),
        };
        tokio::select! {
            biased;
            outcome = self.send_wal(slot, feed) => outcome,
            outcome = self.take_feedback(feed) => outcome,
        }
    }

    async fn await_confirmed(&self, _: Lsn) -> Result<()> {
        self.query(|_| ()).await
    }

    async fn hand_off(&self, marks: Vec<Mark>, after_micros: i64) -> Result<HandedOff> {
        self.execute(|model| model.hand_off(marks, after_micros))
            .await
    }

    async fn mark_all(&self, at_micros: i64) -> Result<()> {
        if self.world.model().scenario.mark_resolution_micros.is_none() {
            return Err(Fault::MissingColumn {
                problem: "passing over rows needs a mark column".into(),
                flag: String::new(),
            });
        }
        self.execute(|model| {
            let time = model.rounded(at_micros);
            let rows = model.postgres.rows.iter_mut();
            for entry in rows.filter(|entry| entry.is_in_table()) {
                entry.mark.get_or_insert(time);
            }
            model.excuse(|_| true);
        })
        .await
    }
}
