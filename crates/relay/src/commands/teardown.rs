use clap::Args;
use outbox_doctor::teardown::{self, Action, Plan};
use serde::Serialize;

use crate::terminal::{confirm, print_aside, print_json, print_line, printable};
use crate::{Failure, Settings};

#[derive(Debug, Args)]
#[command(after_help = "The table, its dead letters and the stream stay.

Examples:
  outbox-relay teardown                      show what would go, and ask
  outbox-relay teardown --json </dev/null    only report
  outbox-relay teardown --yes")]
pub struct Teardown {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    plan: &'a Plan,
    /// Nothing is left to remove.
    done: bool,
}

impl Teardown {
    pub(super) async fn execute(&self, settings: &Settings) -> Result<(), Failure> {
        let config = settings.pipeline_config()?;
        let (teardown, plan) = teardown::Teardown::prepare(&config)
            .await
            .map_err(Failure::failed)?;
        let has_work = plan.removes_anything();
        if !self.json {
            print_line(&explain(&plan))?;
        } else if has_work && !self.yes {
            print_aside(explain(&plan));
        }
        let outcome = match confirm("Remove them?", self.yes || !has_work).await {
            Ok(()) => teardown.carry_out(&plan).await.map_err(Failure::failed),
            declined => declined,
        };
        let done = outcome.is_ok();
        match (self.json, done, has_work) {
            (true, ..) => print_json(&Report { plan: &plan, done })?,
            (_, true, true) => print_line("Removed. The table and the stream are as they were.")?,
            (_, true, false) => print_line("There is nothing to remove.")?,
            (_, false, _) => {}
        }
        outcome
    }
}

fn explain(plan: &Plan) -> String {
    let mut lines = Vec::new();
    for (kind, part) in plan.parts() {
        let action = match part.action {
            Action::Remove => "remove",
            Action::Keep => "keep",
            Action::Absent => "absent",
        };
        lines.push(format!("{action:<7} {kind} {}", printable(&part.name)));
        lines.extend(
            part.note
                .iter()
                .map(|note| format!("        {}", printable(note))),
        );
    }
    lines.push("\nStill unpublished:".into());
    let backlog = &plan.unpublished;
    for (what, count) in [
        ("events in the slot", backlog.in_slot),
        ("rows waiting in the table", backlog.in_table),
        ("dead letters and events behind them", backlog.dead_letters),
    ] {
        let count = count.map_or("unknown".into(), |count| count.to_string());
        lines.push(format!("  {what}: {count}"));
    }
    if plan.slot.action == Action::Remove && backlog.in_slot != Some(0) {
        lines.push("An event in the slot whose row is deleted will be lost for good.".into());
    }
    lines.join("\n") + "\n"
}
