//! Turns an outbox row into a subject, key, headers and body. No I/O.

mod columns;
mod error;
mod escape;
mod event_time;
mod fields;
mod format;
mod header_columns;
mod own_headers;
mod plan;
mod router;
mod row_headers;
mod source;
mod subject;
mod template;

pub use columns::{ColumnNames, RoleNames, Roles};
pub use error::{MissingColumn, RouteError};
pub use escape::decode_header;
pub use format::{Envelope, Format};
pub use header_columns::{HeaderColumns, HeaderColumnsError};
pub use router::{Identity, Options, Router};
pub use template::{Template, TemplateError};
