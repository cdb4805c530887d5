//! `trace`, `verify`, `replay` and `tail`.

mod clearance;
mod faults;
mod healthy;
mod replay;
mod support;
mod tail;
mod trace;
