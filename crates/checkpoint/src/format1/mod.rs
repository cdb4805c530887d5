//! The checkpoint that relays wrote before there was a ledger. Nothing else knows its format.

#[rustfmt::skip]
mod generated;

use outbox_event::{Digest, Lsn, Position};
use outbox_fault::GapCause;
use outbox_publisher::LastMessage;
use outbox_table::{Mark, Server, SlotState};
use prost::Message;

use crate::checkpoint::MAX_NUMBER;
use crate::{Entry, ReusedIds, TableRead, UsedIds};
use generated::{Record, UnaskedGap};

/// How far a slot is taken to go back in a crash, at most.
const SLOT_LAG_MICROS: i64 = 3_600_000_000;

#[derive(Debug, Clone, PartialEq)]
pub struct OldCheckpoint(Record);

/// The database that it is imported into.
#[derive(Debug, Clone, Copy, Default)]
pub struct Importer {
    pub server: Server,
    /// `None` for a poller.
    pub timeline: Option<u32>,
    pub slot: SlotState,
    pub may_mark: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Import {
    pub entry: Entry,
    /// The rows that were marked between each two of these times were to be published again. They must lose
    /// their marks before the entry is saved.
    pub unmark: Vec<(i64, i64)>,
}

impl OldCheckpoint {
    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let record = Record::decode(bytes).ok()?;
        let is_sound = !record.anchors.is_empty()
            && record.saved_at.unsigned_abs() < MAX_NUMBER
            && (record.anchors.iter())
                .all(|anchor| anchor.sequence.max(anchor.read_back_after) < MAX_NUMBER);
        is_sound.then_some(Self(record))
    }

    pub fn system_id(&self) -> u64 {
        self.0.system_id
    }

    pub fn stream(&self) -> &str {
        &self.0.stream
    }

    /// Whether its relay had a slot.
    pub fn has_position(&self) -> bool {
        self.0.position.is_some()
    }

    pub fn first_run_at_micros(&self) -> i64 {
        self.0.anchors.last().map_or(0, |anchor| anchor.time)
    }

    /// Whether it is newer than what the ledger has. An old standby may have run since the import, or NATS
    /// may have gone back to before it.
    pub fn is_newer_than(&self, entry: &Entry) -> bool {
        Some(self.0.saved_at) > entry.imported
    }

    pub fn import(&self, into: Importer) -> Import {
        let (record, head) = (&self.0, &self.0.anchors[0]);
        // Otherwise the database may have been restored, and have other transactions at the same positions.
        let is_same_run = record.saved_at > into.server.started_at_micros
            && into
                .timeline
                .is_none_or(|timeline| timeline == record.timeline)
            && !record.diverged;
        let mut position = record.position.map(|at| Position {
            lsn: Lsn(at.lsn),
            place: at.place,
        });
        let mut read_back_after = head.read_back_after;
        if let SlotState::At(slot) = into.slot
            && !is_same_run
            && position > Some(Position::before(slot))
        {
            // The slot goes back with the database, so it can be trusted. The stream shows what it repeats.
            position = Some(Position::before(slot));
            let mut earlier = record.anchors.iter();
            let earlier = earlier.find(|anchor| anchor.time < record.saved_at - SLOT_LAG_MICROS);
            read_back_after = earlier
                .or(record.anchors.last())
                .map_or(0, |anchor| anchor.read_back_after);
        }
        let marked = record.table_read.iter().flat_map(|read| &read.marked);
        let marked = Vec::from_iter(marked.map(|range| (range.after, range.through)));
        let owed = record.owed_marks.iter().map(|mark| Mark {
            event_id: mark.event_id.clone(),
            xid: mark.xid,
        });
        let last_message = LastMessage {
            sequence: head.sequence,
            id: Digest(head.message_id.as_slice().try_into().unwrap_or_default()),
            server_run: None,
        };
        let entry = Entry {
            imported: Some(record.saved_at),
            is_established: record.polling
                || position.is_some()
                || head.sequence > 0
                || record.replace_slot,
            server: match is_same_run {
                true => into.server,
                false => Server {
                    system_id: record.system_id,
                    ..Server::default()
                },
            },
            table_oid: record.table_oid,
            polling: record.polling,
            position,
            coverage: record.coverage.clone(),
            last_message: (head.sequence > 0).then_some(last_message),
            read_back_after,
            table_read: record.table_read.as_ref().map(|read| TableRead {
                guarded_gap: gap_cause(read.unasked_gap()),
                with_marked_rows: !marked.is_empty() && !into.may_mark,
                may_repeat: true,
                ..TableRead::default()
            }),
            owed_marks: owed.collect(),
            marks_incomplete: record.marks_incomplete,
            rows_vanish: record.rows_vanish,
            deletes_rows: record.swept_before.is_some(),
            used_ids: UsedIds::up_to(record.highest_id),
            reused_ids: (record.diverged && record.highest_id > 0).then(ReusedIds::default),
            ..Entry::default()
        };
        Import {
            entry,
            unmark: if into.may_mark { marked } else { Vec::new() },
        }
    }
}

fn gap_cause(gap: UnaskedGap) -> Option<GapCause> {
    match gap {
        UnaskedGap::None => None,
        UnaskedGap::SlotMissing | UnaskedGap::Forked => Some(GapCause::SlotMissing),
        UnaskedGap::SlotInvalidated => Some(GapCause::SlotInvalidated),
        UnaskedGap::SlotAhead => Some(GapCause::SlotAhead),
        UnaskedGap::CoverageBroken => Some(GapCause::CoverageBroken),
        UnaskedGap::StreamLostWrites => Some(GapCause::StreamLostWrites),
    }
}
