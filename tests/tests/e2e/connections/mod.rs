//! Every way to reach Postgres and NATS, through the crate that opens the relay's connections.

mod nats_link;
mod nats_login;
mod postgres_login;
mod postgres_session;
mod postgres_tls;

use std::fmt::Debug;

use outbox_connect::{Error, Mode, Postgres, Socket};
use outbox_tests::{Authority, Files, named};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// The one value that a simple query gives over a raw socket.
async fn raw_value(socket: &mut Socket, sql: &str) -> String {
    let length = u32::try_from(sql.len() + 5).unwrap().to_be_bytes();
    let query = [b"Q", &length[..], sql.as_bytes(), b"\0"].concat();
    socket.write_all(&query).await.unwrap();
    socket.flush().await.unwrap();
    let mut value = None;
    loop {
        let tag = socket.read_u8().await.unwrap();
        let mut body = vec![0; socket.read_u32().await.unwrap() as usize - 4];
        socket.read_exact(&mut body).await.unwrap();
        match tag {
            b'T' | b'C' => {}
            b'D' => value = Some(String::from_utf8(body[6..].to_vec()).unwrap()),
            b'Z' => return value.expect("a row"),
            _ => panic!("{sql}: {}", String::from_utf8_lossy(&body)),
        }
    }
}

/// Asserts the value of an SQL expression, on both kinds of connection.
async fn assert_gives(postgres: &Postgres, expression: &str, expected: &str) {
    let sql = format!("SELECT ({expression})::text");
    let client = postgres.client().await.unwrap();
    let value: String = client.query_one(&sql, &[]).await.unwrap().get(0);
    assert_eq!(value, expected, "{postgres}: {sql}");
    let mut socket = postgres.open(Mode::Replication).await.unwrap();
    assert_eq!(
        raw_value(&mut socket, &sql).await,
        expected,
        "{postgres}: {sql}"
    );
}

/// Asserts that both kinds of connection fail in the same way.
async fn assert_fails(postgres: &Postgres, kind: &str, says: &str) {
    assert_error(postgres.client().await, kind, says);
    assert_error(postgres.open(Mode::Replication).await, kind, says);
}

/// `kind` is the name of the variant. Every secret in these tests ends in "-secret".
#[track_caller]
fn assert_error(outcome: Result<impl Debug, Error>, kind: &str, says: &str) {
    let error = format!("{:?}", outcome.expect_err(says));
    assert!(error.starts_with(kind) && error.contains(says), "{error}");
    assert!(!error.contains("-secret"), "{error}");
}

fn parse(url: impl AsRef<str>) -> Postgres {
    Postgres::parse(url.as_ref()).unwrap()
}
