//! A Postgres cluster of one test's own.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tempfile::TempDir;
use tokio_postgres::types::FromSqlOwned;
use tokio_postgres::{Client, Config, NoTls};

use crate::install::postgres::{self as install, Installation, hand_over};
use crate::install::{is_root, run};
use crate::{Port, Process, eventually};

/// The password of the superuser `postgres`. It must appear in no output of the relay.
pub const PASSWORD: &str = "pw-never-to-be-logged";
pub const DATABASE: &str = "postgres";

/// The harness comes in by a private Unix socket, whatever a test does to TCP logins.
const HARNESS_HBA: &str = "local all all trust\nlocal replication all trust\n";
const DEFAULT_HBA: &str = "host all all 127.0.0.1/32 scram-sha-256\n\
                           host replication all 127.0.0.1/32 scram-sha-256\n";

/// A relay that has been idle for a while saves its position only after so much more WAL.
const MEGABYTE_OF_WAL: &str =
    "SELECT pg_logical_emit_message(false, 'harness', repeat('x', 1100000))";
const NUDGE_AFTER: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug)]
pub enum Shutdown {
    /// Waits for every session to end.
    Smart,
    /// Ends the sessions, and waits for the walsenders.
    Fast,
}

#[derive(Clone, Default)]
pub struct PostgresBuilder {
    major: Option<u32>,
    durable: bool,
    settings: String,
    hba: String,
    files: Vec<(String, Vec<u8>)>,
}

impl PostgresBuilder {
    pub fn major(mut self, major: u32) -> Self {
        self.major = Some(major);
        self
    }

    /// Keeps Postgres's own defaults for fsync and memory, as a benchmark should.
    pub fn durable(mut self) -> Self {
        self.durable = true;
        self
    }

    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings += &format!("{name} = '{}'\n", value.replace('\'', "''"));
        self
    }

    /// A line of pg_hba.conf, which goes before the default of SCRAM for everybody.
    pub fn hba(mut self, line: &str) -> Self {
        self.hba += &format!("{line}\n");
        self
    }

    /// A private file in the data directory, such as `server.key`.
    pub fn file(mut self, name: &str, content: impl Into<Vec<u8>>) -> Self {
        self.files.push((name.to_owned(), content.into()));
        self
    }

    pub async fn start(self) -> Postgres {
        static CURRENT: LazyLock<anyhow::Result<Installation>> = LazyLock::new(install::current);
        let installation = match self.major {
            Some(major) => install::major(major).expect("Postgres"),
            None => CURRENT.as_ref().expect("Postgres").clone(),
        };
        let template = installation.template().expect("initdb");
        let mut postgres = Postgres::without_data(installation);
        run(Command::new("cp")
            .arg("-Rp")
            .arg(template)
            .arg(postgres.data_dir()))
        .expect("a copy");
        self.configure(&postgres);
        postgres.start_again().await;
        postgres
    }

    fn configure(&self, postgres: &Postgres) {
        let mut settings = String::from(
            "listen_addresses = '127.0.0.1'\nwal_level = logical\n\
             max_wal_size = 4GB\nlog_checkpoints = off\n",
        );
        if !self.durable {
            settings += "fsync = off\nshared_buffers = 16MB\ndynamic_shared_memory_type = mmap\n";
        }
        postgres.write_file("postgresql.conf", settings + &self.settings);
        postgres.write_file(
            "pg_hba.conf",
            [HARNESS_HBA, &self.hba, DEFAULT_HBA].concat(),
        );
        for (name, content) in &self.files {
            postgres.write_file(name, content);
        }
    }
}

pub struct Postgres {
    // First, so that the server is gone before its directory and port are.
    process: Option<Process>,
    installation: Installation,
    directory: TempDir,
    port: Port,
}

impl Postgres {
    pub fn builder() -> PostgresBuilder {
        PostgresBuilder::default()
    }

    pub async fn start() -> Self {
        Self::builder().start().await
    }

    fn without_data(installation: Installation) -> Self {
        // Root's own TMPDIR may be closed to the user that runs Postgres.
        let parent = if is_root() {
            "/tmp".into()
        } else {
            std::env::temp_dir()
        };
        let directory = tempfile::Builder::new()
            .prefix("outbox-postgres-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)
            .expect("a directory");
        hand_over(directory.path()).expect("chown");
        Self {
            process: None,
            installation,
            directory,
            port: Port::reserve(),
        }
    }

    /// A stopped copy made by `pg_basebackup`, with further flags such as `--write-recovery-conf`.
    pub async fn base_backup(&self, flags: &[&str]) -> Self {
        let copy = Self::without_data(self.installation.clone());
        let mut backup = self.command("pg_basebackup");
        backup
            .args(["--checkpoint=fast", "--no-sync", "--pgdata"])
            .arg(copy.data_dir())
            .args(flags);
        Process::spawn("pg_basebackup", backup)
            .wait_exit()
            .await
            .assert_code(0);
        copy
    }

    /// One of Postgres's programs, such as `psql`, set up to reach this cluster.
    pub fn command(&self, program: &str) -> Command {
        let mut command = self.installation.command(program);
        command
            .env("PGHOST", self.socket_dir())
            .env("PGPORT", self.port.number().to_string());
        command
            .env("PGUSER", "postgres")
            .env("PGDATA", self.data_dir());
        command
    }

    pub fn major(&self) -> u32 {
        self.installation.major
    }

    pub fn port(&self) -> &Port {
        &self.port
    }

    pub fn data_dir(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    pub fn socket_dir(&self) -> &Path {
        self.directory.path()
    }

    /// Writes a private file into the data directory.
    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.data_dir().join(name);
        fs::write(&path, content).expect("a file in the data directory");
        fs::set_permissions(&path, Permissions::from_mode(0o600)).expect("chmod");
        hand_over(&path).expect("chown");
    }

    /// The superuser's URL.
    pub fn url(&self) -> String {
        self.url_as("postgres", PASSWORD)
    }

    pub fn url_as(&self, user: &str, password: &str) -> String {
        format!("postgres://{user}:{password}@{}/{DATABASE}", self.port)
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("Postgres was never started")
    }

    /// Starts a stopped server, on the same port and data.
    pub async fn start_again(&mut self) {
        let mut server = self.command("postgres");
        server.arg("-k").arg(self.socket_dir());
        // SIGQUIT is as abrupt as SIGKILL, but takes the backends and shared memory along.
        self.process = Some(Process::spawn_ended_by(Signal::QUIT, "postgres", server));
        eventually("Postgres to accept connections", async || {
            assert!(self.process().is_running(), "Postgres exited");
            connect(&self.config(DATABASE)).await.is_ok()
        })
        .await;
    }

    pub async fn stop(&mut self, how: Shutdown) {
        self.process().signal(match how {
            Shutdown::Smart => Signal::TERM,
            Shutdown::Fast => Signal::INT,
        });
        self.process().wait_exit().await.assert_code(0);
    }

    /// Stops with no checkpoint, so that the next start runs crash recovery.
    pub fn crash(&mut self) {
        self.process().kill();
    }

    pub async fn restart(&mut self) {
        self.stop(Shutdown::Fast).await;
        self.start_again().await;
    }

    pub(crate) fn config(&self, database: &str) -> Config {
        let mut config = Config::new();
        config.host_path(self.socket_dir()).port(self.port.number());
        config
            .user("postgres")
            .dbname(database)
            .application_name("harness");
        config
    }

    /// A superuser's session, for a transaction that spans several steps.
    pub async fn session(&self) -> Client {
        self.session_in(DATABASE).await
    }

    pub async fn session_in(&self, database: &str) -> Client {
        connect(&self.config(database)).await.expect("a session")
    }

    /// Runs statements in a new session: as one transaction, unless they say otherwise.
    pub async fn execute(&self, sql: impl AsRef<str>) {
        let sql = sql.as_ref();
        let outcome = self.session().await.batch_execute(sql).await;
        outcome.unwrap_or_else(|error| panic!("{sql}: {error:?}"));
    }

    /// The first column of every row.
    pub async fn column<T: FromSqlOwned>(&self, sql: impl AsRef<str>) -> Vec<T> {
        let sql = sql.as_ref();
        let rows = self.session().await.query(sql, &[]).await;
        let rows = rows.unwrap_or_else(|error| panic!("{sql}: {error:?}"));
        rows.iter().map(|row| row.get(0)).collect()
    }

    /// The first column of the only row.
    pub async fn value<T: FromSqlOwned>(&self, sql: impl AsRef<str>) -> T {
        let mut values = self.column(&sql).await;
        assert_eq!(values.len(), 1, "rows of {}", sql.as_ref());
        values.remove(0)
    }

    /// The end of the WAL, in bytes.
    pub async fn wal_position(&self) -> i64 {
        self.value("SELECT (pg_current_wal_lsn() - '0/0')::int8")
            .await
    }

    /// How far the relay's slot, under its default name, is confirmed.
    pub async fn confirmed_position(&self) -> i64 {
        self.value(
            "SELECT (confirmed_flush_lsn - '0/0')::int8
             FROM pg_replication_slots WHERE slot_name = 'outbox_relay'",
        )
        .await
    }

    /// Writes enough WAL that an idle relay saves its position.
    pub async fn nudge_relay(&self) {
        self.execute(MEGABYTE_OF_WAL).await;
    }

    /// Waits until that slot is confirmed past everything committed so far.
    pub async fn wait_confirmed(&self) {
        let (end, mut nudged) = (self.wal_position().await, Instant::now());
        eventually("the slot to catch up", async || {
            if nudged.elapsed() > NUDGE_AFTER {
                self.nudge_relay().await;
                nudged = Instant::now();
            }
            self.confirmed_position().await >= end
        })
        .await;
    }
}

pub(crate) async fn connect(config: &Config) -> Result<Client, tokio_postgres::Error> {
    let (client, connection) = config.connect(NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}
