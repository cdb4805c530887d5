//! Works out what ends a block that needs the user's word, and writes that word into the ledger.
//!
//! It publishes nothing: the blocked relay, or the next, carries the decision out.

use std::time::Duration;

use outbox_checkpoint::Incident;
use outbox_fault::{Fault, GapCause, Result};

use crate::live::Servers;
use crate::rules::{Consent, Ledger, Memory, Plan, RowCounts};
use crate::{Activity, Config};

const LOCK_PAUSE: Duration = Duration::from_millis(100);

pub enum Finding {
    /// Nothing needs a decision. A gap that is named here, the relay closes by itself.
    Nothing(Option<GapCause>),
    Blocked(Box<Recovery>),
}

/// A block, and what ending it would do.
pub struct Recovery {
    pub fault: Fault,
    pub rows: RowCounts,
    /// What would be recorded, with the orphans and the events that cannot be brought back.
    pub incident: Incident,
    /// What no reading of the table makes good.
    pub caveats: Vec<&'static str>,
    consent: Consent,
}

/// Changes nothing, and holds no connection afterwards, so the user may take their time.
pub async fn examine(config: &Config, consent: Consent) -> Result<Finding> {
    let (servers, memory, activity) = (
        Servers::connect(config).await?,
        Memory::default(),
        Activity::default(),
    );
    let session = servers.session(&memory, &activity);
    // The counts are those of republishing, also where they show what --skip leaves out.
    let plan = session
        .plan_from_outside(Consent::Republish)
        .await?
        .unwrap_or_default();
    let Some(fault) = plan.block.clone() else {
        return Ok(Finding::Nothing(plan.gap));
    };
    let (rows, may_repeat) = session.review(&plan).await?;
    if let Some(refusal) = may_repeat.filter(|_| consent == Consent::Republish) {
        return Err(refusal);
    }
    Ok(Finding::Blocked(Box::new(Recovery {
        caveats: caveats(&plan, servers.database.outbox.has_exact_order()),
        incident: plan.incident.unwrap_or_default(),
        fault,
        rows,
        consent,
    })))
}

impl Recovery {
    /// Looks again, and writes the decision if the block is still the one that was shown.
    pub async fn decide(&self, config: &Config) -> Result<()> {
        let (servers, memory, activity) = (
            Servers::connect(config).await?,
            Memory::default(),
            Activity::default(),
        );
        let (session, database) = (servers.session(&memory, &activity), &servers.database);
        let is_shown = |block: &Fault| block.problem().reason == self.fault.problem().reason;
        let plan = session.plan_from_outside(self.consent).await?;
        let plan = plan.filter(|plan| plan.block.as_ref().is_some_and(is_shown));
        let plan = plan.ok_or(Fault::Replaced)?;
        if let (_, Some(refusal)) = session.review(&plan).await? {
            return Err(refusal);
        }
        session.commit_to(&plan).await?;
        // What is committed before there is a slot would be skipped too.
        while self.consent == Consent::Skip && awaits_slot(&servers).await? {
            match database.try_lock().await? {
                true => drop(session.prepare().await?),
                false => tokio::time::sleep(LOCK_PAUSE).await,
            }
        }
        Ok(())
    }
}

async fn awaits_slot(servers: &Servers<'_>) -> Result<bool> {
    let loaded = servers.database.load().await?;
    Ok(loaded.is_some_and(|(_, entry)| !entry.polling && entry.position.is_none()))
}

fn caveats(plan: &Plan, has_exact_order: bool) -> Vec<&'static str> {
    let read = plan.entry.table_read;
    let candidates = [
        (
            plan.entry.is_repairing(),
            "An event whose row has been deleted cannot be brought back from the table.",
        ),
        (
            read.is_some() && !matches!(plan.block, Some(Fault::ExistingRows { .. })),
            "An event that the stream once held and has dropped may go out again, with the same id.",
        ),
        (
            read.is_some() && !has_exact_order,
            "The table has no seq column or integer id, so the order of its rows is a best guess.",
        ),
        (
            plan.went_back,
            "Events of transactions that the database lost stay in the stream.",
        ),
        (
            plan.creates_stream,
            "The stream is created anew, without the limits and consumers that it had.",
        ),
    ];
    let applying = candidates.into_iter().filter(|(applies, _)| *applies);
    applying.map(|(_, caveat)| caveat).collect()
}
