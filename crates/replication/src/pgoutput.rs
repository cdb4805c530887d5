//! Protocol 1 of pgoutput: bytes in, rows out, no I/O.

use std::collections::HashMap;

use bytes::{Buf, Bytes};
use outbox_event::{Column, Commit, Lsn, Position, Row, Shape};
use pgwire_replication::protocol::replication::PG_EPOCH_MICROS;

use crate::emitted::Emitted;
use crate::tuple::{self, Layout, Malformed};

const TRANSACTIONAL: u8 = 1;

/// The base type of each domain over a payload type.
type Domains = HashMap<u32, u32>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    Insert(Row),
    /// The table is described anew, as it is before the first row after any change to it or to the publication.
    Relation,
    /// Every row before `end` has been given out.
    Commit {
        end: Lsn,
    },
}

/// Picks one table's inserts out of a pgoutput stream.
#[derive(Debug)]
pub struct Decoder {
    table_oid: u32,
    shape: Option<Shape>,
    domains: Domains,
    emitted: Option<Emitted>,
    transaction: Option<Commit>,
}

impl Decoder {
    pub fn new(table_oid: u32) -> Self {
        Self {
            table_oid,
            shape: None,
            domains: Domains::new(),
            emitted: None,
            transaction: None,
        }
    }

    /// Also gives out the transactional logical messages with `prefix`, as rows with the table's columns.
    pub fn accept_messages(&mut self, prefix: &str, table: &[Column]) {
        self.emitted = Some(Emitted::new(prefix, table));
    }

    pub fn in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    pub fn decode(&mut self, mut message: Bytes) -> Result<Option<Change>, Malformed> {
        match message.try_get_u8()? {
            b'B' => self.begin(message)?,
            b'C' => return self.commit(message).map(Some),
            b'R' if message.try_get_u32()? == self.table_oid => {
                self.shape = Some(shape(message, &self.domains)?);
                return Ok(Some(Change::Relation));
            }
            b'Y' => self.domains.extend(domain(message)?),
            b'I' if message.try_get_u32()? == self.table_oid => {
                return self.insert(message).map(Some);
            }
            b'M' if message.try_get_u8()? & TRANSACTIONAL != 0 => return self.message(message),
            // Other tables, updates, deletes, truncates, origins, and messages outside a transaction.
            b'R' | b'I' | b'U' | b'D' | b'T' | b'O' | b'M' => {}
            _ => return Err(Malformed("a pgoutput message is of an unknown kind")),
        }
        Ok(None)
    }

    /// Counts a message of which only the first five bytes are known, so that later rows keep their places.
    pub fn pass_over(&mut self, mut start: Bytes) -> Result<(), Malformed> {
        let counts = match start.try_get_u8()? {
            b'I' => start.try_get_u32()? == self.table_oid,
            b'M' => start.try_get_u8()? & TRANSACTIONAL != 0,
            _ => false,
        };
        if counts {
            self.next_place()?;
        }
        Ok(())
    }

    fn next_place(&mut self) -> Result<Commit, Malformed> {
        let commit = self
            .transaction
            .as_mut()
            .ok_or(Malformed("a change came before its Begin"))?;
        let place = commit.position.place.checked_add(1);
        commit.position.place = place.ok_or(Malformed("a transaction has 2^32 events"))?;
        Ok(*commit)
    }

    /// Every message takes a place, so that a saved position means the same under any prefix.
    fn message(&mut self, mut message: Bytes) -> Result<Option<Change>, Malformed> {
        let commit = self.next_place()?;
        let _lsn = message.try_get_u64()?;
        let row = self
            .emitted
            .as_ref()
            .and_then(|emitted| emitted.row(&message, commit));
        Ok(row.map(Change::Insert))
    }

    fn begin(&mut self, mut message: Bytes) -> Result<(), Malformed> {
        self.transaction = Some(Commit {
            position: Position::before(Lsn(message.try_get_u64()?)),
            time_unix_micros: message.try_get_i64()?.saturating_add(PG_EPOCH_MICROS),
            xid: message.try_get_u32()?,
        });
        Ok(())
    }

    fn commit(&mut self, mut message: Bytes) -> Result<Change, Malformed> {
        let _flags = message.try_get_u8()?;
        let _commit_lsn = message.try_get_u64()?;
        let end = Lsn(message.try_get_u64()?);
        self.transaction = None;
        Ok(Change::Commit { end })
    }

    fn insert(&mut self, mut message: Bytes) -> Result<Change, Malformed> {
        let commit = self.next_place()?;
        let shape = self
            .shape
            .as_ref()
            .ok_or(Malformed("an insert came before its Relation"))?;
        let _new_tuple_tag = message.try_get_u8()?;
        let values = tuple::values(message, Layout::TupleData)?;
        if values.len() != shape.len() {
            return Err(Malformed("an insert does not match its Relation"));
        }
        Ok(Change::Insert(Row {
            shape: shape.clone(),
            values,
            commit: Some(commit),
            oversize_bytes: None,
        }))
    }
}

/// A Type message names a domain's base type, which decides how a payload is read.
fn domain(mut message: Bytes) -> Result<Option<(u32, u32)>, Malformed> {
    let oid = message.try_get_u32()?;
    let built_in = tuple::take_string(&mut message)?.is_empty();
    let base = match tuple::take_string(&mut message)?.as_str() {
        "bytea" => Column::BYTEA,
        "json" => Column::JSON,
        "jsonb" => Column::JSONB,
        _ => return Ok(None),
    };
    Ok(built_in.then_some((oid, base)))
}

fn shape(mut message: Bytes, domains: &Domains) -> Result<Shape, Malformed> {
    let _schema = tuple::take_string(&mut message)?;
    let _table = tuple::take_string(&mut message)?;
    let _replica_identity = message.try_get_u8()?;
    (0..message.try_get_u16()?)
        .map(|_| {
            let _flags = message.try_get_u8()?;
            let name = tuple::take_string(&mut message)?;
            let type_oid = message.try_get_u32()?;
            let type_oid = *domains.get(&type_oid).unwrap_or(&type_oid);
            let _type_modifier = message.try_get_i32()?;
            Ok(Column { name, type_oid })
        })
        .collect()
}
