//! The relay beside Debezium: the same Postgres, the same WAL and the same NATS, in turns.

mod chart;
mod comparison;
mod contender;
mod debezium;
mod drain;
pub mod latency;
mod walsender;

use anyhow::Result;

use super::Bench;

const RUNS: usize = 5;
const PUBLICATION: &str = "bench";

pub async fn run(bench: &Bench) -> Result<()> {
    debezium::build()?;
    let [rate_at_1, ..] = drain::compare(bench, 1, 2.5).await?;
    let [rate, cpu, memory] = drain::compare(bench, 100, 3.0).await?;
    let [median, p99] = latency::compare(bench).await?;
    if let Some(path) = &bench.chart {
        std::fs::write(
            path,
            chart::svg(&[rate_at_1, rate, cpu, median, p99, memory]),
        )?;
    }
    Ok(())
}
