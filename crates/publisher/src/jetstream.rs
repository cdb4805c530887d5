//! One outbox's stream on a real server.

use outbox_event::{Digest, Event};
use outbox_fault::{Fault, Result};
use serde_json::json;
use tokio::sync::Mutex;

use crate::api::{Api, Stored, StreamInfo};
use crate::scan::{Detail, Scan};
use crate::send::{MAX_FLOW_MESSAGES, Sender};
use crate::stream::{Ack, Occupant, Stream, StreamState};
use crate::subjects::covers;

pub struct JetStream {
    api: Api,
    name: String,
    /// The `Outbox-Source` of this outbox's messages.
    source: String,
    /// Matches every subject that the outbox publishes to.
    subject_filter: String,
    sender: Mutex<Sender>,
}

impl JetStream {
    pub async fn new(api: Api, name: &str, source: &str, subject_filter: String) -> Result<Self> {
        let sender = Sender::new(api.connection.client.clone(), name).await?;
        Ok(Self {
            api,
            name: name.into(),
            source: source.into(),
            subject_filter,
            sender: Mutex::new(sender),
        })
    }

    fn check_subjects(&self, info: &StreamInfo) -> Result<()> {
        let (subjects, needed) = (&info.config.subjects, &self.subject_filter);
        if subjects.iter().any(|subject| covers(subject, needed)) {
            return Ok(());
        }
        Err(Fault::SubjectsNotCovered {
            stream: self.name.clone(),
            subjects: subjects.join(", "),
            needed: needed.clone(),
        })
    }

    fn state_of(&self, info: &StreamInfo) -> Result<StreamState> {
        self.check_subjects(info)?;
        if info.config.no_ack {
            return Err(Fault::Refused {
                action: "to acknowledge".into(),
                code: 0,
                description: format!("stream {} has no_ack set", self.name),
            });
        }
        Ok(self.describe(info))
    }

    fn describe(&self, info: &StreamInfo) -> StreamState {
        let stream_limit = usize::try_from(info.config.max_msg_size).ok();
        let stream_limit = stream_limit
            .filter(|&limit| limit > 0)
            .unwrap_or(usize::MAX);
        let client = &self.api.connection.client;
        // In a cluster, the server that we talk to need not be the one that has the stream.
        let leader_since = info.cluster.as_ref().and_then(|c| c.leader_since.clone());
        StreamState {
            first_sequence: info.state.first_seq,
            last_sequence: info.state.last_seq,
            keeps_messages: info.config.retention == "limits",
            server_run: Digest::of(leader_since.unwrap_or_else(|| client.server_info().server_id)),
            max_message_bytes: stream_limit.min(client.max_payload()),
            fast_batches: info.config.allow_batched,
            max_flow_messages: MAX_FLOW_MESSAGES,
            may_expect_sequence: self.api.server_has_fast_batches(),
        }
    }
}

impl Stream for JetStream {
    async fn state(&self) -> Result<Option<StreamState>> {
        let info = self.api.stream_info(&self.name).await?;
        info.map(|info| self.state_of(&info)).transpose()
    }

    async fn create(&self) -> Result<StreamState> {
        let mut config = json!({
            "subjects": [self.subject_filter],
            "retention": "limits",
            "discard": "new",
        });
        if self.api.server_has_fast_batches() {
            config["allow_batched"] = true.into();
        }
        let info = self.api.create_stream(&self.name, config).await?;
        tracing::info!("created stream {} for {}", self.name, self.subject_filter);
        self.state_of(&info)
    }

    async fn occupant(&self, sequence: u64) -> Result<Occupant> {
        let query = json!({ "seq": sequence });
        Ok(match self.api.message(&self.name, query).await? {
            Some(message) if message.is_original_of(&self.source) => {
                Occupant::Ours(message.message_id())
            }
            Some(message) => Occupant::Foreign(message.message_id()),
            None => match self.api.stream_info(&self.name).await? {
                Some(info) if info.state.last_seq >= sequence => {
                    Occupant::Removed(self.describe(&info))
                }
                _ => Occupant::Unwritten,
            },
        })
    }

    async fn read_back(
        &self,
        after: u64,
        detail: Detail,
        mut found: impl FnMut(&Stored),
    ) -> Result<()> {
        let Some(info) = self.api.stream_info(&self.name).await? else {
            return Ok(());
        };
        let mut scan = Scan::start(&self.api, &self.name, &info, after, detail).await?;
        while let Some(chunk) = scan.next_chunk().await? {
            for message in chunk.iter().filter(|m| m.is_original_of(&self.source)) {
                found(message);
            }
        }
        Ok(())
    }

    async fn send_batch(&self, events: &[&Event]) -> Result<Ack> {
        let mut sender = self.sender.lock().await;
        self.api.unless_broken(sender.batch(events)).await
    }

    async fn extend_batch(&self, events: &[&Event]) -> Result<()> {
        let mut sender = self.sender.lock().await;
        self.api.unless_broken(sender.extend_batch(events)).await
    }

    async fn end_batch(&self) -> Result<Ack> {
        let mut sender = self.sender.lock().await;
        self.api.unless_broken(sender.end_batch()).await
    }

    async fn send_wave(&self, events: &[&Event]) -> Result<Vec<Ack>> {
        let mut sender = self.sender.lock().await;
        self.api.unless_broken(sender.wave(events)).await
    }
}
