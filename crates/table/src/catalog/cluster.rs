//! Which Postgres server a session is on, and what that server allows.

use outbox_event::Lsn;
use outbox_fault::{Fault, Result};
use serde::{Deserialize, Serialize};
use tokio_postgres::Client;

use crate::sql::micros;

/// One run of one server, and the database in it. A copy of a cluster has the same system id, so only the
/// time of the start tells the two apart. The ledger and the checkpoint store this.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Server {
    pub system_id: u64,
    pub started_at_micros: i64,
    pub database_oid: u32,
}

impl Server {
    /// Every role may ask this, unless that was revoked.
    pub async fn identify(client: &Client) -> Result<Self> {
        let query = format!(
            "SELECT system_identifier, {}, oid FROM pg_control_system(), pg_database \
             WHERE datname = current_database()",
            micros("pg_postmaster_start_time()")
        );
        let row = client.query_typed_one(&query, &[]).await?;
        Ok(Self {
            system_id: row.get::<_, i64>(0) as u64,
            started_at_micros: row.get(1),
            database_oid: row.get(2),
        })
    }

    /// The same, with the grant for the quoted `role` if it may not ask.
    pub async fn identify_as(client: &Client, role: &str) -> Result<Self> {
        Self::identify(client).await.map_err(|fault| {
            let grant = format!("GRANT EXECUTE ON FUNCTION pg_control_system() TO {role};");
            fault.needing("identify the cluster", grant)
        })
    }
}

/// Fails unless this is a primary of a supported version.
pub async fn check_server(client: &Client, needs_logical_wal: bool) -> Result<()> {
    let query = "SELECT current_setting('server_version_num')::int / 10000, pg_is_in_recovery(), \
                 current_setting('wal_level')";
    let row = client.query_one(query, &[]).await?;
    match (row.get::<_, i32>(0), row.get(1), row.get::<_, &str>(2)) {
        (version @ ..14, ..) => Err(Fault::OldPostgres(version as u32)),
        (_, true, _) => Err(Fault::NotPrimary),
        (.., level) if needs_logical_wal && level != "logical" => {
            Err(Fault::WalLevel(level.into()))
        }
        _ => Ok(()),
    }
}

/// The end of the WAL that a walsender can read.
pub async fn flushed_lsn(client: &Client) -> Result<Lsn> {
    let query = "SELECT (pg_current_wal_flush_lsn() - '0/0')::bigint";
    let row = client.query_typed_one(query, &[]).await?;
    Ok(Lsn(row.get::<_, i64>(0) as u64))
}
