use outbox_event::{Lsn, Position};
use outbox_fault::{Fault, GapCause, Result};
use prost::Message;

use crate::generated::UnaskedGap;
use crate::{Anchor, Record, TimeRange, WalPosition};

pub const FORMAT_VERSION: u32 = 1;
/// Far beyond any clock, and small enough that arithmetic on a time cannot overflow.
const MAX_TIME_MICROS: u64 = 1 << 62;
const UNASKED_GAPS: [(UnaskedGap, GapCause); 6] = [
    (UnaskedGap::SlotMissing, GapCause::SlotMissing),
    (UnaskedGap::SlotInvalidated, GapCause::SlotInvalidated),
    (UnaskedGap::SlotAhead, GapCause::SlotAhead),
    (UnaskedGap::CoverageBroken, GapCause::CoverageBroken),
    (UnaskedGap::Forked, GapCause::Forked),
    (UnaskedGap::StreamLostWrites, GapCause::StreamLostWrites),
];

impl From<Position> for WalPosition {
    fn from(Position { lsn, place }: Position) -> Self {
        Self { lsn: lsn.0, place }
    }
}

impl From<WalPosition> for Position {
    fn from(WalPosition { lsn, place }: WalPosition) -> Self {
        let lsn = Lsn(lsn);
        Self { lsn, place }
    }
}

impl Anchor {
    /// Takes a newer count from Postgres, and the rows that `--retain` has deleted since the last.
    pub fn count_deletions(&mut self, deleted_rows: u64, newly_swept: u64) {
        if deleted_rows < self.deleted_rows {
            // Postgres has begun its count anew.
            self.swept_rows = 0;
        }
        self.deleted_rows = deleted_rows;
        self.swept_rows = self.swept_rows.wrapping_add(newly_swept);
    }

    /// Only for comparing: Postgres's count lags, so it can be short of the rows that were swept.
    pub fn deleted_by_others(&self) -> u64 {
        self.deleted_rows.wrapping_sub(self.swept_rows)
    }
}

impl Record {
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let record = Self::decode(bytes).map_err(|e| Fault::UnreadableRecord(e.to_string()))?;
        match record.format_version {
            FORMAT_VERSION if record.is_sound() => Ok(record),
            0 | FORMAT_VERSION => Err(Fault::UnreadableRecord(
                "it is incomplete or damaged".into(),
            )),
            newer => Err(Fault::UnreadableRecord(format!(
                "it has format {newer}, and this relay reads up to {FORMAT_VERSION}"
            ))),
        }
    }

    fn is_sound(&self) -> bool {
        let is_time = |micros: i64| micros.unsigned_abs() < MAX_TIME_MICROS;
        !self.anchors.is_empty()
            && self.anchors.iter().all(|anchor| is_time(anchor.time))
            && is_time(self.mark_floor())
            && is_time(self.saved_at)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.encode_to_vec()
    }

    /// The newest anchor.
    pub fn head(&self) -> &Anchor {
        &self.anchors[0]
    }

    pub fn head_mut(&mut self) -> &mut Anchor {
        &mut self.anchors[0]
    }

    /// Adds an anchor, and keeps one older one for each doubling of age. So the record stays small, and
    /// recovery reads back only a few times more than the stream lost.
    pub fn push_anchor(&mut self, anchor: Anchor) {
        let age_class = |older: &Anchor| anchor.time.abs_diff(older.time).checked_ilog2();
        self.anchors.retain(|older| !older.provisional);
        // The oldest of a class survives, so that anchors live to reach the next.
        self.anchors.reverse();
        self.anchors.dedup_by_key(|older| age_class(older));
        self.anchors.push(anchor);
        self.anchors.reverse();
    }

    /// Makes the next read-back start no later than after `sequence`. The rows that it finds are marked anew, so
    /// they come after every anchor in time, and each must allow for them.
    pub fn read_back_from(&mut self, sequence: u64) {
        for anchor in &mut self.anchors {
            anchor.read_back_after = anchor.read_back_after.min(sequence);
        }
    }

    /// New marks must be later than this, whatever the database's clock says, to be told from old ones.
    pub fn mark_floor(&self) -> i64 {
        let ranges = self.table_read.iter().flat_map(|read| &read.marked);
        ranges.fold(self.head().time, |floor, range| floor.max(range.through))
    }

    /// Adds the rows marked in `range` to the table read, and begins one if need be.
    pub fn read_marked(&mut self, mut range: TimeRange) {
        let marked = &mut self.table_read.get_or_insert_default().marked;
        marked.retain(|other| {
            let apart = other.through < range.after || range.through < other.after;
            if !apart {
                range.after = range.after.min(other.after);
                range.through = range.through.max(other.through);
            }
            apart
        });
        marked.push(range);
    }

    /// The gap that the pending table read closes without the user's word.
    pub fn unasked_gap(&self) -> Option<GapCause> {
        let stored = self.table_read.as_ref()?.unasked_gap();
        let pair = UNASKED_GAPS.iter().find(|pair| pair.0 == stored);
        pair.map(|pair| pair.1)
    }

    pub fn set_unasked_gap(&mut self, cause: Option<GapCause>) {
        if let Some(read) = &mut self.table_read {
            let pair = UNASKED_GAPS.iter().find(|pair| Some(pair.1) == cause);
            read.set_unasked_gap(pair.map_or(UnaskedGap::None, |pair| pair.0));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn anchor(time: i64) -> Anchor {
        Anchor {
            time,
            ..Anchor::default()
        }
    }

    fn record() -> Record {
        Record {
            format_version: FORMAT_VERSION,
            anchors: vec![anchor(0)],
            ..Record::default()
        }
    }

    #[test]
    fn anchors_stay_few_yet_one_is_near_every_age() {
        const STEP: i64 = 200_000;
        const NOW: i64 = 100_000 * STEP;
        let mut record = record();
        (1..=NOW / STEP).for_each(|step| record.push_anchor(anchor(step * STEP)));
        assert!(record.anchors.len() < 24, "{}", record.anchors.len());
        assert_eq!(record.anchors.last(), Some(&anchor(0)));
        for lost in (1..=NOW / STEP).map(|steps| steps * STEP) {
            let ages = record.anchors.iter().map(|anchor| NOW - anchor.time);
            let rewind = ages.filter(|&age| age >= lost).min().unwrap();
            assert!(rewind <= 4 * lost, "{lost} rewinds by {rewind}");
        }
    }

    #[test]
    fn a_time_that_would_overflow_is_refused() {
        let mut records = [record(), record(), record()];
        records[0].push_anchor(anchor(i64::MAX));
        records[1].saved_at = i64::MAX;
        records[2].read_marked(TimeRange {
            after: 0,
            through: i64::MAX,
        });
        for record in records {
            let outcome = Record::from_bytes(&record.to_bytes());
            assert!(matches!(outcome, Err(Fault::UnreadableRecord(_))));
        }
    }

    #[test]
    fn a_newer_or_damaged_record_is_refused() {
        assert_eq!(Record::from_bytes(&record().to_bytes()).unwrap(), record());
        let mut newer = record();
        newer.format_version += 1;
        for bytes in [&newer.to_bytes()[..], b"\x08\x01", b"\xff\xff"] {
            let outcome = Record::from_bytes(bytes);
            assert!(matches!(outcome, Err(Fault::UnreadableRecord(_))));
        }
    }
}
