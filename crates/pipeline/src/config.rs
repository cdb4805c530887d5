use std::time::Duration;

use outbox_checkpoint::Wanted;
use outbox_connect::{Nats, Postgres};
use outbox_table::AfterPublish;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SourceKind {
    Wal,
    Poll,
}

/// The rows that a first run publishes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    Unmarked,
    All,
    None,
}

#[derive(Clone)]
pub struct Config {
    pub postgres: Postgres,
    pub nats: Nats,
    pub table: String,
    pub name: Option<String>,
    pub slot: String,
    pub publication: String,
    pub stream: String,
    pub routing: outbox_router::Options,
    pub source: SourceKind,
    pub existing: Option<Existing>,
    pub after_publish: Option<AfterPublish>,
    pub retain: Option<Duration>,
    /// Logical messages with this prefix are events too.
    pub message_prefix: Option<String>,
    pub max_row_bytes: usize,
}

impl Config {
    pub fn wanted(&self) -> Wanted<'_> {
        Wanted {
            table: &self.table,
            name: self.name.as_deref(),
            slot: &self.slot,
            stream: &self.stream,
            routing: &self.routing,
        }
    }
}
