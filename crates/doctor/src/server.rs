//! The Postgres server: its settings, and the right to replicate.

use outbox_connect::ServerError;
use outbox_fault::{Fault, Result};
use outbox_pipeline::live::{lock_key, open_source};
use outbox_pipeline::{Config, SourceKind};
use outbox_table::catalog::{rights, sessions, settings};
use outbox_table::{Outbox, check_server, identifier};
use tokio_postgres::Client;

use crate::checkpoint::Start;
use crate::report::Notes;

/// A setting whose value is a risk.
struct Risk {
    reason: &'static str,
    /// `None` for both sources.
    source: Option<SourceKind>,
    setting: &'static str,
    is_risky: fn(&str) -> bool,
    message: &'static str,
    remedy: &'static str,
}

const RISKS: [Risk; 5] = [
    Risk {
        reason: "wal_unbounded",
        source: Some(SourceKind::Wal),
        setting: "max_slot_wal_keep_size",
        is_risky: |value| value == "-1",
        message: "nothing limits the WAL that the slot keeps, so a long outage can fill the disk",
        remedy: "Run `ALTER SYSTEM SET max_slot_wal_keep_size = '20GB';` with a size that the disk can \
                 spare, then `SELECT pg_reload_conf();`. Past it the slot is lost, and the gap is \
                 closed from the table.",
    },
    Risk {
        reason: "slot_timeout",
        source: Some(SourceKind::Wal),
        setting: "idle_replication_slot_timeout",
        is_risky: |value| value != "0",
        message: "idle_replication_slot_timeout is set, so a longer outage invalidates the slot",
        remedy: "Keep it above any outage that you expect, or run `ALTER SYSTEM SET \
                 idle_replication_slot_timeout = 0;` and `SELECT pg_reload_conf();`",
    },
    Risk {
        reason: "fsync_off",
        source: None,
        setting: "fsync",
        is_risky: |value| value == "off",
        message: "fsync is off, so a power cut can undo transactions whose events are published",
        remedy: "Run `ALTER SYSTEM SET fsync = on;` and `SELECT pg_reload_conf();`",
    },
    Risk {
        reason: "asynchronous_commit",
        source: Some(SourceKind::Poll),
        setting: "synchronous_commit",
        is_risky: |value| value == "off",
        message: "synchronous_commit is off, so a poll can publish a row that a crash then undoes",
        remedy: "Run `SET LOCAL synchronous_commit = on;` in transactions that write events, or use \
                 --source wal.",
    },
    Risk {
        reason: "sql_ascii",
        source: None,
        setting: "server_encoding",
        is_risky: |value| value == "SQL_ASCII",
        message: "the database's encoding is SQL_ASCII, and one row that is not UTF-8 stops all reading",
        remedy: "Write only UTF-8 to the outbox, or move to `CREATE DATABASE ... ENCODING 'UTF8';`",
    },
];

pub(crate) async fn check(
    config: &Config,
    client: &Client,
    outbox: Option<&Outbox>,
    start: &Start,
    notes: &mut Notes,
) -> Result<String> {
    notes.passed(check_server(client, config.source == SourceKind::Wal).await);
    if !start.connected {
        check_source_connection(config, client, outbox, notes).await?;
    }
    if config.message_prefix.is_some() {
        check_who_may_emit(client, notes).await?;
    }
    let applies = |risk: &&Risk| risk.source.is_none_or(|source| source == config.source);
    for risk in RISKS.iter().filter(applies) {
        if settings::setting(client, risk.setting)
            .await?
            .as_deref()
            .is_some_and(risk.is_risky)
        {
            notes.warn(risk.reason, risk.message, risk.remedy);
        }
    }
    let limit = settings::number(client, "max_wal_senders").await?;
    if config.source == SourceKind::Wal
        && (1..=sessions::walsenders(client).await?).contains(&limit)
    {
        notes.warn(
            "no_spare_walsender",
            "every walsender is in use, so neither a standby relay nor `recover` can connect",
            "Raise max_wal_senders with ALTER SYSTEM, and restart Postgres.",
        );
    }
    let version = settings::setting(client, "server_version")
        .await?
        .unwrap_or_default();
    let version = version.split(' ').next().unwrap_or_default();
    Ok(format!("version {version}, as {}", config.postgres))
}

async fn check_who_may_emit(client: &Client, notes: &mut Notes) -> Result<()> {
    if let Some(open) = rights::public_emit_functions(client).await? {
        notes.warn(
            "forgeable_messages",
            "logical messages count as events, and any role that can connect may write one",
            format!(
                "Grant EXECUTE on pg_logical_emit_message to the relay's role and to those that \
                 write events, then run `REVOKE EXECUTE ON FUNCTION {open} FROM PUBLIC;`"
            ),
        );
    }
    Ok(())
}

async fn check_source_connection(
    config: &Config,
    client: &Client,
    outbox: Option<&Outbox>,
    notes: &mut Notes,
) -> Result<()> {
    let role = identifier(config.postgres.user());
    let role = outbox.map_or(&role, |outbox| &outbox.role);
    match (open_source(config, role).await, outbox) {
        (Err(fault), Some(outbox)) if is_crowded_out(config, client, outbox, &fault).await? => {}
        (outcome, _) => drop(notes.passed(outcome)),
    }
    Ok(())
}

/// Whether we found no free connection while a relay has its own.
pub(crate) async fn is_crowded_out(
    config: &Config,
    client: &Client,
    outbox: &Outbox,
    fault: &Fault,
) -> Result<bool> {
    let key = lock_key(&outbox.table, &config.slot);
    let no_walsender = matches!(fault, Fault::Postgres(ServerError { message, .. })
        if message.contains("max_wal_senders"));
    Ok(no_walsender && sessions::lock_holder(client, key).await?.is_some())
}
