use clap::Args;
use outbox_fault::words::listed;
use outbox_fault::{Fault, GapCause, Problem};
use outbox_pipeline::recover::{Finding, Recovery, examine};
use outbox_pipeline::rules::Consent;
use serde::Serialize;

use crate::terminal::{confirm, print_aside, print_json, print_line, printable};
use crate::{Failure, Settings};

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  outbox-relay recover                      explain, and ask
  outbox-relay recover --json </dev/null    only report
  outbox-relay recover --skip --yes         go on with new events, without asking")]
pub struct Recover {
    /// Publish nothing from the table: leave the gap open, and go on with new events
    #[arg(long)]
    skip: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Report<'a> {
    /// The block's name in the runbook. None when there is nothing to recover.
    reason: Option<&'static str>,
    message: String,
    /// `republish` or `skip`, once it is written.
    decision: Option<&'static str>,
    rows_missing: u64,
    rows_in_stream: u64,
    first_missing_ids: &'a [String],
    /// Events in the stream whose transactions the database has lost.
    orphans: u64,
    /// Events that the stream has lost, and whose rows are gone.
    events_lost: u64,
    caveats: &'a [&'static str],
}

impl Recover {
    pub(super) async fn execute(&self, settings: &Settings) -> Result<(), Failure> {
        let config = settings.pipeline_config()?;
        let (consent, decision, question) = match self.skip {
            true => (Consent::Skip, "skip", "Go on without them?"),
            false => (Consent::Republish, "republish", "Publish them, and go on?"),
        };
        let recovery = match examine(&config, consent).await? {
            Finding::Nothing(gap) => return self.report_nothing(gap),
            Finding::Blocked(recovery) => recovery,
        };
        match self.json {
            false => print_line(&self.explain(&recovery))?,
            true if !self.yes => print_aside(self.explain(&recovery)),
            true => {}
        }
        let outcome = match confirm(question, self.yes).await {
            Ok(()) => recovery.decide(&config).await.map_err(not_written),
            declined => declined,
        };
        if self.json {
            print_json(&report(&recovery, outcome.is_ok().then_some(decision)))?;
        } else if outcome.is_ok() {
            print_line("Recorded. The blocked relay, or the next one to start, carries it out.")?;
        }
        outcome
    }

    fn report_nothing(&self, gap: Option<GapCause>) -> Result<(), Failure> {
        let message = match gap {
            None => "There is nothing to recover.".into(),
            Some(cause) => format!(
                "There is nothing to decide: {cause}, and the relay closes that gap from the table \
                 by itself."
            ),
        };
        match self.json {
            true => print_json(&Report {
                message,
                ..Report::default()
            }),
            false => print_line(&message),
        }
    }

    fn explain(&self, recovery: &Recovery) -> String {
        let Recovery {
            fault,
            rows,
            incident,
            ..
        } = recovery;
        let Problem {
            reason, message, ..
        } = fault.problem();
        let mut lines = vec![
            format!("Blocked ({reason}): {}.\n", printable(&message)),
            format!("Rows that the stream lacks: {}", rows.missing),
        ];
        if rows.missing > 0 {
            let ids = printable(&rows.first_missing_ids.join(", "));
            lines.push(format!("  beginning with {ids}"));
        }
        for (label, events) in [
            (
                "Events that it lacks, and whose rows are gone",
                &incident.lost,
            ),
            (
                "Events that it holds, although the database has lost them",
                &incident.orphans,
            ),
        ] {
            if events.count > 0 {
                lines.push(format!(
                    "{label}: {}\n  {}",
                    events.count,
                    listed(&events.ids, events.count)
                ));
            }
        }
        lines.push(format!(
            "Rows that it holds, which are passed over: {}\n",
            rows.in_stream
        ));
        if self.skip {
            lines.push(
                "With --skip the missing rows stay unpublished, unless the slot still has them. Where \
                 the slot must be made anew, so does every event committed before this command ends."
                    .into(),
            );
        } else {
            lines
                .push("The missing rows would be published in order, before any new event.".into());
            lines.extend(recovery.caveats.iter().map(|caveat| format!("- {caveat}")));
        }
        lines.join("\n")
    }
}

fn report<'a>(recovery: &'a Recovery, decision: Option<&'static str>) -> Report<'a> {
    Report {
        reason: Some(recovery.fault.problem().reason),
        message: recovery.fault.to_string(),
        decision,
        rows_missing: recovery.rows.missing,
        rows_in_stream: recovery.rows.in_stream,
        first_missing_ids: &recovery.rows.first_missing_ids,
        orphans: recovery.incident.orphans.count,
        events_lost: recovery.incident.lost.count,
        caveats: &recovery.caveats,
    }
}

fn not_written(fault: Fault) -> Failure {
    match fault {
        Fault::Replaced => Failure::failed(
            "things changed in the meantime, so nothing was recorded. Run `outbox-relay recover` again.",
        ),
        other => other.into(),
    }
}
