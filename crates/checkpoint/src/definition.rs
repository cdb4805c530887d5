//! What an outbox is. It is written at the first run, and read from the ledger ever after. The field names
//! are a stored format.

use std::collections::BTreeMap;

use outbox_router::{ColumnNames, RoleNames};
use outbox_table::FoundTable;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Definition {
    /// A relay refuses a version higher than its own.
    pub format_version: u32,
    pub name: String,
    /// Without the schema, which is the ledger's own.
    pub table: String,
    pub table_oid: u32,
    pub slot: String,
    pub stream: String,
    /// Each role's column, by the flag that changes it.
    pub columns: RoleNames,
    /// Postgres's number for each of those columns, by its name.
    pub column_numbers: BTreeMap<String, i16>,
    /// It marks or deletes rows, which only one outbox may do in a table.
    pub changes_rows: bool,
    pub first_run_at_micros: i64,
}

impl Definition {
    pub(crate) const FORMAT_VERSION: u32 = 1;

    /// What the ledger's rows for it are found by.
    pub(crate) fn key(&self) -> String {
        format!("{}/{}", self.table, self.slot)
    }

    pub fn id_column(&self) -> Option<&String> {
        self.columns.get("--id-column")
    }

    /// The recorded columns under today's names. A column keeps its role when it is renamed.
    pub(crate) fn columns_in(&self, found: &FoundTable) -> RoleNames {
        let todays_name = |name: &String| {
            let is_gone = found.shape.iter().all(|column| column.name != *name);
            let number = self
                .column_numbers
                .get(name)
                .filter(|_| is_gone && self.table_oid == found.oid)?;
            let index = found
                .column_numbers
                .iter()
                .position(|other| other == number)?;
            Some(found.shape[index].name.clone())
        };
        let renamed = |(flag, name): (&String, &String)| {
            (flag.clone(), todays_name(name).unwrap_or(name.clone()))
        };
        self.columns.iter().map(renamed).collect()
    }

    pub(crate) fn set_columns(&mut self, names: &ColumnNames, found: &FoundTable) {
        self.columns = names.by_flag();
        let all = found.shape.iter().zip(&found.column_numbers);
        let with_role =
            all.filter(|(column, _)| self.columns.values().any(|name| *name == column.name));
        self.column_numbers = with_role
            .map(|(column, &number)| (column.name.clone(), number))
            .collect();
    }
}
