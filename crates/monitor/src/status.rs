//! The one value behind every view. Its field names are a stable interface, and `None` means unknown.

use jiff::Timestamp;
use outbox_checkpoint::RelayProgress;
use outbox_pipeline::{Config, SourceKind};
use outbox_table::Server;
use serde::{Deserialize, Serialize};

use crate::relay::Relay;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Status {
    pub health: Health,
    pub state: State,
    /// The state in one sentence.
    pub summary: String,
    /// What to mend first.
    pub problem: Option<Problem>,
    pub outbox: Identity,
    /// The running relay's own account.
    pub relay: Option<Relay>,
    #[serde(flatten)]
    pub database: Database,
    #[serde(flatten)]
    pub broker: Broker,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Ok,
    #[default]
    Warning,
    Fault,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Starting,
    Delivering,
    Standby,
    Waiting,
    Blocked,
    /// No relay of this outbox answered.
    #[default]
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    /// A heading in the runbook.
    pub reason: String,
    pub message: String,
    pub remedy: String,
}

impl From<outbox_fault::Problem> for Problem {
    fn from(problem: outbox_fault::Problem) -> Self {
        Self {
            reason: problem.reason.into(),
            message: problem.message,
            remedy: problem.remedy,
        }
    }
}

/// The settings that say which outbox this is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub database: String,
    pub table: String,
    pub slot: String,
    pub stream: String,
    pub polling: bool,
}

impl From<&Config> for Identity {
    fn from(config: &Config) -> Self {
        Self {
            database: config.postgres.to_string(),
            table: config.table.clone(),
            slot: config.slot.clone(),
            stream: config.stream.clone(),
            polling: config.source == SourceKind::Poll,
        }
    }
}

/// One sample of Postgres.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Database {
    pub sampled_at: Option<Timestamp>,
    /// By Postgres's own clock, which the checkpoint's times are from.
    #[serde(skip)]
    pub(crate) now_micros: i64,
    #[serde(skip)]
    pub(crate) server: Option<Server>,
    #[serde(skip)]
    pub(crate) progress: Option<RelayProgress>,
    pub postgres_problem: Option<Problem>,
    pub system_id: Option<String>,
    /// The outbox's name.
    pub name: Option<String>,
    pub slot: Option<Slot>,
    /// The slots that keep the most WAL, beside ours.
    pub other_slots: Option<Vec<OtherSlot>>,
    pub long_transaction: Option<Transaction>,
    /// Dead letters and parked events included. Zero when nothing is unpublished.
    pub oldest_unpublished_age_seconds: Option<f64>,
    /// Rows that the table shows as unpublished.
    pub unpublished_rows: Option<Count>,
    pub dead_letters: Option<Letters>,
    /// The numbers of the incidents that wait to be acknowledged.
    pub open_incidents: Option<Vec<u64>>,
    pub table: Option<Table>,
}

/// One sample of NATS.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Broker {
    pub nats_problem: Option<Problem>,
    pub stream: Option<Stream>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SlotState {
    /// Somebody reads it.
    Active,
    Inactive,
    Creating,
    #[default]
    Missing,
    Invalidated,
    /// It has our name, and is of no use to a relay.
    Foreign,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Slot {
    pub state: SlotState,
    pub confirmed_lsn: Option<u64>,
    pub lag_bytes: Option<u64>,
    pub lag_parts: Option<LagParts>,
    pub retained_bytes: Option<u64>,
    /// `max_slot_wal_keep_size`, if it is set.
    pub retained_limit_bytes: Option<u64>,
    pub retained_bytes_per_second: Option<f64>,
    /// Until the limit is reached, while the slot is held back.
    pub seconds_left: Option<f64>,
}

/// These add up to the slot's lag.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LagParts {
    pub not_decoded_bytes: u64,
    pub in_relay_bytes: u64,
    pub awaiting_ack_bytes: u64,
    pub awaiting_checkpoint_bytes: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OtherSlot {
    pub name: String,
    pub database: Option<String>,
    pub active: bool,
    pub retained_bytes: u64,
}

/// The oldest open transaction that has written. Its query is left out, since that may hold a payload.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Transaction {
    pub xid: String,
    /// `None` for a prepared transaction.
    pub pid: Option<i32>,
    pub user: Option<String>,
    pub database: Option<String>,
    /// The application's name, or a prepared transaction's.
    pub name: Option<String>,
    /// Postgres shows another role's only to members of `pg_read_all_stats`.
    pub age_seconds: Option<f64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    pub count: u64,
    /// Counting stopped there, and there are more.
    pub capped: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Letters {
    pub dead: Count,
    pub parked_events: Count,
    pub parked_aggregates: Count,
    /// The first few of those aggregates.
    pub oldest: Vec<Letter>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Letter {
    pub aggregate_id: String,
    pub event_id: String,
    pub reason: Option<String>,
    pub age_seconds: f64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Table {
    /// With indexes and partitions.
    pub size_bytes: Option<u64>,
    pub estimated_rows: Option<u64>,
    pub growth_bytes_per_second: Option<f64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stream {
    pub messages: u64,
    pub size_bytes: u64,
    pub consumer_count: u64,
    /// Those with the largest backlog. Unknown without the permission to list them.
    pub consumers: Option<Vec<Consumer>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Consumer {
    pub name: String,
    #[serde(alias = "num_pending")]
    pub backlog: u64,
    #[serde(alias = "num_ack_pending")]
    pub awaiting_ack: u64,
    #[serde(alias = "num_redelivered")]
    pub redelivered: u64,
}

impl Status {
    pub(crate) fn new(
        outbox: Identity,
        relay: Option<Relay>,
        database: Database,
        broker: Broker,
    ) -> Self {
        let mut status = Self {
            state: relay.as_ref().map_or(State::Unknown, |relay| relay.state),
            outbox,
            relay,
            database,
            broker,
            ..Self::default()
        };
        (status.health, status.summary, status.problem) = crate::verdict::of(&status);
        status
    }
}
