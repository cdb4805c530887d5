//! The forms that a message can take. All share the subject and the relay's own headers.

mod cloudevents;
#[rustfmt::skip]
mod generated;
mod payload;
mod protobuf;

use std::borrow::Cow;

use bytes::Bytes;
use outbox_event::Headers;
use prost::Message;

pub use generated::Envelope;

use crate::fields::Fields;
use crate::{RouteError, own_headers};

/// From a row, it describes the payload. On a message, it describes the body.
const CONTENT_TYPE: &str = "Content-Type";
/// About what the headers of a CloudEvent take, which are the most that a format adds.
const FORMAT_HEADER_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// The payload is the body, and all else is a header.
    #[default]
    Raw,
    /// A CloudEvent in structured mode: one JSON object.
    CloudEvents,
    /// A CloudEvent in binary mode: the payload is the body, and attributes are `ce-` headers.
    CloudEventsBinary,
    /// An [`Envelope`].
    Protobuf,
}

impl Format {
    /// The part of a body that came from the payload.
    pub(crate) fn payload_in(self, body: &[u8]) -> Cow<'_, [u8]> {
        let inner = match self {
            Self::Raw | Self::CloudEventsBinary => None,
            Self::CloudEvents => cloudevents::data_in(body).map(Cow::from),
            Self::Protobuf => (Envelope::decode(body).ok())
                .map(|envelope| envelope.payload.unwrap_or_default().into()),
        };
        inner.unwrap_or(body.into())
    }
}

/// Keeps its buffers from row to row, so that a body takes one allocation.
#[derive(Clone, Debug, Default)]
pub(crate) struct Encoder {
    attributes: Vec<u8>,
    envelope: Envelope,
}

impl Encoder {
    pub fn encode(
        &mut self,
        format: Format,
        fields: &Fields,
    ) -> Result<(Headers, Bytes), RouteError> {
        let spare_bytes = match format {
            Format::Raw => 0,
            _ => FORMAT_HEADER_BYTES,
        };
        let mut headers = own_headers::start(fields, spare_bytes)?;
        let body = match format {
            Format::Raw => {
                fields.row_headers.append_to(&mut headers, |_| true);
                payload::as_body(fields)
            }
            Format::CloudEvents => {
                cloudevents::structured(fields, &mut headers, &mut self.attributes)
            }
            Format::CloudEventsBinary => cloudevents::binary(fields, &mut headers),
            Format::Protobuf => protobuf::encode(fields, &mut headers, &mut self.envelope),
        };
        let body = body.map_err(|_| {
            RouteError::in_column(fields.row, fields.roles.payload, "is not bytea in hex form")
        })?;
        own_headers::check_size(&headers, fields)?;
        Ok((headers, body))
    }
}

fn is_content_type(name: &str) -> bool {
    name.eq_ignore_ascii_case(CONTENT_TYPE)
}
