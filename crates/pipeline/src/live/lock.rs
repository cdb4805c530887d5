//! One relay at a time delivers an outbox.
//!
//! The lock is an advisory one on the source's connection, so it ends with the slot's use, and also covers
//! pollers and the time before there is a slot.

use std::sync::Once;
use std::time::{Duration, Instant};

use outbox_event::Digest;
use outbox_fault::{Fault, Result};
use outbox_table::catalog::settings;
use outbox_table::{NOTIFY_CHANNEL, Slot, TableName};

use super::database::promptly;
use super::{Live, NOTICE_DEPARTURE, missing_indexes, unused_columns};
use crate::{Activity, SourceKind, State};

const STANDBY_INTERVAL: Duration = Duration::from_millis(250);
/// A walsender that is ending may give up the lock a moment before the slot.
const SLOT_RELEASED_WITHIN: Duration = Duration::from_secs(1);
/// Postgres takes the lock from a holder that is frozen or cut off for this long.
const ABANDONED_AFTER_MILLIS: i64 = 20_000;

/// The advisory lock of an outbox, whose `table` has its schema.
pub fn lock_key(table: &TableName, slot: &str) -> i64 {
    let Digest(digest) = Digest::of(format!("{table} {slot}"));
    u128::from_le_bytes(digest) as i64
}

impl Live<'_> {
    pub(crate) async fn await_lock(&self, activity: &Activity) -> Result<()> {
        while !self.try_lock().await? {
            activity.enter(State::Standby);
            tokio::time::sleep(STANDBY_INTERVAL).await;
        }
        static WARNED: Once = Once::new();
        WARNED.call_once(|| {
            for (problem, sql) in missing_indexes(&self.outbox, &self.resolved) {
                tracing::warn!("{problem}. Run `{sql}`");
            }
            for (problem, remedy) in unused_columns(&self.outbox) {
                tracing::warn!("{problem}. {remedy}");
            }
        });
        let limits = match self.config.source {
            SourceKind::Wal => {
                match promptly(settings::number(&self.client, "wal_sender_timeout")).await? {
                    1..=ABANDONED_AFTER_MILLIS => String::new(),
                    _ => format!("SET wal_sender_timeout = {ABANDONED_AFTER_MILLIS}"),
                }
            }
            SourceKind::Poll => {
                self.mention_leftover_slot().await?;
                format!(
                    "SET idle_session_timeout = {ABANDONED_AFTER_MILLIS}; LISTEN {NOTIFY_CHANNEL}"
                )
            }
        };
        let sql =
            format!("SET jit = off; SET tcp_user_timeout = {ABANDONED_AFTER_MILLIS}; {limits}");
        let mut wire = self.wire.lock().await;
        promptly(wire.first(NOTICE_DEPARTURE)).await.ok();
        promptly(wire.first(&sql)).await.map(drop)
    }

    /// False while another relay has the outbox.
    pub async fn try_lock(&self) -> Result<bool> {
        let key = lock_key(&self.outbox.table, &self.config.slot);
        let query = format!("SELECT pg_try_advisory_lock('{key}'::bigint)");
        promptly(async {
            if !self.wire.lock().await.holds(&query).await? {
                return Ok(false);
            } else if self.config.source == SourceKind::Poll {
                return Ok(true);
            }
            self.require_idle_slot().await.map(|()| true)
        })
        .await
    }

    /// A relay of this outbox would hold the lock, so whoever reads the slot confirms past our events.
    async fn require_idle_slot(&self) -> Result<()> {
        let started = Instant::now();
        while let Some(slot) = Slot::find(&self.client, &self.config.slot).await? {
            slot.state()?;
            let Some(process) = slot.active_pid else {
                break;
            };
            if started.elapsed() > SLOT_RELEASED_WITHIN {
                return Err(Fault::ForeignSlot {
                    slot: slot.slot_name,
                    problem: format!(
                        "is being read by process {process}, which is no relay of {}; this one takes over if \
                         that stops",
                        self.outbox.table
                    ),
                });
            }
            tokio::time::sleep(STANDBY_INTERVAL / 5).await;
        }
        Ok(())
    }

    async fn mention_leftover_slot(&self) -> Result<()> {
        let slot = Slot::find(&self.client, &self.config.slot).await?;
        if let Some(slot) = slot.filter(|slot| slot.active_pid.is_none() && slot.state().is_ok()) {
            tracing::warn!(
                "replication slot {0} is left behind, and keeps WAL while the relay polls. Drop it with \
                 `SELECT pg_drop_replication_slot('{0}');`",
                slot.slot_name
            );
        }
        Ok(())
    }
}
