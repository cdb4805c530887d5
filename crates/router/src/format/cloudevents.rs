//! CloudEvents 1.0, in the two content modes of its NATS binding.

use std::collections::HashMap;

use bytes::Bytes;
use outbox_event::Headers;
use serde_json::value::RawValue;

use super::payload::{self, Data, Payload, Result};
use super::{CONTENT_TYPE, is_content_type};
use crate::escape;
use crate::fields::{Fields, text};
use crate::header_columns::TRACE_HEADERS;
use crate::row_headers::has_prefix;

const PREFIX: &str = "ce-";
/// `type` is required, and a table may have no column for it.
const DEFAULT_TYPE: &str = "outbox.event";
/// The keys around the data, and the closing brace.
const DATA_FRAME_BYTES: usize = r#","data_base64":""}"#.len();

pub(super) fn binary(fields: &Fields, headers: &mut Headers) -> Result<Bytes> {
    for_each_attribute(fields, Payload::of(fields).as_ref(), |name, value| {
        headers.push_with(name, |line| escape::attribute_value(line, value));
    });
    fields.row_headers.append_to(headers, stays_a_header);
    payload::as_body(fields)
}

/// `attributes` is scratch space.
pub(super) fn structured(
    fields: &Fields,
    headers: &mut Headers,
    attributes: &mut Vec<u8>,
) -> Result<Bytes> {
    headers.push(CONTENT_TYPE, "application/cloudevents+json");
    fields.row_headers.append_to(headers, stays_a_header);

    let payload = Payload::of(fields);
    attributes.clear();
    for_each_attribute(fields, payload.as_ref(), |name, value| {
        attributes.push(if attributes.is_empty() { b'{' } else { b',' });
        attributes.push(b'"');
        attributes.extend_from_slice(&name.as_bytes()[PREFIX.len()..]);
        attributes.extend_from_slice(b"\":");
        push_json_string(attributes, value);
    });

    let data = payload.map(|payload| payload.data);
    let data_bytes = data.map_or(0, size_in_json);
    let mut body = Vec::with_capacity(attributes.len() + data_bytes + DATA_FRAME_BYTES);
    body.extend_from_slice(attributes);
    if let Some(data) = data {
        push_data(&mut body, data)?;
    }
    body.push(b'}');
    Ok(body.into())
}

/// The data of a structured event, as its JSON has it.
pub(super) fn data_in(body: &[u8]) -> Option<&[u8]> {
    let fields: HashMap<String, &RawValue> = serde_json::from_slice(body).ok()?;
    let data = fields.get("data").or(fields.get("data_base64"));
    Some(data.map_or("", |data| data.get()).as_bytes())
}

fn push_data(body: &mut Vec<u8>, data: Data) -> Result<()> {
    match data {
        Data::Json(json) => {
            body.extend_from_slice(br#","data":"#);
            body.extend_from_slice(json);
        }
        Data::Text(text) => {
            body.extend_from_slice(br#","data":"#);
            push_json_string(body, text);
        }
        Data::Bytes(_) | Data::Hex(_) => {
            body.extend_from_slice(br#","data_base64":""#);
            data.append_base64_to(body)?;
            body.push(b'"');
        }
    }
    Ok(())
}

/// At most.
fn size_in_json(data: Data) -> usize {
    let escaped = |byte: u8| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
        ..b' ' => r"\u0000".len(),
        _ => 1,
    };
    match data {
        Data::Json(json) => json.len(),
        Data::Text(text) => text.bytes().map(escaped).sum(),
        Data::Bytes(_) | Data::Hex(_) => data.base64_size_bytes(),
    }
}

fn push_json_string(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("a Vec takes any bytes");
}

/// Names come with the `ce-` of binary mode.
fn for_each_attribute(
    fields: &Fields,
    payload: Option<&Payload>,
    mut visit: impl FnMut(&str, &str),
) {
    let Fields {
        roles, row_headers, ..
    } = fields;
    let kind = (fields.text(roles.event_type)).or_else(|| fields.text(roles.aggregate_type));
    let (id, key) = (text(fields.id), fields.text(roles.aggregate_id));
    let schema_version = fields.text(roles.schema_version);
    let aggregate_version = fields.text(roles.aggregate_version);
    let [traceparent, tracestate] = TRACE_HEADERS.map(|name| row_headers.get(name));
    let own = [
        ("ce-specversion", Some("1.0")),
        ("ce-id", Some(&*id)),
        ("ce-source", Some(fields.source.uri())),
        ("ce-type", Some(kind.as_deref().unwrap_or(DEFAULT_TYPE))),
        ("ce-subject", key.as_deref()),
        ("ce-time", fields.time.map(|(_, text)| text)),
        ("ce-datacontenttype", payload.map(|p| p.content_type)),
        ("ce-schemaversion", schema_version.as_deref()),
        ("ce-aggregateversion", aggregate_version.as_deref()),
        ("ce-traceparent", traceparent),
        ("ce-tracestate", tracestate),
    ];
    for (name, value) in own {
        if let Some(value) = value {
            visit(name, value);
        }
    }
    let is_free = |name: &str| own.iter().all(|(taken, _)| *taken != name);
    for (name, value) in row_headers.iter() {
        if names_attribute(name) && is_free(name) && !value.is_empty() {
            visit(name, value);
        }
    }
}

fn names_attribute(header: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    header
        .strip_prefix(PREFIX)
        .is_some_and(|name| !matches!(name, "" | "data") && name.bytes().all(allowed))
}

/// Readers tell the two modes apart by the others, so a row must not set them.
fn stays_a_header(name: &str) -> bool {
    !is_content_type(name) && !has_prefix(name, PREFIX)
}
