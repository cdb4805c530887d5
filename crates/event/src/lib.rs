//! The types that flow between the stages of outbox-relay. No I/O.

mod event;
mod headers;
mod ids;
mod position;
mod row;

pub use event::{Digest, Event};
pub use headers::{Headers, header};
pub use ids::{EventIds, integer_id, is_uuid};
pub use pgwire_replication::Lsn;
pub use position::Position;
pub use row::{Column, Commit, Row, Shape};
