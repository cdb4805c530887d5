//! SQL on the outbox table and on Postgres's catalog: the table's shape, waiting rows, marks, clean-up, dead
//! letters, the publication and the slot.

pub mod catalog;
mod cleanup;
mod ddl;
mod dead_letters;
mod decisions;
mod hidden;
mod ids;
mod marks;
mod name;
mod outbox;
mod release;
mod select;
mod sql;
mod stored_row;

pub use catalog::cluster::{Server, check_server, flushed_lsn};
pub use catalog::own_tables::Access;
pub use catalog::publication::{Observation, Publication};
pub use catalog::slot::{Slot, SlotState};
pub use ddl::NOTIFY_CHANNEL;
pub use dead_letters::{DeadLetters, Letter};
pub use decisions::{Decision, LetterCounts, LetterSummary, Which};
pub use ids::{IdSequence, Renumbering};
pub use marks::{AfterPublish, Mark, Marked};
pub use name::TableName;
pub use outbox::{FoundTable, MarkColumn, Outbox};
pub use release::{Due, Order, Settlement};
pub use select::{Census, IN_WAL_TABLE, Pass, Selection};
pub use sql::{array_literal, identifier, literal, micros, time_literal, tree};
pub use stored_row::restore_row;
