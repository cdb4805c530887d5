//! The commands of a replication connection.

use std::str::FromStr;

use outbox_event::Lsn;
use outbox_fault::{Fault, Result, sqlstate};
use postgres_protocol::escape::escape_identifier;

use crate::wal::{self, Feedback, WalReader};
use crate::wire::{Values, Wire};

/// Where the WAL stands.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct System {
    pub timeline: u32,
    /// The end of the flushed WAL.
    pub wal_end: Lsn,
}

/// A [`Wire`] that was opened in replication mode.
pub struct Walsender<'a>(pub &'a mut Wire);

impl<'a> Walsender<'a> {
    pub async fn identify(&mut self) -> Result<System> {
        let row = match self.0.first("IDENTIFY_SYSTEM").await {
            Err(fault) if fault.has_code(sqlstate::SYNTAX_ERROR) => return Err(Fault::Pooler),
            other => other?,
        };
        Ok(System {
            timeline: field(&row, 1)?,
            wal_end: field(&row, 2)?,
        })
    }

    /// Waits for the write transactions that are open now. Gives the slot's position.
    pub async fn create_slot(&mut self, slot: &str, server_version: u32) -> Result<Lsn> {
        let options = match server_version {
            17.. => "(SNAPSHOT 'nothing', FAILOVER true)",
            _ => "NOEXPORT_SNAPSHOT",
        };
        let slot = escape_identifier(slot);
        let command = format!("CREATE_REPLICATION_SLOT {slot} LOGICAL pgoutput {options}");
        field(&self.0.first(&command).await?, 1)
    }

    pub async fn drop_slot(&mut self, slot: &str) -> Result<()> {
        let command = format!("DROP_REPLICATION_SLOT {}", escape_identifier(slot));
        self.0.first(&command).await.map(drop)
    }

    /// Streams from the slot's own position, which the caller must check afterwards: Postgres would move
    /// any other start in silence.
    pub async fn start(
        self,
        slot: &str,
        publication: &str,
        table_oid: u32,
    ) -> Result<(WalReader<'a>, Feedback<'a>)> {
        let slot = escape_identifier(slot);
        // The replication grammar knows no backslash escapes.
        let names = escape_identifier(publication).replace('\'', "''");
        let options = format!("proto_version '1', messages 'true', publication_names '{names}'");
        let command = format!("START_REPLICATION SLOT {slot} LOGICAL 0/0 ({options})");
        self.0.send(&command).await?;
        loop {
            let frame = self.0.frames.next().await?;
            self.0.note(&frame)?;
            if frame.tag == b'W' {
                return Ok(wal::split(self.0, table_oid));
            }
        }
    }
}

fn field<T: FromStr>(row: &Values, index: usize) -> Result<T> {
    let value = row
        .get(index)
        .and_then(|value| value.as_ref()?.parse().ok());
    value.ok_or_else(|| Fault::Protocol("a replication command gave an unreadable answer".into()))
}
