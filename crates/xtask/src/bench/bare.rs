//! The ceiling: a publisher that has every byte ready in memory, and only writes them to a socket.

use std::io::Write;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use async_nats::HeaderMap;
use outbox_tests::{DEADLINE, Nats, Stored, World};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::spread::Spread;

const BATCH_MESSAGES: usize = 16_384;
const RUNS: usize = 3;
const GREETING: &[u8] = b"CONNECT {\"verbose\":false,\"headers\":true}\r\nSUB bare.> 1\r\n";

/// Sends what the stream holds to a wiped server with the same stream, and gives messages a second.
pub async fn republish(world: &mut World) -> Result<Spread> {
    let stream = world.stream().await;
    ensure!(
        stream.server_has_fast_batches(),
        "the bare publisher needs nats-server 2.14 or later"
    );
    let (config, messages) = (stream.info().await.config, stream.messages().await);
    let batches: Vec<_> = messages
        .chunks(BATCH_MESSAGES)
        .map(Batch::of)
        .collect::<Result<_>>()?;
    let mut rates = Spread::default();
    for _ in 0..RUNS {
        world.nats.wipe().await;
        world
            .nats
            .jetstream()
            .await
            .create_stream(config.clone())
            .await?;
        let (mut publisher, started) = (Publisher::connect(&world.nats).await?, Instant::now());
        for batch in &batches {
            publisher.store(batch).await?;
        }
        rates.add(messages.len() as f64 / started.elapsed().as_secs_f64());
    }
    Ok(rates)
}

/// A fast batch in its wire form: ordinary messages, steered by their reply subjects.
pub struct Batch {
    bytes: Vec<u8>,
    count: usize,
}

impl Batch {
    /// Small messages, as from another service that shares the stream.
    pub fn foreign(subject: &str, count: usize) -> Result<Self> {
        let message = Stored {
            sequence: 0,
            subject: subject.into(),
            headers: HeaderMap::new(),
            body: vec![b'x'; 100],
        };
        Self::of(&vec![message; count])
    }

    fn of(messages: &[Stored]) -> Result<Self> {
        let (mut bytes, count) = (Vec::new(), messages.len());
        for (place, message) in (1..).zip(messages) {
            let operation = match place {
                _ if place == count => 2,
                1 => 0,
                _ => 1,
            };
            let mut headers = String::from("NATS/1.0\r\n");
            for (name, values) in message.headers.iter() {
                headers.extend(values.iter().map(|value| format!("{name}: {value}\r\n")));
            }
            headers += "\r\n";
            let (subject, head, all) = (
                &message.subject,
                headers.len(),
                headers.len() + message.body.len(),
            );
            write!(
                bytes,
                "HPUB {subject} bare.batch.500.fail.{place}.{operation}.$FI {head} {all}\r\n{headers}"
            )?;
            bytes.extend(message.body.iter().chain(b"\r\n"));
        }
        Ok(Self { bytes, count })
    }
}

pub struct Publisher(BufReader<TcpStream>);

impl Publisher {
    pub async fn connect(nats: &Nats) -> Result<Self> {
        let mut socket = TcpStream::connect(nats.port().address()).await?;
        socket.set_nodelay(true)?;
        socket.write_all(GREETING).await?;
        Ok(Self(BufReader::new(socket)))
    }

    pub async fn store(&mut self, batch: &Batch) -> Result<()> {
        self.0.write_all(&batch.bytes).await?;
        loop {
            let line = timeout(DEADLINE, (&mut self.0).lines().next_line()).await??;
            match line.context("NATS left")? {
                line if line == "PING" => self.0.write_all(b"PONG\r\n").await?,
                line if line.starts_with('{') && !line.contains(r#""type":"ack""#) => {
                    let reply: serde_json::Value = serde_json::from_str(&line)?;
                    ensure!(
                        reply["count"] == batch.count,
                        "the batch was not stored: {reply}"
                    );
                    return Ok(());
                }
                _ => {}
            }
        }
    }
}
