//! The replication slot: whether it can be made and read, what holds it back, and what a failover does to it.

use bytesize::ByteSize;
use outbox_fault::Result;
use outbox_pipeline::live::lock_key;
use outbox_pipeline::{Config, SourceKind};
use outbox_table::catalog::{sessions, settings};
use outbox_table::{Outbox, Slot, SlotState, literal};
use tokio_postgres::Client;

use crate::report::Notes;

const LONG_TRANSACTION_SECONDS: i32 = 60;

pub(crate) async fn check(
    config: &Config,
    client: &Client,
    outbox: Option<&Outbox>,
    notes: &mut Notes,
) -> Result<String> {
    let name = &config.slot;
    let slots = Slot::all(client).await?;
    let slot = slots.iter().find(|slot| slot.slot_name == *name);
    let relay = match outbox {
        Some(outbox) => sessions::lock_holder(client, lock_key(&outbox.table, name)).await?,
        None => None,
    };
    check_idle_slots(config, &slots, notes);
    if config.source == SourceKind::Poll {
        return Ok("none is needed for polling".into());
    }
    let state = slot.map_or(Ok(SlotState::Missing), Slot::state)?;
    check_transactions(client, state == SlotState::Missing, notes).await?;
    check_failover(name, &slots, client, notes).await?;
    let reader = slot.and_then(|slot| slot.active_pid);
    Ok(match state {
        SlotState::Missing => {
            check_room(client, slots.len(), notes).await?;
            format!("{name} does not exist yet; the relay creates it")
        }
        SlotState::Invalidated if reader.is_some() => format!("{name} is being created"),
        SlotState::Invalidated => {
            notes.warn(
                "slot_invalidated",
                format!("slot {name} is invalidated: the WAL that it needs is gone"),
                "The relay replaces it, unless the checkpoint's check names a gap that needs \
                 `outbox-relay recover`. Raise max_slot_wal_keep_size to outlast longer outages.",
            );
            format!("{name} is invalidated")
        }
        SlotState::At(_) => {
            let kept = slot.and_then(|slot| check_retention(slot, notes));
            let kept = kept.map_or("an unknown amount".into(), |kept| kept.to_string());
            let used = match (relay, reader) {
                // A relay reads on the connection that has the lock. One that is kept out has it too at times.
                (_, Some(process)) if reader != relay => {
                    let message = format!(
                        "process {process} reads slot {name}, and is no relay of this table"
                    );
                    notes.fault(
                        "foreign_slot",
                        message,
                        "Stop that reader, or choose another name with --slot.",
                    );
                    "something else reads it"
                }
                (Some(_), _) => "a relay is running",
                (None, _) => "no relay is reading it",
            };
            format!("{name} keeps {kept} of WAL; {used}")
        }
    })
}

pub(crate) fn drop_slot_sql(name: &str) -> String {
    format!("SELECT pg_drop_replication_slot({});", literal(name))
}

async fn check_room(client: &Client, slots: usize, notes: &mut Notes) -> Result<()> {
    if slots as i64 >= settings::number(client, "max_replication_slots").await? {
        notes.fault(
            "no_free_slot",
            "max_replication_slots leaves no room for the relay's slot",
            "Drop an unused one with pg_drop_replication_slot(), or raise the limit with ALTER SYSTEM \
             and restart Postgres.",
        );
    }
    Ok(())
}

/// Gives the WAL that the slot keeps.
fn check_retention(slot: &Slot, notes: &mut Notes) -> Option<ByteSize> {
    let (name, kept) = (&slot.slot_name, slot.retained_bytes?);
    if let Some(left) = slot.safe_wal_size.filter(|&left| left < kept) {
        notes.warn(
            "slot_near_limit",
            format!(
                "slot {name} can be invalidated after {} more of WAL",
                size(left)
            ),
            "Get the relay delivering, or raise max_slot_wal_keep_size with ALTER SYSTEM and run \
             `SELECT pg_reload_conf();`",
        );
    }
    Some(size(kept))
}

fn size(bytes: i64) -> ByteSize {
    ByteSize(bytes.max(0) as u64)
}

/// Slots that nobody reads fill the disk that the outbox is on. For a poller, ours is one of those.
fn check_idle_slots(config: &Config, slots: &[Slot], notes: &mut Notes) {
    let is_needed = |slot: &Slot| slot.slot_name == config.slot && config.source == SourceKind::Wal;
    let is_idle =
        |slot: &&Slot| slot.active_pid.is_none() && slot.restart_lsn.is_some() && !is_needed(slot);
    for Slot {
        slot_name: name, ..
    } in slots.iter().filter(is_idle)
    {
        notes.warn(
            "idle_slot",
            format!("nothing reads slot {name}, and it keeps WAL"),
            format!("If it is abandoned, run `{}`", drop_slot_sql(name)),
        );
    }
}

/// A slot is not created, and frees no WAL, until the write transactions before it have ended.
async fn check_transactions(client: &Client, is_missing: bool, notes: &mut Notes) -> Result<()> {
    let (seconds, effect) = match is_missing {
        true => (1, "the slot's creation waits for it"),
        false => (
            LONG_TRANSACTION_SECONDS,
            "the slot keeps all WAL since its start",
        ),
    };
    for (who, end) in sessions::long_transactions(client, seconds).await? {
        notes.warn(
            "long_transaction",
            format!("{who} has written and stays open, and {effect}"),
            format!("Let it finish, or undo it with `{end}`"),
        );
    }
    Ok(())
}

async fn check_failover(
    name: &str,
    slots: &[Slot],
    client: &Client,
    notes: &mut Notes,
) -> Result<()> {
    let has_standby = sessions::has_standby(client).await?;
    let awaited = settings::setting(client, "synchronized_standby_slots").await?;
    let awaited = awaited.as_deref();
    let find = |name: &str| slots.iter().find(|slot| slot.slot_name == name);
    let fails_over = find(name).is_none_or(|slot| slot.failover != Some(false));
    let is_absent = |name: &&str| {
        find(name).is_none_or(|slot| slot.slot_type != "physical" || slot.active_pid.is_none())
    };
    let wanted = awaited.unwrap_or_default().split_terminator(',');
    for absent in wanted
        .map(|name| name.trim_matches([' ', '"']))
        .filter(is_absent)
        .filter(|_| fails_over)
    {
        notes.fault(
            "standby_absent",
            format!("Postgres holds events back until a standby has them, and none reads slot {absent}"),
            "Start that standby, or take it out of synchronized_standby_slots with ALTER SYSTEM and run \
             `SELECT pg_reload_conf();`",
        );
    }
    let (message, remedy) = match awaited {
        _ if !has_standby => return Ok(()),
        None => (
            "a failover loses the slot, and can undo transactions whose events are published",
            "Postgres 17 can prevent both. Until then, keep rows marked, so that the gap is closed from \
             the table."
                .into(),
        ),
        Some(_) if !fails_over => (
            "the slot is no failover slot, so no standby keeps a copy",
            format!(
                "Stop the relay, and run `ALTER_REPLICATION_SLOT {name} (FAILOVER true);` in \
                 `psql 'replication=database'`."
            ),
        ),
        Some("") => (
            "events go out before a standby has them, so a failover can undo their transactions",
            "Run `ALTER SYSTEM SET synchronized_standby_slots = 'standby';` with the standby's slot, \
             then `SELECT pg_reload_conf();`, and set sync_replication_slots = on at the standby."
                .into(),
        ),
        Some(_) => return Ok(()),
    };
    notes.warn("failover", message, remedy);
    Ok(())
}
