//! The outbox's name, and the message ids made from it.

use outbox_event::is_uuid;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::escape;

const NOT_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b'/');
const NOT_IN_URI: &AsciiSet = &NOT_IN_PATH.remove(b':');

#[derive(Clone, Debug)]
pub(crate) struct Source {
    name: String,
    uri: String,
    header: String,
    id_prefix: String,
}

impl Source {
    pub fn new(name: &str) -> Self {
        let mut header = String::new();
        escape::own_value(&mut header, name.as_bytes());
        // The first colon must be the separator, or ("a:b", "c") and ("a", "b:c") would share an id.
        let id_prefix = header.replace(':', "%3A") + ":";
        Self {
            name: name.into(),
            uri: uri_reference(name),
            header,
            id_prefix,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name as a CloudEvent's `source`.
    pub fn uri(&self) -> &str {
        &self.uri
    }

    pub fn header(&self) -> &str {
        &self.header
    }

    pub fn push_message_id(&self, out: &mut String, event_id: &[u8]) {
        if !is_uuid(event_id) {
            out.push_str(&self.id_prefix);
        }
        escape::own_value(out, event_id);
    }
}

/// A colon stays only in a name that starts with a scheme, such as `urn:shop:outbox`.
fn uri_reference(name: &str) -> String {
    let is_scheme = |word: &str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_alphabetic());
    let encoded = match name.split_once(':') {
        Some((scheme, _)) if is_scheme(scheme) => NOT_IN_URI,
        _ => NOT_IN_PATH,
    };
    utf8_percent_encode(name, encoded).to_string()
}
