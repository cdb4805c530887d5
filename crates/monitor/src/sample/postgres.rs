//! Takes one sample of Postgres after another.

use jiff::Timestamp;
use outbox_checkpoint::Opened;
use outbox_connect::Client;
use outbox_fault::{Fault, Result, sqlstate};
use outbox_pipeline::{Config, SourceKind};
use tokio::time::{Duration, Instant};

use super::server::Server;
use super::table::{self, Size, Statistics};
use super::{SETTINGS, known, letters, promptly};
use crate::age::{Oldest, Witnesses};
use crate::inserts::{InsertLog, Reading};
use crate::relay::Relay;
use crate::status::{Database, Letters, State, Table, Transaction};

/// A smart shutdown waits for every session, so none may last.
const SESSION_LIFETIME: Duration = Duration::from_secs(3);
const LONG_TRANSACTION_SECONDS: f64 = 5.0;
const DRAINING_AFTER_MICROS: i64 = 1_000_000;

struct Session {
    client: Client,
    opened: Instant,
    server: Option<outbox_table::Server>,
}

pub(crate) struct PostgresSampler<'a> {
    config: &'a Config,
    session: Option<Session>,
    /// Kept between sessions, since a lock on the table keeps it from being looked up.
    outbox: Option<Opened>,
    table_fault: Option<Fault>,
    inserts: InsertLog,
    /// The oldest open transaction, and when it was first seen.
    transaction: Option<(String, Instant)>,
}

impl<'a> PostgresSampler<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self {
            config,
            session: None,
            outbox: None,
            table_fault: None,
            inserts: InsertLog::default(),
            transaction: None,
        }
    }

    pub fn close_old_session(&mut self) {
        self.session
            .take_if(|session| session.opened.elapsed() >= SESSION_LIFETIME);
    }

    /// `relay` is asked when its positions are needed, so that they are as new as the slot's.
    pub async fn sample(&mut self, relay: impl Fn() -> Option<Relay>) -> Database {
        let mut sample = Database::default();
        let outcome = promptly(Fault::PostgresAway, self.fill(&mut sample, relay)).await;
        sample.postgres_problem = outcome.err().map(|fault| fault.problem().into());
        sample.sampled_at = Some(Timestamp::now());
        sample
    }

    async fn open(&mut self) -> Result<Session> {
        let client = self.config.postgres.client().await?;
        let server = outbox_table::Server::identify(&client).await.ok();
        client.batch_execute(&format!("BEGIN; {SETTINGS}")).await?;
        match Opened::open(&client, self.config.wanted()).await {
            Ok(outbox) => (self.outbox, self.table_fault) = (Some(outbox), None),
            Err(fault) if fault.has_code(sqlstate::LOCK_NOT_AVAILABLE) => {}
            Err(fault) => (self.outbox, self.table_fault) = (None, Some(fault)),
        }
        client.batch_execute("ROLLBACK").await?;
        Ok(Session {
            server,
            opened: Instant::now(),
            client,
        })
    }

    async fn fill(
        &mut self,
        sample: &mut Database,
        relay: impl Fn() -> Option<Relay>,
    ) -> Result<()> {
        self.close_old_session();
        let session = match self
            .session
            .take()
            .filter(|session| !session.client.is_closed())
        {
            Some(session) => session,
            None => self.open().await?,
        };
        let mut server = Server::read(&session.client).await?;
        let relay = relay();
        let slot = (self.config.source == SourceKind::Wal).then_some(self.config.slot.as_str());
        sample.now_micros = server.now_micros;
        sample.server = session.server;
        sample.system_id = session.server.map(|server| server.system_id.to_string());
        sample.slot = slot.map(|name| server.slot(name));
        if let Some(slot) = &mut sample.slot {
            slot.split_lag(relay.as_ref());
        }
        sample.other_slots = Some(server.slots_beside(slot));
        sample.long_transaction = self.if_long(server.oldest_transaction.take());
        self.fill_table(sample, &session.client, &server, relay.as_ref())
            .await;
        self.table_fault.clone().map_or(Ok(()), Err)?;
        self.session = Some(session);
        slot.map_or(Ok(()), |name| server.check_slot(name))
    }

    async fn fill_table(
        &mut self,
        sample: &mut Database,
        client: &Client,
        server: &Server,
        relay: Option<&Relay>,
    ) -> Option<()> {
        let opened = self.outbox.as_ref()?;
        let outbox = &opened.outbox;
        sample.name = Some(outbox.name.clone());
        known(read_ledger(sample, client, opened).await);
        let will_pass_over_rows = self.config.existing == Some(outbox_pipeline::Existing::None);
        let marks_decide = sample.progress.as_ref().is_some_and(|progress| {
            progress.marks_decide && (progress.entry.is_some() || !will_pass_over_rows)
        });
        let (statistics, size) = tokio::join!(
            table::statistics(client, outbox),
            table::size(client, outbox)
        );
        let (statistics, size) = (known(statistics)?, known(size));
        sample.table = Some(Table {
            size_bytes: size.map(|size| size.total_bytes),
            estimated_rows: statistics.estimated_rows,
            growth_bytes_per_second: None,
        });
        sample.dead_letters = match statistics.has_letters {
            true => known(letters::read(client, outbox).await),
            false => Some(Letters::default()),
        };

        let waiting_sql = size.and_then(|size| self.waiting_sql(size, &statistics));
        let confirmed = sample.slot.as_ref().and_then(|slot| slot.confirmed_lsn);
        let unacked = relay.and_then(|relay| relay.unacked_since_micros(confirmed));
        // While a backlog drains, the index on waiting rows is mostly dead entries, and the relay knows best.
        let draining = relay.is_some_and(|relay| relay.ready)
            && unacked.is_some_and(|since| server.now_micros - since > DRAINING_AFTER_MICROS);
        let rows = match waiting_sql.filter(|_| marks_decide && !draining) {
            Some(sql) => known(table::waiting(client, &sql).await),
            None => None,
        };
        let witnesses = Witnesses {
            table: rows.map(|(_, oldest)| oldest),
            unacked,
            inserts: self.watch_inserts(server, &statistics, confirmed, relay),
            // Postgres counts no logical message, and no table shows one.
            more_in_wal: self.config.message_prefix.is_some()
                && confirmed != Some(server.current_lsn)
                && relay.is_none_or(|relay| relay.state != State::Delivering),
        };
        sample.unpublished_rows = rows.map(|(count, _)| count);
        sample.oldest_unpublished_age_seconds =
            witnesses.age_seconds(server.now_micros, sample.dead_letters.as_ref()?);
        Some(())
    }

    fn waiting_sql(&self, size: Size, statistics: &Statistics) -> Option<String> {
        let outbox = &self.outbox.as_ref()?.outbox;
        let resolved = outbox_pipeline::live::resolve_config(self.config, outbox).ok()?;
        table::waiting_sql(outbox, resolved.after_publish, size, statistics.has_letters)
    }

    fn watch_inserts(
        &mut self,
        server: &Server,
        statistics: &Statistics,
        confirmed: Option<u64>,
        relay: Option<&Relay>,
    ) -> Oldest {
        let Some(confirmed) =
            confirmed.filter(|_| !relay.is_some_and(Relay::has_events_beside_the_slot))
        else {
            self.inserts = InsertLog::default();
            return Oldest::Unknown;
        };
        let delivering = relay.filter(|relay| relay.state == State::Delivering);
        let acked = delivering.and_then(|relay| relay.positions.acked_lsn);
        self.inserts.observe(Reading {
            now_micros: server.now_micros,
            tally: statistics.tally,
            current_lsn: server.current_lsn,
            published_lsn: confirmed.max(acked.unwrap_or(0)),
            acked_events: relay.map_or(0, |relay| relay.latency.count() as i64),
        })
    }

    /// Where Postgres hides a transaction's age, it is long once we have seen it for long.
    fn if_long(&mut self, oldest: Option<Transaction>) -> Option<Transaction> {
        let oldest = oldest?;
        self.transaction.take_if(|(xid, _)| *xid != oldest.xid);
        let (_, first_seen) = self
            .transaction
            .get_or_insert((oldest.xid.clone(), Instant::now()));
        let age = oldest
            .age_seconds
            .unwrap_or(first_seen.elapsed().as_secs_f64());
        (age >= LONG_TRANSACTION_SECONDS).then_some(oldest)
    }
}

async fn read_ledger(sample: &mut Database, client: &Client, opened: &Opened) -> Result<()> {
    client.batch_execute(&format!("BEGIN; {SETTINGS}")).await?;
    let read = async {
        sample.progress = Some(opened.progress(client).await?);
        sample.open_incidents = Some(match opened.recorded {
            Some(_) => opened.ledger.open_incidents(client).await?,
            None => Vec::new(),
        });
        Ok(())
    };
    let outcome = read.await;
    client.batch_execute("ROLLBACK").await?;
    outcome
}
