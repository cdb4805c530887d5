//! Whatever is accepted as a checkpoint can be imported or renewed, written and read again.

#![no_main]

use libfuzzer_sys::fuzz_target;
use outbox_checkpoint::format1::Importer;
use outbox_checkpoint::{Checkpoint, Entry, Found};
use outbox_event::EventIds;

fuzz_target!(|input: &[u8]| {
    if let Some(ids) = EventIds::from_bytes(input.into()) {
        assert_eq!(ids.iter().count(), ids.len());
    }
    let (mut checkpoint, entry) = match Found::from_bytes(input) {
        Found::Current(checkpoint) => (checkpoint, Entry::default()),
        Found::Old(old) => (Checkpoint::default(), old.import(Importer::default()).entry),
        Found::Nothing | Found::Unreadable(_) => return,
    };
    checkpoint.renewed_at = checkpoint.renewed_at.min(0);
    checkpoint.follow(&Entry { number: 1, ..entry }, 0);
    assert_eq!(Found::from_bytes(&checkpoint.to_bytes()), Found::Current(checkpoint));
});
