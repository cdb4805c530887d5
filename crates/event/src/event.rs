use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::{Headers, header};

/// A routed row: one NATS message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    pub subject: String,
    /// `Nats-Msg-Id` comes first.
    pub headers: Headers,
    pub body: Bytes,
}

impl Event {
    pub fn message_id(&self) -> &str {
        self.headers.get(header::MESSAGE_ID).unwrap_or_default()
    }

    /// The aggregate id as its header has it. Events without one share the empty key.
    pub fn key(&self) -> &str {
        self.headers.get(header::KEY).unwrap_or_default()
    }

    /// The size that the server counts against `max_payload`.
    pub fn size_bytes(&self) -> usize {
        self.headers.size_bytes() + self.body.len()
    }
}

/// Stands for an id or a key in a set, at a fixed size whatever the length of the text.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Digest(#[serde(with = "const_hex")] pub [u8; 16]);

impl Digest {
    pub fn of(text: impl AsRef<[u8]>) -> Self {
        Self(xxh3_128(text.as_ref()).to_le_bytes())
    }
}
