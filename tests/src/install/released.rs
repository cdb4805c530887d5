//! The last release of the relay, built from the repository's history.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{cached, run};
use crate::{Profile, cargo, workspace_root};

/// The commit that users upgrade from.
pub const RELEASED: &str = "2f3ca7c";
const PROGRAM: &str = "outbox-relay";

/// The first call on a machine builds it, which takes minutes.
pub fn released_binary(profile: Profile) -> PathBuf {
    let (cargo_profile, output) = match profile {
        Profile::Debug => ("dev", "debug"),
        Profile::Release => ("release", "release"),
    };
    let directory = cached(&format!("relay-{RELEASED}-{output}"), |into| {
        // Only the binary is kept. A killed build leaves the rest where the next one clears it.
        let source = into.join("source");
        unpack(&source)?;
        run(cargo()
            .current_dir(&source)
            .args(["build", "--locked", "--package", PROGRAM, "--bin", PROGRAM])
            .args(["--profile", cargo_profile, "--target-dir", "target"]))?;
        let built = source.join("target").join(output).join(PROGRAM);
        fs::rename(built, into.join(PROGRAM))?;
        Ok(fs::remove_dir_all(source)?)
    });
    directory.expect("the released relay").join(PROGRAM)
}

fn unpack(into: &Path) -> Result<()> {
    fs::create_dir_all(into)?;
    let archive = into.join("source.tar");
    run(Command::new("git")
        .current_dir(workspace_root())
        .args(["archive", RELEASED, "--output"])
        .arg(&archive))
    .with_context(|| {
        format!("this needs commit {RELEASED}: in a shallow clone, run `git fetch --unshallow`")
    })?;
    run(Command::new("tar")
        .current_dir(into)
        .arg("-xf")
        .arg(archive))?;
    Ok(())
}
