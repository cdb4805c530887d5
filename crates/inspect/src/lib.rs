//! Compares an outbox table with its stream: `trace`, `verify`, `replay` and `tail`.
//!
//! Nothing here takes the outbox's lock, needs the right to replicate, or writes to Postgres.

mod extent;
mod inspector;
mod may_send;
mod moment;
mod printable;
mod progress;
mod replay;
mod resend;
mod scope;
mod snapshot;
mod sorter;
mod survey;
mod tail;
mod trace;
mod verify;

pub use inspector::{Inspector, OnProgress};
pub use moment::parse_moment;
pub use printable::{printable, printable_json};
pub use replay::{Plan, Replayed};
pub use scope::Scope;
pub use tail::{Line, Tail};
pub use trace::Trace;
pub use verify::Verdict;
