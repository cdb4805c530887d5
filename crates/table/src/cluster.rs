//! Which Postgres cluster a session is on.

use outbox_fault::Result;
use tokio_postgres::Client;

/// Every role may ask this, unless that was revoked.
pub async fn system_id(client: &Client) -> Result<u64> {
    let query = "SELECT system_identifier FROM pg_control_system()";
    Ok(client.query_typed_one(query, &[]).await?.get::<_, i64>(0) as u64)
}
