mod completions;
mod dead_letters;
mod doctor;
mod incidents;
mod init;
mod recover;
mod replay;
mod run;
mod status;
mod tail;
mod teardown;
mod trace;
mod verify;

use clap::Subcommand;

use crate::{Failure, Settings};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Publish the outbox's events until stopped, and create what is missing for that
    Run,
    /// Create the outbox table, the publication, the slot and the stream
    Init(init::Init),
    /// Say whether events flow, how far behind they are and why. Needs no running relay
    Status(status::Status),
    /// Check both servers, change nothing, and print each finding with its fix
    Doctor(doctor::Doctor),
    /// Follow the stream, without disturbing its consumers
    Tail(tail::Tail),
    /// Say whether an event is committed, marked, parked and in the stream
    Trace(trace::Trace),
    /// Compare the table with the stream, and count lost, phantom, duplicated and reordered events
    Verify(verify::Verify),
    /// Send events again, with their original event ids
    Replay(replay::Replay),
    /// Explain a gap or a doubtful first run, show what would be published, and ask
    Recover(recover::Recover),
    /// List, show or acknowledge the gaps and repairs that the relay has recorded
    Incidents(incidents::Incidents),
    /// List, show, retry or discard events that cannot be published
    DeadLetters(dead_letters::DeadLetters),
    /// Remove the slot, the publication and the saved progress, after asking
    Teardown(teardown::Teardown),
    /// Print the completion script for a shell
    Completions(completions::Completions),
}

impl Command {
    pub(crate) async fn execute(&self, settings: &Settings) -> Result<(), Failure> {
        match self {
            Self::Run => run::execute(settings).await,
            Self::Init(init) => init.execute(settings).await,
            Self::Status(status) => status.execute(settings).await,
            Self::Doctor(doctor) => doctor.execute(settings).await,
            Self::Tail(tail) => tail.execute(settings).await,
            Self::Trace(trace) => trace.execute(settings).await,
            Self::Verify(verify) => verify.execute(settings).await,
            Self::Replay(replay) => replay.execute(settings).await,
            Self::Recover(recover) => recover.execute(settings).await,
            Self::Incidents(incidents) => incidents.execute(settings).await,
            Self::DeadLetters(letters) => letters.execute(settings).await,
            Self::Teardown(teardown) => teardown.execute(settings).await,
            Self::Completions(completions) => completions.execute(),
        }
    }
}
