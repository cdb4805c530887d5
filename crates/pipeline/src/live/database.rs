//! Postgres, through three connections: one for the source and the lock, one for saves, and one for the rest.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::time::Duration;

use outbox_checkpoint::{Definition, Ledger, Opened};
use outbox_connect::{Client, Mode};
use outbox_event::{Lsn, Position, Row};
use outbox_fault::{Fault, Result, sqlstate};
use outbox_replication::{Chunk, Walsender, Wire};
use outbox_table::{
    Census, DeadLetters, IdSequence, Observation, Outbox, Publication, Renumbering, Selection,
    Server, SlotState, check_server,
};
use tokio::sync::{Mutex, OnceCell, watch};
use tokio_postgres::Statement;

use super::{check_privileges, open_outbox, resolve_config};
use crate::rules::{Database, Facts, ResolvedConfig, Rows, Writers};
use crate::{Activity, Config, SourceKind};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// For the short statements that run all the time. Their silence is how a dead link shows.
pub(super) const SILENCE_LIMIT: Duration = Duration::from_secs(25);
/// The walsender's sends coalesce only when the receive window closes, and a small buffer lets it. Over a
/// link with real delay the same buffer would cap the rate.
const LOCAL_RECEIVE_BUFFER_BYTES: usize = 128 * 1024;

pub struct Live<'a> {
    pub config: &'a Config,
    pub client: Client,
    pub outbox: Outbox,
    pub resolved: ResolvedConfig,
    /// The user has asked for the ledger to be created, whatever publication takes it.
    pub may_create_ledger: bool,
    pub(super) ledger: RefCell<Ledger>,
    /// The outbox as it was recorded when its columns were looked up, and as this relay would record it.
    pub(super) recorded: Option<Definition>,
    pub(super) definition: Definition,
    pub(super) wire: Mutex<Wire>,
    /// Opened by the first save, so that a standby does without.
    pub(super) saver: OnceCell<Client>,
    pub(super) has_dead_letter_table: Cell<bool>,
    /// The source has been read from.
    pub(super) has_started: Cell<bool>,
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
            let (client, opened) = open_outbox(config).await?;
            let Opened {
                outbox,
                ledger,
                recorded,
                mut definition,
            } = opened;
            check_server(&client, config.source == SourceKind::Wal).await?;
            let wire = open_source(config, &outbox.role).await?;
            let resolved = resolve_config(config, &outbox)?;
            check_privileges(&client, &outbox, &resolved).await?;
            definition.changes_rows = !resolved.keeps_rows();
            let (outbox_ref, name) = (&outbox, config.publication.as_str());
            let publication = Publication {
                outbox: outbox_ref,
                name,
            };
            Ok(Self {
                observation: publication.prepare_observation(&client).await?,
                has_dead_letter_table: Cell::new(DeadLetters(&outbox).exist(&client).await?),
                may_create_ledger: false,
                has_started: Cell::new(false),
                ledger: RefCell::new(ledger),
                saver: OnceCell::new(),
                wire: Mutex::new(wire),
                config,
                client,
                outbox,
                resolved,
                recorded,
                definition,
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

impl Live<'_> {
    /// For rows that are read while the source's connection is busy.
    pub(super) async fn open_sql_wire(&self) -> Result<Wire> {
        let socket = self.config.postgres.open(Mode::Sql).await?;
        Ok(Wire::new(socket, self.config.max_row_bytes))
    }
}

impl Database for Live<'_> {
    async fn facts(&self) -> Result<Facts> {
        promptly(async {
            let server = Server::identify_as(&self.client, &self.outbox.role).await?;
            let mut facts = Facts {
                server,
                address: self.config.postgres.address(),
                observed: self.observe().await?,
                definition: self.definition.clone(),
                signed: self.publication().is_signed(&self.client).await? == Some(true),
                has_mark_column: self.outbox.mark.is_some(),
                has_uuid_column: self.outbox.has_uuid_ids(),
                ..Facts::default()
            };
            if !self.resolved.polls() {
                let system = Walsender(&mut *self.wire.lock().await).identify().await?;
                (facts.timeline, facts.wal_end) = (Some(system.timeline), system.wal_end);
                facts.slot = self.slot_state().await?;
            }
            Ok(facts)
        })
        .await
    }

    async fn observe(&self) -> Result<Observation> {
        promptly(Observation::take(&self.client, &self.observation)).await
    }

    async fn has_rows(&self) -> Result<bool> {
        self.outbox.has_rows(&self.client).await
    }

    async fn census(&self) -> Result<Census> {
        self.outbox.census(&self.client).await
    }

    async fn find_rows(&self, ids: &[String]) -> Result<Vec<(String, bool)>> {
        self.outbox.find_rows(&self.client, ids).await
    }

    async fn id_sequence(&self) -> Result<Option<IdSequence>> {
        promptly(self.outbox.id_sequence(&self.client)).await
    }

    fn renumber_sql(&self, sequence: &str, renumbering: &Renumbering) -> String {
        self.outbox.renumber_sql(sequence, renumbering)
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

    async fn create_slot(&self) -> Result<Lsn> {
        self.replace_slot().await
    }

    async fn await_writers(&self, which: Writers) -> Result<()> {
        self.watch_writers(which).await
    }

    async fn read_table(
        &self,
        selection: Selection,
        wal_from: Option<Position>,
        activity: &Activity,
        take: impl AsyncFnMut(Vec<Row>) -> Result<()>,
    ) -> Result<u64> {
        self.has_started.set(true);
        self.read_snapshot(selection, wal_from, activity, take)
            .await
    }

    async fn read_rows(
        &self,
        rows: Rows<'_>,
        mut take: impl AsyncFnMut(Vec<Row>) -> Result<()>,
    ) -> Result<()> {
        let query = match rows {
            Rows::WithIds(ids) => self.outbox.select_by_id_sql(ids),
            Rows::Selected(selection) => self.outbox.select_sql(&Selection {
                except_dead_letters: self.has_dead_letter_table.get(),
                ..selection.clone()
            }),
        };
        let (mut shared, mut own) = (self.wire.try_lock(), None);
        let wire = match &mut shared {
            Ok(wire) => &mut **wire,
            Err(_) => own.insert(self.open_sql_wire().await?),
        };
        let mut rows = wire.rows(&query).await?;
        while let Some(chunk) = rows.next_chunk().await? {
            take(chunk).await?;
        }
        Ok(())
    }

    async fn peek_slot(
        &self,
        until: Option<Lsn>,
        take: impl AsyncFnMut(Row) -> Result<()>,
    ) -> Result<()> {
        self.peek(&self.client, until, take).await
    }

    async fn await_rows(&self) -> Result<()> {
        self.wire
            .lock()
            .await
            .await_notification(POLL_INTERVAL)
            .await
    }

    async fn follow_wal(
        &self,
        from: Position,
        confirmed: watch::Receiver<Lsn>,
        take: impl AsyncFnMut(Chunk) -> Result<()>,
    ) -> Result<Infallible> {
        self.has_started.set(true);
        self.stream_slot(from, confirmed, take).await
    }

    async fn await_confirmed(&self, lsn: Lsn) -> Result<()> {
        self.watch_slot_reach(lsn).await
    }

    async fn mark_all(&self, at_micros: i64) -> Result<()> {
        self.outbox.mark_all(&self.client, at_micros).await
    }

    async fn unmark(&self, between: (i64, i64)) -> Result<()> {
        self.outbox.unmark(&self.client, between).await
    }
}
