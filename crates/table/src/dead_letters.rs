//! The dead-letter table, as the active relay uses it.
//!
//! An aggregate's letters form a queue. Its head is `dead`, `retry` or `discard` (a decision that waits to be
//! carried out) or `due` (next after one that was released). The rest are `parked`. A `discarded` letter has
//! left the queue, and stays so that no table read takes its row for a waiting one.

use std::collections::HashSet;

use bytes::Bytes;
use outbox_event::{Digest, Row};
use outbox_fault::Result;
use tokio_postgres::Client;
use tokio_postgres::types::ToSql;

use crate::catalog::own_tables::Access;
use crate::name::TableName;
use crate::outbox::Outbox;
use crate::sql::{array_literal, identifier, literal, query_by_index};
use crate::stored_row::store_row;

pub(crate) const TABLE: &str = "outbox_relay_dead_letters";

/// An event on its way into the table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Letter {
    pub event_id: String,
    pub key: Bytes,
    pub row: Row,
    /// Why it cannot be published. `None` for one that only waits behind another.
    pub reason: Option<String>,
    /// Why one that waits will fail too, unless its row is corrected by then.
    pub flaw: Option<String>,
}

impl Letter {
    fn position(&self) -> Option<String> {
        self.row.commit.map(|commit| commit.position.to_string())
    }
}

#[derive(Clone, Copy)]
pub struct DeadLetters<'a>(pub &'a Outbox);

impl DeadLetters<'_> {
    pub fn table(&self) -> TableName {
        self.0.table.sibling(TABLE)
    }

    /// The condition for this outbox's letters, for the table under the alias `d`.
    pub fn ours_sql(&self) -> String {
        format!("d.outbox = {}", literal(&self.0.name))
    }

    /// The condition that a letter has this event id.
    pub fn holds_sql(&self, event_id: &str) -> String {
        let (table, ours) = (self.table(), self.ours_sql());
        format!("EXISTS (SELECT FROM {table} d WHERE {ours} AND d.event_id = {event_id})")
    }

    /// The same as one look into the index for each row, where a join might read every letter.
    pub(crate) fn probe_sql(&self, event_id: &str) -> String {
        self.holds_sql(&format!("{event_id} OFFSET 0"))
    }

    pub fn create_sql(table: &TableName) -> String {
        let table = table.sibling(TABLE);
        let index = |suffix| identifier(&format!("{TABLE}_{suffix}"));
        let (queues, heads, ids) = (index("queues"), index("heads"), index("ids"));
        format!(
            "CREATE TABLE IF NOT EXISTS {table} (
    place        bigint      GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    outbox       text        NOT NULL,
    event_id     text        NOT NULL,
    aggregate_id text        NOT NULL,
    key_digest   bytea       NOT NULL,
    position     text,
    state        text        NOT NULL,
    reason       text,
    attempts     integer     NOT NULL,
    parked_at    timestamptz NOT NULL DEFAULT now(),
    size_bytes   bigint      NOT NULL,
    outbox_row   text        NOT NULL
);
CREATE INDEX IF NOT EXISTS {queues} ON {table} (outbox, key_digest, place) WHERE state <> 'discarded';
CREATE INDEX IF NOT EXISTS {heads} ON {table} (outbox, state, place) WHERE state <> 'parked';
CREATE INDEX IF NOT EXISTS {ids} ON {table} USING hash (event_id);
"
        )
    }

    pub fn grant_sql(&self) -> String {
        self.table().grant_sql(&self.0.role)
    }

    pub async fn exist(&self, client: &Client) -> Result<bool> {
        Ok(matches!(
            self.table().access(client).await?,
            Access::Present { .. }
        ))
    }

    /// Appends to the queues. A letter that is there already, from before a crash, is left as it is.
    pub async fn park(&self, client: &Client, letters: &[Letter]) -> Result<()> {
        let letters = self.unknown(client, letters).await?;
        let keys: Vec<_> = letters
            .iter()
            .map(|letter| Digest::of(&letter.key))
            .collect();
        let distinct = Vec::from_iter(HashSet::<_>::from_iter(keys.iter().copied()));
        let mut empty: HashSet<_> = self.freed(client, &distinct).await?.into_iter().collect();
        // The queue that a letter should wait in may have been deleted by hand. It is then its turn.
        let state = |(letter, key): (&&Letter, _)| match (empty.remove(key), &letter.reason) {
            (_, Some(_)) => "dead",
            (true, None) => "due",
            (false, None) => "parked",
        };
        let states: Vec<_> = letters.iter().zip(&keys).map(state).collect();
        let digests: Vec<_> = keys.iter().map(|key| key.0.as_slice()).collect();
        let texts = |field: fn(&Letter) -> Option<String>| -> Vec<_> {
            letters.iter().copied().map(field).collect()
        };
        let sql = format!(
            "INSERT INTO {} (outbox, event_id, aggregate_id, key_digest, position, state, reason, \
                             attempts, size_bytes, outbox_row) \
             SELECT $1, id, key, digest, position, state, reason, (state = 'dead')::int, \
                    octet_length(stored), stored \
             FROM unnest($2::text[], $3::text[], $4::bytea[], $5::text[], $6::text[], $7::text[], $8::text[]) \
                  WITH ORDINALITY new(id, key, digest, position, state, reason, stored, n) ORDER BY n",
            self.table()
        );
        let parameters: [&(dyn ToSql + Sync); 8] = [
            &self.0.name,
            &texts(|letter| Some(letter.event_id.clone())),
            &texts(|letter| Some(String::from_utf8_lossy(&letter.key).into_owned())),
            &digests,
            &texts(Letter::position),
            &states,
            &texts(|letter| letter.reason.clone().or(letter.flaw.clone())),
            &texts(|letter| Some(store_row(&letter.row))),
        ];
        client.execute(&sql, &parameters).await?;
        Ok(())
    }

    async fn unknown<'l>(&self, client: &Client, letters: &'l [Letter]) -> Result<Vec<&'l Letter>> {
        let (table, ours) = (self.table(), self.ours_sql());
        let ids = array_literal(letters.iter().map(|letter| letter.event_id.as_str()));
        let query = format!(
            "SELECT id, position FROM (SELECT DISTINCT unnest({ids}::text[]) id) new, \
             LATERAL (SELECT position FROM {table} d WHERE {ours} AND d.event_id = new.id OFFSET 0) known"
        );
        let rows = query_by_index(client, &query).await?;
        let known: HashSet<_> = rows.iter().map(|row| (row.get(0), row.get(1))).collect();
        let known_ids: HashSet<_> = known.iter().map(|&(id, _)| id).collect();
        // Only two positions can tell two events with one id apart.
        let is_known = |letter: &Letter| {
            let id = Some(letter.event_id.as_str());
            match letter.position().as_deref() {
                None => known_ids.contains(&id),
                position => known.contains(&(id, position)) || known.contains(&(id, None)),
            }
        };
        Ok(letters.iter().filter(|letter| !is_known(letter)).collect())
    }
}
