//! The stream and the checkpoint's bucket: settings that lose, refuse or slow down messages.

use std::time::Duration;

use outbox_checkpoint::{BUCKET, STREAM as BUCKET_STREAM};
use outbox_fault::Result;
use outbox_fault::words::{counted, shell_word};
use outbox_pipeline::Config;
use outbox_publisher::{Api, JetStream, Stream};
use outbox_table::Outbox;
use serde::Deserialize;
use serde_json::json;

use crate::Severity;
use crate::report::Notes;

const LONG_WINDOW: Duration = Duration::from_secs(3600);
const NEARLY_FULL_PERCENT: i64 = 90;

/// The parts of a stream's description that the relay itself has no use for.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Description {
    config: Settings,
    state: Contents,
    cluster: Cluster,
}

/// A limit that is not positive is none.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    name: String,
    storage: String,
    persist_mode: String,
    retention: String,
    discard: String,
    discard_new_per_subject: bool,
    max_age: u64,
    max_msgs: i64,
    max_bytes: i64,
    max_msgs_per_subject: i64,
    duplicate_window: u64,
    num_replicas: u32,
    sealed: bool,
    allow_batched: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Contents {
    messages: i64,
    bytes: i64,
    consumer_count: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cluster {
    name: String,
    replicas: Vec<Replica>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Replica {
    name: String,
    offline: bool,
}

pub(crate) async fn check(
    config: &Config,
    api: &Api,
    outbox: Option<&Outbox>,
    notes: &mut Notes,
) -> Result<String> {
    let name = &config.stream;
    if let Some(bucket) = describe(api, BUCKET_STREAM).await? {
        bucket.check_storage(notes);
        bucket.check_age("a checkpoint", "--ttl 0", notes);
    }
    let template = config.routing.subject.as_ref().map(ToString::to_string);
    if template.is_some_and(|template| template.contains("{aggregate_id}")) {
        notes.warn(
            "subject_per_aggregate",
            "each aggregate gets a subject of its own, which costs the server memory and speed",
            "Read the key from the Outbox-Key header, or use {partition:N} in --subject.",
        );
    }
    let Some(stream) = describe(api, name).await? else {
        return Ok(format!("{name} does not exist yet; the relay creates it"));
    };
    if let Some(Outbox { router, .. }) = outbox {
        let ours = JetStream::new(api.clone(), name, router.source(), router.subject_filter());
        notes.passed(ours.await?.state().await);
    }
    stream.check_storage(notes);
    stream.check_age("an event", "--max-age 0", notes);
    stream.check_retention(notes);
    stream.check_limits(notes);
    stream.check_speed(api.server_has_fast_batches(), notes);
    let Description { config, state, .. } = stream;
    let messages = counted(state.messages, "message", "messages");
    Ok(match config.num_replicas {
        ..=1 => format!(
            "{name} holds {messages} on one server, where a power cut loses what is not yet synced \
             unless sync_interval is always"
        ),
        replicas => format!("{name} holds {messages} on {replicas} replicas"),
    })
}

async fn describe(api: &Api, name: &str) -> Result<Option<Description>> {
    if api.stream_info(name).await?.is_none() {
        return Ok(None);
    }
    let endpoint = format!("STREAM.INFO.{name}");
    api.call("to describe a stream", &endpoint, json!({})).await
}

impl Description {
    fn edit(&self, flags: &str) -> String {
        match self.config.name.as_str() {
            BUCKET_STREAM => format!("`nats kv edit {BUCKET} {flags}`"),
            name => format!("`nats stream edit {} {flags}`", shell_word(name)),
        }
    }

    fn check_storage(&self, notes: &mut Notes) {
        let Settings { name, .. } = &self.config;
        let anew = format!(
            "That cannot be edited. Once nothing in it is needed, run `nats stream rm {name}`, and the \
             relay creates a sound one."
        );
        if self.config.storage == "memory" {
            let message =
                format!("stream {name} is kept in memory, so a restart of NATS empties it");
            notes.fault("memory_storage", message, &anew);
        }
        if self.config.persist_mode == "async" {
            let message =
                format!("stream {name} acknowledges before it writes, so a crash loses events");
            notes.fault("async_persistence", message, &anew);
        }
        if self.config.sealed {
            notes.fault(
                "sealed",
                format!("stream {name} is sealed"),
                "Name another with --stream.",
            );
        }
        if self.config.num_replicas < 3 && !self.cluster.name.is_empty() {
            notes.warn(
                "few_replicas",
                format!("stream {name} has under three replicas, so it does not outlast a server"),
                format!("Run {}", self.edit("--replicas 3")),
            );
        }
        for replica in self
            .cluster
            .replicas
            .iter()
            .filter(|replica| replica.offline)
        {
            notes.warn(
                "replica_offline",
                format!("replica {} of stream {name} is offline", replica.name),
                format!(
                    "Start that server, or run `nats stream cluster evacuate {} {}`. A NATS that \
                     is too old for that takes `peer-remove` in place of `evacuate`.",
                    shell_word(name),
                    shell_word(&replica.name)
                ),
            );
        }
    }

    fn check_age(&self, what: &str, no_limit: &str, notes: &mut Notes) {
        let Settings { name, max_age, .. } = &self.config;
        if *max_age > 0 {
            let seconds = Duration::from_nanos(*max_age).as_secs();
            notes.warn(
                "max_age",
                format!("stream {name} drops {what} after {seconds} s, read or not"),
                format!("Keep that above any outage, or run {}", self.edit(no_limit)),
            );
        }
    }

    fn check_retention(&self, notes: &mut Notes) {
        let name = &self.config.name;
        if self.config.retention == "interest" && self.state.consumer_count == 0 {
            notes.fault(
                "no_interest",
                format!("stream {name} keeps only what a consumer wants and has none, so it drops every event"),
                format!("Run `nats consumer add {name}` before the relay publishes."),
            );
        } else if self.config.retention != "limits" {
            notes.warn(
                "consumed_events",
                format!("stream {name} forgets consumed events, so the relay cannot tell that it sent them"),
                "After a long outage some may go out twice: have consumers deduplicate on Outbox-Source \
                 and Outbox-Id.",
            );
        }
    }

    fn check_limits(&self, notes: &mut Notes) {
        let (config, name) = (&self.config, &self.config.name);
        let discards_old = config.discard == "old";
        let usual_bytes = self.state.bytes / self.state.messages.max(1);
        for (flag, held, next, limit) in [
            ("--max-msgs", self.state.messages, 1, config.max_msgs),
            (
                "--max-bytes",
                self.state.bytes,
                usual_bytes,
                config.max_bytes,
            ),
        ] {
            if limit > 0 && discards_old {
                notes.warn(
                    "discards_old",
                    format!(
                        "at {flag} {limit}, stream {name} drops its oldest events, read or not"
                    ),
                    format!(
                        "Run {}, and the relay waits for room.",
                        self.edit("--discard new")
                    ),
                );
            } else if limit > 0 && (held + next) * 100 / limit >= NEARLY_FULL_PERCENT {
                notes.add(
                    Severity::fault_if(held + next > limit),
                    "stream_full",
                    format!("stream {name} has reached {held} of {flag} {limit}"),
                    format!("Free space, or run {}", self.edit(&format!("{flag}=-1"))),
                );
            }
        }
        if config.max_msgs_per_subject > 0 && !config.discard_new_per_subject {
            notes.warn(
                "discards_old",
                format!(
                    "stream {name} keeps only {} of each subject",
                    counted(config.max_msgs_per_subject, "event", "events")
                ),
                format!("Run {}", self.edit("--max-msgs-per-subject=-1")),
            );
        }
    }

    fn check_speed(&self, has_fast_batches: bool, notes: &mut Notes) {
        let name = &self.config.name;
        if !self.config.allow_batched {
            let upgrade = if has_fast_batches {
                "Run"
            } else {
                "Upgrade NATS to 2.14, and run"
            };
            notes.warn(
                "no_fast_batches",
                format!("stream {name} takes no fast batches, so one aggregate gets one event per round trip"),
                format!("{upgrade} {}", self.edit("--allow-fast")),
            );
        }
        if Duration::from_nanos(self.config.duplicate_window) > LONG_WINDOW {
            notes.warn(
                "long_duplicate_window",
                format!("stream {name} keeps each id in memory for over an hour, which the relay does not need"),
                format!("Run {}", self.edit("--dupe-window 2m")),
            );
        }
    }
}
