//! The relay's publication, and what other publications do to the table.

use outbox_fault::{Fault, Result};
use outbox_pipeline::SourceKind;
use outbox_table::catalog::publishers;
use outbox_table::{AfterPublish, Slot, SlotState};

use crate::checkpoint::Start;
use crate::report::Notes;
use crate::{Severity, Subject};

pub(crate) async fn check(
    subject: &Subject<'_>,
    start: &Start,
    notes: &mut Notes,
) -> Result<String> {
    let Subject { config, client, .. } = subject;
    check_replica_identity(subject, notes).await?;
    if config.source == SourceKind::Poll {
        return Ok("none is needed for polling".into());
    }
    let (publication, name) = (subject.publication(), &config.publication);
    if start.has_position || publication.is_signed(client).await?.is_some() {
        publication.check(client).await?;
        return Ok(format!("{name} covers the table"));
    }
    check_creation(subject, notes).await?;
    let slot = Slot::find(client, &config.slot).await?;
    match slot.map(|slot| slot.state()) {
        Some(Ok(SlotState::At(_))) => Err(Fault::SlotWithoutPublication {
            slot: config.slot.clone(),
            publication: name.clone(),
        }),
        _ => Ok(format!(
            "{name} does not exist yet; the first run creates it"
        )),
    }
}

/// What a first run would find out by trying.
async fn check_creation(subject: &Subject<'_>, notes: &mut Notes) -> Result<()> {
    let (may_create, unlogged) =
        publishers::creation_obstacles(subject.client, subject.outbox).await?;
    if !may_create {
        let fault = Fault::MayNot {
            action: "create the publication, which the table's owner can".into(),
            grant: subject
                .outbox
                .table
                .create_publication_sql(&subject.config.publication),
        };
        notes.relay_says(Severity::Fault, &fault);
    }
    for unlogged in unlogged {
        notes.fault(
            "publication",
            format!("{unlogged} is unlogged, so its rows never reach the WAL"),
            format!("Run `ALTER TABLE {unlogged} SET LOGGED;`"),
        );
    }
    Ok(())
}

/// Postgres refuses an update or a delete that some publication takes, unless the row can be identified.
async fn check_replica_identity(subject: &Subject<'_>, notes: &mut Notes) -> Result<()> {
    let (marks, deletes) = subject
        .resolved
        .as_ref()
        .map_or((false, false), |resolved| {
            (
                resolved.after_publish == AfterPublish::Mark,
                resolved.deletes_rows(),
            )
        });
    for found in publishers::without_replica_identity(subject.client, subject.outbox).await? {
        let (table, publications) = (&found.table, &found.publications);
        notes.add(
            Severity::fault_if(marks && found.refuses_updates || deletes && found.refuses_deletes),
            "replica_identity",
            format!(
                "publication {publications} takes updates or deletes of {table}, which has no replica \
                 identity, so Postgres refuses them"
            ),
            format!("Give it a primary key, or run `ALTER TABLE {table} REPLICA IDENTITY FULL;`"),
        );
    }
    Ok(())
}
