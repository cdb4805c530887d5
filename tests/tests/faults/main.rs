//! What can go wrong around the relay, done to real servers.

#[macro_use]
mod scene;

mod broker;
mod cluster;
mod copies;
mod failover;
mod identity;
mod links;
mod long_batches;
mod migrations;
mod postgres;
mod publication;
mod recover;
mod refusals;
mod removals;
mod retention;
mod reused_ids;
mod slot;
mod standby;
