//! The status for Prometheus. An unknown figure has no sample, and no label comes from the data.

use std::fmt;

use outbox_pipeline::Latency;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::relay::Relay;
use crate::status::{Count, SlotState, State, Status};

pub(crate) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

const STATES: [(&str, State); 5] = [
    ("starting", State::Starting),
    ("delivering", State::Delivering),
    ("standby", State::Standby),
    ("waiting", State::Waiting),
    ("blocked", State::Blocked),
];

pub(crate) fn encode(status: Status) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix("outbox_relay");
    registry.register_collector(Box::new(status));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry)?;
    Ok(text)
}

impl Collector for Status {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, help, value) in gauges(self) {
            if let Some(value) = value {
                let gauge = encoder.encode_descriptor(name, help, None, MetricType::Gauge);
                gauge?.encode_gauge(&value)?;
            }
        }
        let Some(relay) = &self.relay else {
            return Ok(());
        };
        encode_state(relay, &mut encoder)?;
        encode_counters(relay, &mut encoder)?;
        encode_latency(relay, &mut encoder)
    }
}

#[rustfmt::skip]
fn gauges(status: &Status) -> [(&'static str, &'static str, Option<f64>); 15] {
    let (database, broker) = (&status.database, &status.broker);
    let (slot, table, letters) = (database.slot.as_ref(), database.table.as_ref(), database.dead_letters.as_ref());
    let number = |value: Option<u64>| value.map(|value| value as f64);
    let count = |count: Option<Count>| count.map(|count| count.count as f64);
    let consumers = broker.stream.as_ref().and_then(|stream| stream.consumers.as_ref());
    let backlog = consumers.and_then(|all| all.iter().map(|one| one.backlog + one.awaiting_ack).max());
    [
        ("slot_lag_bytes", "WAL that the slot has not confirmed.", number(slot.and_then(|slot| slot.lag_bytes))),
        ("slot_retained_bytes", "WAL that Postgres keeps for the slot.", number(slot.and_then(|slot| slot.retained_bytes))),
        ("slot_retained_limit_bytes", "max_slot_wal_keep_size.", number(slot.and_then(|slot| slot.retained_limit_bytes))),
        ("slot_invalidated", "1 if Postgres has invalidated the slot.", slot.map(|slot| (slot.state == SlotState::Invalidated).into())),
        ("oldest_unpublished_age_seconds", "Age of the oldest unpublished event, parked ones included.", database.oldest_unpublished_age_seconds),
        ("long_transaction_age_seconds", "Age of a long transaction that holds WAL back.", database.long_transaction.as_ref().and_then(|open| open.age_seconds)),
        ("dead_letters", "Events that cannot be published, up to a cap.", count(letters.map(|letters| letters.dead))),
        ("parked_events", "Events behind a dead letter, up to a cap.", count(letters.map(|letters| letters.parked_events))),
        ("parked_aggregates", "Aggregates that are parked, up to a cap.", count(letters.map(|letters| letters.parked_aggregates))),
        ("open_incidents", "Incidents with orphans or lost events that nobody has acknowledged.", database.open_incidents.as_ref().map(|open| open.len() as f64)),
        ("table_size_bytes", "Size of the outbox table with its indexes.", number(table.and_then(|table| table.size_bytes))),
        ("table_rows", "Postgres's estimate of the rows in the outbox table.", number(table.and_then(|table| table.estimated_rows))),
        ("stream_messages", "Messages in the stream.", number(broker.stream.as_ref().map(|stream| stream.messages))),
        ("stream_size_bytes", "Size of the stream.", number(broker.stream.as_ref().map(|stream| stream.size_bytes))),
        ("consumer_backlog_max", "Unacknowledged messages of the consumer that is furthest behind.", number(backlog)),
    ]
}

fn encode_state(relay: &Relay, encoder: &mut DescriptorEncoder) -> fmt::Result {
    let help = "1 for the state that the relay is in.";
    let mut states = encoder.encode_descriptor("state", help, None, MetricType::Gauge)?;
    for (name, state) in STATES {
        let value = u32::from(relay.state == state);
        states
            .encode_family(&[("state", name)])?
            .encode_gauge(&value)?;
    }
    let Some(problem) = &relay.problem else {
        return Ok(());
    };
    let help = "Why the relay waits or is blocked: a heading in the runbook.";
    let mut reasons = encoder.encode_descriptor("problem", help, None, MetricType::Gauge)?;
    let labels = [("reason", problem.reason.as_str())];
    reasons.encode_family(&labels)?.encode_gauge(&1)
}

fn encode_counters(relay: &Relay, encoder: &mut DescriptorEncoder) -> fmt::Result {
    let counters = [
        (
            "events_published",
            "Events that JetStream acknowledged.",
            relay.events_published,
        ),
        ("retries", "Sessions that ended in a fault.", relay.retries),
        (
            "gaps",
            "Gaps that the relay set out to close from the table.",
            relay.gaps,
        ),
    ];
    counters.into_iter().try_for_each(|(name, help, value)| {
        let counter = encoder.encode_descriptor(name, help, None, MetricType::Counter);
        counter?.encode_counter::<NoLabelSet, _, f64>(&value, None)
    })
}

fn encode_latency(Relay { latency, .. }: &Relay, encoder: &mut DescriptorEncoder) -> fmt::Result {
    let seconds = |micros: u64| micros as f64 / 1e6;
    let bounds = Latency::BOUNDS_MICROS
        .map(seconds)
        .into_iter()
        .chain([f64::INFINITY]);
    let buckets: Vec<_> = bounds.zip(latency.counts).collect();
    let (name, help) = (
        "commit_to_ack_seconds",
        "Time from an event's commit to its ack.",
    );
    encoder
        .encode_descriptor(name, help, None, MetricType::Histogram)?
        .encode_histogram::<NoLabelSet>(
            seconds(latency.sum_micros),
            latency.count(),
            &buckets,
            None,
        )
}
