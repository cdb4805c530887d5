//! The outbox table: the relay's rights on it, its indexes, and what its columns cannot promise.

use outbox_fault::words::counted;
use outbox_fault::{Fault, Result};
use outbox_pipeline::SourceKind;
use outbox_pipeline::live::{missing_indexes, needed_privileges, terms};
use outbox_pipeline::rules::Terms;
use outbox_table::{AfterPublish, DeadLetters, Outbox, identifier};

use crate::checkpoint::Start;
use crate::report::Notes;
use crate::server::EMIT_FUNCTIONS;
use crate::{Severity, Subject};

pub(crate) async fn check(
    subject: &Subject<'_>,
    start: &Start,
    notes: &mut Notes,
) -> Result<String> {
    let Subject { client, outbox, .. } = subject;
    if let Some(terms) = notes.passed(terms(subject.config, outbox)) {
        for (action, privilege, column) in needed_privileges(outbox, &terms) {
            let allowed = outbox.require_privilege(client, action, privilege, column);
            notes.passed(allowed.await);
        }
        for (problem, sql) in missing_indexes(outbox, &terms) {
            notes.warn("missing_index", problem, format!("Run `{sql}`"));
        }
        check_table_reads(subject, &terms, start, notes).await?;
        check_recovery(outbox, &terms, notes);
    }
    check_ids(subject, notes).await?;
    check_dead_letters(subject, notes).await?;
    let subjects = outbox.router.subject_filter();
    Ok(format!("{}, published to {subjects}", outbox.table))
}

/// These stop a relay that only follows the WAL no sooner than its first gap.
async fn check_table_reads(
    subject: &Subject<'_>,
    terms: &Terms,
    start: &Start,
    notes: &mut Notes,
) -> Result<()> {
    let Outbox {
        table, role, oid, ..
    } = subject.outbox;
    let query = format!(
        "SELECT row_security_active($1::oid), has_database_privilege(current_database(), 'TEMPORARY'), \
         has_function_privilege(oid, 'EXECUTE'), oid::regprocedure::text \
         FROM {EMIT_FUNCTIONS} AND proargtypes[2] = 'text'::regtype"
    );
    let row = subject.client.query_one(&query, &[oid]).await?;
    if row.get(0) {
        notes.add(
            Severity::fault_if(start.reads_table || terms.after_publish != AfterPublish::Keep),
            "row_security",
            format!("row security applies to the relay on {table}, so its reads and marks fail"),
            format!("Run `ALTER ROLE {role} BYPASSRLS;`"),
        );
    }
    let (database, emit) = (
        identifier(subject.config.postgres.database()),
        row.get::<_, &str>(3),
    );
    for (allowed, action, right) in [
        (
            row.get::<_, bool>(1),
            "create a temporary table",
            format!("TEMPORARY ON DATABASE {database}"),
        ),
        (
            row.get(2),
            "call pg_logical_emit_message",
            format!("EXECUTE ON FUNCTION {emit}"),
        ),
    ] {
        if terms.source == SourceKind::Wal && !allowed {
            let fault = Fault::MayNot {
                action: format!("{action}, which it needs for existing rows and gaps"),
                grant: format!("GRANT {right} TO {role};"),
            };
            notes.relay_says(Severity::fault_if(start.reads_table), &fault);
        }
    }
    Ok(())
}

fn check_recovery(outbox: &Outbox, terms: &Terms, notes: &mut Notes) {
    let table = &outbox.table;
    let remedy = match (terms.after_publish, &outbox.mark) {
        (AfterPublish::Mark, _) => None,
        (_, Some(_)) => {
            Some("Use --after-publish mark, and --retain to keep the table small.".into())
        }
        (_, None) => Some(format!(
            "To have it closed unasked, run `ALTER TABLE {table} ADD published_at timestamptz;` and \
             let the relay mark rows. The rows that are there then count as unpublished until you mark them."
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
                 rewrites the table, or name a counter with --order-column."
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
            "a restore or a failover can hand out integer ids again, and consumers would drop those events",
            format!(
                "Run `ALTER TABLE {table} ADD event_id uuid NOT NULL UNIQUE DEFAULT gen_random_uuid();` \
                 while nothing is waiting, or move the sequence on after each restore."
            ),
        );
    }
    // A partitioned table can have no unique index on the id alone.
    let query = "SELECT relkind = 'p' OR EXISTS (SELECT FROM pg_index JOIN pg_attribute \
                   ON attrelid = indrelid AND attnum = indkey[0] WHERE indrelid = c.oid \
                   AND indisunique AND indnkeyatts = 1 AND indpred IS NULL AND attname::text = $2) \
                 FROM pg_class c WHERE c.oid = $1";
    let name = &outbox.shape[index].name;
    let unique = client.query_one(query, &[&outbox.oid, name]).await?;
    if !unique.get::<_, bool>(0) {
        notes.warn(
            "ids_not_unique",
            format!(
                "nothing keeps {id} unique, and an event with a used id is dropped as a duplicate"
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
    let query = "SELECT has_table_privilege(t, 'SELECT'), has_table_privilege(t, 'INSERT') \
                   AND has_table_privilege(t, 'UPDATE') AND has_table_privilege(t, 'DELETE'), \
                 has_schema_privilege($2::text, 'CREATE') FROM to_regclass($1) t";
    let row = client
        .query_one(query, &[&table, &outbox.table.schema])
        .await?;
    let (may_read, may_write): (Option<bool>, Option<bool>) = (row.get(0), row.get(1));
    let Some(may_read) = may_read else {
        if !row.get::<_, bool>(2) {
            notes.warn(
                "dead_letter_unwritable",
                format!("the relay may not create {table}, so one event that cannot be published stops all"),
                format!("Create it as `outbox-relay init --print` shows, then run `{grant}`"),
            );
        }
        return Ok(());
    };
    if !may_read || may_write != Some(true) {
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
