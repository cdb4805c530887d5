//! `trace`, `verify`, `replay` and `tail`.

mod faults;
mod healthy;
mod may_send;
mod replay;
mod support;
mod tail;
mod trace;
