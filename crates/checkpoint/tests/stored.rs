//! A checkpoint that a relay stored when the record had only its first fields.

use outbox_checkpoint::Record;

#[test]
fn an_earlier_record_opens_whole() {
    let stored = include_bytes!("format-1.bin");
    let record = Record::from_bytes(stored).unwrap();
    assert_eq!(
        (record.stream.as_str(), record.head().sequence),
        ("OUTBOX", 53_006)
    );
    assert_eq!(record.to_bytes(), stored);
}
