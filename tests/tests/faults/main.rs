//! What can go wrong around the relay, done to real servers.

#[macro_use]
mod scene;

mod broker;
mod cluster;
mod failover;
mod links;
mod long_batches;
mod migrations;
mod postgres;
mod publication;
mod recover;
mod refusals;
mod removals;
mod retention;
mod slot;
mod standby;
