//! A trial start: everything that `run` does before its first write.

use outbox_checkpoint::{Found, Store};
use outbox_fault::Result;
use outbox_pipeline::Activity;
use outbox_pipeline::live::Servers;
use outbox_pipeline::rules::{Consent, Memory};

use crate::Subject;
use crate::report::Notes;
use crate::server::is_crowded_out;

/// What the trial showed, for the checks that follow.
#[derive(Default)]
pub(crate) struct Start {
    /// The source's connection was opened.
    pub connected: bool,
    /// The ledger has a position in the WAL, so the publication and the slot have existed.
    pub has_position: bool,
    pub reads_table: bool,
}

pub(crate) async fn check(
    subject: &Subject<'_>,
    start: &mut Start,
    notes: &mut Notes,
) -> Result<String> {
    let Subject {
        config,
        client,
        opened,
        outbox,
        ..
    } = subject;
    let servers = match Servers::connect(config).await {
        Err(fault) if is_crowded_out(config, client, outbox, &fault).await? => {
            return Ok("left to the running relay, as no walsender is free".into());
        }
        other => other?,
    };
    start.connected = true;
    let entry = opened.progress(client).await?.entry;
    let checkpoint = servers.bucket.load().await?;
    start.has_position = match (&entry, &checkpoint) {
        (None, Found::Old(old)) => old.has_position(),
        _ => entry.as_ref().is_some_and(|entry| entry.position.is_some()),
    };
    if entry.is_some() {
        check_incidents(subject, notes).await?;
    }
    let (memory, activity) = (Memory::default(), Activity::default());
    let session = servers.session(&memory, &activity);
    let Some(plan) = session.plan_from_outside(Consent::None).await? else {
        return Ok("a running relay keeps it up to date".into());
    };
    start.reads_table = plan.entry.table_read.is_some() && outbox.has_rows(client).await?;
    if let Some(cause) = plan.gap {
        notes.warn(
            "gap",
            format!("there is a gap: {cause}"),
            "The relay closes it from the table by itself: start `outbox-relay run`, and delete no \
             row until it has.",
        );
    }
    Ok(match (plan.entry.is_established, start.reads_table) {
        (true, _) => "a relay can go on from it",
        (false, true) => "none yet; the first run begins with the rows that are in the table",
        (false, false) => "none yet; the first run writes it",
    }
    .into())
}

async fn check_incidents(subject: &Subject<'_>, notes: &mut Notes) -> Result<()> {
    for number in subject.opened.ledger.open_incidents(subject.client).await? {
        notes.fault(
            "incident",
            format!("incident {number} left orphans in the stream, or lost events"),
            format!(
                "Read it with `outbox-relay incidents show {number}`, and when it is dealt with run \
                 `outbox-relay incidents ack {number}`."
            ),
        );
    }
    Ok(())
}
