//! What commands print and ask.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
pub(crate) use outbox_inspect::printable;
use outbox_inspect::printable_json;
use serde::Serialize;

use crate::Failure;

const PLAIN_LINE_EVERY: Duration = Duration::from_secs(2);

pub(crate) fn print_line(text: &str) -> Result<(), Failure> {
    unless_reader_left(writeln!(io::stdout(), "{text}"))
}

/// Unlike `eprint!`, this does not panic when nobody reads standard error.
fn write_aside(text: impl Display) {
    let _ = write!(io::stderr(), "{text}");
}

/// A line on standard error.
pub(crate) fn print_aside(text: impl Display) {
    write_aside(format_args!("{text}\n"));
}

/// A reader that leaves early, as `head` does, is no failure.
pub(crate) fn unless_reader_left(written: io::Result<()>) -> Result<(), Failure> {
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Failure::Failed(format!(
            "cannot write to standard output: {error}"
        ))),
        _ => Ok(()),
    }
}

pub(crate) fn print_json(value: &impl Serialize) -> Result<(), Failure> {
    print_line(&printable_json(value))
}

pub(crate) fn print_report(report: &(impl Serialize + Display), json: bool) -> Result<(), Failure> {
    match json {
        true => print_json(report),
        false => print_line(&report.to_string()),
    }
}

/// Fails unless `yes` was given, or the answer on standard input is yes.
pub(crate) async fn confirm(question: &str, yes: bool) -> Result<(), Failure> {
    if yes {
        return Ok(());
    }
    write_aside(format_args!("{question} [y/N] "));
    // On another thread, since the connections must go on answering pings while the user thinks.
    let line = tokio::task::spawn_blocking(|| io::stdin().lines().next().transpose());
    let line = line.await.map_err(Failure::failed)?;
    let answer = line.map_err(Failure::failed)?.unwrap_or_default();
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::failed(
            "nothing was done. Answer y, or pass --yes.",
        )),
    }
}

/// Long work on standard error: a bar on a terminal, and plain lines elsewhere.
pub(crate) struct Progress {
    label: String,
    bar: ProgressBar,
    last_line: Instant,
}

impl Progress {
    pub(crate) fn new(label: &str, total: u64) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len} {eta}");
        let bar = ProgressBar::new(total).with_style(style.expect("the template is valid"));
        Self {
            label: label.into(),
            bar: bar.with_message(label.to_owned()),
            last_line: Instant::now(),
        }
    }

    pub(crate) fn set(&mut self, done: u64) {
        self.bar.set_position(done);
        if !io::stderr().is_terminal() && self.last_line.elapsed() >= PLAIN_LINE_EVERY {
            self.last_line = Instant::now();
            let total = self.bar.length().unwrap_or(done);
            print_aside(format_args!("{}: {done} of {total}", self.label));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// Shows work that has several stages, given each one's name, progress and total.
pub(crate) fn stages() -> impl FnMut(&'static str, u64, u64) {
    let mut current: Option<Progress> = None;
    move |label, done, total| {
        current.take_if(|stage| stage.label != label || stage.bar.length() != Some(total));
        let stage = current.get_or_insert_with(|| Progress::new(label, total));
        stage.set(done);
    }
}
