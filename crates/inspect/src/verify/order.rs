//! Whether each aggregate's messages are in commit order, as far as anything vouches for that order.

use bytemuck::{Pod, Zeroable};
use outbox_fault::Result;

use super::verdict::{Verdict, note_example};
use crate::snapshot::{RowFacts, UNKNOWN, known};
use crate::sorter::Sorter;
use crate::survey::Sighting;

/// Commit times follow commit order at least this closely.
const COMMIT_DISORDER_SECONDS: i64 = 2;

#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Step {
    key: u64,
    sequence: u64,
    position: [u64; 2],
    commit_seconds: i64,
    counter: i64,
    created: i64,
    mark: i64,
}

#[derive(Debug, PartialEq, Eq)]
enum Pair {
    InOrder,
    Inverted,
    Unproven,
}

pub(super) struct Order(Sorter<Step, (u64, u64)>);

impl Order {
    pub fn new() -> Self {
        Self(Sorter::new(|step| (step.key, step.sequence)))
    }

    pub fn add(&mut self, message: &Sighting, row: Option<&RowFacts>) -> Result<()> {
        self.0.push(Step {
            key: message.key,
            sequence: message.sequence,
            position: [message.lsn, message.place.into()],
            commit_seconds: message.commit_seconds,
            counter: row.map_or(UNKNOWN, |row| row.counter),
            created: row.map_or(UNKNOWN, |row| row.created),
            mark: row.map_or(UNKNOWN, |row| row.mark),
        })
    }

    pub fn judge(self, count_from: u64, verdict: &mut Verdict) -> Result<()> {
        let mut steps = self.0.finish()?;
        while let Some(mut latest) = steps.pop()? {
            while let Some(step) = steps.pop_if(|step| step.key == latest.key)? {
                let pair = compare(&latest, &step);
                if step.sequence >= count_from {
                    verdict.order_unproven += u64::from(pair == Pair::Unproven);
                    if pair == Pair::Inverted {
                        verdict.reordered += 1;
                        note_example(&mut verdict.examples.reordered, step.sequence);
                    }
                }
                if pair != Pair::Inverted {
                    latest = step;
                }
            }
        }
        Ok(())
    }
}

/// `second` was stored after `first`.
fn compare(first: &Step, second: &Step) -> Pair {
    if first.position[0] > 0 && second.position[0] > 0 {
        // After a restore or a move to another cluster, positions start lower and time goes on.
        let new_history = second.commit_seconds > first.commit_seconds + COMMIT_DISORDER_SECONDS;
        return match second.position < first.position {
            false => Pair::InOrder,
            true if new_history => Pair::Unproven,
            true => Pair::Inverted,
        };
    }
    let goes_back = |of: fn(&Step) -> i64| Some(known(of(second))? < known(of(first))?);
    let (counter, created) = (goes_back(|s| s.counter), goes_back(|s| s.created));
    // A counter is drawn before commit, and a locked row is marked late, so it takes two witnesses.
    match (counter, goes_back(|step| step.mark)) {
        (Some(false), _) => Pair::InOrder,
        (Some(true), Some(true)) => Pair::Inverted,
        (None, Some(true)) if created == Some(true) => Pair::Inverted,
        _ => Pair::Unproven,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_vouches_for_commit_order_proves_an_inversion() {
        let step = |[lsn, commit_seconds, counter, created, mark]: [i64; 5]| Step {
            position: [lsn as u64, 1],
            commit_seconds,
            counter,
            created,
            mark,
            ..Step::zeroed()
        };
        const NO: i64 = UNKNOWN;
        for (second, pair) in [
            ([6, 5, 4, 4, 4], Pair::InOrder),
            ([4, 5, 6, 6, 6], Pair::Inverted),
            ([4, 60, 6, 6, 6], Pair::Unproven),
            ([0, 5, 6, 4, 4], Pair::InOrder),
            ([0, 5, 4, 4, 4], Pair::Inverted),
            ([0, 5, 4, 4, NO], Pair::Unproven),
            ([0, 5, 4, 4, 6], Pair::Unproven),
            ([0, 5, NO, 4, 4], Pair::Inverted),
            ([0, 5, NO, 6, 4], Pair::Unproven),
            ([0, 5, NO, NO, NO], Pair::Unproven),
        ] {
            assert_eq!(compare(&step([5; 5]), &step(second)), pair, "{second:?}");
        }
    }
}
