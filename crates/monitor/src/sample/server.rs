//! The slots and open transactions. These need no table, and take no lock.

use outbox_connect::Client;
use outbox_fault::Result;
use outbox_table::catalog::sessions::OLDEST_TRANSACTION_SQL;
use outbox_table::micros;
use serde::Deserialize;

use crate::status::{OtherSlot, Slot, SlotState, Transaction};

const OTHER_SLOTS_SHOWN: usize = 20;

#[derive(Deserialize)]
pub(super) struct Server {
    pub now_micros: i64,
    pub current_lsn: u64,
    pub oldest_transaction: Option<Transaction>,
    limit_bytes: Option<u64>,
    slots: Vec<SlotRow>,
}

#[derive(Deserialize)]
#[serde(transparent)]
struct SlotRow {
    slot: outbox_table::Slot,
}

impl Server {
    pub async fn read(client: &Client) -> Result<Self> {
        let sql = format!(
            "SELECT {} AS now_micros,
               CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END
                 - '0/0' AS current_lsn,
               nullif(pg_size_bytes(current_setting('max_slot_wal_keep_size')), -1) AS limit_bytes,
               ARRAY(SELECT to_json(s) FROM ({}) s) AS slots,
               (SELECT to_json(t) FROM ({OLDEST_TRANSACTION_SQL}) t) AS oldest_transaction",
            micros("now()"),
            outbox_table::Slot::ALL_SQL
        );
        super::row(client, &sql).await
    }

    pub fn slot(&self, name: &str) -> Slot {
        let row = self.slots.iter().find(|row| row.slot.slot_name == name);
        let (state, confirmed_lsn) = row.map_or((SlotState::Missing, None), SlotRow::state);
        Slot {
            state,
            confirmed_lsn,
            lag_bytes: confirmed_lsn.map(|lsn| self.current_lsn.saturating_sub(lsn)),
            retained_bytes: confirmed_lsn.and(row).and_then(SlotRow::retained_bytes),
            retained_limit_bytes: self.limit_bytes,
            ..Slot::default()
        }
    }

    /// Fails if the slot of this name is of no use to a relay.
    pub fn check_slot(&self, name: &str) -> Result<()> {
        let mut ours = self.slots.iter().filter(|row| row.slot.slot_name == name);
        ours.try_for_each(|row| row.slot.state().map(drop))
    }

    pub fn slots_beside(&self, ours: Option<&str>) -> Vec<OtherSlot> {
        let other = |row: &SlotRow| {
            Some(OtherSlot {
                retained_bytes: row.retained_bytes()?,
                name: row.slot.slot_name.clone(),
                database: row.slot.database.clone(),
                active: row.slot.active_pid.is_some(),
            })
        };
        let others = self.slots.iter().filter_map(other);
        let others = others.filter(|slot| Some(slot.name.as_str()) != ours);
        others.take(OTHER_SLOTS_SHOWN).collect()
    }
}

impl SlotRow {
    fn retained_bytes(&self) -> Option<u64> {
        Some(self.slot.retained_bytes?.max(0) as u64)
    }

    fn state(&self) -> (SlotState, Option<u64>) {
        let in_use = self.slot.active_pid.is_some();
        match self.slot.state() {
            Ok(outbox_table::SlotState::At(lsn)) if in_use => (SlotState::Active, Some(lsn.0)),
            Ok(outbox_table::SlotState::At(lsn)) => (SlotState::Inactive, Some(lsn.0)),
            Ok(_) if in_use && self.slot.confirmed_flush_lsn.is_none() => {
                (SlotState::Creating, None)
            }
            Ok(_) => (SlotState::Invalidated, None),
            Err(_) => (SlotState::Foreign, None),
        }
    }
}
