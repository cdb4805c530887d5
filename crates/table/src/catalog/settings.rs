//! The server's settings.

use outbox_fault::Result;
use tokio_postgres::Client;

/// As `pg_settings` has it, so without a unit. `None` if this version of Postgres has no such setting.
pub async fn setting(client: &Client, name: &str) -> Result<Option<String>> {
    let query = "SELECT setting FROM pg_settings WHERE name = $1";
    Ok(client
        .query_opt(query, &[&name])
        .await?
        .map(|row| row.get(0)))
}

/// Zero if there is no such setting.
pub async fn number(client: &Client, name: &str) -> Result<i64> {
    let value = setting(client, name).await?;
    Ok(value.and_then(|value| value.parse().ok()).unwrap_or(0))
}
