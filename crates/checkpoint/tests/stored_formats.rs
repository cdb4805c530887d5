//! What released relays have stored opens whole.

use outbox_checkpoint::format1::Importer;
use outbox_checkpoint::{Definition, Entry, Found, Incident};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

#[test]
fn a_checkpoint_in_format_1_is_imported() {
    let Found::Old(old) = Found::from_bytes(include_bytes!("format-1.bin")) else {
        panic!("it is not taken for format 1");
    };
    let entry = old.import(Importer::default()).entry;
    assert_eq!((old.stream(), entry.last_sequence()), ("OUTBOX", 53_006));
    assert_eq!(old.system_id(), 7_726_914_182_867_910_210);
    assert!(entry.is_established && entry.position.is_some());
    assert!(!old.is_newer_than(&entry));
}

/// A field that was renamed would be read as its default, and so would not be written back the same.
#[test]
fn the_ledgers_rows_keep_every_field() {
    fn check<T: Serialize + DeserializeOwned>(stored: &Value) {
        let read = T::deserialize(stored).unwrap();
        assert_eq!(serde_json::to_value(read).unwrap(), *stored);
    }
    let rows: Value = serde_json::from_str(include_str!("ledger-1.json")).unwrap();
    check::<Definition>(&rows["definition"]);
    check::<Entry>(&rows["entry"]);
    check::<Incident>(&rows["incident"]);
}
