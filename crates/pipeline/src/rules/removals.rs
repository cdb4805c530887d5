//! Tells from Postgres's statistics whether anything but `--retain` has taken rows from the table.

use outbox_checkpoint::{Anchor, Record};
use outbox_table::Observation;

/// Whether rows may be gone whose events come after the anchor on `rung`. A count of others' deletions that
/// Postgres has lost says so too, for they may have gone on.
pub(super) fn has_removals(record: &Record, rung: usize, observed: &Observation) -> bool {
    let (since, now) = (&record.anchors[rung], present(record, observed));
    since.removals_seen_at != 0
        || now.deleted_by_others() != since.deleted_by_others()
        || has_uncounted_removals(since, &now)
}

fn has_uncounted_removals(since: &Anchor, now: &Anchor) -> bool {
    now.partitions != since.partitions || now.statistics_reset_at > since.statistics_reset_at
}

fn present(record: &Record, observed: &Observation) -> Anchor {
    let mut now = record.head().clone();
    note_removals(&mut now, observed, 0);
    now
}

/// Brings an anchor up to date with what [`has_removals`] compares.
pub(super) fn note_removals(anchor: &mut Anchor, observed: &Observation, newly_swept: u64) {
    anchor.count_deletions(observed.deleted_rows, newly_swept);
    anchor.partitions = observed.partitions;
    anchor.statistics_reset_at = observed.statistics_reset_at;
}

/// For an anchor that is to become the head, to which later sweeps would look like the work of others.
pub(super) fn carry_sweeps_back(record: &mut Record, rung: usize, observed: &Observation) {
    let (now, anchor) = (present(record, observed), &mut record.anchors[rung]);
    (anchor.deleted_rows, anchor.swept_rows) = (now.deleted_rows, now.swept_rows);
}

/// Removals stop counting against the head once every event that was committed before them is delivered.
pub(super) fn pass_removals(record: &mut Record) {
    let seen_at = record.head().removals_seen_at;
    if record.table_read.is_none() && record.position.is_none_or(|at| at.lsn >= seen_at) {
        record.head_mut().removals_seen_at = 0;
    }
}

/// Follows the statistics through one session.
#[derive(Default)]
pub(super) struct Tally {
    /// The rows swept in this session that the record knows of.
    swept_rows: u64,
    /// Those of them that Postgres has yet to count.
    awaited_rows: i64,
    just_removed: bool,
}

impl Tally {
    /// Brings the newest anchor up to date. True if others have removed rows since it last was.
    pub fn count(&mut self, anchor: &mut Anchor, observed: &Observation) -> bool {
        let before = anchor.clone();
        note_removals(anchor, observed, observed.swept.rows - self.swept_rows);
        self.swept_rows = observed.swept.rows;
        let by_others = anchor.deleted_by_others();
        let rise = by_others.wrapping_sub(before.deleted_by_others()) as i64;
        let removed = rise > self.awaited_rows
            || rise != 0 && anchor.deleted_rows < before.deleted_rows
            || has_uncounted_removals(&before, anchor);
        // What was taken for the work of others may be a sweep that Postgres counted first, and is not to come.
        self.awaited_rows = match removed || self.just_removed {
            true => 0,
            false => self.awaited_rows - rise,
        };
        self.just_removed = removed;
        anchor.removals_seen_at = match removed {
            true => observed.wal_end.0,
            // After a failover the WAL can end earlier.
            false => anchor.removals_seen_at.min(observed.wal_end.0),
        };
        removed
    }
}

#[cfg(test)]
mod tests {
    use outbox_table::Swept;

    use super::*;

    /// Each turn has Postgres's count, the rows swept so far, and whether that shows removals by others.
    #[track_caller]
    fn check(turns: &[(u64, u64, bool)]) {
        let (mut tally, mut anchor) = (Tally::default(), Anchor::default());
        for &(deleted_rows, rows, expected) in turns {
            let observed = Observation {
                deleted_rows,
                swept: Swept {
                    rows,
                    before_micros: None,
                },
                ..Observation::default()
            };
            let removed = tally.count(&mut anchor, &observed);
            assert_eq!(removed, expected, "{deleted_rows} counted, {rows} swept");
        }
    }

    #[test]
    fn a_sweep_that_is_counted_late_is_not_the_work_of_others() {
        check(&[
            (0, 9, false),
            (9, 20, false),
            (20, 20, false),
            (21, 20, true),
        ]);
    }

    #[test]
    fn a_sweep_that_is_counted_early_hides_no_later_deletion() {
        check(&[(9, 0, true), (9, 9, false), (10, 9, true)]);
    }

    #[test]
    fn a_lost_count_matters_only_if_others_had_deleted() {
        check(&[
            (9, 9, false),
            (0, 9, false),
            (5, 9, true),
            (5, 9, false),
            (0, 9, true),
        ]);
    }
}
