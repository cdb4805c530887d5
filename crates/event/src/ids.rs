//! Event ids, one at a time and in bulk.

use bytes::{Buf, BufMut};

const UUID_PATTERN: &[u8; 36] = b"xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
/// Where the digits of a uuid's text lie.
const UUID_GROUPS: [(usize, usize); 5] = [(0, 8), (9, 13), (14, 18), (19, 23), (24, 36)];

const UUID: u8 = 0;
const INTEGER: u8 = 1;
const TEXT: u8 = 2;

/// A uuid is the one kind of id that a restored database never hands out again.
pub fn is_uuid(text: &[u8]) -> bool {
    // No early exit: a branch on each random digit would mostly be mispredicted.
    text.len() == UUID_PATTERN.len()
        && (text.iter().zip(UUID_PATTERN)).fold(true, |fits, (byte, &kind)| {
            fits & (((kind == b'x') & byte.is_ascii_hexdigit())
                | ((kind == b'-') & (*byte == b'-')))
        })
}

/// The id's value, if it is a whole number as Postgres writes one.
pub fn integer_id(text: &[u8]) -> Option<i64> {
    let is_plain = matches!(text, [b'0'] | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..]);
    // A uuid's text is longer than any number's, and need not be looked at.
    let text = str::from_utf8(Some(text).filter(|_| is_plain && text.len() <= 20)?).ok()?;
    text.parse().ok()
}

/// Event ids in order, packed as the ledger stores them: each is a byte for its kind, and then 16 bytes of a
/// uuid, 8 of an integer, or 4 for a length and so many of text.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct EventIds {
    bytes: Vec<u8>,
    count: usize,
}

impl EventIds {
    /// `None` if the bytes are damaged.
    pub fn from_bytes(bytes: Vec<u8>) -> Option<Self> {
        let (mut rest, mut count) = (&bytes[..], 0);
        while !rest.is_empty() {
            take(&mut rest)?;
            count += 1;
        }
        Some(Self { bytes, count })
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn push(&mut self, id: &[u8]) {
        self.count += 1;
        if let Some(uuid) = pack_uuid(id) {
            self.bytes.put_u8(UUID);
            self.bytes.put_slice(&uuid);
        } else if let Some(number) = integer_id(id) {
            self.bytes.put_u8(INTEGER);
            self.bytes.put_i64(number);
        } else {
            self.bytes.put_u8(TEXT);
            self.bytes.put_u32(id.len() as u32);
            self.bytes.put_slice(id);
        }
    }

    pub fn append(&mut self, later: &Self) {
        self.bytes.extend(&later.bytes);
        self.count += later.count;
    }

    fn packed(&self) -> impl Iterator<Item = Packed<'_>> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || take(&mut rest))
    }

    pub fn iter(&self) -> impl Iterator<Item = String> {
        self.packed().map(Packed::text)
    }

    pub fn integers(&self) -> impl Iterator<Item = i64> {
        self.packed().filter_map(|id| match id {
            Packed::Integer(number) => Some(number),
            _ => None,
        })
    }

    /// At most `limit` ids, evenly spaced from the first to the last.
    pub fn sample(&self, limit: usize) -> Vec<String> {
        let (last, step) = (self.count.saturating_sub(1), self.count.div_ceil(limit - 1));
        let ids = self.packed().enumerate();
        let chosen =
            ids.filter(|(index, _)| self.count <= limit || index % step == 0 || *index == last);
        chosen.map(|(_, id)| id.text()).collect()
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for EventIds {
    fn from_iter<I: IntoIterator<Item = T>>(ids: I) -> Self {
        let mut all = Self::default();
        ids.into_iter().for_each(|id| all.push(id.as_ref()));
        all
    }
}

#[derive(Clone, Copy)]
enum Packed<'a> {
    Uuid(&'a [u8]),
    Integer(i64),
    Text(&'a [u8]),
}

impl Packed<'_> {
    fn text(self) -> String {
        match self {
            Self::Uuid(bytes) => {
                let mut text = const_hex::encode(bytes);
                (UUID_GROUPS[..4].iter()).for_each(|&(_, end)| text.insert(end, '-'));
                text
            }
            Self::Integer(number) => number.to_string(),
            Self::Text(text) => String::from_utf8_lossy(text).into_owned(),
        }
    }
}

fn take<'a>(rest: &mut &'a [u8]) -> Option<Packed<'a>> {
    Some(match rest.try_get_u8().ok()? {
        UUID => Packed::Uuid(rest.split_off(..16)?),
        INTEGER => Packed::Integer(rest.try_get_i64().ok()?),
        TEXT => {
            let length = rest.try_get_u32().ok()? as usize;
            Packed::Text(rest.split_off(..length)?)
        }
        _ => return None,
    })
}

/// Only in lower case, since a text column must find the id again as it was written.
fn pack_uuid(text: &[u8]) -> Option<[u8; 16]> {
    let text: &[u8; 36] = text.try_into().ok()?;
    let (mut digits, mut filled) = ([0; 32], 0);
    for (start, end) in UUID_GROUPS {
        digits[filled..filled + end - start].copy_from_slice(&text[start..end]);
        filled += end - start;
    }
    let has_dashes = UUID_GROUPS[..4].iter().all(|&(_, end)| text[end] == b'-');
    let is_lower_case = digits.iter().fold(0xff, |all, digit| all & digit) & 0x20 != 0;
    let uuid = const_hex::decode_to_array(digits).ok();
    uuid.filter(|_| has_dashes && is_lower_case)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_id_comes_back_as_it_was_written() {
        let ids = [
            "0b9e4f3c-5a1d-4c7e-9f20-6d8a7b1c2e3f",
            "0B9E4F3C-5A1D-4C7E-9F20-6D8A7B1C2E3F",
            "0b9e4f3c+5a1d-4c7e-9f20-6d8a7b1c2e3f",
            "7",
            "-7",
            "007",
            "+7",
            "99999999999999999999",
            "",
            "übel",
        ];
        let stored = EventIds::from_iter(ids).as_bytes().to_vec();
        let read = EventIds::from_bytes(stored.clone()).unwrap();
        assert_eq!(Vec::from_iter(read.iter()), ids);
        assert_eq!(Vec::from_iter(read.integers()), [7, -7]);
        assert_eq!(stored[..3], [UUID, 0x0b, 0x9e]);
        assert_eq!(
            EventIds::from_bytes(stored[..stored.len() - 1].into()),
            None
        );
    }

    #[test]
    fn a_sample_has_both_ends_and_stays_within_its_limit() {
        for count in 1..200 {
            let sample = EventIds::from_iter((1..=count).map(|id| id.to_string())).sample(16);
            assert!(
                sample.len() <= 16 && sample.len() >= count.min(8),
                "{count}"
            );
            assert_eq!(
                (&*sample[0], sample.last()),
                ("1", Some(&count.to_string()))
            );
        }
    }
}
