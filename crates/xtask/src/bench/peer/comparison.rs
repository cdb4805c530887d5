//! One figure of both contenders, as a row of the report.

use crate::bench::report;
use crate::bench::spread::Spread;

#[derive(Clone, Copy)]
pub enum Better {
    Higher,
    Lower,
}

pub struct Comparison {
    pub label: String,
    pub relay: Spread,
    pub debezium: Spread,
    pub better: Better,
    /// The factor by which the relay should be better.
    pub target: Option<f64>,
}

impl Comparison {
    pub fn factor(&self) -> f64 {
        let ratio = self.relay.median() / self.debezium.median();
        match self.better {
            Better::Higher => ratio,
            Better::Lower => ratio.recip(),
        }
    }
}

pub fn print(rows: &[Comparison]) {
    println!(
        "  {:<48}{:<28}{:<28}better by",
        "median (range)", "relay", "Debezium"
    );
    for row in rows {
        let factor = row.factor();
        let verdict = row
            .target
            .map(|target| format!(" (target {target}x: {})", report::verdict(factor >= target)));
        println!(
            "  {:<48}{:<28}{:<28}{factor:.1}x{}",
            row.label,
            row.relay,
            row.debezium,
            verdict.unwrap_or_default()
        );
    }
}
