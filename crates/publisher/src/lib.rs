//! Publishes ordered rounds to NATS JetStream and reads back what is stored.

mod api;
mod headers;
mod jetstream;
mod rounds;
mod scan;
mod send;
mod stream;
mod subjects;

pub use api::{Api, Stored, StreamInfo, WRONG_LAST_SEQUENCE};
pub use jetstream::JetStream;
pub use rounds::Publisher;
pub use scan::{Detail, Scan};
pub use stream::{Ack, LastMessage, Occupant, Stream, StreamState};
pub use subjects::covers;
