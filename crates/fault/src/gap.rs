use std::fmt;

use serde::{Deserialize, Serialize};

use crate::words::listed;

/// Some events can no longer be read from the WAL, or are no longer in the stream, and why the relay may not
/// publish them from the table without asking.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gap {
    pub cause: GapCause,
    pub obstacle: Obstacle,
}

/// The ledger stores these by name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum GapCause {
    #[error("the replication slot is missing")]
    SlotMissing,
    #[error("the replication slot was invalidated")]
    SlotInvalidated,
    #[error("the replication slot is ahead of the ledger")]
    SlotAhead,
    #[error("the publication did not cover the table without a break")]
    CoverageBroken,
    #[error("the table was created anew, or moved to another Postgres cluster")]
    TableReplaced,
    #[error("the stream has lost messages that it acknowledged")]
    StreamLostWrites,
    #[error("the source changed between wal and poll")]
    SourceChanged,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("the published_at marks do not show which rows were sent")]
    NoMarks,
    #[error("rows may have been deleted from the table, or never been in it")]
    RowsDeleted,
    #[error("no event has been published yet, so nothing shows whether rows were deleted")]
    NoEventYet,
    #[error("their rows have been deleted from the table: {}", listed(.first_ids, *.count))]
    LostRows { count: u64, first_ids: Vec<String> },
    #[error("the ledger does not reach back far enough to name them")]
    PastTheLedger,
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "there is a gap: {}, and {}", self.cause, self.obstacle)
    }
}
