//! What the relay costs the application: pgbench's commit rate, with and without it.

use anyhow::{Context, Result};
use outbox_tests::{POLL, Process};

use super::spread::Spread;
use super::{Bench, report, servers};

const RUNS: usize = 3;
const CLIENTS: [u64; 2] = [1, 10];
const ACCOUNTS: &str =
    "CREATE TABLE accounts AS SELECT generate_series(1, 10000) AS id, 0 AS cents;
                        ALTER TABLE accounts ADD PRIMARY KEY (id)";
const RELAYS: [(&str, Option<[&str; 2]>); 4] = [
    ("no relay", None),
    ("keep", Some(["--after-publish", "keep"])),
    ("mark", Some(["--after-publish", "mark"])),
    ("poll", Some(POLL)),
];

pub async fn commit_rate(bench: &Bench) -> Result<()> {
    for clients in CLIENTS {
        println!(
            "\nCommits a second from {clients} pgbench client(s): an update and an event each"
        );
        let mut rates = RELAYS.map(|_| Spread::default());
        for _ in 0..if bench.debug { 1 } else { RUNS } {
            for ((_, flags), rate) in RELAYS.iter().zip(&mut rates) {
                rate.add(measure(bench, clients, *flags).await?);
            }
        }
        for ((label, _), rate) in RELAYS.iter().zip(&rates) {
            let percent = 100.0 * rate.median() / rates[0].median();
            report::line(label, format!("{rate}, {percent:.0}%"));
        }
    }
    Ok(())
}

async fn measure(bench: &Bench, clients: u64, flags: Option<[&str; 2]>) -> Result<f64> {
    let world = servers::marked().await;
    world.postgres.execute(ACCOUNTS).await;
    let relay = match flags {
        Some(flags) => Some(
            world
                .relay()
                .profile(bench.profile())
                .args(flags)
                .ready()
                .await,
        ),
        None => None,
    };
    let insert = world.outbox.insert_series(
        1,
        "'a' || :id",
        "jsonb_build_object('data', repeat('x', 238))",
    );
    let script = format!(
        "\\set id random(1, 10000)\nBEGIN;\nUPDATE accounts SET cents = cents + 1 WHERE id = :id;\n{insert}\nCOMMIT;\n"
    );
    world.postgres.write_file("payment.sql", script);
    let mut pgbench = world.postgres.command("pgbench");
    pgbench
        .args([
            "--no-vacuum",
            "--protocol=prepared",
            if bench.debug { "--time=1" } else { "--time=4" },
        ])
        .arg(format!("--client={clients}"))
        .arg("--file")
        .arg(world.postgres.data_dir().join("payment.sql"));
    let output = Process::spawn("pgbench", pgbench)
        .wait_exit()
        .await
        .assert_code(0);
    if relay.is_some() {
        world.assert_delivered(1).await;
    }
    let rate = output
        .stdout
        .split_once("tps = ")
        .and_then(|(_, rest)| rest.split(' ').next());
    Ok(rate.context("pgbench gave no rate")?.parse()?)
}
