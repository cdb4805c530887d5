//! Why a row has no message. The stream keeps no names of what it removed, only how many and from
//! where, so rows are met in publishing order and set against those numbers.

use outbox_fault::Result;

use crate::Inspector;
use crate::extent::Removals;
use crate::progress::{RowState, SnapshotProgress};
use crate::snapshot::{RowFacts, known};

/// Waves and late marks let a row's mark stray from its message's place by up to so many events.
const MARK_DISORDER: u64 = 50_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Absence {
    Waiting,
    BeforeFirstRun,
    /// Aged out, purged or consumed.
    Removed,
    Lost,
}

pub(super) struct Judge<'a> {
    relayed: &'a SnapshotProgress,
    /// Those that no row has been set against yet.
    removals: Removals,
    first_sequence: u64,
    /// The stream still has the ledger's last message, or has duly removed it.
    pub intact: bool,
    /// Rows still to come that were published, and have no first copy in the stream.
    absent_ahead: u64,
    /// Rows that the stream still holds: those met, and those to come.
    held_behind: u64,
    held_ahead: u64,
}

impl<'a> Judge<'a> {
    /// Call this after reading the stream, which may have removed more meanwhile.
    pub async fn new(inspector: &Inspector, relayed: &'a SnapshotProgress) -> Result<Self> {
        let extent = inspector.extent().await?;
        let intact = match &relayed.relay.entry {
            Some(entry) => inspector.stream_still_has(entry).await?,
            None => false,
        };
        Ok(Self {
            relayed,
            removals: extent.removals(),
            first_sequence: extent.first(),
            intact,
            absent_ahead: 0,
            held_behind: 0,
            held_ahead: 0,
        })
    }

    /// Is shown every row once, in any order, before [`Self::next`].
    pub fn expect(&mut self, row: &RowFacts) {
        self.held_ahead += u64::from(row.sequence >= self.first_sequence);
        if row.sequence == 0 && self.relayed.row_state(row) == RowState::Published {
            self.absent_ahead += 1;
        }
    }

    /// `None` for a row that the stream has.
    pub fn next(&mut self, row: &RowFacts) -> Option<Absence> {
        if row.sequence > 0 {
            let held = u64::from(row.sequence >= self.first_sequence);
            self.held_behind += held;
            self.held_ahead -= held;
            return None;
        }
        let absence = match self.relayed.row_state(row) {
            RowState::Earlier => Absence::BeforeFirstRun,
            RowState::Undecided if self.fills_a_hole() => self.lose(),
            RowState::Waiting | RowState::Undecided => Absence::Waiting,
            RowState::Published => {
                let absence = self.handed_off(row);
                self.absent_ahead -= 1;
                absence
            }
        };
        (row.replayed == 0).then_some(absence)
    }

    fn handed_off(&mut self, row: &RowFacts) -> Absence {
        let Removals {
            expected,
            holes,
            oldest_first,
        } = self.removals;
        let beyond_holes = self.absent_ahead.saturating_sub(holes);
        if self.may_predate(row) && beyond_holes > expected {
            return Absence::BeforeFirstRun;
        }
        let near_front = row.mark().is_none() || self.held_behind < MARK_DISORDER;
        let removable = !oldest_first || self.held_behind == 0 || near_front && beyond_holes > 0;
        if expected > 0 && removable {
            self.removals.expected -= 1;
            return Absence::Removed;
        }
        self.lose()
    }

    /// A first run may have been told to pass over the rows that it found.
    fn may_predate(&self, row: &RowFacts) -> bool {
        let is_early =
            known(row.created).is_some_and(|at| Some(at) <= self.relayed.relay.first_run_at_micros);
        row.mark().is_none() && self.intact && (self.held_behind == 0 || is_early)
    }

    /// With no relay to ask, a message deleted from amid the stream and a row missing from amid those
    /// that it holds are taken for the same event.
    fn fills_a_hole(&self) -> bool {
        let amid = self.held_behind > 0 && self.held_ahead > 0;
        amid && self.removals.holes > 0 && !self.relayed.slot_is_read
    }

    fn lose(&mut self) -> Absence {
        self.removals.holes = self.removals.holes.saturating_sub(1);
        Absence::Lost
    }
}
