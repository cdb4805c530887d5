//! The `outbox-relay` command: its settings, and one file for each subcommand.

// These macros panic when the reader of a pipe has left.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod commands;
mod failure;
mod logging;
mod settings;
mod table_progress;
mod terminal;

use std::env;
use std::process::ExitCode;

pub use commands::Command;
pub use failure::Failure;
pub use logging::{LogFormat, LogLevel};
pub use settings::{Settings, parse, reference};

pub fn main() -> ExitCode {
    let (command, settings) =
        parse(env::args_os(), env::vars_os()).unwrap_or_else(|error| error.exit());
    logging::start(settings.log_format, settings.log_level);
    let Err(failure) = execute(&command, &settings) else {
        return ExitCode::SUCCESS;
    };
    match settings.log_format {
        LogFormat::Text => terminal::print_aside(terminal::printable(&format!("error: {failure}"))),
        LogFormat::Json => tracing::error!("{failure}"),
    }
    failure.exit_code()
}

fn execute(command: &Command, settings: &Settings) -> Result<(), Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Failure::Failed(format!("cannot start the runtime: {error}")))?;
    let outcome = runtime.block_on(command.execute(settings));
    // A name lookup that hangs must not delay the exit.
    runtime.shutdown_background();
    outcome
}
