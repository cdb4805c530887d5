//! The servers, the two relays, and the links between them.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use async_nats::jetstream::stream::{Config, DiscardPolicy};
use fastrand::Rng;
use outbox_tests::{Auditor, Outbox, Profile, Proxy, Relay, RelayCommand, World, relay_binary};
use tempfile::TempDir;

use super::faults::Fault;
use super::orphans::Orphans;
use super::{progress, writers};

/// A relay that freezes in the middle of a send has only this between it and a second copy.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(10);
/// A fault strikes at a random moment within this much of a burst's start.
const STRIKE_WITHIN_MILLIS: u64 = 200;

pub struct Rig {
    /// Never killed, so that a leak would show in its memory.
    pub lasting: Relay,
    pub mortal: Relay,
    pub command: RelayCommand,
    pub postgres_link: Proxy,
    pub nats_link: Proxy,
    pub world: World,
    /// The events of earlier laps, which the stream no longer holds.
    audited: u64,
    _binary: TempDir,
}

impl Rig {
    pub async fn start(profile: Profile) -> Result<Self> {
        // A copy, since relays are started all through the run and a rebuild would change them.
        let directory = TempDir::new()?;
        let binary = directory.path().join("outbox-relay");
        fs::copy(relay_binary(profile), &binary)?;
        let world = World::builder()
            .outbox(Outbox::marked())
            .postgres(|server| server.setting("shared_buffers", "256MB"))
            .postgres(|server| server.setting("full_page_writes", "off"))
            .postgres(|server| server.setting("autovacuum", "off"))
            .start()
            .await;
        writers::prepare(&world).await;
        let configure = |stream: &mut Config| {
            stream.duplicate_window = DUPLICATE_WINDOW;
            stream.discard = DiscardPolicy::New;
        };
        world.stream().await.create(configure).await;
        let postgres_link = Proxy::start(world.postgres.port()).await;
        let nats_link = Proxy::start(world.nats.port()).await;
        let command = RelayCommand::new(
            &postgres_link.url(&world.postgres.url()),
            &nats_link.url(&world.nats.url()),
        );
        let command = command.binary(binary);
        Ok(Self {
            lasting: command.ready().await,
            mortal: command.ready().await,
            command,
            postgres_link,
            nats_link,
            world,
            audited: 0,
            _binary: directory,
        })
    }

    pub async fn versions(&self) -> String {
        let nats = self.world.nats.client().await.server_info().version;
        let postgres = self.world.postgres.major();
        format!("Postgres {postgres}, nats-server {nats}")
    }

    /// Commits the events from `written` to `goal`, and strikes while they flow.
    pub async fn write_during(&mut self, fault: Fault, written: u64, goal: u64, rng: &mut Rng) {
        let (url, outbox) = (self.world.postgres.url(), self.world.outbox.clone());
        let last_seq = progress::last_seq(&self.world.postgres).await;
        let write = writers::write(&url, &outbox, goal, rng.fork());
        let strike = async {
            // So each fault meets a relay that has got over the last.
            self.wait_stored(written).await;
            progress::wait_published_past(&self.world, last_seq).await;
            progress::wait_for_a_fresh_sample(&self.world.postgres).await;
            let pause = Duration::from_millis(rng.u64(..STRIKE_WITHIN_MILLIS));
            tokio::time::sleep(pause).await;
            fault.strike(self, rng).await;
        };
        tokio::join!(write, strike);
        // The fault may have taken transactions from a writer that had finished.
        writers::write(&url, &outbox, goal, rng.fork()).await;
        // Keeps short both a crash recovery and the WAL that a new session decodes again.
        self.world.postgres.execute("CHECKPOINT").await;
    }

    /// Sits out a long backlog, which the other waits' deadline would not. Orphans can end it early.
    async fn wait_stored(&self, written: u64) {
        let stream = self.world.stream().await;
        stream.wait_count(written - self.audited).await;
    }

    pub async fn end_lap(
        &mut self,
        written: u64,
        auditor: &mut Auditor,
        orphans: &mut Orphans,
    ) -> Result<()> {
        let World { postgres, nats, .. } = &self.world;
        self.wait_stored(written).await;
        progress::wait_saved(postgres).await;
        orphans.read_incidents(&self.command).await?;
        postgres.tell_committed(auditor).await;
        let (stream, mut last) = (self.world.stream().await, 0);
        let audit = |message| {
            if !orphans.claim(&message) {
                auditor.stored(&message);
            }
            last = message.sequence;
        };
        stream.for_each_header(audit).await;
        let stream = nats.jetstream().await.get_stream("OUTBOX").await?;
        stream.purge().sequence(last + 1).await?;
        postgres.execute("TRUNCATE outbox, audit.ledger").await;
        // Autovacuum is off, and a restore copies whatever the ledger's old entries leave behind.
        postgres.execute("VACUUM outbox_relay_ledger").await;
        self.audited = written;
        Ok(())
    }

    /// Now, and at its highest.
    pub fn memory_bytes(&self) -> [u64; 2] {
        [self.lasting.rss_bytes(), self.lasting.peak_rss_bytes()]
    }

    pub fn print_logs(&self) {
        eprintln!("{}\n{}", self.lasting.logs(), self.mortal.logs());
    }
}
