//! `list` and `show`.

use std::collections::BTreeMap;

use clap::Args;
use comfy_table::{Table, presets};
use outbox_event::Row;
use outbox_table::{LetterCounts, LetterSummary, Which};
use serde_json::json;

use super::Desk;
use crate::Failure;
use crate::terminal::{print_json, print_line, printable};

/// Of a longer value, only `--json` shows the rest.
const SHOWN_CHARACTERS: usize = 2000;

#[derive(Debug, Args)]
pub(super) struct List {
    /// List this aggregate's whole queue
    #[arg(long, value_name = "ID")]
    aggregate: Option<String>,
    /// List the letters that were discarded
    #[arg(long, conflicts_with = "aggregate")]
    discarded: bool,
    /// The most letters to list, oldest first
    #[arg(long, default_value_t = 100)]
    limit: u32,
}

impl Desk {
    pub(super) async fn letters(
        &self,
        which: Which<'_>,
        limit: u32,
    ) -> Result<Vec<LetterSummary>, Failure> {
        Ok(self
            .ask(async |letters, client| letters.list(client, which, limit).await)
            .await?)
    }

    pub(super) async fn list(&self, list: &List) -> Result<(), Failure> {
        let which = match &list.aggregate {
            Some(key) => Which::Aggregate(key),
            None if list.discarded => Which::Discarded,
            None => Which::Heads,
        };
        let mut letters = self.letters(which, list.limit.saturating_add(1)).await?;
        let more = letters.len() > list.limit as usize;
        letters.truncate(list.limit as usize);
        let counts = self
            .ask(async |letters, client| letters.counts(client).await)
            .await?;
        if self.json {
            return print_json(&json!({ "counts": counts, "letters": letters, "more": more }));
        }
        match letters.is_empty() {
            true if !more => print_line("No dead letters.")?,
            true => {}
            false => print_line(&table(&letters))?,
        }
        if more {
            print_line("There are more: raise --limit.")?;
        }
        let LetterCounts {
            dead,
            decided,
            parked,
            discarded,
        } = counts;
        print_line(&format!(
            "In all: {dead} dead, {parked} parked, {decided} waiting for a relay, {discarded} discarded."
        ))
    }

    pub(super) async fn show(&self, event: &str) -> Result<(), Failure> {
        let found = self.letters(Which::Events(&[event.into()]), 1).await?.pop();
        let letter = found.ok_or_else(|| self.unknown(event))?;
        let row = self.ask(async |letters, client| letters.row(client, letter.place).await);
        let row = row.await?.ok_or_else(|| self.unknown(event))?;
        if !self.json {
            return print_line(&describe(&letter, &row));
        }
        let mut shown = json!(letter);
        shown["row"] = json!(BTreeMap::from_iter(values(&row)));
        shown["oversize_bytes"] = json!(row.oversize_bytes);
        print_json(&shown)
    }
}

pub(super) fn table(letters: &[LetterSummary]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header([
        "EVENT",
        "AGGREGATE",
        "STATE",
        "ATTEMPTS",
        "BEHIND",
        "SINCE",
        "REASON",
    ]);
    table.add_rows(letters.iter().map(|letter| {
        [
            shortened(&letter.event_id),
            shortened(&letter.aggregate_id),
            shortened(&letter.state),
            letter.attempts.to_string(),
            letter.parked_behind.to_string(),
            format!("{:.0}", letter.parked_at),
            shortened(letter.reason.as_deref().unwrap_or_default()),
        ]
    }));
    table.trim_fmt()
}

fn describe(letter: &LetterSummary, row: &Row) -> String {
    let mut text = format!(
        "{}\n\nThe row, as it was read:",
        table(std::slice::from_ref(letter))
    );
    for (column, value) in values(row) {
        let value = value.as_deref().map_or("NULL".into(), shortened);
        text += &format!("\n  {}: {value}", printable(column));
    }
    if let Some(size_bytes) = row.oversize_bytes {
        text += &format!(
            "\nIt has {size_bytes} bytes. Its large values stand as NULL here, and are only in the outbox."
        );
    }
    text
}

fn values(row: &Row) -> impl Iterator<Item = (&str, Option<String>)> {
    row.shape.iter().zip(&row.values).map(|(column, value)| {
        let text = value.as_deref().map(String::from_utf8_lossy);
        (column.name.as_str(), text.map(String::from))
    })
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(SHOWN_CHARACTERS) {
        Some((end, _)) => format!("{}... ({} bytes)", printable(&text[..end]), text.len()),
        None => printable(text),
    }
}
