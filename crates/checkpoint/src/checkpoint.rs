//! The checkpoint's stored form.

use outbox_fault::{Fault, Result};
use outbox_table::Server;
use prost::Message;

use crate::format1::OldCheckpoint;
use crate::{Checkpoint, Entry};

const FORMAT_VERSION: u32 = 2;
/// Far beyond any real value, and small enough that arithmetic on one cannot overflow.
pub(crate) const MAX_NUMBER: u64 = 1 << 62;
const MAX_ADDRESSES: usize = 16;

/// What the bucket holds under an outbox's key.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Found {
    #[default]
    Nothing,
    Current(Checkpoint),
    Old(Box<OldCheckpoint>),
    /// With the reason.
    Unreadable(String),
}

/// Where the checkpoint is kept. A simulation stands in for it in tests.
#[expect(async_fn_in_trait, reason = "the relay runs on one thread")]
pub trait Store {
    async fn load(&self) -> Result<Found>;

    /// Fails with `Fault::Replaced` if anybody else has written since this store last loaded or saved.
    async fn save(&self, checkpoint: &Checkpoint) -> Result<()>;
}

impl Found {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let damaged = || Self::Unreadable("it is incomplete or damaged".into());
        match Checkpoint::decode(bytes) {
            Err(error) => Self::Unreadable(error.to_string()),
            Ok(checkpoint) => match checkpoint.format_version {
                FORMAT_VERSION if checkpoint.is_sound() => Self::Current(checkpoint),
                0 | FORMAT_VERSION => damaged(),
                1 => OldCheckpoint::from_bytes(bytes)
                    .map_or_else(damaged, |old| Self::Old(old.into())),
                newer => Self::Unreadable(format!(
                    "it has format {newer}, and this relay reads up to {FORMAT_VERSION}"
                )),
            },
        }
    }

    pub fn current(&self) -> Option<&Checkpoint> {
        match self {
            Self::Current(checkpoint) => Some(checkpoint),
            _ => None,
        }
    }

    /// The cluster that it was written for.
    pub fn system_id(&self) -> Option<u64> {
        match self {
            Self::Current(checkpoint) => Some(checkpoint.system_id),
            Self::Old(old) => Some(old.system_id()),
            Self::Nothing | Self::Unreadable(_) => None,
        }
    }

    /// Fails if it cannot be read.
    pub fn readable(self) -> Result<Self> {
        match self {
            Self::Unreadable(reason) => Err(Fault::UnreadableCheckpoint(reason)),
            other => Ok(other),
        }
    }
}

impl Checkpoint {
    /// Makes this the checkpoint for `entry`, with a lease from now.
    pub fn follow(&mut self, entry: &Entry, now_micros: i64) {
        *self = Self {
            format_version: FORMAT_VERSION,
            entry_number: entry.number,
            entry_token: entry.token,
            highest_id: entry.highest_id(),
            addresses: std::mem::take(&mut self.addresses),
            system_id: entry.server.system_id,
            server_started_at: entry.server.started_at_micros,
            database_oid: entry.server.database_oid,
            // Each write differs from the last, so that a reader sees that a relay is at work.
            renewed_at: now_micros.max(self.renewed_at + 1),
            idle_lsn: entry.position.map_or(0, |position| position.lsn.0),
            read_back_after: entry.read_back_after,
        };
    }

    pub fn add_address(&mut self, address: &str) {
        self.addresses.retain(|known| known != address);
        self.addresses.push(address.into());
        self.addresses
            .drain(..self.addresses.len().saturating_sub(MAX_ADDRESSES));
    }

    pub fn server(&self) -> Server {
        Server {
            system_id: self.system_id,
            started_at_micros: self.server_started_at,
            database_oid: self.database_oid,
        }
    }

    /// Whether it was written for this database, as far as one look can tell.
    pub fn is_for(&self, server: Server, address: &str) -> bool {
        self.server() == server
            || self.system_id == server.system_id
                && self.addresses.iter().any(|known| known == address)
    }

    pub fn names(&self, entry: &Entry) -> bool {
        (self.entry_number, self.entry_token) == (entry.number, entry.token)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.encode_to_vec()
    }

    fn is_sound(&self) -> bool {
        let numbers = [
            self.entry_number,
            self.read_back_after,
            self.renewed_at.unsigned_abs(),
        ];
        self.entry_number > 0 && numbers.iter().all(|&number| number < MAX_NUMBER)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_or_damaged_checkpoint_is_refused() {
        let mut sound = Checkpoint::default();
        sound.follow(
            &Entry {
                number: 1,
                ..Entry::default()
            },
            5,
        );
        assert_eq!(
            Found::from_bytes(&sound.to_bytes()),
            Found::Current(sound.clone())
        );
        let newer = Checkpoint {
            format_version: 3,
            ..sound.clone()
        };
        let overflowing = Checkpoint {
            entry_number: u64::MAX,
            ..sound
        };
        for bytes in [
            &newer.to_bytes()[..],
            &overflowing.to_bytes(),
            b"\x08\x01",
            b"\x08\x02",
            b"\xff\xff",
        ] {
            assert!(
                matches!(Found::from_bytes(bytes), Found::Unreadable(_)),
                "{bytes:?}"
            );
        }
    }
}
