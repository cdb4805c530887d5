//! `init`: creates the recommended table, and then whatever a first run would.

use outbox_checkpoint::Ledger;
use outbox_fault::{Fault, Result};
use outbox_table::{DeadLetters, TableName};

use crate::live::{Servers, open_outbox};
use crate::rules::Memory;
use crate::{Activity, Config, SourceKind};

/// Gives a line for each thing that now exists.
pub async fn init(config: &Config, notify: bool) -> Result<Vec<String>> {
    let mut report = vec![ensure_table(config, notify).await?];
    let mut servers = Servers::connect(config).await?;
    servers.database.may_create_ledger = true;
    let database = &servers.database;
    if !database.try_lock().await? {
        report.push("a relay is running, and has created the rest".into());
        return Ok(report);
    }
    servers
        .session(&Memory::default(), &Activity::default())
        .prepare()
        .await?;
    if config.source == SourceKind::Wal {
        report.push(format!("publication {} covers it", config.publication));
        report.push(format!("replication slot {} is ready", config.slot));
    }
    let subjects = database.outbox.router.subject_filter();
    report.push(format!("stream {} takes {subjects}", config.stream));
    Ok(report)
}

async fn ensure_table(config: &Config, notify: bool) -> Result<String> {
    let (client, table, outcome) = match open_outbox(config).await {
        Ok((client, opened)) => (client, opened.outbox.table, "exists"),
        Err(Fault::MissingTable { .. }) => {
            let (client, table) = (
                config.postgres.client().await?,
                TableName::parse(&config.table)?,
            );
            client.batch_execute(&table.create_table_sql()).await?;
            // A later step may fail, and then there is no report.
            tracing::info!("created table {table}");
            (client, table, "created")
        }
        Err(fault) => return Err(fault),
    };
    if !notify {
        return Ok(format!("table {table} {outcome}"));
    }
    client.batch_execute(&table.create_trigger_sql()).await?;
    Ok(format!("table {table} {outcome}, and notifies pollers"))
}

/// The same as a migration, which is harmless to run twice.
pub fn init_sql(
    table: &str,
    publication: &str,
    slot: &str,
    source: SourceKind,
    notify: bool,
) -> Result<String> {
    let table = TableName::parse(table)?;
    let mut sections = vec![table.create_table_sql()];
    if notify {
        sections.push(table.create_trigger_sql());
    }
    sections.push(format!(
        "-- The relay's progress. A relay whose role may create tables does so at its first start.\n{}",
        Ledger::create_sql(&table)
    ));
    sections.push(format!(
        "-- For events that can never be published. A relay whose role may create tables does so when needed.\n{}",
        DeadLetters::create_sql(&table)
    ));
    if source == SourceKind::Wal {
        sections.push(table.ensure_publication_sql(publication));
        sections.push(format!(
            "-- The relay creates replication slot {} at its first start, and then publishes the rows that\n\
             -- are waiting. A slot cannot be created inside a migration's transaction.\n",
            slot.escape_default()
        ));
    }
    Ok(sections.join("\n"))
}
