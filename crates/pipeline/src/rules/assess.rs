//! Holds the record against both servers, and decides where delivery resumes. It changes nothing.

use outbox_checkpoint::{Anchor, Record, Store, TimeRange};
use outbox_event::Position;
use outbox_fault::{Fault, Gap, GapCause, Obstacle, Result};
use outbox_publisher::{Occupant, Stream};
use outbox_table::{AfterPublish, SlotState};

use super::removals::{carry_sweeps_back, has_removals};
use super::{Database, Facts, Session};
use crate::SourceKind;

/// What the user has agreed to, through `recover`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Consent {
    /// Only what is provably safe.
    None,
    /// Publish what the table has and the stream lacks.
    Republish,
    /// Leave the gap open, and go on with new events.
    Skip,
}

#[derive(Debug, Clone)]
pub struct Assessment {
    /// To be saved before anything is created or published.
    pub record: Record,
    /// The gap that the record sets out to close.
    pub gap: Option<GapCause>,
    /// A poller is to pass over the rows that are waiting, which takes marking them.
    pub mark_waiting_rows: bool,
    pub facts: Facts,
}

impl<D: Database, S: Stream, C: Store> Session<'_, D, S, C> {
    pub async fn assess(&self, consent: Consent) -> Result<Assessment> {
        let loaded = match self.store.load().await {
            Err(Fault::UnreadableRecord(_)) if consent != Consent::None => None,
            other => other?,
        };
        let facts = self.database.facts().await?;
        let last_sequence = self
            .stream
            .state()
            .await?
            .map_or(0, |state| state.last_sequence);
        let mut assessment = match loaded {
            None => self.first_run(facts, last_sequence, None, consent).await?,
            Some(record) => match self.stranger(&record, &facts) {
                None => self.resume(record, facts, consent).await?,
                Some(owner) if consent == Consent::None => return Err(Fault::Stranger(owner)),
                Some(_) => {
                    self.first_run(facts, last_sequence, Some(record), consent)
                        .await?
                }
            },
        };
        let Assessment { record, facts, .. } = &mut assessment;
        if record.head().read_back_after > last_sequence {
            // The stream went back, and a round may have landed at sequences that were thought read.
            record.read_back_from(record.head().sequence);
        }
        record.read_back_from(last_sequence);
        record.timeline = facts.system.timeline;
        record.table_oid = facts.table_oid;
        record.polling = self.terms.source == SourceKind::Poll;
        record.marks_incomplete |= self.terms.after_publish == AfterPublish::Keep;
        record.rows_vanish |= self.terms.takes_messages;
        record.saved_at = facts.observed.now_micros.max(record.saved_at + 1);
        Ok(assessment)
    }

    fn stranger(&self, record: &Record, facts: &Facts) -> Option<String> {
        if record.system_id != facts.system.id {
            Some(format!(
                "another Postgres cluster, with system id {}",
                record.system_id
            ))
        } else if record.stream != self.terms.stream {
            Some(format!(
                "a relay that published to stream {}",
                record.stream
            ))
        } else {
            None
        }
    }

    async fn resume(
        &self,
        mut record: Record,
        facts: Facts,
        consent: Consent,
    ) -> Result<Assessment> {
        if record.position.is_some() && self.terms.source == SourceKind::Wal {
            self.database.ensure_publication(false).await?;
        }
        let mut rung = self.newest_borne_out(&record).await?;
        let lost_writes = (rung > 0).then_some(GapCause::StreamLostWrites);
        let source_gap = self.source_gap(&record, &facts).await?;
        if source_gap == Some(GapCause::Forked) {
            // The marks went back with the database, so the stream holds rows that look unpublished.
            let newest_mark = self.database.newest_mark().await?;
            let intact = record
                .anchors
                .iter()
                .position(|anchor| Some(anchor.time) <= newest_mark);
            rung = rung.max(intact.unwrap_or(record.anchors.len() - 1));
        }
        let mut causes = [source_gap, lost_writes].into_iter().flatten();
        let obstructed = causes.find_map(|cause| {
            let obstacle = self.obstacle(cause, &record, rung, &facts)?;
            Some(Gap { cause, obstacle })
        });
        let obstructed = obstructed.or_else(|| {
            let removed = has_lost_rows(&record, rung, &facts);
            record.unasked_gap().filter(|_| removed).map(rows_deleted)
        });
        if let (Some(gap), Consent::None) = (obstructed, consent) {
            return Err(Fault::Gap(gap));
        }
        if rung > 0 {
            if obstructed.is_none() {
                carry_sweeps_back(&mut record, rung, &facts.observed);
            }
            record.anchors.drain(..rung);
            record.owed_marks.clear();
        }
        let keep_slot = obstructed.is_some()
            && match source_gap {
                Some(GapCause::CoverageBroken) => {
                    let only_copy = record.rows_vanish || has_removals(&record, 0, &facts.observed);
                    facts.observed.has_objects_of(&record.coverage)
                        && (only_copy || consent == Consent::Skip)
                }
                other => other == Some(GapCause::Forked),
            };
        if let Some(cause) = source_gap {
            self.restart_source(&mut record, cause, keep_slot, &facts);
        }
        let gap = lost_writes.or(source_gap.filter(|&cause| cause != GapCause::SourceChanged));
        let skip = obstructed.is_some() && consent == Consent::Skip;
        if skip {
            record.table_read = None;
            record.marks_incomplete = true;
            record.head_mut().time = facts.observed.now_micros.max(record.mark_floor());
        } else if gap.or(source_gap).is_some() || self.has_unrecorded_marks(&record).await? {
            let newest_mark = self.database.newest_mark().await?;
            reread_marked_since_head(&mut record, newest_mark, &facts);
        }
        if obstructed.is_some() && !skip {
            // Only the stream can say what it holds. Once this read is done, the marks say so too.
            record.read_back_from(0);
            record.marks_incomplete = false;
        }
        let unasked = gap.or(record.unasked_gap());
        record.set_unasked_gap(unasked.filter(|_| obstructed.is_none()));
        Ok(Assessment {
            mark_waiting_rows: skip && self.terms.source == SourceKind::Poll,
            gap: gap.or(obstructed.map(|gap| gap.cause)),
            record,
            facts,
        })
    }

    async fn newest_borne_out(&self, record: &Record) -> Result<usize> {
        for (rung, anchor) in record.anchors.iter().enumerate() {
            if bears_out(self.stream, anchor).await? {
                return Ok(rung);
            }
        }
        Ok(record.anchors.len() - 1)
    }

    /// Why the source cannot simply go on from the record.
    async fn source_gap(&self, record: &Record, facts: &Facts) -> Result<Option<GapCause>> {
        let polling = self.terms.source == SourceKind::Poll;
        let position = record.position.map(Position::from);
        if record.diverged || self.has_forked(record, facts).await? {
            return Ok(Some(GapCause::Forked));
        }
        if record.polling != polling {
            return Ok(Some(GapCause::SourceChanged));
        }
        Ok(match (position, facts.slot) {
            (None, _) => None,
            (_, SlotState::Missing) => Some(GapCause::SlotMissing),
            (_, SlotState::Invalidated) => Some(GapCause::SlotInvalidated),
            _ if record.coverage != facts.observed.coverage => Some(GapCause::CoverageBroken),
            (Some(position), SlotState::At(slot)) if slot > position.lsn => {
                Some(GapCause::SlotAhead)
            }
            _ => None,
        })
    }

    async fn has_forked(&self, record: &Record, facts: &Facts) -> Result<bool> {
        let system = &facts.system;
        let same_timeline = system.timeline == record.timeline;
        if let (Some(position), SourceKind::Wal) = (record.position, self.terms.source) {
            let mut ancestors = system.ancestors.iter();
            let fork = ancestors.find(|(timeline, _)| *timeline == record.timeline);
            let shared_until = fork
                .map(|(_, lsn)| *lsn)
                .or(same_timeline.then_some(system.wal_end));
            return Ok(shared_until.is_none_or(|end| end.0 < position.lsn));
        }
        if record.head().sequence == 0 || same_timeline && !self.may_be_restored(record, facts) {
            return Ok(false);
        }
        // With no position to compare, the last marks are the witness.
        let rounding = facts.mark_resolution_micros.unwrap_or(1) - 1;
        let newest_mark = self.database.newest_mark().await?;
        Ok(newest_mark.map_or(!same_timeline, |mark| mark < record.head().time - rounding))
    }

    /// A restore keeps the timeline. It shows by the loss of the last mark, where nothing else explains that.
    fn may_be_restored(&self, record: &Record, facts: &Facts) -> bool {
        let (head, deleted_rows) = (record.head(), facts.observed.deleted_rows);
        let was_marked = !(head.provisional || record.marks_incomplete || record.rows_vanish);
        self.terms.source == SourceKind::Poll
            && self.terms.after_publish == AfterPublish::Mark
            && was_marked
            // A restore restarts the server, so a mere retry is spared the scan.
            && self.memory.postgres_started.get() != Some(facts.started)
            && (deleted_rows == 0 || deleted_rows < head.deleted_rows)
    }

    /// Why the table cannot be trusted to close a gap that begins at the anchor on `rung`.
    fn obstacle(
        &self,
        cause: GapCause,
        record: &Record,
        rung: usize,
        facts: &Facts,
    ) -> Option<Obstacle> {
        if cause == GapCause::Forked && facts.integer_ids {
            return Some(Obstacle::IntegerIds {
                highest: record.highest_id,
            });
        }
        let deleting = self.terms.after_publish == AfterPublish::Delete;
        if record.marks_incomplete || !deleting && facts.mark_resolution_micros.is_none() {
            return Some(Obstacle::NoMarks);
        }
        // A slot that is ahead may also mean that NATS went back, record and all.
        let needs_marked_rows = matches!(cause, GapCause::StreamLostWrites | GapCause::SlotAhead);
        let deleted = cause != GapCause::SourceChanged
            && (deleting
                || has_lost_rows(record, rung, facts)
                || needs_marked_rows && self.may_have_swept_past(record, rung, facts));
        (deleted || record.rows_vanish).then_some(Obstacle::RowsDeleted)
    }

    /// Whether `--retain`, as it is set or as it once was, reaches rows marked after the anchor on `rung`.
    fn may_have_swept_past(&self, record: &Record, rung: usize, facts: &Facts) -> bool {
        let (retain, now) = (self.terms.retain, facts.observed.now_micros);
        let due_before = retain.map(|age| now - age.as_micros() as i64);
        let rounding = facts.mark_resolution_micros.unwrap_or(1) - 1;
        Some(record.anchors[rung].time - rounding) < record.swept_before.max(due_before)
    }

    fn restart_source(&self, record: &mut Record, cause: GapCause, keep_slot: bool, facts: &Facts) {
        // Behind a hole, what a slot holds would come out of order. It is kept only where it may have
        // events that the table has not.
        let usable =
            matches!(facts.slot, SlotState::At(_)) && (keep_slot || cause == GapCause::SlotAhead);
        record.replace_slot = self.terms.source == SourceKind::Wal && !usable;
        record.position = None;
        record.last_event = None;
        record.diverged = false;
    }

    /// A row that was read from the table and marked after the last record is not selected again. Yet the
    /// stream may have lost it.
    async fn has_unrecorded_marks(&self, record: &Record) -> Result<bool> {
        if record.table_read.is_some() || !record.polling {
            return Ok(record.table_read.is_some());
        }
        if self.memory.marks_recorded.get() && self.memory.saved_at() == Some(record.saved_at) {
            return Ok(false);
        }
        Ok(self.database.newest_mark().await? > Some(record.head().time))
    }
}

fn has_lost_rows(record: &Record, rung: usize, facts: &Facts) -> bool {
    record.table_oid != facts.table_oid || has_removals(record, rung, &facts.observed)
}

pub(super) fn rows_deleted(cause: GapCause) -> Gap {
    let obstacle = Obstacle::RowsDeleted;
    Gap { cause, obstacle }
}

pub(super) async fn bears_out(stream: &impl Stream, anchor: &Anchor) -> Result<bool> {
    if anchor.sequence == 0 {
        return Ok(true);
    }
    Ok(match stream.occupant(anchor.sequence).await? {
        Occupant::Ours(id) => id.0 == *anchor.message_id,
        Occupant::Removed => true,
        Occupant::Foreign(_) | Occupant::Unwritten => false,
    })
}

/// The range of marks from `after` up to now, or to the newest that the record knows of.
pub(super) fn marked_since(after: i64, record: &Record, facts: &Facts) -> TimeRange {
    marked_between(after, record.mark_floor(), facts)
}

/// The range ends where the column's rounding tips over, so that no later mark can fall into it.
fn marked_between(after: i64, newest: i64, facts: &Facts) -> TimeRange {
    let resolution = facts.mark_resolution_micros.unwrap_or(1);
    let newest = newest.max(facts.observed.now_micros);
    TimeRange {
        after: after.saturating_sub(resolution - 1),
        through: (newest + resolution / 2) / resolution * resolution + (resolution - 1) / 2,
    }
}

fn reread_marked_since_head(record: &mut Record, newest_mark: Option<i64>, facts: &Facts) {
    let since = record.head().time;
    // Marks can be ahead of the clock, and the anchors that said so may be gone.
    let newest = record.mark_floor().max(newest_mark.unwrap_or(i64::MIN));
    record.read_marked(marked_between(since, newest, facts));
    // A column that rounds its times selects some earlier rows too, and the read-back must find those.
    let earliest = since - 2 * (facts.mark_resolution_micros.unwrap_or(1) - 1);
    let covering = record.anchors.iter().find(|anchor| anchor.time <= earliest);
    let read_back_after = covering
        .or(record.anchors.last())
        .map_or(0, |anchor| anchor.read_back_after);
    record.read_back_from(read_back_after);
}
