//! `init --from-debezium`, which connects to nothing.

use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use clap::Args;
use outbox_debezium::Note;
use serde_json::json;

use crate::Failure;
use crate::terminal::{print_aside, print_json, print_line, printable};

const OWNER_ONLY: u32 = 0o600;
const NEXT_STEP: &str = "Follow the cut-over in docs/debezium.md. If the table has a published_at \
    column that Debezium never set, a first run publishes every row unless it has --existing none.";

#[derive(Debug, Args)]
pub(super) struct FromDebezium {
    /// Print settings made from a Debezium connector's JSON or properties, and connect to nothing
    #[arg(long, value_name = "PATH", conflicts_with_all = ["print", "notify"])]
    pub from_debezium: Option<PathBuf>,
    /// Write those settings to a new file that only you can read
    #[arg(long, value_name = "PATH", requires = "from_debezium")]
    output: Option<PathBuf>,
    /// Report the import as JSON
    #[arg(long, requires = "from_debezium")]
    json: bool,
}

impl FromDebezium {
    /// The path is left out of errors, because it may be the file's text in the wrong place.
    pub fn execute(&self, path: &Path) -> Result<(), Failure> {
        let text = fs::read_to_string(path).map_err(|error| {
            Failure::Usage(format!(
                "cannot read the file of --from-debezium: {error}. Give the path of a JSON or \
                 properties file saved as UTF-8."
            ))
        })?;
        let import = outbox_debezium::import(&text)
            .map_err(|error| Failure::Usage(format!("cannot import the file: {error}.")))?;
        if let Some(output) = &self.output {
            write_new(output, &import.config)?;
        }
        let unwritten = self.output.is_none().then_some(&import.config);
        if self.json {
            return print_json(&json!({ "config": unwritten, "not_carried": import.not_carried }));
        }
        if let Some(config) = unwritten {
            print_line(config.trim_end())?;
        }
        list(
            "Not carried over, and needs action:",
            &import.not_carried,
            true,
        );
        list("Not carried over:", &import.not_carried, false);
        if let Some(output) = &self.output {
            print_aside(format_args!("\nWrote {}.", output.display()));
        }
        print_aside(format_args!("\n{NEXT_STEP}"));
        Ok(())
    }
}

fn list(heading: &str, notes: &[Note], needs_action: bool) {
    let chosen = notes
        .iter()
        .filter(|note| note.needs_action == needs_action);
    let line = |note: &Note| printable(&format!("  {}: {}", note.setting, note.reason));
    let lines = Vec::from_iter(chosen.map(line));
    if !lines.is_empty() {
        print_aside(format_args!("\n{heading}\n{}", lines.join("\n")));
    }
}

fn write_new(path: &Path, config: &str) -> Result<(), Failure> {
    let mut options = OpenOptions::new();
    let file = options
        .write(true)
        .create_new(true)
        .mode(OWNER_ONLY)
        .open(path);
    let written = file.and_then(|mut file| {
        // Half a file would be valid settings with the wrong defaults.
        (file.write_all(config.as_bytes())).inspect_err(|_| drop(fs::remove_file(path)))
    });
    let path = path.display();
    written.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => Failure::Usage(format!(
            "{path} exists, and is left as it is. Give --output another path."
        )),
        _ => Failure::Failed(format!("cannot write {path}: {error}.")),
    })
}
