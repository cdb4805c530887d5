//! Gathers what both servers hold. It changes nothing.

use std::time::Duration;

use outbox_checkpoint::format1::{Import, Importer};
use outbox_checkpoint::{Definition, Entry, Found, Store};
use outbox_fault::{Fault, Result};
use outbox_publisher::{LastMessage, Stream, StreamState};
use outbox_table::{Census, SlotState};
use tokio::time::{Instant, sleep};

use super::blocks::misplaced;
use super::loss::{Loss, Unsent};
use super::orphans::{SlotContents, Unlisted};
use super::{Consent, Plan, plan_start};
use crate::rules::{Database, Facts, Session, Writers};

/// A relay that delivers renews its checkpoint every second.
const WATCH_FOR_RENEWAL: Duration = Duration::from_millis(2500);
const WATCH_INTERVAL: Duration = Duration::from_millis(250);
/// A checkpoint this old is not being renewed, even if the two servers' clocks differ somewhat.
const STALE_AFTER_MICROS: i64 = 60_000_000;

#[derive(Debug, Clone, Default)]
pub struct Evidence {
    pub facts: Facts,
    pub recorded: Option<Definition>,
    /// The ledger's newest entry.
    pub saved: Option<Entry>,
    /// A checkpoint in format 1, which takes that entry's place.
    pub import: Option<Import>,

    pub checkpoint: Found,
    /// The token of the ledger's entry that has the checkpoint's number.
    pub token_in_ledger: Option<u64>,
    /// The checkpoint was seen to change, although it is not for this server.
    pub is_renewed_elsewhere: bool,

    pub stream: Option<StreamState>,
    /// The entry's last message as it is to be remembered, unless there is a loss.
    pub last_message: Option<LastMessage>,
    pub loss: Option<Loss>,
    pub unsent: Unsent,
    pub unlisted: Unlisted,

    /// The ids in the guard whose rows are gone. Looked for only where the plan may depend on it.
    pub missing_from_guard: Vec<String>,
    pub is_empty: bool,
    /// Only for `recover`, and for ids that can repeat.
    pub slot_contents: SlotContents,
    /// Only on a first run.
    pub census: Census,
}

impl Evidence {
    pub fn entry(&self) -> Option<&Entry> {
        let imported = self.import.as_ref().map(|import| &import.entry);
        imported.or(self.saved.as_ref())
    }

    pub fn last_sequence(&self) -> u64 {
        self.stream.map_or(0, |stream| stream.last_sequence)
    }

    /// The stream may have dropped messages that came after the entry's.
    pub fn lacks_some_after(&self, entry: &Entry) -> bool {
        (self.stream).is_none_or(|stream| stream.may_lack_some_after(entry.last_sequence()))
    }

    /// The checkpoint names an entry that the ledger has had.
    pub fn knows_checkpoint(&self) -> bool {
        let replaced = self.saved.as_ref().and_then(|entry| entry.replaced_token);
        let token = self
            .checkpoint
            .current()
            .map(|checkpoint| checkpoint.entry_token);
        token.is_some() && (token == self.token_in_ledger || token == replaced)
    }

    /// The checkpoint names an entry that this database has lost, or never had.
    pub fn went_back(&self) -> bool {
        let newest = self.saved.as_ref().map_or(0, |entry| entry.number);
        self.checkpoint.current().is_some_and(|checkpoint| {
            !self.knows_checkpoint()
                && (checkpoint.entry_number > newest || self.token_in_ledger.is_some())
        })
    }

    /// Transactions may be gone whose events were published.
    pub fn may_have_gone_back(&self, entry: &Entry) -> bool {
        self.went_back() || entry.server != self.facts.server || self.is_other_table(entry)
    }

    pub fn is_other_table(&self, entry: &Entry) -> bool {
        let facts = &self.facts;
        (entry.server.system_id, entry.table_oid)
            != (facts.server.system_id, facts.definition.table_oid)
    }

    /// The slot is there, and so are the table and the publication that the entry's position is about.
    pub fn can_read_slot(&self, entry: &Entry) -> bool {
        matches!(self.facts.slot, SlotState::At(_))
            && entry.position.is_some()
            && !self.is_other_table(entry)
            && self.facts.observed.has_objects_of(&entry.coverage)
    }

    /// Where the read-back starts, unless the plan needs more.
    pub fn read_back_after(&self, entry: &Entry) -> u64 {
        let last_sequence = self.last_sequence();
        let checkpoint = self
            .checkpoint
            .current()
            .filter(|checkpoint| checkpoint.names(entry));
        let hint = checkpoint.map(|checkpoint| checkpoint.read_back_after);
        match self.loss {
            Some(loss) => loss.read_back_after.min(last_sequence),
            // Otherwise the stream went back, and a round may have landed at sequences that were thought read.
            None => (hint.into_iter().chain([entry.read_back_after]))
                .find(|&after| after <= last_sequence)
                .unwrap_or(entry.last_sequence()),
        }
    }
}

impl<D: Database, S: Stream, C: Store> Session<'_, D, S, C> {
    /// The plan, for a process that does not hold the lock. `None` if a relay is delivering from this server.
    pub async fn plan_from_outside(&self, consent: Consent) -> Result<Option<Plan>> {
        let before = self.store.load().await?;
        let evidence = self.gather(consent).await;
        // A blocked relay leaves the checkpoint alone. One that delivers moves its slot past the entry that was
        // just read, which looks like a gap.
        let after = self.store.load().await?;
        let server = self.database.facts().await?.server;
        if after != before && after.current().is_none_or(|now| now.server() == server) {
            return Ok(None);
        }
        plan_start(&evidence?, self.config, consent).map(Some)
    }

    pub(in crate::rules) async fn gather(&self, consent: Consent) -> Result<Evidence> {
        let mut evidence = self.gather_records(consent).await?;
        // A copy must leave no trace in the original's NATS, not even a consumer.
        if consent == Consent::None && misplaced(&evidence).is_some() {
            return Ok(evidence);
        }
        let Some(entry) = evidence.entry().cloned() else {
            evidence.census = self.database.census().await?;
            return Ok(evidence);
        };
        if entry.position.is_some() && !self.config.polls() {
            self.database.ensure_publication(false).await?;
        }
        self.look_for_loss(&entry, &mut evidence).await?;
        // A loss past the ledger blocks whatever is found, and looking would read the whole stream.
        let is_worth_a_look = consent != Consent::None || !evidence.is_past_the_ledger();
        if let Some(resend) = evidence.resend(&entry).filter(|_| is_worth_a_look) {
            self.find_unsent(&entry, resend, &mut evidence).await?;
        }
        if evidence.may_have_gone_back(&entry) {
            evidence.unlisted = self.compare_unlisted(&entry, &evidence).await?;
        }
        if consent != Consent::None || evidence.gap(&entry, self.config).is_some() {
            self.database.await_writers(Writers::Committing).await?;
            evidence.missing_from_guard = self.missing_from_guard(&entry).await?;
            evidence.is_empty = !self.database.has_rows().await?;
        }
        if consent != Consent::None
            && !evidence.facts.has_uuid_column
            && evidence.can_read_slot(&entry)
            && plan_start(&evidence, self.config, Consent::None).is_err()
        {
            evidence.slot_contents = self.compare_slot(&entry).await?;
        }
        Ok(evidence)
    }

    pub(in crate::rules) async fn missing_from_guard(&self, entry: &Entry) -> Result<Vec<String>> {
        Ok(entry.rows_gone(&entry.guard, &self.database.find_rows(&entry.guard).await?))
    }

    /// The checkpoint and the slot are read before the ledger, since a save writes them after it.
    async fn gather_records(&self, consent: Consent) -> Result<Evidence> {
        let (checkpoint, facts) = (self.store.load().await?, self.database.facts().await?);
        let (recorded, saved) = self.database.load().await?.unzip();
        let mut evidence = Evidence {
            stream: self.stream.state().await?,
            facts,
            recorded,
            saved,
            checkpoint,
            ..Evidence::default()
        };
        let (facts, saved) = (&evidence.facts, evidence.saved.as_ref());
        let may_be_renewed = match &evidence.checkpoint {
            Found::Current(checkpoint) => {
                if saved.is_some() {
                    evidence.token_in_ledger = self.database.token(checkpoint.entry_number).await?;
                }
                let is_settled = consent == Consent::None && misplaced(&evidence).is_some();
                checkpoint.server() != facts.server
                    && !is_settled
                    && self.memory.checkpoint.borrow().as_ref() != Some(checkpoint)
                    && facts.observed.now_micros - checkpoint.renewed_at < STALE_AFTER_MICROS
            }
            Found::Old(old) => {
                let is_ours = (old.system_id(), old.stream())
                    == (facts.server.system_id, &facts.definition.stream);
                if is_ours && saved.is_none_or(|entry| old.is_newer_than(entry)) {
                    evidence.import = Some(old.import(Importer {
                        server: facts.server,
                        timeline: facts.timeline,
                        slot: facts.slot,
                        may_mark: !self.config.keeps_rows(),
                    }));
                }
                true
            }
            Found::Nothing | Found::Unreadable(_) => false,
        };
        if may_be_renewed && let Some(changed) = self.await_change(&evidence.checkpoint).await? {
            // One write may be the last of a relay that has stopped.
            self.await_change(&changed).await?.ok_or(Fault::Replaced)?;
            evidence.is_renewed_elsewhere = true;
        }
        Ok(evidence)
    }

    async fn await_change(&self, checkpoint: &Found) -> Result<Option<Found>> {
        let end = Instant::now() + WATCH_FOR_RENEWAL;
        while Instant::now() < end {
            sleep(WATCH_INTERVAL).await;
            let now = self.store.load().await?;
            if now != *checkpoint {
                return Ok(Some(now));
            }
        }
        Ok(None)
    }
}
