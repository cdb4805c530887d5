//! Other sessions: relays, seen by the outbox's advisory lock, and transactions that stay open.

use outbox_fault::Result;
use tokio_postgres::Client;

/// A query for the oldest open transaction that has written.
pub const OLDEST_TRANSACTION_SQL: &str = "SELECT * FROM (
    SELECT backend_xid AS xid, pid, usename AS user, datname AS database, application_name AS name,
           extract(epoch FROM now() - xact_start) AS age_seconds
    FROM pg_stat_activity WHERE backend_xid IS NOT NULL
    UNION ALL SELECT transaction, NULL, owner, database, gid, extract(epoch FROM now() - prepared)
    FROM pg_prepared_xacts) open ORDER BY age(xid) DESC LIMIT 1";

/// The Postgres process of the relay that holds the lock.
pub async fn lock_holder(client: &Client, key: i64) -> Result<Option<i32>> {
    let query = "SELECT min(pid) FROM pg_locks WHERE locktype = 'advisory' AND granted \
                 AND objsubid = 1 AND (classid::int8 << 32 | objid::int8) = $1 \
                 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    Ok(client.query_one(query, &[&key]).await?.get(0))
}

/// The process of a relay that keeps asking for the lock. Another role's queries may be hidden.
pub async fn lock_contender(client: &Client, key: i64) -> Result<Option<i32>> {
    let query = "SELECT min(pid) FROM pg_stat_activity WHERE datname = current_database() \
                 AND query LIKE '%advisory_lock(''' || $1::int8 || '''%'";
    Ok(client.query_one(query, &[&key]).await?.get(0))
}

/// Each transaction that has written and is older than `seconds`: whose it is, and the SQL that undoes it.
pub async fn long_transactions(client: &Client, seconds: i32) -> Result<Vec<(String, String)>> {
    let query = "SELECT format('process %s (%s, %s)', pid, usename, application_name), \
                        format('SELECT pg_terminate_backend(%s);', pid) \
                 FROM pg_stat_activity WHERE backend_xid IS NOT NULL \
                 AND xact_start < now() - $1::int * interval '1 s' \
                 UNION ALL SELECT format('prepared transaction %L in database %s', gid, database), \
                        format('ROLLBACK PREPARED %L;', gid) \
                 FROM pg_prepared_xacts WHERE prepared < now() - $1::int * interval '1 s'";
    let rows = client.query(query, &[&seconds]).await?;
    Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
}

/// A standby shows as a physical slot, or as a walsender that is in no database.
pub async fn has_standby(client: &Client) -> Result<bool> {
    let query = "SELECT EXISTS (SELECT FROM pg_replication_slots WHERE slot_type = 'physical') \
                 OR EXISTS (SELECT FROM pg_stat_replication JOIN pg_stat_activity USING (pid) WHERE datid IS NULL)";
    Ok(client.query_one(query, &[]).await?.get(0))
}

/// The walsenders that are past their start-up.
pub async fn walsenders(client: &Client) -> Result<i64> {
    let query = "SELECT count(*) FROM pg_stat_replication WHERE state <> 'startup'";
    Ok(client.query_one(query, &[]).await?.get(0))
}
