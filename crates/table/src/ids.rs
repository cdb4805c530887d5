//! Finding rows by their event ids, and the sequence that draws integer ones.

use outbox_fault::{Fault, Result};
use tokio_postgres::Client;

use crate::outbox::Outbox;
use crate::sql::{do_block, literal, query_rows};

/// The sequence that the id column's default names, or that the column owns.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct IdSequence {
    /// Quoted.
    pub name: String,
    /// No id above this has been handed out. `None` if the relay's role may not read the sequence.
    pub drawn_through: Option<i64>,
    /// The relay's role, quoted.
    pub role: String,
}

/// What keeps integer ids from repeating.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Renumbering {
    /// The highest id that was published.
    pub highest: i64,
    /// The waiting rows from this id on get new ones, all of them, since the ids may be what keeps their order.
    pub first_reused: Option<i64>,
    /// Marked rows do too, and wait again.
    pub with_marked_rows: bool,
    /// Inclusive ranges of rows that are published, although no mark says so. Under a new id, no consumer would
    /// know them again.
    pub published: Vec<(i64, i64)>,
}

impl IdSequence {
    pub fn unreadable(&self) -> Fault {
        Fault::MayNot {
            action: "read the id's sequence".into(),
            grant: format!("GRANT SELECT ON {} TO {};", self.name, self.role),
        }
    }
}

impl Outbox {
    /// `FROM` and the rest, for the rows with these ids under the alias `o`, in the order given.
    fn rows_by_id_sql(&self, ids: &[String]) -> String {
        format!(
            "FROM unnest({}::{}[]) WITH ORDINALITY wanted(id, n) JOIN {} o ON o.{} = wanted.id \
             ORDER BY wanted.n",
            self.ids_literal(ids.iter().map(String::as_str)),
            self.id_type,
            self.table,
            self.id_column()
        )
    }

    pub fn select_by_id_sql(&self, ids: &[String]) -> String {
        format!(
            "{} SELECT o.* {}",
            self.by_id_sql(),
            self.rows_by_id_sql(ids)
        )
    }

    /// Those of `ids` that have a row, each with whether it is unmarked.
    pub async fn find_rows(&self, client: &Client, ids: &[String]) -> Result<Vec<(String, bool)>> {
        let (id, unmarked) = (self.id_text_sql(), self.unmarked_sql());
        let (plan, rows) = (self.by_id_sql(), self.rows_by_id_sql(ids));
        let rows = query_rows(client, &format!("{plan} SELECT {id}, {unmarked} {rows}")).await?;
        let found = rows.iter().map(|row| (row.get(0), row.get(1) == Some("t")));
        Ok(found
            .filter_map(|(id, waits)| Some((id?.into(), waits)))
            .collect())
    }

    /// A partitioned table can have no unique index on the id alone, so it gets the benefit of the doubt.
    pub async fn has_unique_ids(&self, client: &Client) -> Result<bool> {
        let query = "SELECT relkind = 'p' OR EXISTS (SELECT FROM pg_index JOIN pg_attribute \
                   ON attrelid = indrelid AND attnum = indkey[0] WHERE indrelid = c.oid \
                   AND indisunique AND indnkeyatts = 1 AND indpred IS NULL AND attname::text = $2) \
                 FROM pg_class c WHERE c.oid = $1";
        let name = &self.shape[self.roles().id].name;
        Ok(client.query_one(query, &[&self.oid, name]).await?.get(0))
    }

    pub async fn id_sequence(&self, client: &Client) -> Result<Option<IdSequence>> {
        let query = "SELECT seqrelid::regclass::text, has_sequence_privilege(seqrelid, 'SELECT'), seqincrement \
                     FROM pg_sequence WHERE seqrelid = coalesce(( \
                       SELECT min(refobjid) FROM pg_attrdef d \
                       JOIN pg_attribute a ON a.attrelid = d.adrelid AND a.attnum = d.adnum \
                       JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid \
                       JOIN pg_sequence s ON s.seqrelid = refobjid \
                       WHERE d.adrelid = $1 AND a.attname::text = $2), \
                     pg_get_serial_sequence($1::regclass::text, $2)::regclass::oid)";
        let column = &self.shape[self.roles().id].name;
        let Some(found) = client.query_opt(query, &[&self.oid, column]).await? else {
            return Ok(None);
        };
        let (name, step): (String, i64) = (found.get(0), found.get(2));
        // With a step above 1, an application may use the ids between two values.
        let query = format!(
            "SELECT last_value + CASE WHEN is_called THEN {} ELSE -1 END FROM {name}",
            step.max(1) - 1
        );
        let drawn_through = match found.get(1) {
            true => Some(client.query_one(&query, &[]).await?.get(0)),
            false => None,
        };
        Ok(Some(IdSequence {
            name,
            drawn_through,
            role: self.role.clone(),
        }))
    }

    /// Moves the sequence past the highest id and past every row, and renumbers rows if need be.
    pub fn renumber_sql(&self, sequence: &str, renumbering: &Renumbering) -> String {
        let Renumbering {
            highest,
            first_reused,
            with_marked_rows,
            published,
        } = renumbering;
        let (table, id, sequence) = (&self.table, self.id_column(), literal(sequence));
        let move_on = format!("setval({sequence}, greatest({highest}, max({id}))) FROM {table};");
        let Some(first) = first_reused else {
            return format!("SELECT {move_on}");
        };
        let (mut waits, unmark) = match (&self.mark, with_marked_rows) {
            (Some(mark), true) => (String::new(), format!(", {} = NULL", mark.name)),
            (Some(mark), false) => (format!(" AND {} IS NULL", mark.name), String::new()),
            (None, _) => Default::default(),
        };
        for (low, high) in published.iter().filter(|range| range.1 >= *first) {
            waits += &format!(" AND {id} NOT BETWEEN {low} AND {high}");
        }
        let body = format!(
            "DECLARE old_id bigint; BEGIN LOCK {table} IN EXCLUSIVE MODE; PERFORM {move_on} \
             FOR old_id IN SELECT {id} FROM {table} WHERE {id} >= {first}{waits} ORDER BY 1 LOOP \
             UPDATE {table} SET {id} = DEFAULT{unmark} WHERE {id} = old_id; END LOOP; END"
        );
        do_block(&body)
    }
}
