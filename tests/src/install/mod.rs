//! Finds the servers and tools on this machine, or installs them into a cache.

mod debian;
pub(crate) mod monitoring;
pub(crate) mod nats;
pub(crate) mod postgres;
pub(crate) mod python;
pub(crate) mod released;

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Written last, so that an interrupted installation is never taken for a finished one. A rename
/// would not do: conda writes the final path into the binaries.
const COMPLETE: &str = ".complete";

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn cache() -> Result<PathBuf> {
    // Postgres refuses to run as root, and no other user can read root's home.
    let base = if is_root() {
        PathBuf::from("/var/cache")
    } else if let Some(base) = env::var_os("XDG_CACHE_HOME").filter(|base| !base.is_empty()) {
        base.into()
    } else {
        env::home_dir()
            .context("set HOME or XDG_CACHE_HOME")?
            .join(".cache")
    };
    Ok(base.join("outbox-relay"))
}

/// The cache's directory `name`, which `fill` creates if no process has done so yet.
fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = cache()?;
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let lock = File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;
    let directory = cache.join(name);
    if !directory.join(COMPLETE).exists() {
        if directory.exists() {
            fs::remove_dir_all(&directory)?;
        }
        eprintln!("Setting up {}", directory.display());
        fill(&directory).with_context(|| format!("cannot set up {name}"))?;
        File::create(directory.join(COMPLETE))?;
    }
    Ok(directory)
}

fn on_path(program: &str) -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let candidates = env::split_paths(&path).map(|directory| directory.join(program));
    candidates.filter(|file| file.is_file()).collect()
}

/// Runs a command to its end, and gives its output.
pub(crate) fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed: {complaint}");
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// The numbers of the first version in `text`.
fn version_in(text: &str) -> Vec<u32> {
    let start = text.trim_start_matches(|c: char| !c.is_ascii_digit());
    let version = start
        .split(|c: char| !c.is_ascii_digit() && c != '.')
        .next()
        .unwrap_or_default();
    version
        .split('.')
        .map_while(|number| number.parse().ok())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::version_in;

    #[test]
    fn reads_the_versions_that_servers_print() {
        assert_eq!(
            version_in("postgres (PostgreSQL) 15.18 (Debian 15.18-0)"),
            [15, 18]
        );
        assert_eq!(version_in("postgres (PostgreSQL) 19beta1"), [19]);
        assert_eq!(version_in("nats-server: v2.15.3"), [2, 15, 3]);
    }
}
