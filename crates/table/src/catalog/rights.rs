//! What roles may do, beyond their privileges on the outbox.

use outbox_fault::Result;
use tokio_postgres::Client;

use crate::outbox::Outbox;

/// One takes text and one bytea. Their arguments differ between versions of Postgres.
const EMIT_FUNCTIONS: &str = "pg_proc WHERE proname = 'pg_logical_emit_message' AND pronamespace = 'pg_catalog'::regnamespace";

/// What a table read needs of the relay's role.
pub struct TableReadRights {
    pub has_row_security: bool,
    pub may_create_temporary_table: bool,
    pub may_emit_message: bool,
    /// With its arguments, as a GRANT names it.
    pub emit_function: String,
}

pub async fn for_table_reads(client: &Client, outbox: &Outbox) -> Result<TableReadRights> {
    let query = format!(
        "SELECT row_security_active($1::oid), has_database_privilege(current_database(), 'TEMPORARY'), \
         has_function_privilege(oid, 'EXECUTE'), oid::regprocedure::text \
         FROM {EMIT_FUNCTIONS} AND proargtypes[2] = 'text'::regtype"
    );
    let row = client.query_one(&query, &[&outbox.oid]).await?;
    Ok(TableReadRights {
        has_row_security: row.get(0),
        may_create_temporary_table: row.get(1),
        may_emit_message: row.get(2),
        emit_function: row.get(3),
    })
}

/// The forms of `pg_logical_emit_message` that every role may call, with commas between.
pub async fn public_emit_functions(client: &Client) -> Result<Option<String>> {
    let query = format!(
        "SELECT string_agg(oid::regprocedure::text, ', ') FROM {EMIT_FUNCTIONS} \
         AND has_function_privilege('public', oid, 'EXECUTE')"
    );
    Ok(client.query_one(&query, &[]).await?.get(0))
}
