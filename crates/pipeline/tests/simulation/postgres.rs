//! The table, the WAL and the slot, and the application that writes to them.

use std::sync::LazyLock;

use bytes::Bytes;
use jiff::Timestamp;
use outbox_event::{Column, Commit, Lsn, Position, Row, Shape};
use outbox_table::{Server, SlotState};

use crate::ledger::Ledger;
use crate::letters::Parked;
use crate::world::Model;

/// The mark of a parked row that is hidden from polls.
pub const INFINITY: i64 = i64::MAX;
pub const COMMIT_RECORD_BYTES: u64 = 10;

pub static SHAPE: LazyLock<Shape> = LazyLock::new(|| {
    let names = [
        "id",
        "aggregate_type",
        "aggregate_id",
        "payload",
        "published_at",
    ];
    let text = |name: &str| Column {
        name: name.into(),
        type_oid: 25,
    };
    names.map(text).into()
});

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Open,
    /// Committed and in the WAL, but no snapshot sees it yet.
    Flushed,
    Visible,
    RolledBack,
    /// Committed, and then lost in a restore or a failover.
    Undone,
}

/// An outbox row. Its index in the table is the event's number and its payload. Unlike its id, that is never
/// used again.
#[derive(Debug, Clone, Default)]
pub struct TableRow {
    pub id: String,
    pub key: usize,
    pub xid: u32,
    pub phase: Phase,
    pub position: Option<Position>,
    pub mark: Option<i64>,
    pub deleted: bool,
    pub locked: bool,
    pub poison: bool,
    /// The table's version is no longer poison. The WAL's still is.
    pub corrected: bool,
    pub in_publication: bool,
}

impl TableRow {
    pub fn is_in_table(&self) -> bool {
        self.phase == Phase::Visible && !self.deleted
    }

    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Open | Phase::Flushed)
    }

    pub fn is_marked(&self) -> bool {
        self.mark.is_some_and(|mark| mark != INFINITY)
    }
}

/// What the publication let through.
#[derive(Debug, Clone)]
pub struct Insert {
    pub position: Position,
    pub event: usize,
    /// The row as it was written.
    pub row: TableRow,
    /// A change of this means a Relation message.
    pub publication_version: u32,
}

#[derive(Clone)]
pub struct Postgres {
    /// Changes when connections are ended.
    pub boot: u32,
    pub server: Server,
    pub address: String,
    pub rows: Vec<TableRow>,
    /// The last id that was drawn. `None` for uuids.
    pub sequence: Option<i64>,
    /// In commit order.
    pub wal: Vec<Insert>,
    pub wal_end: Lsn,
    /// How far the walsender and the standby have come.
    pub sent_lsn: Lsn,
    pub standby_lsn: Lsn,
    pub slot: SlotState,
    /// Where the slot has been, and so where a crash may put it back.
    pub slot_history: Vec<Lsn>,
    /// `None` until it is created, and then whether it covers the table.
    pub publication: Option<bool>,
    pub publication_version: u32,
    pub letters: Vec<Parked>,
    pub ledger: Ledger,
}

impl Postgres {
    pub fn new(integer_ids: bool) -> Self {
        Self {
            boot: 0,
            server: Server::default(),
            address: "production".into(),
            rows: Vec::new(),
            sequence: integer_ids.then_some(0),
            wal: Vec::new(),
            wal_end: Lsn(100),
            sent_lsn: Lsn::ZERO,
            standby_lsn: Lsn(100),
            slot: SlotState::Missing,
            slot_history: Vec::new(),
            publication: None,
            publication_version: 0,
            letters: Vec::new(),
            ledger: Ledger::default(),
        }
    }

    pub fn table(&self) -> impl Iterator<Item = (usize, &TableRow)> {
        let rows = self.rows.iter().enumerate();
        rows.filter(|(_, row)| row.is_in_table())
    }

    /// The event whose row has this id.
    pub fn find(&self, id: &str) -> Option<usize> {
        Some(self.table().find(|(_, row)| row.id == id)?.0)
    }

    pub fn table_row(&self, event: usize) -> Row {
        row(event, &self.rows[event])
    }

    /// The index in `wal` at which a slot at `lsn` starts.
    pub fn wal_index(&self, lsn: Lsn) -> usize {
        self.wal.partition_point(|insert| insert.position.lsn < lsn)
    }

    /// Any write that is not an outbox insert.
    pub fn write_other_wal(&mut self) {
        self.wal_end.0 += 1;
    }

    pub fn move_slot(&mut self, lsn: Lsn) {
        self.slot = SlotState::At(lsn);
        self.slot_history.push(lsn);
    }

    /// The change waits for the transactions that have written to the table.
    pub fn set_publication(&mut self, covers: bool) {
        self.finish_transactions();
        self.publication = Some(covers);
        self.publication_version += 1;
    }

    pub fn finish_transactions(&mut self) {
        self.finish(TableRow::is_running);
    }

    pub fn finish(&mut self, chosen: impl Fn(&TableRow) -> bool) {
        while let Some(row) = self.rows.iter().find(|row| chosen(row)) {
            self.advance(row.xid);
        }
    }

    fn advance(&mut self, xid: u32) {
        let events = self
            .rows
            .iter()
            .enumerate()
            .filter(|(_, row)| row.xid == xid && row.is_running());
        let events = Vec::from_iter(events.map(|(event, _)| event));
        if events
            .iter()
            .all(|&event| self.rows[event].phase == Phase::Flushed)
        {
            return events
                .iter()
                .for_each(|&event| self.rows[event].phase = Phase::Visible);
        }
        for (event, position) in events.iter().zip(self.commit_inserts(&events)) {
            let row = &mut self.rows[*event];
            (row.phase, row.position) = (Phase::Flushed, Some(position));
        }
    }

    /// Writes the events' rows to the WAL as one transaction, and gives their positions.
    pub fn commit_inserts(&mut self, events: &[usize]) -> Vec<Position> {
        let lsn = self.wal_end;
        self.wal_end.0 += COMMIT_RECORD_BYTES;
        let mut write = |(&event, place)| {
            let (position, row): (_, &TableRow) = (Position { lsn, place }, &self.rows[event]);
            self.wal.extend(row.in_publication.then(|| Insert {
                position,
                event,
                row: row.clone(),
                publication_version: self.publication_version,
            }));
            position
        };
        events.iter().zip(1..).map(&mut write).collect()
    }

    pub fn roll_back(&mut self, doomed: impl Fn(u32) -> bool) {
        let open = self.rows.iter_mut().filter(|row| row.phase == Phase::Open);
        open.filter(|row| doomed(row.xid))
            .for_each(|row| row.phase = Phase::RolledBack);
    }

    pub fn draw_id(&mut self, event: usize) -> String {
        match &mut self.sequence {
            Some(drawn) => {
                *drawn += 1;
                drawn.to_string()
            }
            None => format!("00000000-0000-4000-8000-{event:012}"),
        }
    }
}

impl Insert {
    pub fn row(&self) -> Row {
        let commit = Commit {
            position: self.position,
            time_unix_micros: 0,
            xid: self.row.xid,
        };
        Row {
            commit: Some(commit),
            ..row(self.event, &self.row)
        }
    }
}

/// A poison row lacks the value that its subject needs.
fn row(event: usize, row: &TableRow) -> Row {
    let mark = |mark| match mark {
        INFINITY => "infinity".into(),
        micros => Timestamp::from_microsecond(micros)
            .unwrap()
            .to_string()
            .into(),
    };
    Row {
        shape: SHAPE.clone(),
        values: vec![
            Some(row.id.clone().into()),
            (!row.poison || row.corrected).then_some(Bytes::from_static(b"order")),
            Some(row.key.to_string().into()),
            Some(event.to_string().into()),
            row.mark.map(mark),
        ],
        commit: None,
        oversize_bytes: None,
    }
}

pub fn event_number(payload: &[u8]) -> usize {
    str::from_utf8(payload).unwrap().parse().unwrap()
}

impl Model {
    /// One move of one of the application's concurrent writers.
    pub fn application_step(&mut self) {
        let running = self.postgres.rows.iter().filter(|row| row.is_running());
        let running: Vec<_> = running.map(|row| row.xid).collect();
        match (self.rng.u8(..12), self.rng.choice(running)) {
            (0, _) => self.postgres.write_other_wal(),
            (1, _) => self.toggle_lock(),
            (2, Some(xid)) => self.postgres.roll_back(|other| other == xid),
            (3..9, Some(xid)) => self.advance_transaction(xid),
            _ => self.begin_transaction(),
        }
    }

    /// Writers lock an aggregate before they insert, as the guarantees ask of them.
    pub fn begin_transaction(&mut self) {
        let xid = self.postgres.rows.len() as u32 + 1;
        for _ in 0..self.rng.usize(1..=3) {
            let key = self.rng.usize(..self.scenario.keys);
            let holds_key = |row: &TableRow| row.key == key && row.xid != xid && row.is_running();
            if self.postgres.rows.iter().any(holds_key) {
                continue;
            }
            let (event, poison) = (
                self.postgres.rows.len(),
                self.chance(self.scenario.poison_percent),
            );
            let id = self.postgres.draw_id(event);
            self.note(format_args!(
                "xid {xid} inserts {event}, id {id}, key {key}, poison {poison}"
            ));
            self.postgres.rows.push(TableRow {
                id,
                key,
                xid,
                poison,
                in_publication: self.postgres.publication == Some(true),
                ..TableRow::default()
            });
        }
        if self.rng.bool() {
            self.advance_transaction(xid);
        }
    }

    fn advance_transaction(&mut self, xid: u32) {
        for _ in 0..self.rng.usize(1..=2) {
            self.postgres.advance(xid);
        }
        let row = self.postgres.rows.iter().find(|row| row.xid == xid);
        if let Some(&TableRow {
            phase, position, ..
        }) = row
        {
            let lsn = position.unwrap_or_default().lsn.0;
            self.note(format_args!("xid {xid} is {phase:?}, at {lsn}"));
        }
    }

    fn toggle_lock(&mut self) {
        let newest = self.postgres.rows.iter_mut().enumerate().rev().take(3);
        if let Some((event, row)) = self.rng.choice(newest) {
            row.locked ^= true;
            let locked = row.locked;
            self.note(format_args!("row {event} is locked: {locked}"));
        }
    }
}
