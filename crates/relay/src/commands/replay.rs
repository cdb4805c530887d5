use clap::{ArgGroup, Args};
use jiff::Timestamp;
use outbox_inspect::{Inspector, Scope, parse_moment};

use crate::terminal::{confirm, print_aside, print_report, stages};
use crate::{Failure, Settings};

#[derive(Debug, Args)]
#[command(
    group = ArgGroup::new("events").args(["ids", "aggregate", "since", "until", "all"]).required(true).multiple(true),
    after_help = "Examples:
  outbox-relay replay --aggregate order-1042
  outbox-relay replay --since 2026-03-01 --until 2026-03-02 --yes"
)]
pub struct Replay {
    /// Only this event. May be repeated
    #[arg(long = "id", value_name = "EVENT_ID")]
    ids: Vec<String>,
    /// Only the events of this aggregate
    #[arg(long, value_name = "ID")]
    aggregate: Option<String>,
    /// Only events from this time on: RFC 3339, a date, or an age such as 2h
    #[arg(long, visible_alias = "from", value_name = "TIME", value_parser = parse_moment)]
    since: Option<Timestamp>,
    /// Only events before this time
    #[arg(long, visible_alias = "to", value_name = "TIME", value_parser = parse_moment)]
    until: Option<Timestamp>,
    /// Every event in the table
    #[arg(long, conflicts_with_all = ["ids", "aggregate", "since", "until"])]
    all: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Replay {
    pub(super) async fn execute(&self, settings: &Settings) -> Result<(), Failure> {
        if let (Some(since), Some(until)) = (self.since, self.until)
            && since >= until
        {
            return Err(Failure::Usage(format!(
                "the range is empty: --since is {since:.0}, which is not before --until, {until:.0}"
            )));
        }
        let scope = Scope {
            ids: self.ids.clone(),
            aggregate: self.aggregate.clone(),
            since: self.since,
            until: self.until,
        };
        let inspector = Inspector::connect(settings.pipeline_config()?).await?;
        let plan = inspector.plan_replay(scope, &mut stages()).await?;
        print_aside(&plan);
        if plan.events() > 0 {
            confirm("Send them?", self.yes).await?;
        }
        let replayed = plan.send(&mut stages()).await?;
        print_report(&replayed, self.json)?;
        match (replayed.copies.sent, replayed.copies.unsendable) {
            (0, 0) => Err(Failure::failed(
                "none of those events has been published yet",
            )),
            (_, 0) => Ok(()),
            (_, unsendable) => Err(Failure::Failed(format!(
                "{unsendable} of the events could not be sent as their rows now are"
            ))),
        }
    }
}
