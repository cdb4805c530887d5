//! The statements that `init` runs or prints.

use crate::name::TableName;
use crate::sql::{do_block, identifier, literal};

/// Pollers listen here. The notification carries nothing, so outboxes can share the channel.
pub const NOTIFY_CHANNEL: &str = "outbox_relay";

impl TableName {
    /// The recommended outbox.
    pub fn create_table_sql(&self) -> String {
        let index = identifier(&format!("{}_unpublished", self.table));
        format!(
            "CREATE TABLE IF NOT EXISTS {self} (
    event_id       uuid        PRIMARY KEY DEFAULT gen_random_uuid(),
    seq            bigint      GENERATED ALWAYS AS IDENTITY,
    aggregate_type text        NOT NULL,
    aggregate_id   text        NOT NULL,
    event_type     text        NOT NULL,
    schema_version integer     NOT NULL DEFAULT 1,
    payload        jsonb,
    headers        jsonb,
    created_at     timestamptz NOT NULL DEFAULT clock_timestamp(),
    published_at   timestamptz
);
CREATE INDEX IF NOT EXISTS {index} ON {self} (seq) WHERE published_at IS NULL;
"
        )
    }

    pub fn create_trigger_sql(&self) -> String {
        let function = self.sibling("outbox_relay_notify");
        format!(
            "CREATE OR REPLACE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql
    AS $$ BEGIN NOTIFY {NOTIFY_CHANNEL}; RETURN NULL; END $$;
CREATE OR REPLACE TRIGGER outbox_relay_notify AFTER INSERT ON {self}
    FOR EACH STATEMENT EXECUTE FUNCTION {function}();
"
        )
    }

    /// Inserts only, which needs no replica identity.
    pub fn create_publication_sql(&self, publication: &str) -> String {
        format!(
            "CREATE PUBLICATION {} FOR TABLE {self} \
             WITH (publish = 'insert', publish_via_partition_root = true);",
            identifier(publication)
        )
    }

    /// As `create_publication_sql`, and harmless when run twice.
    pub fn ensure_publication_sql(&self, publication: &str) -> String {
        let body = format!(
            "BEGIN\n    IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname = {}) THEN\n        \
             {}\n    END IF;\nEND",
            literal(publication),
            self.create_publication_sql(publication),
        );
        do_block(&body) + "\n"
    }
}
