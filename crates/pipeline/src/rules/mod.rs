//! The rules for order, progress and recovery. They open no socket and take all time from tokio, so a
//! simulation can drive them on a paused clock.

mod assess;
mod delivery;
mod feed;
mod first_run;
mod handover;
mod keeper;
mod parking;
mod ports;
mod removals;
mod session;
mod source;
mod stored;

use std::cell::{Cell, RefCell};
use std::time::{Duration, SystemTime};

use outbox_checkpoint::Record;
use outbox_router::Router;
use outbox_table::AfterPublish;

pub use assess::{Assessment, Consent};
pub use feed::Feed;
pub use ports::{Database, Facts, Parking};

use crate::{Activity, Existing, SourceKind};

/// The settings that the rules depend on, with defaults resolved against the table.
#[derive(Debug, Clone)]
pub struct Terms {
    pub stream: String,
    pub source: SourceKind,
    pub existing: Option<Existing>,
    pub after_publish: AfterPublish,
    pub retain: Option<Duration>,
    /// Some events are logical messages, of which the table knows nothing.
    pub takes_messages: bool,
}

/// What a process remembers from one session to the next.
#[derive(Debug, Default)]
pub struct Memory {
    /// The last record that it wrote.
    record: RefCell<Option<Record>>,
    /// That record accounts for every mark.
    marks_recorded: Cell<bool>,
    /// When the Postgres that it last assessed was started.
    postgres_started: Cell<Option<SystemTime>>,
}

impl Memory {
    fn saved_at(&self) -> Option<i64> {
        self.record.borrow().as_ref().map(|record| record.saved_at)
    }
}

/// One attempt to deliver, by the holder of the outbox's lock. Any fault ends it: there is one way to
/// recover, which is to start another from the checkpoint.
pub struct Session<'a, D, S, C> {
    pub database: &'a D,
    pub stream: &'a S,
    pub store: &'a C,
    pub router: &'a Router,
    pub terms: &'a Terms,
    pub memory: &'a Memory,
    pub activity: &'a Activity,
}
