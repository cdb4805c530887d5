//! The model of Postgres, as the rules see it.

use std::convert::Infallible;
use std::time::Duration;

use outbox_checkpoint::Definition;
use outbox_event::{Lsn, Position, Row};
use outbox_fault::{Fault, Result};
use outbox_pipeline::rules::{Database, Facts, Rows, Writers};
use outbox_pipeline::{Activity, SourceKind};
use outbox_replication::Chunk;
use outbox_table::{Census, IdSequence, Observation, Pass, Renumbering, Selection, SlotState};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::planted::Bug;
use crate::postgres::{COMMIT_RECORD_BYTES, Insert, Phase, TableRow};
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

    /// A request on the connection that has the lock. A relay that was replaced has lost only that one.
    async fn on_source<T>(&self, effect: impl FnOnce(&mut Model) -> Result<T>) -> Result<T> {
        self.call(Server::Postgres, |model| {
            match model.lock_holder == Some(self.number) {
                true => effect(model),
                false => Err(Fault::PostgresAway("the lock was taken away".into())),
            }
        })
        .await
    }

    async fn send_wal(
        &self,
        slot: Lsn,
        mut take: impl AsyncFnMut(Chunk) -> Result<()>,
    ) -> Result<Infallible> {
        let (mut next, mut sent) = (self.world.model().postgres.wal_index(slot), Lsn::ZERO);
        let mut described = 0;
        loop {
            while sent == self.world.model().postgres.wal_end && self.is_open(Server::Postgres) {
                self.world.changed.notified().await;
            }
            let chunk = self
                .on_source(|model| Ok(model.wal_chunk(next, &mut described)))
                .await?;
            next += chunk.rows.len();
            sent = chunk.boundary.unwrap_or(sent);
            take(chunk).await?;
        }
    }

    async fn take_feedback(&self, mut confirmed: watch::Receiver<Lsn>) -> Result<Infallible> {
        loop {
            let lsn = *confirmed.borrow_and_update();
            self.on_source(|model| {
                model.confirm(lsn);
                Ok(())
            })
            .await?;
            confirmed.changed().await.expect("the sender outlives this");
        }
    }

    async fn give_rows(
        &self,
        rows: Vec<Row>,
        mut take: impl AsyncFnMut(Vec<Row>) -> Result<()>,
    ) -> Result<u64> {
        let chunk_rows = self.world.model().rng.usize(1..8);
        for chunk in rows.chunks(chunk_rows) {
            take(chunk.to_vec()).await?;
            self.travel(Server::Postgres).await?;
        }
        Ok(rows.len() as u64)
    }
}

impl Model {
    fn observation(&self) -> Observation {
        let has_standby = self.scenario.has_standby && !self.has_bug(Bug::IgnoreStandby);
        Observation {
            now_micros: self.now_micros(),
            coverage: format!("table/publication/{}", self.postgres.publication_version),
            standby_lsn: has_standby.then_some(self.postgres.standby_lsn),
        }
    }

    /// A chunk may end inside a transaction.
    fn wal_chunk(&mut self, next: usize, described: &mut u32) -> Chunk {
        let (postgres, mut chunk) = (&self.postgres, Chunk::default());
        let end = postgres.wal.len().min(next + self.rng.usize(1..8));
        for (index, insert) in postgres.wal.iter().enumerate().take(end).skip(next) {
            let mut row = insert.row();
            if self.has_bug(Bug::IgnoreMarkOnInsert) {
                row.values[4] = None;
            }
            chunk.rows.push(row);
            chunk.follows_a_change |=
                std::mem::replace(described, insert.publication_version) != *described;
            let following = postgres.wal.get(index + 1);
            if following.is_none_or(|following| following.position.lsn != insert.position.lsn) {
                chunk.boundary = Some(Lsn(insert.position.lsn.0 + COMMIT_RECORD_BYTES));
            }
        }
        if chunk.rows.is_empty() {
            chunk.boundary = Some(postgres.wal_end);
        }
        chunk.follows_a_change &= !self.has_bug(Bug::IgnoreRelation);
        self.postgres.sent_lsn = self
            .postgres
            .sent_lsn
            .max(chunk.boundary.unwrap_or_default());
        chunk
    }

    pub fn confirm(&mut self, lsn: Lsn) {
        if matches!(self.postgres.slot, SlotState::At(slot) if slot < lsn) {
            self.note(format_args!("slot confirmed at {}", lsn.0));
            self.check_confirmation(lsn);
            self.postgres.move_slot(lsn);
        }
    }

    fn in_slot(&self) -> Result<&[Insert]> {
        match self.postgres.slot {
            SlotState::At(slot) => Ok(&self.postgres.wal[self.postgres.wal_index(slot)..]),
            _ => Err(Fault::SourceMoved),
        }
    }

    fn select(&mut self, selection: &Selection, wal_from: Option<Position>) -> Result<Vec<Row>> {
        let postgres = &self.postgres;
        let in_slot = if wal_from.is_some() {
            self.in_slot()?
        } else {
            &[]
        };
        let is_selected = |(_, row): &(usize, &TableRow)| {
            (row.mark.is_none() || selection.with_marked_rows && row.is_marked())
                && !selection.except_ids.contains(&row.id)
                && !in_slot
                    .iter()
                    .filter(|insert| insert.row.mark.is_none())
                    .any(|insert| insert.row.id == row.id && Some(insert.position) > wal_from)
                && !postgres.has_letter(&row.id)
        };
        let events = Vec::from_iter(postgres.table().filter(is_selected).map(|(event, _)| event));
        let rows = Vec::from_iter(events.iter().map(|&event| postgres.table_row(event)));
        if !events.is_empty() {
            self.note(format_args!("a table read finds {events:?}"));
        }
        Ok(rows)
    }
}

impl Database for Link<'_> {
    async fn facts(&self) -> Result<Facts> {
        self.query(|model| Facts {
            server: match model.has_bug(Bug::IgnorePostgresRestart) && !self.is_copy {
                true => outbox_table::Server::default(),
                false => model.postgres.server,
            },
            address: match model.has_bug(Bug::IgnoreAddress) {
                true => String::new(),
                false => model.postgres.address.clone(),
            },
            observed: model.observation(),
            definition: Definition::default(),
            slot: match self.source {
                SourceKind::Wal => model.postgres.slot,
                SourceKind::Poll => SlotState::Missing,
            },
            timeline: None,
            wal_end: model.postgres.wal_end,
            signed: model.postgres.publication.is_some(),
            has_mark_column: model.scenario.has_marks,
            has_uuid_column: !model.scenario.integer_ids,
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
            let rows = || model.postgres.table().map(|(_, row)| row);
            Census {
                rows: rows().count() as u64,
                unmarked: rows().filter(|row| row.mark.is_none()).count() as u64,
                marked: rows().filter(|row| row.is_marked()).count() as u64,
            }
        })
        .await
    }

    async fn find_rows(&self, ids: &[String]) -> Result<Vec<(String, bool)>> {
        self.query(|model| {
            let (postgres, trusts) = (&model.postgres, model.has_bug(Bug::TrustGuard));
            let is_guard = postgres
                .ledger
                .newest()
                .is_some_and(|entry| entry.guard == ids);
            let found = |id: &String| match trusts && is_guard {
                true => Some((id.clone(), false)),
                false => Some((id.clone(), postgres.rows[postgres.find(id)?].mark.is_none())),
            };
            ids.iter().filter_map(found).collect()
        })
        .await
    }

    async fn id_sequence(&self) -> Result<Option<IdSequence>> {
        let sequence = |drawn| IdSequence {
            name: "ids".into(),
            drawn_through: Some(drawn),
            role: String::new(),
        };
        self.query(|model| model.postgres.sequence.map(sequence))
            .await
    }

    /// The operator reads the numbers back from the remedy.
    fn renumber_sql(&self, _: &str, renumbering: &Renumbering) -> String {
        let first = renumbering.first_reused.unwrap_or(i64::MAX);
        let mut numbers = vec![
            renumbering.highest,
            first,
            renumbering.with_marked_rows.into(),
        ];
        numbers.extend(
            renumbering
                .published
                .iter()
                .flat_map(|&(low, high)| [low, high]),
        );
        Vec::from_iter(numbers.iter().map(i64::to_string)).join(" ")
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

    async fn create_slot(&self) -> Result<Lsn> {
        self.on_source(|model| {
            model.postgres.finish(|row| row.phase == Phase::Open);
            model.postgres.write_other_wal();
            let lsn = model.postgres.wal_end;
            model.postgres.slot_history.clear();
            model.postgres.move_slot(lsn);
            model.note(format_args!("the slot is ready at {}", lsn.0));
            Ok(lsn)
        })
        .await
    }

    async fn await_writers(&self, which: Writers) -> Result<()> {
        self.execute(|model| match which {
            Writers::Committing => model.postgres.finish(|row| row.phase == Phase::Flushed),
            Writers::All => model.postgres.finish_transactions(),
        })
        .await
    }

    async fn read_table(
        &self,
        selection: Selection,
        wal_from: Option<Position>,
        _: &Activity,
        take: impl AsyncFnMut(Vec<Row>) -> Result<()>,
    ) -> Result<u64> {
        let select = |model: &mut Model| {
            if selection.pass == Pass::Once {
                model.postgres.reveal_strays();
            }
            model.select(&selection, wal_from)
        };
        self.give_rows(self.on_source(select).await?, take).await
    }

    async fn read_rows(
        &self,
        rows: Rows<'_>,
        take: impl AsyncFnMut(Vec<Row>) -> Result<()>,
    ) -> Result<()> {
        let select = |model: &mut Model| match rows {
            Rows::Selected(selection) => model.select(selection, None),
            Rows::WithIds(ids) => {
                let events = ids.iter().filter_map(|id| model.postgres.find(id));
                Ok(events
                    .map(|event| model.postgres.table_row(event))
                    .collect())
            }
        };
        let rows = self.call(Server::Postgres, select).await?;
        self.give_rows(rows, take).await.map(drop)
    }

    async fn peek_slot(
        &self,
        until: Option<Lsn>,
        mut take: impl AsyncFnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let peek = |model: &mut Model| {
            let inserts = model
                .in_slot()?
                .iter()
                .filter(|insert| until.is_none_or(|until| insert.position.lsn <= until));
            Ok(Vec::from_iter(inserts.map(Insert::row)))
        };
        for row in self.call(Server::Postgres, peek).await? {
            take(row).await?;
        }
        Ok(())
    }

    async fn await_rows(&self) -> Result<()> {
        timeout(POLL_INTERVAL, self.world.changed.notified())
            .await
            .ok();
        Ok(())
    }

    async fn follow_wal(
        &self,
        from: Position,
        confirmed: watch::Receiver<Lsn>,
        take: impl AsyncFnMut(Chunk) -> Result<()>,
    ) -> Result<Infallible> {
        let slot = match self.on_source(|model| Ok(model.postgres.slot)).await? {
            SlotState::At(slot) if slot <= from.lsn => slot,
            _ => return Err(Fault::SourceMoved),
        };
        tokio::select! {
            biased;
            outcome = self.send_wal(slot, take) => outcome,
            outcome = self.take_feedback(confirmed) => outcome,
        }
    }

    async fn await_confirmed(&self, _: Lsn) -> Result<()> {
        self.query(|_| ()).await
    }

    async fn mark_all(&self, at_micros: i64) -> Result<()> {
        if !self.world.model().scenario.has_marks {
            return Err(Fault::MissingColumn {
                problem: "passing over rows needs a mark column".into(),
                flag: String::new(),
            });
        }
        self.execute(|model| {
            for row in model
                .postgres
                .rows
                .iter_mut()
                .filter(|row| row.is_in_table())
            {
                row.mark.get_or_insert(at_micros);
            }
            model.give_up(|_| true);
        })
        .await
    }

    async fn unmark(&self, _: (i64, i64)) -> Result<()> {
        unreachable!("no checkpoint in format 1 is simulated")
    }
}
