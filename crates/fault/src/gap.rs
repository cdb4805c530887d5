use std::fmt;

/// A stretch of events that the WAL can no longer vouch for, and why the relay may not close it unasked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gap {
    pub cause: GapCause,
    pub obstacle: Obstacle,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum GapCause {
    #[error("the replication slot is missing")]
    SlotMissing,
    #[error("the replication slot was invalidated")]
    SlotInvalidated,
    #[error("the replication slot is ahead of the checkpoint")]
    SlotAhead,
    #[error("the publication did not cover the table without a break")]
    CoverageBroken,
    #[error("the database went back to before the checkpoint, by a failover or a restore")]
    Forked,
    #[error("the stream has lost messages that it acknowledged")]
    StreamLostWrites,
    #[error("the source changed between wal and poll")]
    SourceChanged,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("not every row that was sent or passed over has a published_at mark")]
    NoMarks,
    #[error("rows may have been deleted from the table, or never been in it")]
    RowsDeleted,
    #[error("integer ids up to {highest} were published and may be handed out again")]
    IntegerIds { highest: i64 },
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "there is a gap: {}, and {}", self.cause, self.obstacle)
    }
}
