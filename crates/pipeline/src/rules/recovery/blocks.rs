//! What in the evidence keeps a relay from going on without the user's word.

use outbox_checkpoint::{Definition, Entry, Found};
use outbox_fault::words::IDS_SHOWN;
use outbox_fault::{Fault, GapCause, Obstacle};
use outbox_table::{AfterPublish, SlotState};

use super::Evidence;
use crate::rules::ResolvedConfig;

/// Why this database and this NATS may not belong together.
pub(super) fn misplaced(evidence: &Evidence) -> Option<Fault> {
    let (facts, entry) = (&evidence.facts, evidence.entry());
    let (ours, is_established) = (
        &facts.definition,
        entry.is_some_and(|entry| entry.is_established),
    );
    match &evidence.checkpoint {
        Found::Unreadable(reason) => return Some(Fault::UnreadableCheckpoint(reason.clone())),
        Found::Current(checkpoint) if entry.is_none() => {
            return Some(Fault::Stranger(
                match checkpoint.system_id == facts.server.system_id {
                    true => "a database that has a ledger, which this one lacks".into(),
                    false => other_cluster(checkpoint.system_id),
                },
            ));
        }
        Found::Old(old) if old.system_id() != facts.server.system_id => {
            return Some(Fault::Stranger(other_cluster(old.system_id())));
        }
        Found::Old(old) if old.stream() != ours.stream && entry.is_none() => {
            return Some(Fault::Stranger(other_stream(old.stream())));
        }
        _ if evidence.is_renewed_elsewhere => return Some(Fault::Copy(None)),
        Found::Current(checkpoint) if checkpoint.server() != facts.server => {
            // NATS may have gone back to before this server took over.
            let has_taken_over = evidence.knows_checkpoint() && entry?.server == facts.server;
            if !has_taken_over && !checkpoint.addresses.contains(&facts.address) {
                return Some(Fault::Copy(Some(checkpoint.addresses.join(" or "))));
            } else if !has_taken_over && entry?.seen_as_copy {
                return Some(Fault::Copy(None));
            }
        }
        _ => {}
    }
    let recorded = evidence.recorded.as_ref().unwrap_or(ours);
    if !is_established {
        None
    } else if recorded.stream != ours.stream {
        Some(Fault::Stranger(other_stream(&recorded.stream)))
    } else if (&recorded.name, &recorded.slot) != (&ours.name, &ours.slot) {
        let Definition { name, slot, .. } = recorded;
        Some(Fault::Stranger(format!(
            "a relay with the name {name} and the slot {slot}"
        )))
    } else if evidence.checkpoint == Found::Nothing {
        Some(Fault::CheckpointMissing)
    } else {
        evidence
            .stream
            .is_none()
            .then(|| Fault::StreamMissing(ours.stream.clone()))
    }
}

fn other_cluster(system_id: u64) -> String {
    format!("another Postgres cluster, with system id {system_id}")
}

fn other_stream(stream: &str) -> String {
    format!("a relay that published to stream {stream}")
}

impl Evidence {
    /// Why the source cannot simply go on from the entry.
    pub(super) fn new_gap(&self, entry: &Entry, config: &ResolvedConfig) -> Option<GapCause> {
        let is_ahead = |slot| entry.position.is_some_and(|position| slot > position.lsn);
        match self.facts.slot {
            _ if !entry.is_established => None,
            _ if self.is_other_table(entry) => Some(GapCause::TableReplaced),
            _ if entry.polling != config.polls() => Some(GapCause::SourceChanged),
            _ if entry.position.is_none() => None,
            SlotState::Missing => Some(GapCause::SlotMissing),
            SlotState::Invalidated => Some(GapCause::SlotInvalidated),
            _ if entry.coverage != self.facts.observed.coverage => Some(GapCause::CoverageBroken),
            SlotState::At(slot) => is_ahead(slot).then_some(GapCause::SlotAhead),
        }
    }

    /// That, or the gap that an earlier session has begun to close. A change of source loses nothing itself.
    pub(super) fn gap(&self, entry: &Entry, config: &ResolvedConfig) -> Option<GapCause> {
        let (new, open) = (
            self.new_gap(entry, config),
            entry.table_read.and_then(|read| read.guarded_gap),
        );
        new.filter(|&cause| cause != GapCause::SourceChanged)
            .or(open)
            .or(new)
    }

    /// Why the table cannot be trusted to close a gap.
    pub(super) fn gap_obstacle(
        &self,
        cause: GapCause,
        entry: &Entry,
        config: &ResolvedConfig,
    ) -> Option<Obstacle> {
        if config.keeps_rows() || entry.marks_incomplete || entry.rows_arrive_marked {
            Some(Obstacle::NoMarks)
        } else if entry.rows_vanish || config.takes_messages {
            Some(Obstacle::RowsDeleted)
        } else if cause == GapCause::SourceChanged {
            None
        } else if config.after_publish == AfterPublish::Delete
            || !self.missing_from_guard.is_empty()
        {
            Some(Obstacle::RowsDeleted)
        } else {
            entry.guard.is_empty().then_some(Obstacle::NoEventYet)
        }
    }

    /// Why what the stream lost cannot simply be sent again.
    pub(super) fn loss_obstacle(&self, entry: &Entry) -> Option<Obstacle> {
        let gone = &self.unsent.without_row;
        if self.is_past_the_ledger() {
            return Some(Obstacle::PastTheLedger);
        }
        (gone.count > 0 && !self.resend(entry)?.accepts_missing_rows).then(|| Obstacle::LostRows {
            count: gone.count,
            first_ids: gone.ids.iter().take(IDS_SHOWN).cloned().collect(),
        })
    }

    /// The highest integer id that either server knows to be published.
    pub(super) fn highest_id(&self) -> i64 {
        let checkpoint = self.checkpoint.current().filter(|_| self.went_back());
        let in_ledger = self.entry().map_or(0, |entry| entry.highest_id());
        (checkpoint.map_or(0, |checkpoint| checkpoint.highest_id))
            .max(self.unlisted.highest_id)
            .max(in_ledger)
    }

    pub(super) fn reused_ids(&self, entry: &Entry) -> Option<Fault> {
        // Ids were published that this database does not remember, and the stream cannot show them all.
        let highest = self.highest_id();
        let unseen = self.went_back()
            && highest > entry.highest_id()
            && (self.lacks_some_after(entry) || highest > self.unlisted.highest_id);
        let recorded = entry.reused_ids.as_ref().map(|block| block.id.clone());
        let found =
            (unseen || self.unlisted.ids_can_repeat).then(|| self.unlisted.reused_id.clone());
        recorded.or(found).map(Fault::ReusedIds)
    }

    /// Rows have gone that the relay did not delete itself.
    pub(super) fn was_purged(&self, config: &ResolvedConfig) -> bool {
        !self.missing_from_guard.is_empty() && config.after_publish != AfterPublish::Delete
    }
}
