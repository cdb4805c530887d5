//! The replication slot: whether it can be made and read, what holds it back, and what a failover does to it.

use bytesize::ByteSize;
use outbox_fault::Result;
use outbox_pipeline::live::lock_key;
use outbox_pipeline::{Config, SourceKind};
use outbox_table::{Outbox, Slot, SlotState, literal};
use tokio_postgres::Client;

use crate::lock;
use crate::report::Notes;

const LONG_TRANSACTION_SECONDS: i32 = 60;

pub(crate) async fn check(
    config: &Config,
    client: &Client,
    outbox: Option<&Outbox>,
    notes: &mut Notes,
) -> Result<String> {
    let name = &config.slot;
    let slot = Slot::find(client, name).await?;
    let relay = match outbox {
        Some(outbox) => lock::holder(client, lock_key(&outbox.table, name)).await?,
        None => None,
    };
    check_idle_slots(config, client, notes).await?;
    if config.source == SourceKind::Poll {
        return Ok("none is needed for polling".into());
    }
    let state = slot.as_ref().map_or(Ok(SlotState::Missing), Slot::state)?;
    check_transactions(client, state == SlotState::Missing, notes).await?;
    check_failover(name, client, notes).await?;
    let reader = slot.and_then(|slot| slot.active_pid);
    Ok(match state {
        SlotState::Missing => {
            check_room(client, notes).await?;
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
            let kept = check_retention(name, client, notes).await?;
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

async fn check_room(client: &Client, notes: &mut Notes) -> Result<()> {
    let query = "SELECT count(*) >= current_setting('max_replication_slots')::int FROM pg_replication_slots";
    if client.query_one(query, &[]).await?.get(0) {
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
async fn check_retention(name: &str, client: &Client, notes: &mut Notes) -> Result<String> {
    let query = "SELECT CASE WHEN NOT pg_is_in_recovery() THEN (pg_current_wal_lsn() - restart_lsn)::int8 END, \
                 safe_wal_size FROM pg_replication_slots WHERE slot_name::text = $1";
    let row = client.query_one(query, &[&name]).await?;
    let Some(kept) = row.get::<_, Option<i64>>(0) else {
        return Ok("an unknown amount".into());
    };
    if let Some(left) = row.get::<_, Option<i64>>(1).filter(|&left| left < kept) {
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
    Ok(size(kept).to_string())
}

fn size(bytes: i64) -> ByteSize {
    ByteSize(bytes.max(0) as u64)
}

/// Slots that nobody reads fill the disk that the outbox is on. For a poller, ours is one of those.
async fn check_idle_slots(config: &Config, client: &Client, notes: &mut Notes) -> Result<()> {
    let query = "SELECT slot_name::text FROM pg_replication_slots WHERE NOT active \
                 AND restart_lsn IS NOT NULL AND (slot_name::text <> $1 OR $2) ORDER BY 1";
    let polling = config.source == SourceKind::Poll;
    for row in client.query(query, &[&config.slot, &polling]).await? {
        let name: &str = row.get(0);
        notes.warn(
            "idle_slot",
            format!("nothing reads slot {name}, and it keeps WAL"),
            format!("If it is abandoned, run `{}`", drop_slot_sql(name)),
        );
    }
    Ok(())
}

/// A slot is not created, and frees no WAL, until the write transactions before it have ended.
async fn check_transactions(client: &Client, is_missing: bool, notes: &mut Notes) -> Result<()> {
    let query = "SELECT format('process %s (%s, %s)', pid, usename, application_name), \
                        format('SELECT pg_terminate_backend(%s);', pid) \
                 FROM pg_stat_activity WHERE backend_xid IS NOT NULL \
                 AND xact_start < now() - $1::int * interval '1 s' \
                 UNION ALL SELECT format('prepared transaction %L in database %s', gid, database), \
                        format('ROLLBACK PREPARED %L;', gid) \
                 FROM pg_prepared_xacts WHERE prepared < now() - $1::int * interval '1 s'";
    let (seconds, effect) = match is_missing {
        true => (1, "the slot's creation waits for it"),
        false => (
            LONG_TRANSACTION_SECONDS,
            "the slot keeps all WAL since its start",
        ),
    };
    for row in client.query(query, &[&seconds]).await? {
        let (who, end): (&str, &str) = (row.get(0), row.get(1));
        notes.warn(
            "long_transaction",
            format!("{who} has written and stays open, and {effect}"),
            format!("Let it finish, or undo it with `{end}`"),
        );
    }
    Ok(())
}

async fn check_failover(name: &str, client: &Client, notes: &mut Notes) -> Result<()> {
    // A standby shows as a physical slot, or as a walsender that is in no database.
    let query = "SELECT EXISTS (SELECT FROM pg_replication_slots WHERE slot_type = 'physical') \
                   OR EXISTS (SELECT FROM pg_stat_replication JOIN pg_stat_activity USING (pid) WHERE datid IS NULL), \
                 current_setting('synchronized_standby_slots', true), \
                 (SELECT (to_jsonb(s) ->> 'failover')::bool FROM pg_replication_slots s WHERE slot_name::text = $1), \
                 ARRAY(SELECT btrim(wanted, ' \"') FROM string_to_table( \
                         current_setting('synchronized_standby_slots', true), ',') wanted \
                       EXCEPT SELECT slot_name::text FROM pg_replication_slots \
                       WHERE slot_type = 'physical' AND active)";
    let row = client.query_one(query, &[&name]).await?;
    let (has_standby, awaited): (bool, Option<&str>) = (row.get(0), row.get(1));
    let fails_over = row.get::<_, Option<bool>>(2) != Some(false);
    for absent in row
        .get::<_, Vec<&str>>(3)
        .into_iter()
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
