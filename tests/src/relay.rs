//! The real `outbox-relay` binary.

use std::ffi::{OsStr, OsString};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::{env, io};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::wait::Patience;
use crate::{DEADLINE, Output, Port, Process, Profile, relay_binary};

/// Settings for the relay, from which any number of processes can be started.
///
/// The two URLs and the HTTP address go in `OUTBOX_*` variables, so that a flag overrides them.
#[derive(Clone)]
pub struct RelayCommand {
    profile: Profile,
    binary: Option<PathBuf>,
    args: Vec<OsString>,
    env: Vec<(String, Option<OsString>)>,
}

impl RelayCommand {
    pub fn new(database_url: &str, nats_url: &str) -> Self {
        let command = Self {
            profile: Profile::Debug,
            binary: None,
            args: Vec::new(),
            env: Vec::new(),
        };
        command.database_url(database_url).nats_url(nats_url)
    }

    pub fn profile(mut self, profile: Profile) -> Self {
        self.profile = profile;
        self
    }

    /// Instead of the one that cargo builds.
    pub fn binary(mut self, path: PathBuf) -> Self {
        self.binary = Some(path);
        self
    }

    pub fn database_url(self, url: &str) -> Self {
        self.env("OUTBOX_DATABASE_URL", url)
    }

    pub fn nats_url(self, url: &str) -> Self {
        self.env("OUTBOX_NATS_URL", url)
    }

    /// Flags, which go after the command's name.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args
            .extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env
            .push((name.to_owned(), Some(value.as_ref().to_owned())));
        self
    }

    /// Whoever removes `OUTBOX_NATS_URL` must name the test's server in another way.
    pub fn env_remove(mut self, name: &str) -> Self {
        self.env.push((name.to_owned(), None));
        self
    }

    /// Starts `outbox-relay run`.
    pub fn start(&self) -> Relay {
        self.spawn(&["run"])
    }

    /// Starts `outbox-relay run`, and waits until it is ready.
    pub async fn ready(&self) -> Relay {
        let relay = self.start();
        relay.wait_ready().await;
        relay
    }

    /// Runs a command, such as `["init", "--print"]`, to its end.
    pub async fn output(&self, words: &[&str]) -> Output {
        self.spawn(words).wait_exit().await
    }

    /// Starts a command that keeps running, such as `["tail"]`.
    pub fn spawn(&self, words: &[&str]) -> Relay {
        let port = Port::reserve();
        let binary = self.binary.as_deref();
        let mut command = Command::new(binary.unwrap_or_else(|| relay_binary(self.profile)));
        command.args(words).args(&self.args);
        for (name, _) in env::vars_os().filter(|(name, _)| is_setting(&name.to_string_lossy())) {
            command.env_remove(name);
        }
        command.env("OUTBOX_LISTEN", port.to_string());
        for (name, value) in &self.env {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let name = format!("outbox-relay {}", words.join(" "));
        Relay {
            process: Process::spawn(&name, command),
            port,
        }
    }
}

fn is_setting(name: &str) -> bool {
    ["OUTBOX_", "PG", "NATS_", "DATABASE_URL", "RUST_LOG"]
        .iter()
        .any(|ours| name.starts_with(ours))
}

/// A running relay. Signals, logs and resource use come from [`Process`].
pub struct Relay {
    process: Process,
    port: Port,
}

impl Deref for Relay {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Relay {
    /// Where it serves HTTP.
    pub fn port(&self) -> &Port {
        &self.port
    }

    /// The status and body of a page.
    pub async fn get(&self, path: &str) -> (u16, String) {
        self.try_get(path)
            .await
            .unwrap_or_else(|error| panic!("GET {path}: {error}"))
    }

    /// A metric without labels, by its name less `outbox_relay_`.
    pub async fn metric(&self, name: &str) -> Option<f64> {
        let (text, prefix) = (
            self.get("/metrics").await.1,
            format!("outbox_relay_{name} "),
        );
        let value = text.lines().find_map(|line| line.strip_prefix(&prefix));
        value.map(|value| value.parse().expect("a number"))
    }

    pub async fn wait_ready(&self) {
        self.wait_readyz(200, "").await;
    }

    /// Waits until `/readyz` answers 503 with these words, and gives the whole reason.
    pub async fn wait_unready(&self, words: &str) -> String {
        self.wait_readyz(503, words).await
    }

    async fn wait_readyz(&self, wanted: u16, words: &str) -> String {
        let mut patience = Patience::new();
        loop {
            assert!(self.is_running(), "the relay exited");
            match self.try_get("/readyz").await {
                Ok((status, body)) if status == wanted && body.contains(words) => return body,
                other => {
                    let what = format!("/readyz to answer {wanted} {words:?}, and not {other:?}");
                    patience.pause(&what).await;
                }
            }
        }
    }

    async fn try_get(&self, path: &str) -> io::Result<(u16, String)> {
        let mut socket = TcpStream::connect(self.port.address()).await?;
        // With HTTP/1.0 the body is simply the rest of the connection.
        let request = format!("GET {path} HTTP/1.0\r\nHost: {}\r\n\r\n", self.port);
        socket.write_all(request.as_bytes()).await?;
        let mut response = String::new();
        tokio::time::timeout(DEADLINE, socket.read_to_string(&mut response)).await??;
        let parsed = response.split_once("\r\n\r\n").and_then(|(head, body)| {
            Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
        });
        parsed.ok_or_else(|| io::Error::other(format!("not HTTP: {response:?}")))
    }
}
