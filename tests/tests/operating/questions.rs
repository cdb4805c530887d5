//! Commands that ask before they act.

use std::process::Stdio;
use std::time::Duration;

use outbox_tests::{Outbox, Profile, World, holds_for, relay_binary};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

/// Long enough for the server below to end a connection that answers no ping.
const THINKING: Duration = Duration::from_secs(6);

#[tokio::test]
async fn a_slow_answer_costs_no_connection() {
    let builder = World::builder().nats(|nats| nats.config("ping_interval: 1s\nping_max: 2"));
    let world = builder.outbox(Outbox::marked()).start().await;
    let relay = world.relay().ready().await;
    world.insert(1, 1).await;
    world.assert_marked_and_delivered(1).await;
    relay.terminate().await;

    let mut replay = Command::new(relay_binary(Profile::Debug))
        .args(["replay", "--all"])
        .env_clear()
        .env("DATABASE_URL", world.postgres.url())
        .env("NATS_URL", world.nats.url())
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut said = BufReader::new(replay.stderr.take().unwrap());
    said.read_until(b'?', &mut Vec::new()).await.unwrap();
    let stream = world.stream().await;
    holds_for(THINKING, "nothing is sent", async || {
        stream.count().await == 1
    })
    .await;
    replay
        .stdin
        .take()
        .unwrap()
        .write_all(b"y\n")
        .await
        .unwrap();
    assert!(replay.wait().await.unwrap().success());
    assert_eq!(stream.count().await, 2);
}
