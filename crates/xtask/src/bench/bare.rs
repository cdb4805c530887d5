//! The ceiling: a publisher that has every message ready in memory, and does nothing but send.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use async_nats::{Client, HeaderMap, Subscriber};
use futures_util::StreamExt;
use outbox_tests::{DEADLINE, Stored, World};

const BATCH_MESSAGES: usize = 16_384;

/// Sends what the stream holds to a wiped server with the same stream, and gives messages a second.
pub async fn republish(world: &mut World) -> Result<f64> {
    let stream = world.stream().await;
    ensure!(
        stream.server_has_fast_batches(),
        "the bare publisher needs nats-server 2.14 or later"
    );
    let (config, messages) = (stream.info().await.config, stream.messages().await);
    world.nats.wipe().await;
    world.nats.jetstream().await.create_stream(config).await?;

    let (client, count) = (world.nats.client().await, messages.len());
    let started = Instant::now();
    publish(&client, messages.into_iter()).await?;
    Ok(count as f64 / started.elapsed().as_secs_f64())
}

/// Stores so many small messages, as another service that shares the stream would.
pub async fn fill(client: &Client, subject: &str, count: u64) -> Result<()> {
    let message = Stored {
        sequence: 0,
        subject: subject.into(),
        headers: HeaderMap::new(),
        body: vec![b'x'; 100],
    };
    publish(client, std::iter::repeat_n(message, count as usize)).await
}

async fn publish(
    client: &Client,
    mut messages: impl ExactSizeIterator<Item = Stored>,
) -> Result<()> {
    let inbox = client.new_inbox();
    let mut replies = client.subscribe(format!("{inbox}.>")).await?;
    for number in 0..messages.len().div_ceil(BATCH_MESSAGES) {
        let batch = messages.by_ref().take(BATCH_MESSAGES);
        let size = batch.len();
        send_batch(client, &format!("{inbox}.batch{number}"), batch).await?;
        wait_until_stored(&mut replies, size).await?;
    }
    Ok(())
}

/// A fast batch is ordinary messages, steered by their reply subjects.
async fn send_batch(
    client: &Client,
    reply_prefix: &str,
    batch: impl ExactSizeIterator<Item = Stored>,
) -> Result<()> {
    let size = batch.len();
    for (place, message) in (1..).zip(batch) {
        let operation = match place {
            _ if place == size => 2,
            1 => 0,
            _ => 1,
        };
        let reply = format!("{reply_prefix}.{BATCH_MESSAGES}.fail.{place}.{operation}.$FI");
        let Stored {
            subject,
            headers,
            body,
            ..
        } = message;
        client
            .publish_with_reply_and_headers(subject, reply, headers, body.into())
            .await?;
    }
    Ok(())
}

async fn wait_until_stored(replies: &mut Subscriber, size: usize) -> Result<()> {
    loop {
        let reply = tokio::time::timeout(DEADLINE, replies.next()).await?;
        let reply: serde_json::Value =
            serde_json::from_slice(&reply.context("NATS left")?.payload)?;
        if reply["type"] != "ack" {
            ensure!(reply["count"] == size, "the batch was not stored: {reply}");
            return Ok(());
        }
    }
}
