//! The integer event ids that were published, in a bounded space.

use serde::{Deserialize, Serialize};

/// A sequence that is started again meets the lowest ranges first, and one that went back meets the highest.
const LOWEST_RANGES: usize = 4;
const HIGHEST_RANGES: usize = 28;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IdUse {
    New,
    Used,
    /// It is below the highest ranges, where not all are remembered.
    Unknown,
}

/// Each rollback leaves a hole between two ranges, so the ranges in the middle are forgotten. The field names
/// are a stored format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct UsedIds {
    /// Inclusive, ascending and apart.
    ranges: Vec<(i64, i64)>,
    /// Above this, every published id is in a range.
    forgotten_through: Option<i64>,
}

impl UsedIds {
    /// For an outbox of which only the highest id is known.
    pub fn up_to(highest: i64) -> Self {
        Self {
            ranges: Vec::new(),
            forgotten_through: (highest > 0).then_some(highest),
        }
    }

    /// Zero if there is none.
    pub fn highest(&self) -> i64 {
        let highest = self.ranges.last().map(|range| range.1);
        highest.max(self.forgotten_through).unwrap_or(0)
    }

    pub fn look_up(&self, id: i64) -> IdUse {
        let index = self.ranges.partition_point(|range| range.1 < id);
        match self.ranges.get(index) {
            Some(range) if range.0 <= id => IdUse::Used,
            _ if Some(id) <= self.forgotten_through => IdUse::Unknown,
            _ => IdUse::New,
        }
    }

    pub fn extend(&mut self, other: &Self) {
        self.forgotten_through = self.forgotten_through.max(other.forgotten_through);
        (other.ranges.iter()).for_each(|&(first, last)| self.insert_range(first, last));
    }

    pub fn insert(&mut self, id: i64) {
        self.insert_range(id, id);
    }

    pub fn insert_range(&mut self, mut first: i64, mut last: i64) {
        let start = self
            .ranges
            .partition_point(|range| range.1.saturating_add(1) < first);
        let end = self
            .ranges
            .partition_point(|range| range.0.saturating_sub(1) <= last);
        if start < end {
            (first, last) = (
                first.min(self.ranges[start].0),
                last.max(self.ranges[end - 1].1),
            );
        }
        self.ranges.splice(start..end, [(first, last)]);
        if self.ranges.len() > LOWEST_RANGES + HIGHEST_RANGES {
            let forgotten = self.ranges.remove(LOWEST_RANGES);
            self.forgotten_through = self.forgotten_through.max(Some(forgotten.1));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn no_id_is_called_new_or_used_wrongly() {
        let mut rng = fastrand::Rng::with_seed(11);
        let (mut used, mut truth) = (UsedIds::default(), BTreeSet::new());
        for step in 0..400 {
            let id = step * 2 + rng.i64(0..12);
            used.insert(id);
            truth.insert(id);
            for id in 0..900 {
                match used.look_up(id) {
                    IdUse::Used => assert!(truth.contains(&id)),
                    IdUse::New => assert!(!truth.contains(&id)),
                    IdUse::Unknown => assert!(id < used.highest()),
                }
            }
        }
        assert_eq!(used.ranges.len(), LOWEST_RANGES + HIGHEST_RANGES);
        assert_eq!(Some(&used.highest()), truth.last());
        assert_eq!(used.look_up(*truth.first().unwrap()), IdUse::Used);
    }
}
