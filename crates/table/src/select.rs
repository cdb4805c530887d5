//! Which rows a table read takes, and in what order.

use outbox_fault::Result;
use tokio_postgres::Client;

use crate::dead_letters::DeadLetters;
use crate::outbox::Outbox;
use crate::sql::{BY_INDEX, unindexed};

/// A temporary table `(event_id text)` of the events that the slot will send.
pub const IN_WAL_TABLE: &str = "pg_temp.outbox_relay_in_wal";

/// The unmarked rows, or all where there is no mark column, and then some more and some less. It is never
/// a cursor: ids and times are drawn before commit, so one would skip rows.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Selection {
    pub with_marked_rows: bool,
    pub except_ids: Vec<String>,
    /// Not those in [`IN_WAL_TABLE`].
    pub except_in_wal: bool,
    pub except_dead_letters: bool,
    pub pass: Pass,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Pass {
    /// A first run, a gap or a switch of source, which may scan the table.
    #[default]
    Once,
    /// A session's first poll, which may meet a backlog.
    FirstPoll,
    Poll,
}

impl Pass {
    /// The planner's settings, to go before the query in the same message or transaction.
    pub fn settings_sql(self) -> &'static str {
        match self {
            Self::Once => "SET LOCAL enable_nestloop = off;",
            Self::FirstPoll | Self::Poll => BY_INDEX,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Census {
    pub rows: u64,
    pub unmarked: u64,
    /// Less the parked rows that a poller has hidden.
    pub marked: u64,
}

impl Outbox {
    pub fn select_sql(&self, selection: &Selection) -> String {
        let mut keys = self.order_keys(selection.with_marked_rows);
        // To spare itself a sort, the planner may walk another index on that column, and so the whole table.
        // Only for a backlog is that worth the risk.
        let sorts = match selection.pass {
            Pass::Once => false,
            Pass::FirstPoll => self.waiting_index_lacks_order(),
            Pass::Poll => true,
        };
        if sorts && self.order_column().is_some() {
            keys[0] = unindexed(&keys[0]);
        }
        let order = keys.join(", ");
        format!("SELECT o.* {} ORDER BY {order}", self.source_sql(selection))
    }

    pub fn count_sql(&self, selection: &Selection) -> String {
        format!("SELECT count(o.ctid) {}", self.source_sql(selection))
    }

    fn source_sql(&self, selection: &Selection) -> String {
        let id = self.id_column();
        let rows = match (&self.mark, selection.with_marked_rows) {
            // A poller hides parked rows behind that mark.
            (Some(mark), true) => format!("o.{} IS DISTINCT FROM 'infinity'", mark.name),
            _ => self.unmarked_sql(),
        };
        let mut sql = format!("FROM {} o WHERE {rows}", self.table);
        if !selection.except_ids.is_empty() {
            let ids = self.ids_literal(selection.except_ids.iter().map(String::as_str));
            sql += &format!(" AND o.{id} <> ALL ({ids})");
        }
        if selection.except_in_wal {
            sql += &format!(
                " AND NOT EXISTS (SELECT FROM {IN_WAL_TABLE} w WHERE w.event_id = o.{id}::text)"
            );
        }
        if selection.except_dead_letters {
            let held = match selection.pass {
                Pass::Once => DeadLetters(self).holds_sql(&self.id_text_sql()),
                _ => DeadLetters(self).probe_sql(&self.id_text_sql()),
            };
            sql += &format!(" AND NOT {held}");
        }
        sql
    }

    pub(crate) fn unmarked_sql(&self) -> String {
        let mark = self.mark.as_ref();
        mark.map_or("true".into(), |mark| format!("o.{} IS NULL", mark.name))
    }

    /// Whether a column gives each aggregate's exact order, provided that writers lock it before they insert.
    pub fn has_exact_order(&self) -> bool {
        self.exact_order().is_some()
    }

    pub fn exact_order(&self) -> Option<usize> {
        let roles = self.roles();
        let counters = [roles.order, roles.aggregate_version].into_iter().flatten();
        counters.into_iter().find(|&index| self.is_integer(index))
    }

    fn order_column(&self) -> Option<usize> {
        self.exact_order().or(self.roles().order)
    }

    fn waiting_index_lacks_order(&self) -> bool {
        let first = self
            .mark
            .as_ref()
            .and_then(|mark| mark.waiting_index.as_ref());
        let order = self.order_column();
        first
            .zip(order)
            .is_some_and(|(first, order)| first.trim_matches('"') != self.shape[order].name)
    }

    /// The best guess at commit order, for the table under the alias `o`.
    pub fn order_sql(&self, with_marked_rows: bool) -> String {
        self.order_keys(with_marked_rows).join(", ")
    }

    fn order_keys(&self, with_marked_rows: bool) -> Vec<String> {
        let column = |index| format!("o.{}", self.column(index));
        let (exact, order) = (self.exact_order(), self.roles().order);
        let mut keys = Vec::from_iter(exact.map(column));
        if exact.is_some() && exact == order {
            return keys;
        }
        // Marking rewrites a row and so loses its place, but the marks themselves are in order.
        let mark = self.mark.as_ref().filter(|_| with_marked_rows);
        keys.extend(mark.map(|mark| format!("o.{}", mark.name)));
        keys.push(order.map_or("age(o.xmin) DESC".into(), column));
        keys.push("o.cmin::text::bigint, o.ctid".into());
        keys
    }

    pub async fn has_rows(&self, client: &Client) -> Result<bool> {
        let query = format!("SELECT EXISTS (SELECT FROM {})", self.table);
        Ok(client.query_one(&query, &[]).await?.get(0))
    }

    /// Scans the table.
    pub async fn census(&self, client: &Client) -> Result<Census> {
        let (unmarked, table) = (self.unmarked_sql(), &self.table);
        let marked = self
            .mark
            .as_ref()
            .map(|mark| format!("isfinite(o.{})", mark.name));
        let query = format!(
            "SELECT count(*), count(*) FILTER (WHERE {unmarked}), count(*) FILTER (WHERE {}) FROM {table} o",
            marked.as_deref().unwrap_or("false")
        );
        let row = client.query_one(&query, &[]).await?;
        Ok(Census {
            rows: row.get::<_, i64>(0) as u64,
            unmarked: row.get::<_, i64>(1) as u64,
            marked: row.get::<_, i64>(2) as u64,
        })
    }
}
