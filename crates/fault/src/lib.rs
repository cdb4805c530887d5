//! Everything that can stop outbox-relay, with the policy and remedy for each.

mod advice;
mod gap;
mod subjects;
pub mod words;

use outbox_connect::ServerError;

pub use advice::{Policy, Problem};
pub use gap::{Gap, GapCause, Obstacle};
pub use subjects::overlap;
use words::counted;

pub type Result<T, E = Fault> = std::result::Result<T, E>;

/// What went wrong. [`Fault::problem`] says what to do about it.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Fault {
    #[error("Postgres is not available: {0}")]
    PostgresAway(String),
    #[error("Postgres answered: {0}")]
    Postgres(ServerError),
    #[error("cannot connect to {0}")]
    Rejected(String),
    #[error("Postgres sent something unexpected: {0}")]
    Protocol(String),
    #[error("Postgres {0} is too old")]
    OldPostgres(u32),
    #[error("this Postgres is a read-only standby")]
    NotPrimary,
    #[error("the server at the database URL does not speak the replication protocol")]
    Pooler,
    #[error("wal_level is {0}, and logical replication needs logical")]
    WalLevel(String),
    #[error("role {role} may not open a replication connection: {answer}")]
    MayNotReplicate { role: String, answer: String },
    #[error("the relay's role may not {action}")]
    MayNot { action: String, grant: String },
    #[error("replication slot {slot} {problem}")]
    ForeignSlot { slot: String, problem: String },
    #[error("slot {slot} exists, but publication {publication} does not")]
    SlotWithoutPublication { slot: String, publication: String },
    #[error("publication {publication} {problem}")]
    Publication {
        publication: String,
        problem: String,
        fix: String,
    },
    #[error("the table, its publication or the slot changed")]
    SourceMoved,
    #[error("table {table} does not exist{hint}")]
    MissingTable { table: String, hint: String },
    #[error("{problem}")]
    MissingColumn { problem: String, flag: String },
    #[error("{problem}")]
    Unsuitable { problem: String, fix: String },
    #[error("an application's lock keeps many published rows from being marked")]
    MarksHeld,
    #[error("event {id} cannot be written to the dead-letter table: {cause}")]
    DeadLetter {
        id: String,
        cause: String,
        fix: String,
    },

    #[error("NATS is not available: {0}")]
    NatsAway(String),
    #[error("JetStream is not enabled on this NATS server or account")]
    JetStreamOff,
    #[error("NATS denied the relay: {0}")]
    NatsDenied(String),
    #[error("stream {stream} takes {subjects}, which does not cover {needed}")]
    SubjectsNotCovered {
        stream: String,
        /// Joined by ", ", which no subject can contain.
        subjects: String,
        needed: String,
    },
    #[error("JetStream refused {action}: {description} (error {code})")]
    Refused {
        action: String,
        code: u64,
        description: String,
    },
    #[error("the limit on a message's size may have been raised")]
    SizeLimitInDoubt,
    #[error("JetStream did not confirm a publish: {0}")]
    Unconfirmed(String),
    #[error("the stream does not end where the relay left it")]
    StreamMoved,

    #[error("another relay has saved progress for this outbox")]
    Replaced,
    #[error("the checkpoint cannot be read: {0}")]
    UnreadableCheckpoint(String),
    #[error("the relay keeps its progress in table {table}, and {problem}")]
    Ledger {
        table: String,
        problem: String,
        fix: String,
    },
    #[error("outbox {name}, on slot {slot}, already marks or deletes the rows of {table}")]
    SecondMarker {
        name: String,
        slot: String,
        table: String,
    },
    #[error("{0}")]
    Gap(Gap),
    #[error("{}", match .0 {
        Some(id) => format!("event id {} was published before, and has come again with a new event", id.escape_debug()),
        None => "the database went back, by a failover or a restore, and may hand out ids again that were published".into(),
    })]
    ReusedIds(Option<String>),
    #[error("{problem}, and consumers would drop such an event as a duplicate")]
    IdsCanRepeat { problem: String, fix: String },
    #[error(
        "this database looks like a copy: the checkpoint in this NATS was written for another Postgres \
         server, {}", match .0 {
            Some(addresses) => format!("at {addresses}"),
            None => "whose relay has kept running".into(),
        }
    )]
    Copy(Option<String>),
    #[error("a relay is delivering this outbox to this NATS from another Postgres server")]
    OriginalRuns,
    #[error("stream {0} is gone")]
    StreamMissing(String),
    #[error(
        "this NATS has no checkpoint for the outbox, yet the ledger shows that a relay has run, so it may \
         be wiped or the wrong one"
    )]
    CheckpointMissing,
    #[error(
        "this NATS has no checkpoint for the outbox, yet {sign}, so it may be wiped or the wrong \
         one; the table has {}, {unmarked} of them unmarked",
        counted(.rows, "row", "rows")
    )]
    EarlierRun {
        sign: &'static str,
        rows: u64,
        unmarked: u64,
    },
    #[error("the table already has {}, and nothing says what was published", counted(.rows, "row", "rows"))]
    ExistingRows { rows: u64 },
    #[error("the progress that is saved for this outbox belongs to {0}")]
    Stranger(String),
    #[error("a relay with the slot {0} is running under this outbox's name")]
    OtherSlotRuns(String),
}

impl From<outbox_connect::Error> for Fault {
    /// For Postgres. A NATS connection goes through [`Fault::from_nats`].
    fn from(error: outbox_connect::Error) -> Self {
        match error {
            outbox_connect::Error::Unreachable { server, cause } => {
                Self::PostgresAway(format!("{server}: {cause}"))
            }
            outbox_connect::Error::Postgres(error) => Self::Postgres(error),
            outbox_connect::Error::Rejected { server, cause } => {
                Self::Rejected(format!("{server}: {cause}"))
            }
        }
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            Some(answer) => Self::Postgres(answer.into()),
            None => Self::PostgresAway(error.to_string()),
        }
    }
}

impl From<outbox_router::MissingColumn> for Fault {
    fn from(error: outbox_router::MissingColumn) -> Self {
        Self::MissingColumn {
            problem: error.to_string(),
            flag: error.flag().into(),
        }
    }
}

impl From<outbox_connect::Broken> for Fault {
    fn from(broken: outbox_connect::Broken) -> Self {
        match broken {
            outbox_connect::Broken::Disconnected => {
                Self::NatsAway("the connection was lost".into())
            }
            outbox_connect::Broken::Denied(answer) => Self::NatsDenied(answer),
        }
    }
}

impl Fault {
    pub fn from_nats(error: outbox_connect::Error) -> Self {
        match error.into() {
            Self::PostgresAway(cause) => Self::NatsAway(cause),
            other => other,
        }
    }

    /// Whether this is a block that `recover` ends.
    pub fn needs_consent(&self) -> bool {
        matches!(
            self,
            Self::Gap(_)
                | Self::EarlierRun { .. }
                | Self::ExistingRows { .. }
                | Self::Stranger(_)
                | Self::UnreadableCheckpoint(_)
                | Self::ReusedIds(_)
                | Self::Copy(_)
                | Self::StreamMissing(_)
                | Self::CheckpointMissing
        )
    }

    /// Whether Postgres answered with this SQLSTATE.
    pub fn has_code(&self, code: &str) -> bool {
        matches!(self, Self::Postgres(error) if error.code == code)
    }

    /// Turns "permission denied" into the grant that mends it, and leaves any other fault as it is.
    pub fn needing(self, action: &str, grant: String) -> Self {
        if self.has_code(sqlstate::INSUFFICIENT_PRIVILEGE) {
            let action = action.into();
            Self::MayNot { action, grant }
        } else {
            self
        }
    }
}

/// The Postgres error codes that the relay acts on.
pub mod sqlstate {
    pub const CANNOT_CONNECT_NOW: &str = "57P03";
    pub const DUPLICATE_OBJECT: &str = "42710";
    pub const INSUFFICIENT_PRIVILEGE: &str = "42501";
    pub const LOCK_NOT_AVAILABLE: &str = "55P03";
    pub const OBJECT_IN_USE: &str = "55006";
    pub const SYNTAX_ERROR: &str = "42601";
    pub const UNDEFINED_OBJECT: &str = "42704";
    pub const UNIQUE_VIOLATION: &str = "23505";
}
