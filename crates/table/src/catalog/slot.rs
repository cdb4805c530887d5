//! The replication slot, as the catalog shows it.

use outbox_event::Lsn;
use outbox_fault::{Fault, Result};
use serde::Deserialize;
use tokio_postgres::Client;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum SlotState {
    #[default]
    Missing,
    Invalidated,
    /// Its confirmed position.
    At(Lsn),
}

/// A row of `pg_replication_slots`, whose columns depend on the version.
#[derive(Debug, Clone, Deserialize)]
pub struct Slot {
    pub slot_name: String,
    pub plugin: Option<String>,
    pub database: Option<String>,
    pub active_pid: Option<i32>,
    pub confirmed_flush_lsn: Option<String>,
    pub wal_status: Option<String>,
    pub invalidation_reason: Option<String>,
    pub slot_type: String,
    pub restart_lsn: Option<String>,
    pub catalog_xmin: Option<String>,
    /// The WAL that may still be written before the slot can be invalidated.
    pub safe_wal_size: Option<i64>,
    /// Since Postgres 17.
    pub failover: Option<bool>,
    /// The WAL that Postgres keeps for it.
    pub retained_bytes: Option<i64>,
    in_this_database: Option<bool>,
}

impl Slot {
    /// A query for every slot, with the one that keeps the most WAL first. A poller may ask too, so no WAL
    /// function is called unless there is a slot.
    pub const ALL_SQL: &str = "SELECT *, database = current_database() AS in_this_database, \
        (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END \
         - restart_lsn)::bigint AS retained_bytes FROM pg_replication_slots ORDER BY restart_lsn";

    pub async fn all(client: &Client) -> Result<Vec<Self>> {
        let query = format!("SELECT to_jsonb(s)::text FROM ({}) s", Self::ALL_SQL);
        let rows = client.query_typed(&query, &[]).await?;
        let slots = rows.iter().map(|row| serde_json::from_str(row.get(0)));
        (slots.collect::<Result<_, _>>()).map_err(|error| Fault::Protocol(error.to_string()))
    }

    pub async fn find(client: &Client, name: &str) -> Result<Option<Self>> {
        let mut slots = Self::all(client).await?.into_iter();
        Ok(slots.find(|slot| slot.slot_name == name))
    }

    /// Whose open transaction the slot's creation waits for.
    pub async fn creation_waits_for(client: &Client, name: &str) -> Result<Option<String>> {
        let query = "SELECT coalesce('process ' || a.pid || ' (' || usename || ', ' || application_name || ')', \
                     'a prepared transaction') \
                     FROM pg_replication_slots s, unnest(pg_blocking_pids(s.active_pid)) blocker \
                     LEFT JOIN pg_stat_activity a ON a.pid = blocker WHERE slot_name::text = $1 LIMIT 1";
        Ok(client
            .query_opt(query, &[&name])
            .await?
            .map(|row| row.get(0)))
    }

    /// Whether the slot's walsender is at work, and waits neither for its client nor for WAL.
    pub async fn is_decoding(client: &Client, name: &str) -> Result<bool> {
        let query = "SELECT FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid \
                     WHERE slot_name::text = $1 AND coalesce(wait_event_type, '') NOT IN ('Client', 'Activity')";
        Ok(client.query_opt(query, &[&name]).await?.is_some())
    }

    /// Fails for a slot that the relay could never read.
    pub fn state(&self) -> Result<SlotState> {
        let problem = match (self.plugin.as_deref(), &self.database) {
            (Some("pgoutput"), _) if self.in_this_database == Some(true) => {
                return Ok(self.own_state());
            }
            (Some("pgoutput"), Some(database)) => format!("belongs to database {database}"),
            (Some(plugin), _) => format!("uses plugin {plugin}, not pgoutput"),
            (None, _) => "is a physical slot".into(),
        };
        let slot = self.slot_name.clone();
        Err(Fault::ForeignSlot { slot, problem })
    }

    fn own_state(&self) -> SlotState {
        let lost = self.wal_status.as_deref() == Some("lost") || self.invalidation_reason.is_some();
        match self.confirmed_flush_lsn.as_deref().map(str::parse) {
            Some(Ok(lsn)) if !lost => SlotState::At(lsn),
            _ => SlotState::Invalidated,
        }
    }
}
