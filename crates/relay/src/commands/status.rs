use clap::Args;
use outbox_fault::words::counted;
use outbox_monitor::words::{bytes, count, duration};
use outbox_monitor::{Database, Health, Relay, Slot, Status as Report, Stream, Transaction};

use crate::terminal::{print_json, print_line, printable};
use crate::{Failure, Settings};

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  outbox-relay status
  outbox-relay status --json | jq .slot.lag_bytes")]
pub struct Status {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

type Line = (&'static str, Option<String>);

impl Status {
    pub(super) async fn execute(&self, settings: &Settings) -> Result<(), Failure> {
        let report = outbox_monitor::look(&settings.pipeline_config()?, settings.listen).await;
        match self.json {
            true => print_json(&report)?,
            false => print_line(&text(&report))?,
        }
        match (report.health, report.problem) {
            (Health::Fault, Some(problem)) => Err(Failure::Failed(format!(
                "found a fault: {}",
                problem.reason
            ))),
            _ => Ok(()),
        }
    }
}

fn text(report: &Report) -> String {
    let mut text = vec![report.summary.clone()];
    if let Some(problem) = &report.problem {
        text.push(format!(
            "{}: {}.",
            problem.reason,
            problem.message.trim_end_matches('.')
        ));
        text.push(problem.remedy.clone());
    }
    text.push(String::new());
    let mut lines = vec![("outbox", report.database.name.clone())];
    if !report.outbox.polling {
        lines.extend(slot_lines(
            &report.outbox.slot,
            report.database.slot.as_ref(),
        ));
    }
    lines.extend(database_lines(&report.database));
    lines.extend(report.relay.iter().flat_map(relay_lines));
    lines.extend(stream_lines(
        &report.outbox.stream,
        report.broker.stream.as_ref(),
    ));
    let line =
        |(label, value): Line| format!("{label:<20}{}", value.as_deref().unwrap_or("unknown"));
    text.extend(lines.into_iter().map(line));
    let printable: Vec<_> = text.iter().map(|line| printable(line)).collect();
    printable.join("\n")
}

fn slot_lines(name: &str, slot: Option<&Slot>) -> [Line; 3] {
    let state = slot.map(|slot| format!("{name}, {}", format!("{:?}", slot.state).to_lowercase()));
    [
        ("slot", state),
        ("slot lag", slot.and_then(lag)),
        ("WAL retained", slot.and_then(retained)),
    ]
}

fn lag(slot: &Slot) -> Option<String> {
    let parts = slot
        .lag_parts
        .filter(|_| slot.lag_bytes > Some(0))
        .map(|parts| {
            format!(
                " ({} not yet decoded, {} in the relay, {} awaiting an ack, {} not yet confirmed)",
                bytes(parts.not_decoded_bytes),
                bytes(parts.in_relay_bytes),
                bytes(parts.awaiting_ack_bytes),
                bytes(parts.awaiting_checkpoint_bytes),
            )
        });
    Some(bytes(slot.lag_bytes?) + &parts.unwrap_or_default())
}

fn retained(slot: &Slot) -> Option<String> {
    let limit = slot
        .retained_limit_bytes
        .map(|limit| format!(" of {}", bytes(limit)));
    let left = slot
        .seconds_left
        .map(|left| format!(", {} left at this rate", duration(left)));
    let limit = limit.as_deref().unwrap_or(", with no limit");
    Some(bytes(slot.retained_bytes?) + limit + &left.unwrap_or_default())
}

fn database_lines(database: &Database) -> Vec<Line> {
    let letters = database.dead_letters.as_ref().map(|letters| {
        let (dead, parked) = (count(letters.dead), count(letters.parked_events));
        let parked = counted(parked, "event", "events");
        format!("{dead}, with {parked} parked behind")
    });
    let table = database.table.as_ref().and_then(|table| {
        let rows = table
            .estimated_rows
            .map(|rows| format!(", about {}", counted(rows, "row", "rows")));
        Some(bytes(table.size_bytes?) + &rows.unwrap_or_default())
    });
    let mut lines = vec![
        (
            "oldest unpublished",
            database.oldest_unpublished_age_seconds.map(duration),
        ),
        ("unpublished rows", database.unpublished_rows.map(count)),
        ("dead letters", letters),
        (
            "open incidents",
            database
                .open_incidents
                .as_ref()
                .map(|open| open.len().to_string()),
        ),
        ("table", table),
    ];
    let long = database.long_transaction.iter();
    lines.extend(long.map(|open| ("long transaction", Some(transaction(open)))));
    for slot in database.other_slots.iter().flatten() {
        let keeps = format!("{} keeps {}", slot.name, bytes(slot.retained_bytes));
        lines.push(("other slot", Some(keeps)));
    }
    lines
}

fn transaction(open: &Transaction) -> String {
    let process = open
        .pid
        .map_or("prepared".into(), |pid| format!("process {pid}"));
    let age = open
        .age_seconds
        .map(|age| format!("open for {}", duration(age)));
    let facts = [Some(process), open.name.clone(), open.user.clone(), age];
    let facts: Vec<_> = facts
        .into_iter()
        .flatten()
        .filter(|fact| !fact.is_empty())
        .collect();
    facts.join(", ")
}

fn relay_lines(relay: &Relay) -> [Line; 4] {
    let rates = relay.rates;
    let latency = rates.latency_p50_seconds.zip(rates.latency_p99_seconds);
    let latency =
        latency.map(|(p50, p99)| format!("median {}, p99 {}", duration(p50), duration(p99)));
    let state = format!("{:?}", relay.state).to_lowercase();
    let totals = format!(
        "{}, {}",
        counted(relay.events_published, "event", "events"),
        counted(relay.retries, "retry", "retries")
    );
    [
        ("relay", Some(format!("{state}, version {}", relay.version))),
        ("since its start", Some(totals)),
        (
            "events per second",
            rates.events_per_second.map(|rate| format!("{rate:.0}")),
        ),
        ("commit to ack", latency),
    ]
}

fn stream_lines(name: &str, stream: Option<&Stream>) -> Vec<Line> {
    let contents = stream.map(|stream| {
        format!(
            "{name}, {}, {}",
            counted(stream.messages, "message", "messages"),
            bytes(stream.size_bytes)
        )
    });
    let mut lines = vec![("stream", contents)];
    for consumer in stream.iter().flat_map(|stream| &stream.consumers).flatten() {
        let backlog = format!(
            "{}: backlog {}, unacknowledged {}",
            consumer.name, consumer.backlog, consumer.awaiting_ack
        );
        lines.push(("consumer", Some(backlog)));
    }
    lines
}
