//! Postgres, through two connections: one for the source and the lock, and one for everything else.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use outbox_connect::{Client, Mode};
use outbox_event::{Lsn, Position};
use outbox_fault::{Fault, Result, sqlstate};
use outbox_replication::{System, Walsender, Wire};
use outbox_table::{
    Census, DeadLetters, HandedOff, Mark, Observation, Outbox, Publication, Selection, SlotState,
    Swept,
};
use tokio::sync::Mutex;
use tokio_postgres::Statement;

use super::{check_privileges, check_server, open_outbox, terms};
use crate::rules::{Database, Facts, Feed, Terms};
use crate::{Config, SourceKind};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// For the short statements that run all the time. Their silence is how a dead link shows.
pub(super) const SILENCE_LIMIT: Duration = Duration::from_secs(25);
/// Few enough to be marked well within that limit, also where the table has slow triggers.
const MARKS_PER_STATEMENT: usize = 4096;
/// The walsender's sends coalesce only when the receive window closes, and a small buffer lets it. Over a
/// link with real delay the same buffer would cap the rate.
const LOCAL_RECEIVE_BUFFER_BYTES: usize = 128 * 1024;

pub struct Live<'a> {
    pub config: &'a Config,
    pub client: Client,
    pub outbox: Outbox,
    pub terms: Terms,
    pub(super) wire: Mutex<Wire>,
    pub(super) has_dead_letter_table: Cell<bool>,
    pub(super) swept: Cell<Swept>,
    observation: Statement,
}

pub(super) async fn promptly<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = || Fault::PostgresAway(format!("no answer within {} s", SILENCE_LIMIT.as_secs()));
    tokio::time::timeout(SILENCE_LIMIT, work)
        .await
        .map_err(|_| silent())?
}

impl<'a> Live<'a> {
    pub async fn connect(config: &'a Config) -> Result<Self> {
        promptly(async {
            let (client, outbox) = open_outbox(config).await?;
            check_server(&client, config.source).await?;
            let wire = open_source(config, &outbox.role).await?;
            let terms = terms(config, &outbox)?;
            check_privileges(&client, &outbox, &terms).await?;
            let (outbox_ref, name) = (&outbox, config.publication.as_str());
            let publication = Publication {
                outbox: outbox_ref,
                name,
            };
            Ok(Self {
                observation: publication.prepare_observation(&client).await?,
                has_dead_letter_table: Cell::new(DeadLetters(&outbox).exist(&client).await?),
                swept: Cell::default(),
                wire: Mutex::new(wire),
                config,
                client,
                outbox,
                terms,
            })
        })
        .await
    }

    pub fn publication(&self) -> Publication<'_> {
        Publication {
            outbox: &self.outbox,
            name: &self.config.publication,
        }
    }

    /// What an ordinary session can learn of the cluster.
    async fn identify_by_sql(&self) -> Result<System> {
        let query =
            "SELECT ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint";
        let timeline: i64 = self.client.query_one(query, &[]).await?.get(0);
        Ok(System {
            id: outbox_table::system_id(&self.client).await?,
            timeline: timeline as u32,
            ..System::default()
        })
    }
}

/// The right to replicate is tested by connecting: managed hosts grant it without `rolreplication`.
pub async fn open_source(config: &Config, role: &str) -> Result<Wire> {
    let mode = match config.source {
        SourceKind::Wal => Mode::Replication,
        SourceKind::Poll => Mode::Sql,
    };
    let socket = config
        .postgres
        .open(mode)
        .await
        .map_err(|error| match Fault::from(error) {
            Fault::Postgres(error) if error.code == sqlstate::INSUFFICIENT_PRIVILEGE => {
                Fault::MayNotReplicate {
                    role: role.into(),
                    answer: error.message,
                }
            }
            other => other,
        })?;
    if socket.is_local() {
        // Only speed depends on it.
        socket.set_receive_buffer(LOCAL_RECEIVE_BUFFER_BYTES).ok();
    }
    Ok(Wire::new(socket, config.max_row_bytes))
}

impl Database for Live<'_> {
    async fn facts(&self) -> Result<Facts> {
        promptly(async {
            let signed = self.publication().is_signed(&self.client).await?;
            let (system, slot) = match self.config.source {
                SourceKind::Poll => (self.identify_by_sql().await?, SlotState::Missing),
                SourceKind::Wal => {
                    let system = Walsender(&mut *self.wire.lock().await).identify().await?;
                    (system, self.slot_state().await?)
                }
            };
            let started = self
                .client
                .query_one("SELECT pg_postmaster_start_time()", &[]);
            Ok(Facts {
                system,
                observed: self.observe().await?,
                table_oid: self.outbox.oid,
                slot,
                signed: signed == Some(true),
                mark_resolution_micros: self
                    .outbox
                    .mark
                    .as_ref()
                    .map(|mark| mark.resolution_micros),
                integer_ids: self.outbox.is_integer(self.outbox.roles().id),
                started: started.await?.get(0),
            })
        })
        .await
    }

    async fn observe(&self) -> Result<Observation> {
        let observation = Observation::take(&self.client, &self.observation, self.swept.get());
        let observed = promptly(observation).await?;
        // The name may mean another table by now. The next session looks it up again.
        match observed.is_of(&self.outbox) {
            true => Ok(observed),
            false => Err(Fault::SourceMoved),
        }
    }

    async fn has_rows(&self) -> Result<bool> {
        self.outbox.has_rows(&self.client).await
    }

    async fn census(&self) -> Result<Census> {
        self.outbox.census(&self.client).await
    }

    async fn newest_mark(&self) -> Result<Option<i64>> {
        self.outbox.newest_mark(&self.client).await
    }

    async fn ensure_publication(&self, create: bool) -> Result<()> {
        let publication = self.publication();
        if create && publication.is_signed(&self.client).await?.is_none() {
            if let SlotState::At(_) = self.slot_state().await? {
                return Err(Fault::SlotWithoutPublication {
                    slot: self.config.slot.clone(),
                    publication: self.config.publication.clone(),
                });
            }
            publication.create(&self.client).await?;
        }
        promptly(publication.check(&self.client)).await
    }

    async fn ensure_slot(&self, replace: bool) -> Result<Lsn> {
        self.prepare_slot(replace).await
    }

    async fn read_table(
        &self,
        selection: Selection,
        wal_from: Option<Position>,
        feed: &Feed<'_>,
    ) -> Result<u64> {
        self.feed_snapshot(selection, wal_from, feed).await
    }

    async fn await_rows(&self) -> Result<()> {
        self.wire
            .lock()
            .await
            .await_notification(POLL_INTERVAL)
            .await
    }

    async fn follow_wal(&self, from: Position, feed: &Feed<'_>) -> Result<Infallible> {
        self.stream_slot(from, feed).await
    }

    async fn await_confirmed(&self, lsn: Lsn) -> Result<()> {
        self.watch_slot_reach(lsn).await
    }

    async fn hand_off(&self, marks: Vec<Mark>, after_micros: i64) -> Result<HandedOff> {
        let (client, outbox, mode) = (&self.client, &self.outbox, self.terms.after_publish);
        // Without an index each statement scans the table.
        let size = if outbox.id_is_indexed {
            MARKS_PER_STATEMENT
        } else {
            usize::MAX
        };
        let (mut all, mut after) = (HandedOff::default(), after_micros);
        for piece in marks.chunks(size) {
            let done = promptly(outbox.hand_off(client, mode, piece, after)).await?;
            if done.vanished && self.config.source == SourceKind::Poll {
                promptly(outbox.require_handed_off(client, piece, &done.deferred)).await?;
            }
            after += piece.len() as i64;
            all.deferred.extend(done.deferred);
            all.vanished |= done.vanished;
        }
        Ok(all)
    }

    async fn mark_all(&self, at_micros: i64) -> Result<()> {
        self.outbox.mark_all(&self.client, at_micros).await
    }
}
