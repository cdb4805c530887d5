//! A TCP proxy that cuts, delays and swallows traffic.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::Instant;

use crate::Port;

const CHUNK_BYTES: usize = 64 * 1024;
const CHUNKS_IN_FLIGHT: usize = 256;

#[derive(Clone, Copy, Debug)]
pub enum Direction {
    ToServer,
    ToClient,
}

#[derive(Clone, Copy, Default)]
struct Faults {
    /// Raised to end the connections that are open.
    cuts: u64,
    refusing: bool,
    delay: Duration,
    swallowing: [bool; 2],
    /// Replies are swallowed once the client has sent these words.
    last_words: Option<&'static str>,
}

struct Shared {
    target: watch::Sender<SocketAddr>,
    faults: watch::Sender<Faults>,
    swallowed_bytes: AtomicU64,
}

pub struct Proxy {
    shared: Arc<Shared>,
    acceptor: JoinHandle<()>,
    server: String,
    port: Port,
}

impl Proxy {
    pub async fn start(server: &Port) -> Self {
        let port = Port::reserve();
        let listener = TcpListener::bind(port.address())
            .await
            .expect("a reserved port");
        let shared = Arc::new(Shared {
            target: watch::Sender::new(server.address()),
            faults: watch::Sender::default(),
            swallowed_bytes: AtomicU64::new(0),
        });
        let acceptor = tokio::spawn(accept(listener, shared.clone()));
        Self {
            shared,
            acceptor,
            server: server.to_string(),
            port,
        }
    }

    pub fn port(&self) -> &Port {
        &self.port
    }

    /// The server's URL, changed to lead through the proxy.
    pub fn url(&self, server_url: &str) -> String {
        assert!(
            server_url.contains(&self.server),
            "not a URL of the proxied server"
        );
        server_url.replace(&self.server, &self.port.to_string())
    }

    /// Sends new connections to another server, as a failover would.
    pub fn redirect(&self, server: &Port) {
        self.shared.target.send_replace(server.address());
    }

    /// Closes the open connections. New ones work.
    pub fn cut(&self) {
        self.shared.faults.send_modify(|faults| faults.cuts += 1);
    }

    /// Closes the open connections, and every new one until [`Self::heal`].
    pub fn refuse(&self) {
        self.shared
            .faults
            .send_modify(|faults| faults.refusing = true);
        self.cut();
    }

    /// Delays each direction, so a round trip takes twice this.
    pub fn delay(&self, one_way: Duration) {
        self.shared
            .faults
            .send_modify(|faults| faults.delay = one_way);
    }

    /// Drops what travels in this direction, a close included. A connection that has lost bytes
    /// stays silent for good, since TCP never delivers around a hole.
    pub fn swallow(&self, direction: Direction) {
        self.shared
            .faults
            .send_modify(|faults| faults.swallowing[direction as usize] = true);
    }

    /// Lets the request with these words reach the server, and swallows every reply from then on.
    pub fn swallow_replies_after(&self, words: &'static str) {
        self.shared
            .faults
            .send_modify(|faults| faults.last_words = Some(words));
    }

    pub fn swallowed_bytes(&self) -> u64 {
        self.shared.swallowed_bytes.load(Ordering::Relaxed)
    }

    /// Ends every fault.
    pub fn heal(&self) {
        let heal = |faults: &mut Faults| {
            *faults = Faults {
                cuts: faults.cuts,
                ..Faults::default()
            }
        };
        self.shared.faults.send_modify(heal);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.acceptor.abort();
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let faults = *shared.faults.borrow();
        if !faults.refusing {
            connections.spawn(serve(client, faults.cuts, shared.clone()));
        }
    }
}

async fn serve(mut client: TcpStream, cuts: u64, shared: Arc<Shared>) -> io::Result<()> {
    let target = *shared.target.borrow();
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    let both_ways = async {
        tokio::join!(
            carry(from_client, to_server, Direction::ToServer, &shared),
            carry(from_server, to_client, Direction::ToClient, &shared),
        )
    };
    let mut faults = shared.faults.subscribe();
    tokio::select! {
        biased;
        _ = faults.wait_for(|faults| faults.cuts != cuts) => {}
        _ = both_ways => {}
    }
    Ok(())
}

/// Reads and writes side by side, so that a delay adds latency without limiting throughput.
async fn carry(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, way: Direction, shared: &Shared) {
    let (queue, mut in_flight) = mpsc::channel::<(Instant, Vec<u8>)>(CHUNKS_IN_FLIGHT);
    let read = async move {
        let mut buffer = vec![0; CHUNK_BYTES];
        let mut silent = false;
        loop {
            let length = from.read(&mut buffer).await.unwrap_or(0);
            let faults = *shared.faults.borrow();
            let is_sent = |words| String::from_utf8_lossy(&buffer[..length]).contains(words);
            if faults.last_words.is_some_and(is_sent) {
                let swallow =
                    |faults: &mut Faults| faults.swallowing[Direction::ToClient as usize] = true;
                shared.faults.send_modify(swallow);
            }
            silent |= faults.swallowing[way as usize];
            if length == 0 && silent {
                std::future::pending::<()>().await;
            }
            if silent {
                shared
                    .swallowed_bytes
                    .fetch_add(length as u64, Ordering::Relaxed);
                continue;
            }
            let chunk = (Instant::now() + faults.delay, buffer[..length].to_vec());
            if length == 0 || queue.send(chunk).await.is_err() {
                return;
            }
        }
    };
    let write = async move {
        while let Some((due, bytes)) = in_flight.recv().await {
            if due > Instant::now() {
                tokio::time::sleep_until(due).await;
            }
            to.write_all(&bytes).await?;
        }
        to.shutdown().await
    };
    // A failed write means that the receiver is gone, which the other direction reports.
    let _ = tokio::join!(read, write);
}
