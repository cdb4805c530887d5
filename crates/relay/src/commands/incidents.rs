//! `incidents`: needs only an ordinary Postgres session.

use clap::{Args, Subcommand};
use comfy_table::{Table, presets};
use outbox_checkpoint::{IncidentRecord, NamedEvents};
use outbox_pipeline::live::open_outbox;
use serde_json::json;

use crate::terminal::{print_json, print_line, printable};
use crate::{Failure, Settings};

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  outbox-relay incidents           the same as `incidents list`
  outbox-relay incidents show 3
  outbox-relay incidents ack 3")]
pub struct Incidents {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// List the incidents, oldest first
    #[command(after_help = "Example:\n  outbox-relay incidents list --json")]
    List,
    /// Show one incident, with the ids of its events
    #[command(after_help = "Example:\n  outbox-relay incidents show 3")]
    Show {
        /// The incident's number
        number: u32,
    },
    /// Say that an incident's orphans and lost events are dealt with, which ends its alert
    #[command(after_help = "Example:\n  outbox-relay incidents ack 3")]
    Ack {
        /// The incident's number
        number: u32,
    },
}

impl Incidents {
    pub(super) async fn execute(&self, settings: &Settings) -> Result<(), Failure> {
        let (client, opened) = open_outbox(&settings.pipeline_config()?).await?;
        let (ledger, name) = (&opened.ledger, printable(&opened.outbox.name));
        if opened.recorded.is_none() {
            return Err(Failure::failed(format!(
                "no relay has run for outbox {name} with these settings, so it has no incidents. Give the \
                 relay's --table and --slot."
            )));
        }
        let Some(Action::Show { number } | Action::Ack { number }) = self.action else {
            return self.list(ledger.incidents(&client, None).await?);
        };
        let acknowledges = matches!(self.action, Some(Action::Ack { .. }));
        let was_open = acknowledges && ledger.acknowledge(&client, number.into()).await?;
        let Some(record) = ledger.incidents(&client, Some(number.into())).await?.pop() else {
            return Err(Failure::failed(format!(
                "outbox {name} has no incident {number}. `outbox-relay incidents list` shows the numbers."
            )));
        };
        match (self.json, acknowledges, was_open) {
            (true, ..) => print_json(&record),
            (_, false, _) => print_line(&describe(&record)),
            (_, _, true) => print_line(&format!("Incident {number} is acknowledged.")),
            (_, _, false) => print_line(&format!("Incident {number} needs no acknowledgement.")),
        }
    }

    fn list(&self, records: Vec<IncidentRecord>) -> Result<(), Failure> {
        if self.json {
            return print_json(&json!({ "incidents": records }));
        } else if records.is_empty() {
            return print_line("No incidents.");
        }
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        table.set_header([
            "NUMBER",
            "WHEN",
            "STATE",
            "PUBLISHED",
            "ORPHANS",
            "LOST",
            "CAUSE",
        ]);
        for record in &records {
            let incident = &record.incident;
            let count = |events: &NamedEvents, is_open_ended| match is_open_ended {
                true => format!("{} or more", events.count),
                false => events.count.to_string(),
            };
            table.add_row([
                record.number.to_string(),
                format!("{:.0}", record.at),
                state(record).into(),
                incident.published.to_string(),
                count(&incident.orphans, incident.may_have_other_orphans),
                count(&incident.lost, incident.may_have_lost_others),
                printable(&incident.cause).to_string(),
            ]);
        }
        print_line(&table.trim_fmt())
    }
}

fn state(record: &IncidentRecord) -> &'static str {
    match (record.needs_acknowledgement, record.acknowledged_at) {
        (true, _) => "open",
        (_, Some(_)) => "acknowledged",
        _ => "no harm",
    }
}

fn describe(record: &IncidentRecord) -> String {
    let IncidentRecord {
        number,
        at,
        incident,
        ..
    } = record;
    let mut lines = vec![
        format!("Incident {number}, at {at:.0}: {}", state(record)),
        format!("Cause: {}.", printable(&incident.cause)),
    ];
    let decision = incident.decision.iter();
    lines.extend(
        decision.map(|decision| format!("Decided with `outbox-relay recover`: {decision}.")),
    );
    lines.push(format!(
        "Events published from the table: {}",
        incident.published
    ));
    for (label, events) in [
        (
            "Sent again, since the stream had lost them",
            &incident.resent,
        ),
        (
            "Orphans, which are in the stream although the database has lost their transactions",
            &incident.orphans,
        ),
        ("Lost, so not in the stream", &incident.lost),
    ] {
        lines.extend(name_events(label, events));
    }
    if incident.may_have_lost_others {
        lines.push(
            "\nEvents may be missing that cannot be named, since rows were deleted or passed over. Compare what \
             consumers have with your application's own records."
                .into(),
        );
    }
    if incident.may_have_other_orphans {
        lines.push(
            "\nConsumers may have events whose transactions the database has lost, and that cannot be named. \
             Compare what they have with the database."
                .into(),
        );
    }
    if record.needs_acknowledgement {
        lines.push(format!(
            "\nWhen this is dealt with, run `outbox-relay incidents ack {number}`."
        ));
    }
    lines.join("\n")
}

fn name_events(label: &str, NamedEvents { count, ids }: &NamedEvents) -> Vec<String> {
    let heading = (*count > 0).then(|| format!("\n{label}: {count}"));
    let unnamed = count - ids.len() as u64;
    let named = ids.iter().map(|id| format!("  {}", printable(id)));
    let rest = (unnamed > 0).then(|| format!("  and {unnamed} more"));
    heading.into_iter().chain(named).chain(rest).collect()
}
