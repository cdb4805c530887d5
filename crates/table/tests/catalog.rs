//! Catalog SQL differs between versions of Postgres, so it stays in this crate.

use std::fs;
use std::path::Path;

const CATALOGS: [&str; 6] = [
    "replication_slots",
    "publication",
    "class",
    "attribute",
    "stat_",
    "settings",
];
/// Beside this one: a library that consumers use without the rest, and the benchmarks.
const EXEMPT: [&str; 3] = ["table", "inbox", "xtask"];

fn check(path: &Path) {
    if path.is_dir() {
        return path
            .read_dir()
            .unwrap()
            .for_each(|entry| check(&entry.unwrap().path()));
    }
    let text = fs::read_to_string(path).unwrap();
    for query in CATALOGS
        .iter()
        .flat_map(|name| ["FROM", "JOIN"].map(|word| format!("{word} pg_{name}")))
    {
        assert!(!text.contains(&query), "{} has {query}", path.display());
    }
}

#[test]
fn no_other_crate_queries_the_catalog() {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    for entry in crates.read_dir().unwrap().map(Result::unwrap) {
        if !EXEMPT.iter().any(|name| entry.file_name() == *name) {
            check(&entry.path().join("src"));
        }
    }
}
