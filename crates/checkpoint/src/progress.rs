//! The one way to look an outbox up, and the one view of its progress that every command takes.

use outbox_fault::Result;
use outbox_router::Options;
use outbox_table::{FoundTable, Outbox};
use tokio_postgres::Client;

use crate::{Definition, Entry, Ledger};

/// The settings that say which outbox is meant.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub table: &'a str,
    pub name: Option<&'a str>,
    pub slot: &'a str,
    pub stream: &'a str,
    pub routing: &'a Options,
}

/// An outbox, with the name and the columns that the ledger has for it unless the settings give others.
#[derive(Clone)]
pub struct Opened {
    pub outbox: Outbox,
    pub ledger: Ledger,
    /// As the ledger has it. `None` before the first run.
    pub recorded: Option<Definition>,
    /// As a relay with these settings would record it, but for `changes_rows` and the time.
    pub definition: Definition,
}

impl Opened {
    pub async fn open(client: &Client, wanted: Wanted<'_>) -> Result<Self> {
        let found = FoundTable::find(client, wanted.table).await?;
        let mut definition = Definition {
            format_version: Definition::FORMAT_VERSION,
            name: wanted.name.unwrap_or(&found.default_name).into(),
            table: found.table.table.clone(),
            table_oid: found.oid,
            slot: wanted.slot.into(),
            stream: wanted.stream.into(),
            ..Definition::default()
        };
        let mut ledger = Ledger::beside(&found.table, &found.role, &definition);
        let recorded = ledger
            .find(client, &definition, wanted.name.is_some())
            .await?;
        if let Some(recorded) = &recorded {
            definition.name = wanted.name.unwrap_or(&recorded.name).into();
            definition.first_run_at_micros = recorded.first_run_at_micros;
        }
        let columns = recorded
            .as_ref()
            .map(|recorded| recorded.columns_in(&found));
        let routing = Options {
            columns: wanted.routing.columns.fix(columns.as_ref(), &found.shape)?,
            ..wanted.routing.clone()
        };
        definition.set_columns(&routing.columns, &found);
        Ok(Self {
            outbox: found.into_outbox(definition.name.clone(), &routing)?,
            ledger,
            recorded,
            definition,
        })
    }

    pub async fn progress(&self, client: &Client) -> Result<RelayProgress> {
        let entry = match self.recorded {
            Some(_) => self.ledger.newest_entry(client).await?,
            None => None,
        };
        let has_marks = self.outbox.mark.is_some();
        Ok(RelayProgress {
            marks_decide: entry.as_ref().map_or(has_marks, Entry::marks_decide),
            first_run_at_micros: self
                .recorded
                .as_ref()
                .map(|recorded| recorded.first_run_at_micros),
            entry,
        })
    }

    /// Whether the table is known to lack rows whose events were published.
    pub async fn loses_rows(&self, client: &Client, entry: &Entry) -> Result<bool> {
        let found = self.outbox.find_rows(client, &entry.guard).await?;
        Ok(entry.loses_rows(&entry.rows_gone(&entry.guard, &found)))
    }
}

/// How far the relay has come, as the ledger has it.
#[derive(Debug, Clone, Default)]
pub struct RelayProgress {
    /// The newest. `None` before the first run.
    pub entry: Option<Entry>,
    /// A row is waiting exactly if it has no mark.
    pub marks_decide: bool,
    pub first_run_at_micros: Option<i64>,
}
