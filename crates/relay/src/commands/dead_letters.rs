//! `dead-letters`: needs only an ordinary Postgres session.

mod decide;
mod view;

use clap::{Args, Subcommand};
use outbox_connect::Client;
use outbox_fault::Fault;
use outbox_pipeline::live::open_outbox;
use outbox_table::{Decision, Outbox};

use crate::{Failure, Settings};

#[derive(Debug, Args)]
#[command(after_help = "Example:\n  outbox-relay dead-letters list")]
pub struct DeadLetters {
    #[command(subcommand)]
    action: Action,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// List the dead letters, and how many events wait behind each
    #[command(after_help = "Example:\n  outbox-relay dead-letters list --aggregate order-42")]
    List(view::List),
    /// Show one letter, with its reason and its copy of the row
    #[command(after_help = "Example:\n  outbox-relay dead-letters show 1042")]
    Show {
        /// The event id
        event: String,
    },
    /// Publish a dead letter, from its corrected row if there is one, and then the events behind it
    #[command(after_help = "Example:\n  outbox-relay dead-letters retry 1042")]
    Retry(decide::Target),
    /// Give a dead letter up, and publish the events behind it
    #[command(after_help = "Example:\n  outbox-relay dead-letters discard 1042 --yes")]
    Discard {
        #[command(flatten)]
        target: decide::Target,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
}

/// The letters of one outbox, whose table may not exist yet.
struct Desk {
    client: Client,
    outbox: Outbox,
    has_table: bool,
    json: bool,
}

impl DeadLetters {
    pub(super) async fn execute(&self, settings: &Settings) -> Result<(), Failure> {
        let (client, opened) = open_outbox(&settings.pipeline_config()?).await?;
        let outbox = opened.outbox;
        let desk = Desk {
            has_table: outbox_table::DeadLetters(&outbox).exist(&client).await?,
            json: self.json,
            client,
            outbox,
        };
        match &self.action {
            Action::List(list) => desk.list(list).await,
            Action::Show { event } => desk.show(event).await,
            Action::Retry(target) => desk.decide(target, Decision::Retry, true).await,
            Action::Discard { target, yes } => desk.decide(target, Decision::Discard, *yes).await,
        }
    }
}

impl Desk {
    /// Runs a request on the letters. Without a table there are none.
    async fn ask<T: Default>(
        &self,
        request: impl AsyncFnOnce(outbox_table::DeadLetters, &Client) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let letters = outbox_table::DeadLetters(&self.outbox);
        if !self.has_table {
            return Ok(T::default());
        }
        let answer = request(letters, &self.client).await;
        answer.map_err(|fault| fault.needing("use the dead-letter table", letters.grant_sql()))
    }

    fn unknown(&self, event: &str) -> Failure {
        Failure::failed(format!(
            "outbox {} has no letter for event {event:?}. `outbox-relay dead-letters list` shows the ids.",
            self.outbox.name
        ))
    }
}
