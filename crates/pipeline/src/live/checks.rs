//! What must hold before the relay touches anything.

use outbox_fault::words::shell_word;
use outbox_fault::{Fault, Result};
use outbox_table::{AfterPublish, MarkColumn, Outbox};
use tokio_postgres::Client;

use crate::rules::ResolvedConfig;
use crate::{Config, SourceKind};

/// Resolves the settings against the table.
pub fn resolve_config(config: &Config, outbox: &Outbox) -> Result<ResolvedConfig> {
    let after_publish = config.after_publish.unwrap_or(match outbox.mark {
        None if config.source == SourceKind::Wal => AfterPublish::Keep,
        _ => AfterPublish::Mark,
    });
    let conflict = |problem: &str, fix: &str| {
        Err(Fault::Unsuitable {
            problem: problem.into(),
            fix: fix.into(),
        })
    };
    match (config.source, after_publish) {
        (SourceKind::Poll, AfterPublish::Keep) => {
            let problem = "polling cannot tell a kept row from a waiting one";
            return conflict(problem, "Use --after-publish mark or delete.");
        }
        (SourceKind::Poll, AfterPublish::Mark) => {
            outbox.require_mark("--source poll, unless with --after-publish delete,")?;
        }
        (SourceKind::Wal, AfterPublish::Mark)
            if outbox.require_mark("--after-publish mark")?.moves_rows =>
        {
            let problem = "the table is partitioned by its mark, so the WAL would show each marked row \
                           as a new event";
            let fix = "Use --source poll, or --after-publish keep or delete.";
            return conflict(problem, fix);
        }
        _ => {}
    }
    if config.message_prefix.is_some() && config.source == SourceKind::Poll {
        let problem = "logical messages are only in the WAL, which polling does not read";
        return conflict(problem, "Use --source wal, or drop --message-prefix.");
    }
    if config.retain.is_some() {
        outbox.require_mark("--retain")?;
        if after_publish == AfterPublish::Keep {
            let problem = "--retain deletes only marked rows, and --after-publish keep marks none";
            return conflict(problem, "Use --after-publish mark, or drop --retain.");
        }
    }
    Ok(ResolvedConfig {
        source: config.source,
        existing: config.existing,
        after_publish,
        retain: config.retain,
        takes_messages: config.message_prefix.is_some(),
    })
}

pub async fn check_privileges(
    client: &Client,
    outbox: &Outbox,
    resolved: &ResolvedConfig,
) -> Result<()> {
    for (action, privilege, column) in needed_privileges(outbox, resolved) {
        outbox
            .require_privilege(client, action, privilege, column)
            .await?;
    }
    Ok(())
}

/// The arguments for [`Outbox::require_privilege`].
pub fn needed_privileges(
    outbox: &Outbox,
    resolved: &ResolvedConfig,
) -> Vec<(&'static str, &'static str, Option<usize>)> {
    let mut needed = vec![("read", "SELECT", None)];
    if resolved.deletes_rows() {
        needed.push(("delete from", "DELETE", None));
    }
    // Passing over locked rows takes UPDATE on some column, also when deleting.
    let mark = outbox.roles().published_at;
    match resolved.after_publish {
        AfterPublish::Keep => {}
        AfterPublish::Mark => needed.push(("mark rows of", "UPDATE", mark)),
        AfterPublish::Delete => needed.push(("lock rows of", "UPDATE", mark)),
    }
    needed
}

/// What is slow for want of an index, and the SQL that creates it.
pub fn missing_indexes(outbox: &Outbox, resolved: &ResolvedConfig) -> Vec<(&'static str, String)> {
    let (table, id) = (&outbox.table, outbox.id_column());
    let mut missing = Vec::new();
    if resolved.after_publish != AfterPublish::Keep && !outbox.id_is_indexed {
        let sql = format!("CREATE INDEX ON {table} ({id});");
        missing.push(("handing rows off scans the table for each batch", sql));
    }
    let scans = |mark: &&MarkColumn| mark.waiting_index.is_none() && !mark.moves_rows;
    if let (SourceKind::Poll, Some(mark)) = (resolved.source, outbox.mark.as_ref().filter(scans)) {
        let order = outbox
            .roles()
            .order
            .map_or(id, |index| outbox.column(index));
        let mark = &mark.name;
        let sql = format!("CREATE INDEX ON {table} ({order}) WHERE {mark} IS NULL;");
        missing.push(("each poll scans the table", sql));
    }
    missing
}

/// Columns that were added after the first run, and what gives each the role that its name suggests.
pub fn unused_columns(outbox: &Outbox) -> Vec<(String, String)> {
    let unused = outbox
        .router
        .column_names()
        .unused(&outbox.shape)
        .into_iter();
    let explain = |(flag, column): (&str, &str)| {
        (
            format!(
                "column {column:?} is not used, since the table did not have it at the first run"
            ),
            format!(
                "To use it, start the relay once with {flag} {}.",
                shell_word(column)
            ),
        )
    };
    unused.map(explain).collect()
}
