use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Lsn;

/// A point in commit order.
///
/// Row LSNs are neither unique nor monotonic, so an event is placed by its transaction's commit LSN
/// and by counting.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(into = "String", try_from = "String")]
pub struct Position {
    pub lsn: Lsn,
    /// The event's place in its transaction, from 1. Zero lies before the first.
    pub place: u32,
}

impl Position {
    /// The point after every transaction whose commit record starts before `lsn`.
    pub fn before(lsn: Lsn) -> Self {
        Self { lsn, place: 0 }
    }

    /// Reads an `Outbox-Position`.
    pub fn parse(text: &str) -> Option<Self> {
        let (lsn, place) = text.split_once('-')?;
        Some(Self {
            lsn: Lsn(u64::from_str_radix(lsn, 16).ok()?),
            place: u32::from_str_radix(place, 16).ok()?,
        })
    }
}

impl From<Position> for String {
    fn from(position: Position) -> Self {
        position.to_string()
    }
}

impl TryFrom<String> for Position {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("not a WAL position")
    }
}

/// Fixed width, so that positions sort as text.
impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Every event has one, and `{:016X}` pads a character at a time.
        let digit =
            |number: u64, index: usize| b"0123456789ABCDEF"[(number >> (4 * index)) as usize & 15];
        let text: [u8; 25] = std::array::from_fn(|at| match at {
            ..16 => digit(self.lsn.0, 15 - at),
            16 => b'-',
            _ => digit(self.place.into(), 24 - at),
        });
        f.write_str(str::from_utf8(&text).map_err(|_| fmt::Error)?)
    }
}
