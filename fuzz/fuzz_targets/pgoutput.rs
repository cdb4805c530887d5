//! Any sequence of messages is decoded or refused, and each row that comes out is whole.

#![no_main]

use bytes::Bytes;
use libfuzzer_sys::fuzz_target;
use outbox_replication::{Change, Decoder};

const TABLE_OID: u32 = 1;

// Each message follows a byte that gives its length.
fuzz_target!(|input: &[u8]| {
    let mut input = Bytes::copy_from_slice(input);
    let mut decoder = Decoder::new(TABLE_OID);
    let mut previous = None;
    while let Some(&length) = input.first() {
        let message = input
            .split_to(input.len().min(usize::from(length) + 1))
            .slice(1..);
        if message.starts_with(b"B") {
            previous = None;
        }
        // The relay sees only this much of an oversize message.
        if message.len() == 5 {
            decoder.pass_over(message.clone()).unwrap();
        }
        match decoder.decode(message.clone()) {
            Ok(Some(Change::Insert(row))) => {
                assert_eq!(row.values.len(), row.shape.len());
                assert!(row.size_bytes() < message.len());
                let position = row.commit.map(|commit| commit.position);
                assert!(position > previous, "places rise within a transaction");
                previous = position;
            }
            Ok(Some(Change::Commit { .. })) => assert!(!decoder.in_transaction()),
            Ok(Some(Change::Relation) | None) | Err(_) => {}
        }
    }
});
