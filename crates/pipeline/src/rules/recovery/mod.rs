//! Decides how a session starts. [`evidence`] asks both servers, and [`plan`] decides from their answers alone.

mod blocks;
mod evidence;
mod first_run;
mod loss;
mod orphans;
mod plan;
mod resume;
mod review;
#[cfg(test)]
mod tests;

pub(super) use evidence::Evidence;
pub(super) use plan::plan_start;
pub use plan::{Consent, Plan};
pub use review::RowCounts;
