//! One look from outside a relay, for the `status` command.

use std::error::Error;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use axum::body::{Body, to_bytes};
use hyper::Request;
use hyper_util::rt::TokioIo;
use outbox_checkpoint::Found;
use outbox_pipeline::Config;
use tokio::net::TcpStream;

use crate::sample::{NatsSampler, PostgresSampler};
use crate::status::{Database, Identity, SlotState, Status};
use crate::verdict;

const RELAY_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_ANSWER_BYTES: usize = 1 << 20;
/// A relay that delivers writes its checkpoint every second.
const CHECKPOINT_FRESH_MICROS: i64 = 3_000_000;
/// Slow marks can hold a checkpoint up, but not for this long.
const CHECKPOINT_OVERDUE_MICROS: i64 = 60_000_000;

/// Samples both servers, and adds what a relay of the same outbox says at `listen`.
pub async fn look(config: &Config, listen: SocketAddr) -> Status {
    let (mut postgres, mut nats) = (PostgresSampler::new(config), NatsSampler::new(config));
    let answer = tokio::time::timeout(RELAY_TIMEOUT, ask(listen));
    let (mut database, broker, answer) =
        tokio::join!(postgres.sample(|| None), nats.sample(), answer);
    let checkpoint = nats.checkpoint(database.name.as_deref()).await;
    let outbox = Identity::from(config);
    let theirs = answer.ok().and_then(Result::ok);
    if let Some(theirs) = theirs.filter(|theirs| is_same(theirs, &outbox, &database)) {
        adopt(&mut database, &theirs);
        return Status::new(theirs.outbox, theirs.relay, database, broker);
    }
    let mut status = Status::new(outbox, None, database, broker);
    let progress = status.database.progress.as_ref();
    if checkpoint == Some(Found::Nothing)
        && progress.is_none_or(|progress| progress.entry.is_none())
        && let Some(verdict) = verdict::of_no_checkpoint(&status)
    {
        (status.health, status.summary, status.problem) = verdict;
    } else if status.problem.is_none() {
        explain_silence(&mut status, checkpoint, listen);
    }
    status
}

async fn ask(mut address: SocketAddr) -> Result<Status, Box<dyn Error>> {
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    let socket = TokioIo::new(TcpStream::connect(address).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await?;
    tokio::spawn(connection);
    let request = Request::get("/api/status").header("host", address.to_string());
    let response = sender.send_request(request.body(Body::empty())?).await?;
    let body = to_bytes(Body::new(response.into_body()), MAX_ANSWER_BYTES).await?;
    Ok(serde_json::from_slice(&body)?)
}

/// By what Postgres says where both sides have heard it, since one outbox can be reached in many ways.
fn is_same(theirs: &Status, outbox: &Identity, database: &Database) -> bool {
    let key = |database: &Database| database.system_id.clone().zip(database.name.clone());
    match key(&theirs.database).zip(key(database)) {
        Some((one, other)) => one == other && theirs.outbox.slot == outbox.slot,
        None => theirs.outbox == *outbox,
    }
}

/// Takes over what only a relay can know: its positions, and what it has watched over time.
fn adopt(ours: &mut Database, status: &Status) {
    let theirs = &status.database;
    if status.outbox.polling {
        ours.slot = None;
    }
    if ours.oldest_unpublished_age_seconds.is_none() {
        ours.oldest_unpublished_age_seconds = theirs.oldest_unpublished_age_seconds;
    }
    // Only a transaction whose age is hidden from us needs watching.
    if let Some(open) = theirs
        .long_transaction
        .as_ref()
        .filter(|open| open.age_seconds.is_none())
    {
        ours.long_transaction.get_or_insert(open.clone());
    }
    if let Some((ours, theirs)) = ours.table.as_mut().zip(theirs.table.as_ref()) {
        ours.growth_bytes_per_second = theirs.growth_bytes_per_second;
    }
    if let Some((ours, theirs)) = ours.slot.as_mut().zip(theirs.slot.as_ref()) {
        ours.split_lag(status.relay.as_ref());
        ours.retained_bytes_per_second = theirs.retained_bytes_per_second;
        ours.seconds_left = theirs.seconds_left;
    }
}

fn explain_silence(status: &mut Status, checkpoint: Option<Found>, listen: SocketAddr) {
    if is_delivered(&status.database, checkpoint) {
        (status.health, status.summary, status.problem) = verdict::of_relay_elsewhere(status);
    } else {
        let message = format!("no relay of this outbox answers at {listen}");
        let remedy = "Start one with `outbox-relay run`, or name its address with --listen.";
        status.problem = verdict::problem("relay_down", message, remedy);
    }
}

/// The slot alone does not tell: its reader may be no relay of this outbox, and a table read leaves it idle.
fn is_delivered(database: &Database, checkpoint: Option<Found>) -> bool {
    let slot_is_read = (database.slot.as_ref()).map(|slot| slot.state == SlotState::Active);
    let (Some(checkpoint), Some(server)) = (checkpoint, database.server) else {
        return slot_is_read == Some(true);
    };
    let entry = database
        .progress
        .as_ref()
        .and_then(|progress| progress.entry.as_ref());
    let ours = checkpoint
        .current()
        .filter(|checkpoint| checkpoint.server() == server);
    ours.is_some_and(|checkpoint| {
        let age_micros = database.now_micros - checkpoint.renewed_at;
        match slot_is_read {
            Some(true) => age_micros < CHECKPOINT_OVERDUE_MICROS,
            Some(false) if !entry.is_some_and(|entry| entry.is_repairing()) => false,
            _ => age_micros < CHECKPOINT_FRESH_MICROS,
        }
    })
}
