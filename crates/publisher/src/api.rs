//! The JetStream API. Every read goes through the stream's leader, since a replica may be stale.

use std::borrow::Cow;
use std::time::Duration;

use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::RawMessage;
use async_nats::{HeaderMap, Request, RequestErrorKind};
use bytes::Bytes;
use outbox_connect::{Nats, NatsConnection};
use outbox_event::{Digest, Position, header};
use outbox_fault::{Fault, Result};
use outbox_router::decode_header;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Short enough that a Postgres which is shutting down is let go within 10 s.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(5);

const STREAM_NOT_FOUND: u64 = 10059;
const MESSAGE_NOT_FOUND: u64 = 10037;
pub const WRONG_LAST_SEQUENCE: [u64; 2] = [10071, 10164];
const NOT_CLUSTERED: u64 = 10074;

#[derive(Debug, Deserialize)]
pub(crate) struct ApiError {
    #[serde(default)]
    err_code: u64,
    #[serde(default)]
    description: String,
}

impl ApiError {
    pub fn is_wrong_last_sequence(&self) -> bool {
        WRONG_LAST_SEQUENCE.contains(&self.err_code)
    }

    pub fn refusing(self, action: &str) -> Fault {
        Fault::Refused {
            action: action.into(),
            code: self.err_code,
            description: self.description,
        }
    }
}

#[derive(Debug, Clone, Deserialize)]
pub struct StreamInfo {
    pub config: StreamConfig,
    pub state: Contents,
    pub cluster: Option<Cluster>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct StreamConfig {
    pub subjects: Vec<String>,
    pub retention: String,
    pub max_msg_size: i64,
    pub max_msgs_per_subject: i64,
    pub allow_batched: bool,
    pub no_ack: bool,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Contents {
    pub messages: u64,
    pub bytes: u64,
    pub consumer_count: u64,
    pub first_seq: u64,
    pub last_seq: u64,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Cluster {
    pub leader: Option<String>,
    /// Since nats-server 2.12.
    pub leader_since: Option<String>,
}

/// A message in a stream.
#[derive(Debug, Clone)]
pub struct Stored {
    pub sequence: u64,
    pub time_unix_nanos: i128,
    pub subject: async_nats::Subject,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Stored {
    pub fn header(&self, name: &'static str) -> Option<&str> {
        let name = async_nats::HeaderName::from_static(name);
        self.headers.get(name).map(|value| value.as_str())
    }

    pub fn message_id(&self) -> Digest {
        Digest::of(self.header(header::MESSAGE_ID).unwrap_or_default())
    }

    /// The id as the row had it.
    pub fn event_id(&self) -> Cow<'_, str> {
        decode_header(self.header(header::ID).unwrap_or_default())
    }

    /// `None` for an event that was read from the table.
    pub fn position(&self) -> Option<Position> {
        Position::parse(self.header(header::POSITION)?)
    }

    /// Whether the outbox with this `Outbox-Source` sent it as a first copy.
    pub fn is_original_of(&self, source: &str) -> bool {
        self.header(header::SOURCE) == Some(source) && self.header(header::REPLAY).is_none()
    }
}

#[derive(Clone)]
pub struct Api {
    pub connection: NatsConnection,
}

impl Api {
    pub async fn connect(nats: &Nats) -> Result<Self> {
        let connection = nats.connect().await.map_err(Fault::from_nats)?;
        Ok(Self { connection })
    }

    pub fn server_has_fast_batches(&self) -> bool {
        self.connection.client.is_server_compatible(2, 14, 0)
    }

    /// Resolves when the connection can no longer be used.
    pub async fn broken(&self) -> Fault {
        self.connection.broken().await.into()
    }

    /// A denied request is never answered: only the connection hears of it.
    pub(crate) async fn unless_broken<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        tokio::select! {
            biased;
            outcome = work => outcome,
            fault = self.broken() => Err(fault),
        }
    }

    /// Sends a request and reads JetStream's answer. `None` means that nobody listens on the subject.
    pub async fn request<T: DeserializeOwned>(
        &self,
        action: &str,
        subject: String,
        request: Request,
    ) -> Result<Option<T>> {
        #[derive(Deserialize)]
        struct Answer {
            error: Option<ApiError>,
        }
        let request = request.timeout(Some(TIMEOUT));
        let sent = self.connection.client.send_request(subject, request);
        let reply = match self.unless_broken(async { Ok(sent.await) }).await? {
            Ok(reply) => reply,
            Err(error) if error.kind() == RequestErrorKind::NoResponders => return Ok(None),
            Err(error) => return Err(Fault::NatsAway(error.to_string())),
        };
        match parse::<Answer>(&reply.payload)?.error {
            Some(error) => Err(error.refusing(action)),
            None => parse(&reply.payload).map(Some),
        }
    }

    /// Calls `$JS.API.<endpoint>`. `action` completes "JetStream refused ...".
    pub async fn call<T: DeserializeOwned>(
        &self,
        action: &str,
        endpoint: &str,
        body: Value,
    ) -> Result<T> {
        let subject = format!("{}.{endpoint}", self.connection.api_prefix());
        let request = Request::new().payload(body.to_string().into());
        let answer = self.request(action, subject, request).await?;
        answer.ok_or(Fault::JetStreamOff)
    }

    pub async fn stream_info(&self, stream: &str) -> Result<Option<StreamInfo>> {
        let endpoint = format!("STREAM.INFO.{stream}");
        let info = self.call("to describe a stream", &endpoint, json!({}));
        let info: Option<StreamInfo> = absent_on(&[STREAM_NOT_FOUND], info.await)?;
        let cluster = info.as_ref().and_then(|info| info.cluster.as_ref());
        if cluster.is_some_and(|cluster| cluster.leader.is_none()) {
            // A replica answered, and its figures may be stale.
            return Err(Fault::NatsAway(format!("stream {stream} has no leader")));
        }
        Ok(info)
    }

    /// Creates a file stream, with three replicas on a cluster.
    pub async fn create_stream(&self, name: &str, mut config: Value) -> Result<StreamInfo> {
        let (action, endpoint) = (format!("to create {name}"), format!("STREAM.CREATE.{name}"));
        config["name"] = name.into();
        config["storage"] = "file".into();
        config["num_replicas"] = 3.into();
        // The server that we talk to need not be the one that runs JetStream, so ask by trying.
        let replicated = self.call(&action, &endpoint, config.clone()).await;
        if let Some(info) = absent_on(&[NOT_CLUSTERED], replicated)? {
            return Ok(info);
        }
        config["num_replicas"] = 1.into();
        self.call(&action, &endpoint, config).await
    }

    /// `query` is the body of a message-get request. `None` also when the stream does not exist.
    pub async fn message(&self, stream: &str, query: Value) -> Result<Option<Stored>> {
        #[derive(Deserialize)]
        struct Answer {
            message: RawMessage,
        }
        let endpoint = format!("STREAM.MSG.GET.{stream}");
        let answer = self.call("to read a message", &endpoint, query).await;
        let Some(Answer { message }) = absent_on(&[MESSAGE_NOT_FOUND, STREAM_NOT_FOUND], answer)?
        else {
            return Ok(None);
        };
        let message = StreamMessage::try_from(message).map_err(unreadable)?;
        Ok(Some(Stored {
            sequence: message.sequence,
            time_unix_nanos: message.time.unix_timestamp_nanos(),
            subject: message.subject,
            headers: message.headers,
            body: message.payload,
        }))
    }
}

fn absent_on<T>(codes: &[u64], outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Fault::Refused { code, .. }) if codes.contains(&code) => Ok(None),
        other => other.map(Some),
    }
}

pub(crate) fn parse<'a, T: Deserialize<'a>>(payload: &'a [u8]) -> Result<T> {
    serde_json::from_slice(payload).map_err(unreadable)
}

pub(crate) fn unreadable(error: impl std::fmt::Display) -> Fault {
    Fault::NatsAway(format!("its answer is unreadable: {error}"))
}

pub(crate) fn link_failed(error: impl ToString) -> Fault {
    Fault::NatsAway(error.to_string())
}

pub(crate) fn no_answer(waited: Duration) -> Fault {
    Fault::NatsAway(format!("no answer within {} s", waited.as_secs()))
}
