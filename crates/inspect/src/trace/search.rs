//! Finds an event's messages: near its row's time, then among the newest, and then in the whole stream.

use std::ops::RangeInclusive;

use jiff::{SignedDuration, Timestamp};
use outbox_event::header;
use outbox_fault::Result;
use outbox_publisher::{Detail, Stored};

use super::report::{Copy, State, Trace, Traced};
use super::time_of;
use crate::extent::{Extent, stored_at};
use crate::inspector::row_text;
use crate::progress::{RowState, SnapshotProgress};
use crate::{Inspector, OnProgress, Scope};

/// A stream this short is read whole, which also finds every replay.
const SHORT_STREAM: u64 = 20_000;
const NEWEST_MESSAGES: u64 = 2048;
/// Marks trail their messages by seconds under load, and a minute of that load is millions of messages.
const MARGIN_SECONDS: [i64; 4] = [1, 4, 16, 64];

impl Inspector {
    pub(super) async fn search(
        &self,
        extent: &Extent<'_>,
        relayed: &SnapshotProgress,
        scope: &Scope,
        trace: &mut Trace,
        progress: OnProgress<'_>,
    ) -> Result<()> {
        let is_long = extent.last() >= extent.first() + SHORT_STREAM;
        if is_long && trace.events.iter().any(|event| event.row.is_some()) {
            // An event that the relay has not marked yet can only be past its last save.
            let unrecorded = relayed
                .relay
                .entry
                .as_ref()
                .map_or(0, |entry| entry.read_back_after);
            if trace.events.iter().any(|event| !is_out(event, relayed)) {
                self.read(
                    extent,
                    unrecorded + 1..=extent.last(),
                    scope,
                    trace,
                    progress,
                )
                .await?;
            }
            for margin in MARGIN_SECONDS.map(SignedDuration::from_secs) {
                let times = unfound(trace, relayed).filter_map(|event| time_of(event.row?.time()));
                for (from, to) in windows(times.collect(), margin) {
                    let range = extent.sequence_at(from).await?..=extent.sequence_at(to).await?;
                    self.read(extent, range, scope, trace, progress).await?;
                }
            }
            for range in newest_first(extent.all()) {
                if unfound(trace, relayed).next().is_some() {
                    self.read(extent, range, scope, trace, progress).await?;
                }
            }
            if unfound(trace, relayed).next().is_none() {
                trace.whole_stream = false;
                return Ok(());
            }
        }
        self.read(extent, extent.all(), scope, trace, progress)
            .await
    }

    async fn read(
        &self,
        extent: &Extent<'_>,
        range: RangeInclusive<u64>,
        scope: &Scope,
        trace: &mut Trace,
        progress: OnProgress<'_>,
    ) -> Result<()> {
        let (first, last) = range.clone().into_inner();
        let mut scan = extent.scan(range, Detail::Headers).await?;
        while let Some(chunk) = scan.next_chunk().await? {
            let wanted = |message: &&Stored| self.is_ours(message) && is_in(scope, message);
            for message in chunk.iter().filter(wanted) {
                trace.note(message);
            }
            let reached = chunk.last().map_or(last, |message| message.sequence);
            progress("reading the stream", reached - first, last - first);
        }
        Ok(())
    }
}

impl Trace {
    fn note(&mut self, message: &Stored) {
        let (id, key) = (
            row_text(message, header::ID),
            row_text(message, header::KEY),
        );
        let Some(event) = self.entry(&id, &key) else {
            return;
        };
        let by_sequence = |copy: &Copy| copy.sequence;
        if let Err(place) = event
            .messages
            .binary_search_by_key(&message.sequence, by_sequence)
        {
            let copy = Copy {
                sequence: message.sequence,
                subject: message.subject.to_string(),
                stored_at: stored_at(message),
                replay: message.header(header::REPLAY).is_some(),
            };
            event.messages.insert(place, copy);
        }
    }
}

fn is_in(scope: &Scope, message: &Stored) -> bool {
    match &scope.aggregate {
        Some(key) => row_text(message, header::KEY) == **key,
        None => scope
            .ids
            .iter()
            .any(|id| row_text(message, header::ID) == **id),
    }
}

/// Whether it may be anywhere in the stream.
fn is_out(event: &Traced, relayed: &SnapshotProgress) -> bool {
    let waits = |row| relayed.row_state(&row) == RowState::Waiting;
    event.state == State::Missing && !event.row.is_some_and(waits)
}

fn unfound<'t>(trace: &'t Trace, relayed: &SnapshotProgress) -> impl Iterator<Item = &'t Traced> {
    let events = trace.events.iter();
    events.filter(|event| event.messages.iter().all(|copy| copy.replay) && is_out(event, relayed))
}

/// The newest eighth of `all`, in ranges that grow backwards. Most traces are of a recent event.
fn newest_first(all: RangeInclusive<u64>) -> impl Iterator<Item = RangeInclusive<u64>> {
    let (first, last) = all.into_inner();
    let depths = std::iter::successors(Some(NEWEST_MESSAGES), |depth| Some(depth * 2));
    let depths = depths.take_while(move |&depth| depth <= (last - first) / 8);
    depths.scan(0, move |read, depth| {
        Some(last + 1 - depth..=last - std::mem::replace(read, depth))
    })
}

/// The spans within `margin` of these times, with those that overlap joined.
fn windows(mut times: Vec<Timestamp>, margin: SignedDuration) -> Vec<(Timestamp, Timestamp)> {
    times.sort_unstable();
    let near = times.chunk_by(|a, b| b.duration_since(*a) <= margin * 2);
    let span = |near: &[Timestamp]| {
        let from = near.first()?.checked_sub(margin).ok()?;
        Some((from, near.last()?.checked_add(margin).ok()?))
    };
    near.filter_map(span).collect()
}
