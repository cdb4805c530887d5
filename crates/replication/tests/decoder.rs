use bytes::{BufMut, Bytes};
use outbox_event::{Column, Lsn, Position};
use outbox_replication::{Change, Decoder};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const OUTBOX: u32 = 16_400;
const OTHER: u32 = 16_401;

type Tuple = Vec<Option<Vec<u8>>>;

fn begin(commit_lsn: u64) -> Vec<u8> {
    [
        &b"B"[..],
        &commit_lsn.to_be_bytes(),
        &[0; 8],
        &7_u32.to_be_bytes(),
    ]
    .concat()
}

fn commit(end: u64) -> Vec<u8> {
    [&b"C\0"[..], &[0; 8], &end.to_be_bytes(), &[0; 8]].concat()
}

fn relation(oid: u32, types: &[u32]) -> Vec<u8> {
    let mut message = [&b"R"[..], &oid.to_be_bytes(), b"public\0t\0d"].concat();
    message.put_u16(types.len() as u16);
    for (index, &type_oid) in types.iter().enumerate() {
        message.extend(format!("\0c{index}\0").bytes());
        message.put_u32(type_oid);
        message.put_i32(-1);
    }
    message
}

fn insert(oid: u32, tuple: &Tuple) -> Vec<u8> {
    let mut message = [&b"I"[..], &oid.to_be_bytes(), b"N"].concat();
    message.put_u16(tuple.len() as u16);
    for value in tuple {
        message.put_u8(if value.is_some() { b't' } else { b'n' });
        if let Some(value) = value {
            message.put_u32(value.len() as u32);
            message.extend(value);
        }
    }
    message
}

/// One transaction. Each row has a shape of its own, and other tables' changes lie between.
fn transaction(tuples: &[Tuple]) -> Vec<Vec<u8>> {
    let mut messages = vec![begin(100)];
    for tuple in tuples {
        messages.push(relation(OUTBOX, &vec![25; tuple.len()]));
        messages.extend([
            relation(OTHER, &[]),
            insert(OTHER, tuple),
            b"U....".to_vec(),
        ]);
        messages.push(insert(OUTBOX, tuple));
    }
    messages.push(commit(148));
    messages
}

fn decode(messages: Vec<Vec<u8>>) -> Vec<Change> {
    let mut decoder = Decoder::new(OUTBOX);
    let changes = messages
        .into_iter()
        .map(|message| decoder.decode(message.into()));
    changes.filter_map(Result::unwrap).collect()
}

fn tuples() -> impl Strategy<Value = Vec<Tuple>> {
    vec(
        vec(proptest::option::of(vec(any::<u8>(), 0..20)), 0..6),
        1..6,
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_outboxs_inserts_come_out_whole_and_counted(tuples in tuples()) {
        let mut changes = decode(transaction(&tuples));
        prop_assert_eq!(changes.pop(), Some(Change::Commit { end: Lsn(148) }));
        prop_assert_eq!(changes.len(), 2 * tuples.len());
        for ((pair, tuple), place) in changes.chunks(2).zip(tuples).zip(1..) {
            let [Change::Relation, Change::Insert(row)] = pair else { panic!("{pair:?}") };
            prop_assert_eq!(row.commit.unwrap().position, Position { lsn: Lsn(100), place });
            prop_assert_eq!(&row.values, &Vec::from_iter(tuple.into_iter().map(|v| v.map(Bytes::from))));
        }
    }

    #[test]
    fn damage_never_panics_or_gives_a_misshapen_row(
        tuples in tuples(),
        damage in vec(any::<(prop::sample::Index, prop::sample::Index, Option<u8>)>(), 1..8),
    ) {
        let mut messages = transaction(&tuples);
        for (which, at, byte) in damage {
            let message = which.get_mut(&mut messages);
            match byte {
                Some(byte) if !message.is_empty() => *at.get_mut(message) = byte,
                _ => message.truncate(at.index(message.len() + 1)),
            }
        }
        let mut decoder = Decoder::new(OUTBOX);
        for message in messages {
            if let Ok(Some(Change::Insert(row))) = decoder.decode(message.into()) {
                prop_assert_eq!(row.values.len(), row.shape.len());
            }
        }
    }
}

#[test]
fn a_domain_over_bytea_counts_as_bytea() {
    let domain = [&b"Y"[..], &90_000_u32.to_be_bytes(), b"\0bytea\0"].concat();
    let row = insert(OUTBOX, &vec![None]);
    let changes = decode(vec![begin(1), domain, relation(OUTBOX, &[90_000]), row]);
    assert!(
        matches!(&changes[..], [Change::Relation, Change::Insert(row)] if row.shape[0].type_oid == Column::BYTEA)
    );
}
