//! The rules for order, progress and recovery. They open no socket and take all time from tokio, so a
//! simulation can drive them on a paused clock.

mod delivery;
mod ports;
mod recovery;
mod session;

use std::cell::RefCell;
use std::time::Duration;

use outbox_checkpoint::Checkpoint;
use outbox_router::Router;
use outbox_table::AfterPublish;

pub use ports::{Database, Facts, Ledger, Parking, Rows, Save, Saved, Writers};
pub use recovery::{Consent, Plan, RowCounts};

use crate::{Activity, Existing, SourceKind};

/// The settings that the rules depend on, with defaults resolved against the table.
#[derive(Debug, Clone)]
pub struct ResolvedConfig {
    pub source: SourceKind,
    pub existing: Option<Existing>,
    pub after_publish: AfterPublish,
    pub retain: Option<Duration>,
    /// Some events are logical messages, of which the table knows nothing.
    pub takes_messages: bool,
}

impl ResolvedConfig {
    pub fn polls(&self) -> bool {
        self.source == SourceKind::Poll
    }

    /// Whether published rows are left as they are.
    pub fn keeps_rows(&self) -> bool {
        self.after_publish == AfterPublish::Keep
    }

    pub fn deletes_rows(&self) -> bool {
        self.after_publish == AfterPublish::Delete || self.retain.is_some()
    }
}

/// What a process remembers from one session to the next.
#[derive(Debug, Default)]
pub struct Memory {
    /// The last checkpoint that it sent. If NATS still has that one, no other relay is at work.
    checkpoint: RefCell<Option<Checkpoint>>,
}

/// One attempt to deliver, by the holder of the outbox's lock. Any fault ends it: there is one way to
/// recover, which is to start another from the ledger.
pub struct Session<'a, D, S, C> {
    pub database: &'a D,
    pub stream: &'a S,
    pub store: &'a C,
    pub router: &'a Router,
    pub config: &'a ResolvedConfig,
    pub memory: &'a Memory,
    pub activity: &'a Activity,
}
