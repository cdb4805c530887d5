//! SQL on the outbox table: its shape, pending rows, marks, clean-up and dead letters.

mod cleanup;
mod cluster;
mod ddl;
mod dead_letters;
mod decisions;
mod hidden;
mod marks;
mod name;
mod outbox;
mod publication;
mod release;
mod select;
mod slot;
mod sql;
mod stored_row;

pub use cluster::system_id;
pub use ddl::NOTIFY_CHANNEL;
pub use dead_letters::{DeadLetters, Letter};
pub use decisions::{Decision, LetterCounts, LetterSummary, Which};
pub use marks::{AfterPublish, HandedOff, Mark};
pub use name::TableName;
pub use outbox::{MarkColumn, Outbox};
pub use publication::{Observation, Publication, Swept};
pub use release::{Due, Order, Settlement};
pub use select::{Census, IN_WAL_TABLE, Pass, Selection};
pub use slot::{Slot, SlotState};
pub use sql::{array_literal, identifier, literal, micros, time_literal, tree};
pub use stored_row::restore_row;
