//! The outbox table: the relay's rights on it, its indexes, and what its columns cannot promise.

use outbox_fault::words::counted;
use outbox_fault::{Fault, Result};
use outbox_pipeline::SourceKind;
use outbox_pipeline::live::{missing_indexes, needed_privileges, resolve_config, unused_columns};
use outbox_pipeline::rules::ResolvedConfig;
use outbox_table::catalog::rights;
use outbox_table::{Access, AfterPublish, DeadLetters, Outbox, identifier};

use crate::checkpoint::Start;
use crate::report::Notes;
use crate::{Severity, Subject};

pub(crate) async fn check(
    subject: &Subject<'_>,
    start: &Start,
    notes: &mut Notes,
) -> Result<String> {
    let Subject { client, outbox, .. } = subject;
    if let Some(resolved) = notes.passed(resolve_config(subject.config, outbox)) {
        for (action, privilege, column) in needed_privileges(outbox, &resolved) {
            let allowed = outbox.require_privilege(client, action, privilege, column);
            notes.passed(allowed.await);
        }
        for (problem, sql) in missing_indexes(outbox, &resolved) {
            notes.warn("missing_index", problem, format!("Run `{sql}`"));
        }
        check_table_reads(subject, &resolved, start, notes).await?;
        check_recovery(outbox, &resolved, notes);
    }
    for (problem, remedy) in unused_columns(outbox) {
        notes.warn("unused_column", problem, remedy);
    }
    let (ledger, publication) = (&subject.opened.ledger, &subject.config.publication);
    notes.passed(ledger.check_access(client, outbox, Some(publication)).await);
    check_ids(subject, notes).await?;
    check_dead_letters(subject, notes).await?;
    let subjects = outbox.router.subject_filter();
    Ok(format!("{}, published to {subjects}", outbox.table))
}

/// These stop a relay that only follows the WAL no sooner than its first gap.
async fn check_table_reads(
    subject: &Subject<'_>,
    resolved: &ResolvedConfig,
    start: &Start,
    notes: &mut Notes,
) -> Result<()> {
    let Outbox { table, role, .. } = subject.outbox;
    let rights = rights::for_table_reads(subject.client, subject.outbox).await?;
    if rights.has_row_security {
        notes.add(
            Severity::fault_if(start.reads_table || resolved.after_publish != AfterPublish::Keep),
            "row_security",
            format!("row security applies to the relay on {table}, so its reads and marks fail"),
            format!("Run `ALTER ROLE {role} BYPASSRLS;`"),
        );
    }
    let (database, emit) = (
        identifier(subject.config.postgres.database()),
        &rights.emit_function,
    );
    for (allowed, action, right) in [
        (
            rights.may_create_temporary_table,
            "create a temporary table",
            format!("TEMPORARY ON DATABASE {database}"),
        ),
        (
            rights.may_emit_message,
            "call pg_logical_emit_message",
            format!("EXECUTE ON FUNCTION {emit}"),
        ),
    ] {
        if resolved.source == SourceKind::Wal && !allowed {
            let fault = Fault::MayNot {
                action: format!("{action}, which it needs for existing rows and gaps"),
                grant: format!("GRANT {right} TO {role};"),
            };
            notes.relay_says(Severity::fault_if(start.reads_table), &fault);
        }
    }
    Ok(())
}

fn check_recovery(outbox: &Outbox, resolved: &ResolvedConfig, notes: &mut Notes) {
    let table = &outbox.table;
    let remedy = match (resolved.after_publish, &outbox.mark) {
        (AfterPublish::Mark, _) => None,
        (_, Some(_)) => {
            Some("Use --after-publish mark, and --retain to keep the table small.".into())
        }
        (_, None) => Some(format!(
            "To have it closed unasked, run `ALTER TABLE {table} ADD published_at timestamptz;` and \
             start the relay with --published-at-column published_at. The rows that are there then count as \
             unpublished until you mark them."
        )),
    };
    if let Some(remedy) = remedy {
        let message =
            "rows are not marked, so after a gap the relay waits for `outbox-relay recover`";
        notes.warn("no_marks", message, remedy);
    }
    if !outbox.has_exact_order() {
        notes.warn(
            "no_exact_order",
            "no column counts the rows, so events that are read from the table go out in a guessed order",
            format!(
                "Run `ALTER TABLE {table} ADD seq bigint GENERATED ALWAYS AS IDENTITY;`, which \
                 rewrites the table, and name it or another counter with --order-column."
            ),
        );
    }
}

async fn check_ids(subject: &Subject<'_>, notes: &mut Notes) -> Result<()> {
    let Subject { client, outbox, .. } = subject;
    let (table, id, index) = (&outbox.table, outbox.id_column(), outbox.roles().id);
    if outbox.is_integer(index) {
        notes.warn(
            "integer_ids",
            "a restore or a failover can hand out integer ids again, and the relay then blocks until you act",
            format!(
                "Run `ALTER TABLE {table} ADD event_id text UNIQUE; UPDATE {table} SET event_id = {id}; \
                 ALTER TABLE {table} ALTER event_id SET DEFAULT gen_random_uuid(), ALTER event_id SET NOT NULL;` \
                 while nothing is waiting, and start the relay with --id-column event_id. Old events keep their ids."
            ),
        );
        let sequence = outbox.id_sequence(client).await?;
        if let Some(sequence) = sequence.filter(|sequence| sequence.drawn_through.is_none()) {
            notes.relay_says(Severity::Warning, &sequence.unreadable());
        }
    }
    if !outbox.has_unique_ids(client).await? {
        notes.warn(
            "ids_not_unique",
            format!(
                "nothing keeps {id} unique, and an event with a used id is dropped as a duplicate or blocks the relay"
            ),
            format!("Run `CREATE UNIQUE INDEX ON {table} ({id});`"),
        );
    }
    Ok(())
}

async fn check_dead_letters(subject: &Subject<'_>, notes: &mut Notes) -> Result<()> {
    let Subject { client, outbox, .. } = subject;
    let letters = DeadLetters(outbox);
    let (table, grant) = (letters.table().to_string(), letters.grant_sql());
    let access = letters.table().access(client).await?;
    let Access::Present {
        may_read,
        may_write,
    } = access
    else {
        if access == (Access::Missing { may_create: false }) {
            notes.warn(
                "dead_letter_unwritable",
                format!("the relay may not create {table}, so one event that cannot be published stops all"),
                format!("Create it as `outbox-relay init --print` shows, then run `{grant}`"),
            );
        }
        return Ok(());
    };
    if !may_read || !may_write {
        let message = format!("the relay's role may not read and write {table}");
        let (severity, remedy) = (Severity::fault_if(!may_read), format!("Run `{grant}`"));
        notes.add(severity, "dead_letter_unwritable", message, remedy);
    }
    if may_read {
        let counts = letters.counts(client).await?;
        if counts.dead > 0 {
            notes.warn(
                "dead_letters",
                format!(
                    "dead letters: {}, with {} parked behind",
                    counts.dead,
                    counted(counts.parked, "event", "events")
                ),
                "Run `outbox-relay dead-letters list`, then retry or discard each.",
            );
        }
    }
    Ok(())
}
