//! Faults that the relay must get through by itself.

use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;
use outbox_tests::{Direction, Proxy, Relay, Shutdown, eventually};
use tokio::time::sleep;

use super::rewind;
use super::rig::Rig;

const OUTAGE_MILLIS: std::ops::Range<u64> = 20..250;
const ROOM_FOR_A_ROUND: u64 = 4_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Fault {
    ActiveRelayKilled,
    ActiveRelayStopped,
    RelaysFrozen,
    FrozenRelayReplaced,
    PostgresRestarted,
    PostgresCrashed,
    PostgresRestored,
    PostgresFailedOver,
    PostgresLinkCut,
    PostgresLinkRefused,
    PostgresLinkSilent,
    TableLocked,
    SlotDropped,
    SlotAdvanced,
    NatsRestarted,
    NatsKilled,
    NatsFrozen,
    NatsLinkCut,
    NatsLinkRefused,
    LinksSlow,
    AcksLost,
    PublishesLost,
    StreamFull,
}

impl Fault {
    /// One of `among`, or any if that is empty.
    pub fn pick(among: &[Self], rng: &mut Rng) -> Self {
        if let Some(&chosen) = rng.choice(among) {
            return chosen;
        }
        match *rng.choice(Self::value_variants()).expect("some faults") {
            // These take several times as long as the others, so they strike half as often.
            Self::PostgresRestored | Self::PostgresFailedOver if rng.bool() => {
                Self::pick(among, rng)
            }
            fault => fault,
        }
    }

    /// Returns when the cause is over, which the relay may not be.
    pub async fn strike(self, rig: &mut Rig, rng: &mut Rng) {
        let outage = Duration::from_millis(rng.u64(OUTAGE_MILLIS));
        let (postgres_link, nats_link) = (&rig.postgres_link, &rig.nats_link);
        match self {
            Self::ActiveRelayKilled | Self::ActiveRelayStopped => self.end_relay(rig, outage).await,
            Self::RelaysFrozen => {
                let relays = [&rig.lasting, &rig.mortal];
                relays.iter().for_each(|relay| relay.freeze());
                sleep(outage).await;
                relays.iter().for_each(|relay| relay.thaw());
            }
            Self::FrozenRelayReplaced => match is_delivering(&rig.lasting).await {
                true => replace(&rig.lasting, &rig.mortal, postgres_link).await,
                false => replace(&rig.mortal, &rig.lasting, postgres_link).await,
            },
            Self::PostgresRestarted => {
                rig.world.postgres.stop(Shutdown::Fast).await;
                rig.world.postgres.start_again().await;
            }
            Self::PostgresCrashed => {
                rig.world.postgres.crash();
                rig.world.postgres.start_again().await;
            }
            Self::PostgresRestored => rewind::restore(rig, outage).await,
            Self::PostgresFailedOver => rewind::fail_over(rig, outage).await,
            Self::PostgresLinkCut => postgres_link.cut(),
            Self::PostgresLinkRefused => refuse(postgres_link, outage).await,
            Self::PostgresLinkSilent => swallow(postgres_link, Direction::ToClient, outage).await,
            Self::TableLocked => {
                let seconds = outage.as_secs_f64();
                let lock = format!("BEGIN; LOCK outbox; SELECT pg_sleep({seconds}); COMMIT");
                rig.world.postgres.execute(lock).await;
            }
            Self::SlotDropped => meddle_with_slot(rig, "pg_drop_replication_slot(slot_name)").await,
            Self::SlotAdvanced => {
                let advance = "pg_replication_slot_advance(slot_name, pg_current_wal_lsn())";
                meddle_with_slot(rig, advance).await;
            }
            Self::NatsRestarted => rig.world.nats.restart().await,
            Self::NatsKilled => {
                rig.world.nats.kill();
                rig.world.nats.start_again().await;
            }
            Self::NatsFrozen => {
                rig.world.nats.freeze();
                sleep(outage).await;
                rig.world.nats.thaw();
            }
            Self::NatsLinkCut => nats_link.cut(),
            Self::NatsLinkRefused => refuse(nats_link, outage).await,
            Self::LinksSlow => {
                let links = [postgres_link, nats_link];
                links.iter().for_each(|link| link.delay(outage / 10));
                sleep(outage).await;
                links.iter().for_each(|link| link.heal());
            }
            Self::AcksLost => swallow(nats_link, Direction::ToClient, outage).await,
            Self::PublishesLost => swallow(nats_link, Direction::ToServer, outage).await,
            Self::StreamFull => fill_stream(rig, outage).await,
        }
    }

    async fn end_relay(self, rig: &mut Rig, after: Duration) {
        if !is_delivering(&rig.mortal).await {
            replace(&rig.lasting, &rig.mortal, &rig.postgres_link).await;
            sleep(after / 4).await;
        }
        match self {
            Self::ActiveRelayKilled => rig.mortal.kill(),
            _ => drop(rig.mortal.terminate().await.assert_code(0)),
        }
        rig.mortal = rig.command.start();
        rig.mortal.wait_log("listening").await;
    }
}

async fn is_delivering(relay: &Relay) -> bool {
    relay.get("/readyz").await.1.starts_with("delivering")
}

/// The cut stands in for the 20 s after which Postgres gives a frozen relay up.
async fn replace(frozen: &Relay, successor: &Relay, postgres_link: &Proxy) {
    frozen.freeze();
    postgres_link.cut();
    eventually("a takeover", async || is_delivering(successor).await).await;
    frozen.thaw();
}

async fn refuse(link: &Proxy, outage: Duration) {
    link.refuse();
    sleep(outage).await;
    link.heal();
}

/// The cut stands in for the relay's own timeouts.
async fn swallow(link: &Proxy, direction: Direction, outage: Duration) {
    link.swallow(direction);
    sleep(outage).await;
    link.heal();
    link.cut();
}

async fn meddle_with_slot(rig: &Rig, call: &str) {
    rig.postgres_link.refuse();
    let session = rig.world.postgres.session().await;
    let sql = format!("SELECT {call}::text FROM pg_replication_slots");
    let done = async || session.batch_execute(&sql).await.is_ok();
    eventually("the slot to be free", done).await;
    rig.postgres_link.heal();
}

/// The limit is set while no relay can publish, since one below what the stream holds would drop events.
async fn fill_stream(rig: &Rig, outage: Duration) {
    let (stream, relays) = (rig.world.stream().await, [&rig.lasting, &rig.mortal]);
    relays.iter().for_each(|relay| relay.freeze());
    let limit = (stream.count().await + ROOM_FOR_A_ROUND) as i64;
    stream.update(|config| config.max_messages = limit).await;
    relays.iter().for_each(|relay| relay.thaw());
    sleep(2 * outage).await;
    stream.update(|config| config.max_messages = -1).await;
}
