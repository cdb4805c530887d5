//! `retry` and `discard`: record a decision, and watch for a relay to carry it out.

use std::time::Duration;

use clap::Args;
use outbox_fault::words::counted;
use outbox_table::{Decision, LetterSummary, Which};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::Desk;
use super::view::table;
use crate::Failure;
use crate::settings::duration;
use crate::terminal::{confirm, print_aside, print_json, print_line};

const LOOK_EVERY: Duration = Duration::from_millis(100);
const LISTED_LETTERS: u32 = 20;

#[derive(Debug, Args)]
pub(super) struct Target {
    /// Event ids of dead letters
    #[arg(value_name = "EVENT", required_unless_present = "all")]
    events: Vec<String>,
    /// Every dead letter of this outbox
    #[arg(long, conflicts_with = "events")]
    all: bool,
    /// How long to wait for a relay to carry it out
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = duration)]
    wait: Duration,
}

#[derive(Serialize)]
struct Outcome {
    decision: &'static str,
    recorded: usize,
    carried_out: usize,
    /// No relay has got to these yet.
    pending: usize,
    dead_again: usize,
    /// The first of those, with their reasons.
    letters: Vec<LetterSummary>,
}

impl Desk {
    pub(super) async fn decide(
        &self,
        target: &Target,
        decision: Decision,
        yes: bool,
    ) -> Result<(), Failure> {
        let dead = self.dead_places(target).await?;
        if !yes && !dead.is_empty() {
            print_aside(table(
                &self.letters(Which::Places(&dead), LISTED_LETTERS).await?,
            ));
            let question = format!(
                "Discard {}? A discarded event is never published, and those behind it go out without it.",
                letters(dead.len())
            );
            confirm(&question, yes).await?;
        }
        let places =
            self.ask(async |letters, client| letters.decide(client, &dead, decision).await);
        let outcome = self.watch(&places.await?, decision, target.wait).await?;
        match self.json {
            true => print_json(&outcome)?,
            false => print_line(&outcome.describe(decision))?,
        }
        match outcome.dead_again {
            0 => Ok(()),
            count => Err(Failure::failed(format!(
                "{} could still not be published. Correct the row in the outbox and retry, or discard it.",
                letters(count)
            ))),
        }
    }

    async fn places(&self, which: Which<'_>, state: &str) -> Result<Vec<i64>, Failure> {
        Ok(self
            .ask(async |letters, client| letters.places(client, which, state).await)
            .await?)
    }

    /// Fails unless every event that is named is dead, so that a mistake changes nothing.
    async fn dead_places(&self, target: &Target) -> Result<Vec<i64>, Failure> {
        if target.all {
            return self.places(Which::Heads, "dead").await;
        }
        let named = self
            .letters(Which::Events(&target.events), u32::MAX)
            .await?;
        for event in &target.events {
            let mut its = named.iter().filter(|letter| letter.event_id == *event);
            let first = its.clone().next().ok_or_else(|| self.unknown(event))?;
            if !its.any(|letter| letter.state == "dead") {
                return Err(self.not_dead(first).await?);
            }
        }
        let dead = named.iter().filter(|letter| letter.state == "dead");
        Ok(dead.map(|letter| letter.place).collect())
    }

    async fn not_dead(&self, letter: &LetterSummary) -> Result<Failure, Failure> {
        let why = match letter.state.as_str() {
            "discarded" => {
                "was discarded. To publish it after all, insert it again with a new id".into()
            }
            "parked" => {
                let head = self
                    .letters(Which::Aggregate(&letter.aggregate_id), 1)
                    .await?
                    .pop();
                let head = head.map(|head| head.event_id).unwrap_or_default();
                format!("only waits behind event {head:?}. Retry or discard that one")
            }
            state => {
                format!("is already marked {state:?}, which the next running relay carries out")
            }
        };
        Ok(Failure::failed(format!(
            "event {:?} {why}.",
            letter.event_id
        )))
    }

    async fn watch(
        &self,
        places: &[i64],
        decision: Decision,
        wait: Duration,
    ) -> Result<Outcome, Failure> {
        let (started, mut pending) = (Instant::now(), places.to_vec());
        while !pending.is_empty() && started.elapsed() < wait {
            sleep(LOOK_EVERY).await;
            pending = self
                .places(Which::Places(&pending), decision.state())
                .await?;
        }
        let mut dead = self.places(Which::Places(places), "dead").await?;
        pending.sort_unstable();
        dead.retain(|place| pending.binary_search(place).is_err());
        Ok(Outcome {
            decision: decision.state(),
            recorded: places.len(),
            carried_out: places.len() - pending.len() - dead.len(),
            pending: pending.len(),
            dead_again: dead.len(),
            letters: self.letters(Which::Places(&dead), LISTED_LETTERS).await?,
        })
    }
}

impl Outcome {
    fn describe(&self, decision: Decision) -> String {
        let done = match decision {
            Decision::Retry => "published",
            Decision::Discard => "discarded",
        };
        let mut lines = Vec::new();
        if self.recorded == 0 {
            lines.push("No dead letters.".into());
        }
        if self.carried_out > 0 {
            let count = letters(self.carried_out);
            lines.push(format!(
                "The relay {done} {count}, and releases what was parked behind."
            ));
        }
        if self.pending > 0 {
            lines.push(format!(
                "Recorded for {}, but no relay has carried it out yet. One will when it is running and has \
                 caught up; `outbox-relay dead-letters list` shows the state.",
                letters(self.pending)
            ));
        }
        if self.dead_again > 0 {
            lines.push(table(&self.letters));
        }
        lines.join("\n")
    }
}

fn letters(count: usize) -> String {
    counted(count, "dead letter", "dead letters")
}
