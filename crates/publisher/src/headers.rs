//! Hands an event's headers to async-nats without taking them apart.

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::{HeaderMap, HeaderValue};
use outbox_event::Event;
use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

/// A map with an entry for each header costs a quarter of the relay's time, and shuffles them. They are already
/// escaped and in their wire form, with `Nats-Msg-Id` first, so all the lines travel as that one's value. Only
/// a deserialized value may hold line breaks, which is why Cargo.toml pins the library's exact version.
pub(crate) fn header_map(event: &Event) -> HeaderMap {
    let lines = StrDeserializer::<Error>::new(event.headers.after_first_name());
    let value = HeaderValue::deserialize(lines).expect("a header value is any text");
    HeaderMap::from_iter([(NATS_MESSAGE_ID, value)])
}

#[cfg(test)]
mod tests {
    use outbox_event::{Headers, header};

    use super::*;

    #[test]
    fn the_library_keeps_the_lines_as_they_are() {
        let mut headers = Headers::default();
        headers.push(header::MESSAGE_ID, "7");
        headers.push(header::KEY, "a: b");
        let event = Event {
            subject: "outbox".into(),
            headers,
            body: "".into(),
        };
        let map = header_map(&event);
        assert_eq!(map.len(), 1);
        assert_eq!(
            map.get(header::MESSAGE_ID).unwrap().as_str(),
            "7\r\nOutbox-Key: a: b"
        );
    }
}
