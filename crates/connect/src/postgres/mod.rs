//! Connections to Postgres. Ordinary and replication sessions share one path up to the first query.

mod certificate;
mod client;
mod conninfo;
mod dial;
mod login;
mod options;
mod passfile;
mod session;
mod settings;
mod socket;
#[cfg(test)]
mod tests;
mod tls;
mod wire;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use client::Client;
use settings::Settings;
pub use socket::Socket;

use crate::error::{Error, Failure, SettingsError};

/// The kind of session to open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Sql,
    /// `replication=database`: a walsender, which also takes SQL as simple queries.
    Replication,
}

/// Where a database is, and how to log in to it.
#[derive(Clone)]
pub struct Postgres {
    settings: Arc<Settings>,
    password_file: Option<PathBuf>,
    /// Whether the last server had `transaction_timeout`, which is then pinned at no round trip.
    has_transaction_timeout: Arc<AtomicBool>,
}

impl Postgres {
    /// Reads a libpq URL or `key=value` string. `PG*` variables fill in what it leaves out.
    pub fn parse(url: &str) -> Result<Self, SettingsError> {
        Self::parse_in(url, |name| std::env::var(name).ok())
    }

    fn parse_in(url: &str, env: impl Fn(&str) -> Option<String>) -> Result<Self, SettingsError> {
        let options = options::Options::new(conninfo::parse(url)?, env)?;
        Ok(Self {
            settings: Arc::new(Settings::new(&options)?),
            password_file: None,
            has_transaction_timeout: Arc::default(),
        })
    }

    /// Takes the password from a file, read again at each connection, instead of any other source.
    #[must_use]
    pub fn with_password_file(mut self, path: PathBuf) -> Self {
        self.password_file = Some(path);
        self
    }

    pub fn user(&self) -> &str {
        &self.settings.user
    }

    pub fn database(&self) -> &str {
        &self.settings.database
    }

    /// The hosts and the database, without the user.
    pub fn address(&self) -> String {
        let hosts: Vec<_> = self.settings.hosts.iter().map(|h| h.to_string()).collect();
        format!("{}/{}", hosts.join(","), self.database())
    }

    /// Opens a session for ordinary SQL.
    pub async fn client(&self) -> Result<Client, Error> {
        Client::over(self.open(Mode::Sql).await?)
            .await
            .map_err(|error| self.error(Failure::Unreachable(error.to_string())))
    }

    /// Opens a session and hands over its socket, just after the first ReadyForQuery.
    pub async fn open(&self, mode: Mode) -> Result<Socket, Error> {
        // Boxed, or the TLS state would swell the future of every caller.
        Box::pin(dial::first_suitable_host(self, mode))
            .await
            .map_err(|failure| self.error(failure))
    }

    fn error(&self, failure: Failure) -> Error {
        failure.at("Postgres", self)
    }
}

impl fmt::Display for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.user(), self.address())
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Postgres({self})")
    }
}
