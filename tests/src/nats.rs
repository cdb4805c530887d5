//! A nats-server of one test's own.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use async_nats::{Client, ConnectOptions, jetstream};
use tempfile::TempDir;

use crate::install::nats as install;
use crate::{DEADLINE, Port, Process, Stream, eventually};

/// The relay's two ways to publish. The server's version decides between them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Publishing {
    #[default]
    FastBatches,
    /// On nats-server 2.9.
    Waves,
}

#[derive(Clone, Default)]
pub struct NatsBuilder {
    publishing: Publishing,
    version: Option<String>,
    without_jetstream: bool,
    config: String,
    options: ConnectOptions,
}

impl NatsBuilder {
    pub fn publishing(mut self, publishing: Publishing) -> Self {
        self.publishing = publishing;
        self
    }

    /// A release, such as `2.12.1`.
    pub fn version(mut self, version: &str) -> Self {
        self.version = Some(version.to_owned());
        self
    }

    pub fn without_jetstream(mut self) -> Self {
        self.without_jetstream = true;
        self
    }

    /// More lines for the configuration file.
    pub fn config(mut self, lines: &str) -> Self {
        self.config += &format!("{lines}\n");
        self
    }

    /// How the harness itself connects, where the configuration asks for a login or TLS.
    pub fn client_options(mut self, options: ConnectOptions) -> Self {
        self.options = options;
        self
    }

    pub async fn start(self) -> Nats {
        let program = match (&self.version, self.publishing) {
            (Some(version), _) => install::release(version),
            (None, Publishing::FastBatches) => install::current(),
            (None, Publishing::Waves) => install::oldest(),
        };
        let mut nats = Nats {
            process: None,
            program: program.expect("nats-server"),
            directory: TempDir::with_prefix("outbox-nats-").expect("a directory"),
            port: Port::reserve(),
            _route_port: None,
            jetstream: !self.without_jetstream,
            config: self.config,
            options: self.options,
        };
        nats.start_again().await;
        nats
    }

    /// Starts a cluster of nodes named `n0`, `n1` and so on, and waits for its first leader.
    pub async fn start_cluster(self, size: usize) -> Vec<Nats> {
        let ports: Vec<_> = (0..size).map(|_| Port::reserve()).collect();
        let routes: Vec<_> = ports.iter().map(|port| format!("nats://{port}")).collect();
        let mut nodes = Vec::new();
        for (index, port) in ports.into_iter().enumerate() {
            let config = format!(
                "server_name: n{index}\ncluster {{ name: test, listen: \"{port}\", routes: {routes:?} }}"
            );
            let mut node = self.clone().config(&config).start().await;
            node._route_port = Some(port);
            nodes.push(node);
        }
        nodes[0].wait_cluster_leader().await;
        nodes
    }
}

/// `None` while JetStream does not answer. async-nats's own `query_account` cannot read 2.9's answer.
pub async fn stream_count(jetstream: &jetstream::Context) -> Option<u64> {
    let account: serde_json::Value = jetstream.request("INFO", &()).await.ok()?;
    account["streams"]
        .as_u64()
        .filter(|_| account["error"].is_null())
}

pub struct Nats {
    // First, so that the server is gone before its directory and ports are.
    process: Option<Process>,
    program: PathBuf,
    directory: TempDir,
    port: Port,
    _route_port: Option<Port>,
    jetstream: bool,
    config: String,
    options: ConnectOptions,
}

impl Nats {
    pub fn builder() -> NatsBuilder {
        NatsBuilder::default()
    }

    pub async fn start() -> Self {
        Self::builder().start().await
    }

    pub fn url(&self) -> String {
        format!("nats://{}", self.port)
    }

    pub fn port(&self) -> &Port {
        &self.port
    }

    pub fn store_dir(&self) -> PathBuf {
        self.directory.path().join("store")
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("started by the builder")
    }

    /// Starts a stopped server, on the same port and store.
    pub async fn start_again(&mut self) {
        let mut server = Command::new(&self.program);
        server.arg("--config").arg(self.write_config());
        self.process = Some(Process::spawn("nats-server", server));
        self.process().wait_log("Server is ready").await;
    }

    pub async fn stop(&mut self) {
        self.process().terminate().await;
    }

    pub async fn restart(&mut self) {
        self.stop().await;
        self.start_again().await;
    }

    pub fn kill(&mut self) {
        self.process().kill();
    }

    pub fn freeze(&self) {
        self.process().freeze();
    }

    pub fn thaw(&self) {
        self.process().thaw();
    }

    /// Kills the server, and starts it with nothing stored.
    pub async fn wipe(&mut self) {
        self.kill();
        fs::remove_dir_all(self.store_dir()).expect("a store to wipe");
        self.start_again().await;
    }

    /// Takes effect at the next start.
    pub fn set_jetstream(&mut self, enabled: bool) {
        self.jetstream = enabled;
    }

    /// Replaces the extra configuration, and has the running server load it.
    pub async fn reload(&mut self, config: &str) {
        self.config = config.to_owned();
        self.write_config();
        let reloads = || {
            self.process()
                .logs()
                .matches("Reloaded server configuration")
                .count()
        };
        let before = reloads();
        self.process().signal(rustix::process::Signal::HUP);
        eventually("NATS to reload", async || reloads() > before).await;
    }

    fn write_config(&self) -> PathBuf {
        let mut config = format!("listen: \"{}\"\n", self.port);
        if self.jetstream {
            config += &format!("jetstream {{ store_dir: {:?} }}\n", self.store_dir());
        }
        let path = self.directory.path().join("nats.conf");
        fs::write(&path, config + &self.config).expect("a configuration file");
        path
    }

    pub async fn client(&self) -> Client {
        let options = self.options.clone().connection_timeout(DEADLINE);
        options
            .connect(self.url())
            .await
            .expect("a connection to NATS")
    }

    pub async fn jetstream(&self) -> jetstream::Context {
        let mut jetstream = jetstream::new(self.client().await);
        jetstream.set_timeout(DEADLINE);
        jetstream
    }

    /// Waits for the leader that creates streams and consumers. A stream can have its own leader sooner.
    pub async fn wait_cluster_leader(&self) {
        let mut jetstream = self.jetstream().await;
        jetstream.set_timeout(Duration::from_secs(1));
        eventually("a leader", async || {
            stream_count(&jetstream).await.is_some()
        })
        .await;
    }

    /// A view of a stream, which need not exist yet, over a new connection.
    pub async fn stream(&self, name: &str) -> Stream {
        Stream::new(self.jetstream().await, name)
    }
}
