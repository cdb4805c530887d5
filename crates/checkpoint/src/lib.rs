//! What the relay remembers. The ledger, a table beside the outbox, holds its progress. The checkpoint, in NATS,
//! names the ledger's newest entry. So each server can show that the other has gone back.

mod bucket;
mod checkpoint;
mod definition;
mod entry;
pub mod format1;
#[rustfmt::skip]
mod generated;
mod incident;
mod ledger;
mod progress;
mod used_ids;

pub use bucket::{BUCKET, Bucket, STREAM};
pub use checkpoint::{Found, Store};
pub use definition::Definition;
pub use entry::{Entry, Listing, Resend, ReusedIds, TableRead};
pub use generated::Checkpoint;
pub use incident::{Incident, IncidentRecord, NamedEvents};
pub use ledger::{KEEP_ENTRIES_MICROS, Ledger};
pub use progress::{Opened, RelayProgress, Wanted};
pub use used_ids::{IdUse, UsedIds};
