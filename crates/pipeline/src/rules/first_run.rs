//! Where delivery begins when there is no record, or one that belongs to a predecessor.

use outbox_checkpoint::{Anchor, FORMAT_VERSION, Record, Store, TableRead};
use outbox_fault::{Fault, Result};
use outbox_publisher::Stream;
use outbox_table::{Census, SlotState};

use super::assess::marked_since;
use super::removals::note_removals;
use super::{Assessment, Consent, Database, Facts, Session};
use crate::{Existing, SourceKind};

impl<D: Database, S: Stream, C: Store> Session<'_, D, S, C> {
    pub(super) async fn first_run(
        &self,
        facts: Facts,
        last_sequence: u64,
        predecessor: Option<Record>,
        consent: Consent,
    ) -> Result<Assessment> {
        let has_rows = self.database.has_rows().await?;
        let newest_mark = self.database.newest_mark().await?;
        let sign = self.sign_of_earlier_run(&facts, newest_mark);
        let existing = match (consent, self.terms.existing) {
            (Consent::Skip, _) => Existing::None,
            (_, Some(chosen)) => chosen,
            (Consent::None, None) => self.evident_choice(&facts, has_rows, sign).await?,
            // A successor on the same stream need not send again what its marks vouch for.
            (Consent::Republish, None) => match &predecessor {
                Some(old) if old.stream == self.terms.stream && newest_mark.is_some() => {
                    Existing::Unmarked
                }
                _ => Existing::All,
            },
        };
        if existing == Existing::Unmarked && facts.mark_resolution_micros.is_none() {
            return Err(Fault::MissingColumn {
                problem: "--existing unmarked needs a published_at column, and the table has none"
                    .into(),
                flag: "--published-at-column".into(),
            });
        }
        let maybe_sent = sign.is_some() || predecessor.is_some() || consent != Consent::None;
        let mut origin = Anchor {
            time: facts
                .observed
                .now_micros
                .max(newest_mark.unwrap_or(i64::MIN)),
            read_back_after: if maybe_sent { 0 } else { last_sequence },
            ..Anchor::default()
        };
        note_removals(&mut origin, &facts.observed, 0);
        let polling = self.terms.source == SourceKind::Poll;
        let passes_over_rows = existing == Existing::None && has_rows;
        let mut record = Record {
            format_version: FORMAT_VERSION,
            saved_at: predecessor.map_or(0, |old| old.saved_at),
            system_id: facts.system.id,
            stream: self.terms.stream.clone(),
            replace_slot: facts.slot == SlotState::Invalidated,
            anchors: vec![origin],
            table_read: (existing != Existing::None).then(TableRead::default),
            marks_incomplete: passes_over_rows && !polling,
            ..Record::default()
        };
        if existing == Existing::All && newest_mark.is_some() {
            record.read_marked(marked_since(i64::MIN, &record, &facts));
        }
        Ok(Assessment {
            record,
            gap: None,
            mark_waiting_rows: passes_over_rows && polling,
            facts,
        })
    }

    fn sign_of_earlier_run(&self, facts: &Facts, newest_mark: Option<i64>) -> Option<&'static str> {
        if self.memory.saved_at().is_some() {
            Some("this relay had written one")
        } else if facts.signed {
            Some("a relay of this name created the publication")
        } else {
            newest_mark.map(|_| "rows are marked as published")
        }
    }

    /// The rows to publish, where the table and the slot leave no doubt.
    async fn evident_choice(
        &self,
        facts: &Facts,
        has_rows: bool,
        sign: Option<&'static str>,
    ) -> Result<Existing> {
        if let Some(sign) = sign {
            let Census { rows, unmarked } = self.database.census().await?;
            return Err(Fault::EarlierRun {
                sign,
                rows,
                unmarked,
            });
        }
        let has_marks = facts.mark_resolution_micros.is_some();
        match facts.slot {
            SlotState::At(_) if !has_marks => Ok(Existing::None),
            // Rows may come between this look and the slot's creation, so even an empty table is read.
            _ if has_marks || !has_rows => Ok(Existing::All),
            _ => Err(Fault::ExistingRows {
                rows: self.database.census().await?.rows,
            }),
        }
    }
}
