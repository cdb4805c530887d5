//! Every query of Postgres's catalog and statistics, but for the outbox's own columns.

pub(crate) mod cluster;
pub(crate) mod own_tables;
pub(crate) mod publication;
pub mod publishers;
pub mod rights;
pub mod sessions;
pub mod settings;
pub(crate) mod slot;
pub mod statistics;
