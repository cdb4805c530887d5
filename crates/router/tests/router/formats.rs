use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use outbox_event::{Event, Row};
use outbox_router::{Envelope, Format, HeaderColumns, HeaderColumnsError, Options, Router};
use prost::Message;
use serde_json::{Value, json};

use crate::{NAME, route_with, router, row};

const FORMATS: [Format; 4] = [
    Format::Raw,
    Format::CloudEvents,
    Format::CloudEventsBinary,
    Format::Protobuf,
];

fn options(format: Format, header_columns: &str) -> Options {
    Options {
        format,
        header_columns: header_columns.parse().unwrap(),
        ..Options::default()
    }
}

fn routed(format: Format, row: &Row) -> Event {
    route_with(&options(format, ""), row).unwrap()
}

fn structured(row: &Row) -> Value {
    serde_json::from_slice(&routed(Format::CloudEvents, row).body).unwrap()
}

fn envelope(row: &Row) -> Envelope {
    Envelope::decode(routed(Format::Protobuf, row).body).unwrap()
}

fn with_payload(kind: &str, payload: &str, content_type: &str) -> Row {
    let headers = json!({ "content-type": content_type }).to_string();
    let columns = format!("id type headers payload:{kind}");
    row(&columns, &["1", "t", &headers, payload])
}

#[test]
fn every_format_starts_with_the_headers_of_raw() {
    let row = row(
        "id type aggregate_id created_at:timestamp schema_version aggregate_version payload",
        &["1", "t", "k 1", "2027-01-03 09:15:20", "2", "3", "x"],
    );
    let raw = routed(Format::Raw, &row);
    assert_eq!(raw.headers.iter().count(), 8);
    for format in FORMATS {
        let event = routed(format, &row);
        assert_eq!(event.subject, raw.subject);
        assert!(event.headers.iter().take(8).eq(raw.headers.iter()));
    }
}

#[test]
fn a_payload_is_embedded_by_its_kind() {
    let (json, text) = ("application/json", "text/plain;charset=utf-8");
    let (bytes, own) = ("application/octet-stream", "application/a+JSON; v=1");
    for (kind, payload, declared, content_type, data) in [
        (
            "jsonb",
            "[1.10,  2e400]",
            "",
            json,
            r#""data":[1.10,  2e400]"#,
        ),
        ("jsonb", "null", "", json, r#""data":null"#),
        ("jsonb", "{}", own, own, r#""data":{}"#),
        ("jsonb", "{}", "text/x", "text/x", r#""data":"{}""#),
        ("text", " {\"a\":1}\n", "", json, "\"data\": {\"a\":1}\n"),
        (
            "text",
            r#"{},"id":"2""#,
            "",
            text,
            r#""data":"{},\"id\":\"2\"""#,
        ),
        ("text", "42", "", text, r#""data":"42""#),
        ("text", "42", json, json, r#""data":42"#),
        ("text", "{no", json, json, r#""data_base64":"e25v""#),
        ("text", "é\u{1}\n", "", text, r#""data":"é\u0001\n""#),
        ("text", "", "", text, r#""data":"""#),
        ("bytea", r"\x00ff", "", bytes, r#""data_base64":"AP8=""#),
        ("bytea", r"\x7b7d", json, json, r#""data_base64":"e30=""#),
        ("bytea", r"\x", "", bytes, r#""data_base64":"""#),
    ] {
        let row = with_payload(kind, payload, declared);
        let expected = format!(
            r#"{{"specversion":"1.0","id":"1","source":"{NAME}","type":"t","datacontenttype":"{content_type}",{data}}}"#
        );
        assert_eq!(routed(Format::CloudEvents, &row).body, expected);

        let raw = routed(Format::Raw, &row).body;
        assert_eq!(routed(Format::CloudEventsBinary, &row).body, raw);
        let envelope = envelope(&row);
        assert_eq!(envelope.payload.unwrap(), raw);
        assert_eq!(envelope.content_type, content_type);
    }
}

#[test]
fn a_null_payload_is_no_data() {
    let row = with_payload("jsonb", "NULL", "");
    let expected = json!({"specversion": "1.0", "id": "1", "source": NAME, "type": "t"});
    assert_eq!(structured(&row), expected);
    assert_eq!(envelope(&row).payload, None);
}

#[test]
fn bytes_of_any_length_survive() {
    for length in [1, 2, 3, 767, 768, 769, 1536, 20_000] {
        let bytes: Vec<u8> = (0..length).map(|n| (n % 251) as u8).collect();
        let row = with_payload("bytea", &format!(r"\x{}", const_hex::encode(&bytes)), "");
        assert_eq!(structured(&row)["data_base64"], STANDARD.encode(&bytes));
        assert_eq!(envelope(&row).payload.unwrap(), bytes);
    }
}

#[test]
fn bytea_that_is_not_hex_is_refused_by_every_format() {
    for format in FORMATS {
        for payload in ["00", r"\x0", r"\xzz"] {
            let outcome = route_with(&options(format, ""), &with_payload("bytea", payload, ""));
            let reason = outcome.unwrap_err().to_string();
            assert_eq!(reason, r#"column "payload" is not bytea in hex form"#);
        }
    }
}

#[test]
fn a_row_adds_attributes_and_replaces_none() {
    let headers = json!({
        "ce-tenant": "a \"b\" 5%", "ce-id": "2", "CE-Type": "u", "ce-data": "v", "ce-a_b": "w",
        "ce-time": "never", "Content-Type": "application/cloudevents+json", "other": "x",
    });
    let row = row(
        "id aggregate_type headers payload",
        &["1", "order", &headers.to_string(), "NULL"],
    );
    let expected = json!({
        "specversion": "1.0", "id": "1", "source": NAME, "type": "order", "tenant": "a \"b\" 5%",
    });
    assert_eq!(structured(&row), expected);
    let added = |format| {
        let event = routed(format, &row);
        let lines = event.headers.iter().skip(3);
        Vec::from_iter(lines.map(|(name, value)| format!("{name}: {value}")))
    };
    assert_eq!(
        added(Format::CloudEvents),
        ["Content-Type: application/cloudevents+json", "other: x"]
    );
    assert_eq!(
        added(Format::CloudEventsBinary),
        [
            "ce-specversion: 1.0",
            "ce-id: 1",
            "ce-source: shop.public.outbox",
            "ce-type: order",
            "ce-tenant: a%20%22b%22%205%25",
            "other: x"
        ]
    );
}

#[test]
fn the_source_is_a_uri_reference() {
    for (name, source) in [
        ("urn:shop:outbox", "urn:shop:outbox"),
        ("/shop/outbox", "/shop/outbox"),
        ("my shop:é", "my%20shop%3A%C3%A9"),
    ] {
        let row = with_payload("text", "x", "");
        let options = options(Format::CloudEvents, "");
        let event = Router::new(name, &options, &row.shape).unwrap().route(&row);
        let body: Value = serde_json::from_slice(&event.unwrap().body).unwrap();
        assert_eq!(body["source"], source);
    }
}

#[test]
fn an_event_keeps_nothing_of_the_one_before() {
    let columns = "id type aggregate_id created_at:timestamp headers payload";
    let full = row(
        columns,
        &["1", "t", "k", "1969-12-31 23:59:59.25", r#"{"a":"b"}"#, "x"],
    );
    let time = envelope(&full).time.unwrap();
    assert_eq!((time.seconds, time.nanos), (-1, 250_000_000));
    let bare = row(columns, &["2", "t", "NULL", "NULL", "NULL", "NULL"]);
    for format in FORMATS {
        let mut router = router(&options(format, ""), columns).unwrap();
        router.route(&full).unwrap();
        assert_eq!(router.route(&bare).unwrap(), routed(format, &bare));
    }
}

#[test]
fn a_header_column_beats_a_field_of_the_same_name_unless_it_is_null() {
    let columns = "id type payload headers trace_parent tenant";
    let json = r#"{"traceparent": "from-json", "x-tenant": "from-json"}"#;
    for format in FORMATS {
        for (value, expected) in [
            ("a\r\nb", ["X-Tenant: a%0D%0Ab", "traceparent: a%0D%0Ab"]),
            ("NULL", ["traceparent: from-json", "x-tenant: from-json"]),
        ] {
            let row = row(columns, &["1", "t", "x", json, value, value]);
            let event = route_with(&options(format, "tenant:X-Tenant"), &row).unwrap();
            let lines: BTreeSet<_> = (event.headers.iter())
                .filter(|(name, _)| name.starts_with(['t', 'x', 'X']))
                .map(|(name, value)| format!("{name}: {value}"))
                .collect();
            assert_eq!(Vec::from_iter(lines), expected, "{format:?}");
        }
    }
}

#[test]
fn a_header_column_must_exist_today_and_need_not_in_an_older_row() {
    let options = options(Format::Raw, "tenant");
    let missing = router(&options, "id type payload").unwrap_err();
    assert_eq!(missing.flag(), "--header-columns");

    let mut router = router(&options, "id type payload tenant").unwrap();
    assert_eq!(router.header_columns(), [3]);
    let older = router.route(&row("id type payload", &["1", "t", "x"]));
    assert_eq!(older.unwrap().headers.get("tenant"), None);
    let huge = "x".repeat(70_000);
    let large = router.route(&row("id type payload tenant", &["1", "t", "x", &huge]));
    let reason = large.unwrap_err().to_string();
    assert!(reason.starts_with(r#"column "tenant" makes the headers larger"#));
}

#[test]
fn the_list_of_header_columns_is_checked() {
    assert_eq!(" a , b : C ,".parse::<HeaderColumns>(), "a:a,b:C".parse());
    for (list, error) in [
        ("a:header:b", HeaderColumnsError::Malformed),
        (":b", HeaderColumnsError::Malformed),
        ("a b", HeaderColumnsError::BadName),
        ("a:nats-msg-id", HeaderColumnsError::Reserved),
        ("a,b:A", HeaderColumnsError::Repeated),
    ] {
        assert_eq!(list.parse::<HeaderColumns>(), Err(error), "{list}");
    }
}
