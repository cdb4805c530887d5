//! What released relays have stored opens whole.

use outbox_checkpoint::Found;
use outbox_checkpoint::format1::Importer;

#[test]
fn a_checkpoint_in_format_1_is_imported() {
    let Found::Old(old) = Found::from_bytes(include_bytes!("format-1.bin")) else {
        panic!("it is not taken for format 1");
    };
    let entry = old.import(Importer::default()).entry;
    assert_eq!((old.stream(), entry.last_sequence()), ("OUTBOX", 53_006));
    assert_eq!(entry.server.system_id, old.system_id());
    assert!(entry.is_established && entry.position.is_some());
    assert!(!old.is_newer_than(&entry));
}
