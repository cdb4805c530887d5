//! What a seed decides before its run begins.

use std::time::Duration;

use fastrand::Rng;
use outbox_pipeline::{AfterPublish, Existing, SourceKind};

use crate::mishaps::Mishap;

#[derive(Debug, Clone)]
pub struct Scenario {
    pub source: SourceKind,
    pub after_publish: AfterPublish,
    pub existing: Option<Existing>,
    pub has_marks: bool,
    pub integer_ids: bool,
    pub has_standby: bool,
    /// Otherwise the server is too old to be told the stream's last sequence.
    pub is_recent_nats: bool,
    pub fast_batches: bool,
    pub short_duplicate_window: bool,
    /// So that a loss can reach past the ledger within a run.
    pub short_ledger: bool,
    pub keys: usize,
    pub steps_before_start: usize,
    pub stormy_steps: usize,
    /// The chances, in a hundred, that a row is poison, and that a call is slow or goes wrong.
    pub poison_percent: u8,
    pub slow_percent: u8,
    pub failure_percent: u8,
    /// A few kinds for each seed. With all at once, the harsh ones would hide the subtle ones.
    pub mishaps: Vec<Mishap>,
}

impl Scenario {
    pub fn draw(rng: &mut Rng) -> Self {
        use AfterPublish::{Delete, Keep, Mark};
        let after_publish = pick(rng, [Mark, Mark, Mark, Keep, Delete]);
        let can_poll = after_publish != Keep;
        let kinds = pick(rng, [1, 2, 3, 4, 6]);
        let mut mishaps = rng.choose_multiple(Mishap::ALL, kinds);
        mishaps.retain(|mishap| match mishap {
            Mishap::SwitchSource => can_poll,
            Mishap::RetainSweeps | Mishap::RowsMoved => after_publish == Mark,
            _ => true,
        });
        let is_recent_nats = rng.u8(..3) > 0;
        Self {
            source: match can_poll && rng.u8(..3) == 0 {
                true => SourceKind::Poll,
                false => SourceKind::Wal,
            },
            after_publish,
            existing: pick(rng, [None, None, None, Some(Existing::All)]),
            has_marks: after_publish == Mark || rng.u8(..4) == 0,
            integer_ids: rng.bool(),
            has_standby: rng.u8(..4) == 0,
            is_recent_nats,
            fast_batches: is_recent_nats && rng.u8(..4) > 0,
            short_duplicate_window: rng.bool(),
            short_ledger: rng.u8(..4) == 0,
            keys: rng.usize(1..=4),
            steps_before_start: pick(rng, [0, 12]),
            stormy_steps: rng.usize(10..50),
            poison_percent: pick(rng, [0, 0, 15]),
            slow_percent: pick(rng, [3, 15]),
            failure_percent: pick(rng, [0, 1, 4]),
            mishaps,
        }
    }

    pub fn has(&self, mishap: Mishap) -> bool {
        self.mishaps.contains(&mishap)
    }

    pub fn duplicate_window(&self) -> Duration {
        match self.short_duplicate_window {
            true => Duration::from_millis(5),
            false => Duration::from_secs(120),
        }
    }
}

pub fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}
