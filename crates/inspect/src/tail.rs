//! `tail`: follows a stream, and takes nothing from its consumers.

use std::fmt;
use std::ops::ControlFlow;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::select_all;
use jiff::Timestamp;
use outbox_connect::Nats;
use outbox_event::header;
use outbox_fault::{Fault, Result};
use outbox_publisher::{Api, Detail, Stored, covers};
use serde::Serialize;
use tokio::time::sleep;

use crate::extent::{Extent, stored_at};
use crate::inspector::row_text;
use crate::printable::printable;

const LOOK_EVERY: Duration = Duration::from_millis(100);
const RETRY_EVERY: Duration = Duration::from_millis(500);
const BODY_CHARACTERS: usize = 200;

/// A message is shown if it passes every filter that is given.
#[derive(Debug, Default)]
pub struct Tail {
    pub stream: String,
    pub since: Option<Timestamp>,
    pub outbox: Option<String>,
    /// May hold wildcards.
    pub subject: Option<String>,
    pub aggregate: Option<String>,
    pub event_type: Option<String>,
}

/// The field names are the stable names of `--json`.
#[derive(Debug, Serialize)]
pub struct Line {
    /// `None` for a message that was overheard on its way to the stream.
    pub sequence: Option<u64>,
    pub time: Timestamp,
    pub subject: String,
    pub outbox: String,
    pub id: String,
    pub aggregate_id: String,
    pub event_type: String,
    pub replay: bool,
    pub body: String,
}

type Show<'a> = &'a mut dyn FnMut(Line) -> ControlFlow<()>;

/// What outlasts a connection.
#[derive(Default)]
struct Place {
    began: bool,
    interrupted: bool,
    next: u64,
    /// When the last message that was read had been stored.
    last_time: Option<Timestamp>,
}

impl Tail {
    /// Runs until `show` breaks off. Once it has begun, it waits out any fault.
    pub async fn follow(&self, nats: &Nats, show: Show<'_>) -> Result<()> {
        let mut place = Place::default();
        loop {
            match self.session(nats, &mut place, show).await {
                Err(fault) if place.began => {
                    if !std::mem::replace(&mut place.interrupted, true) {
                        tracing::warn!("{fault}; trying again");
                    }
                    sleep(RETRY_EVERY).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn session(&self, nats: &Nats, place: &mut Place, show: Show<'_>) -> Result<()> {
        let api = Api::connect(nats).await?;
        let mut extent = Extent::of(&api, &self.stream).await?;
        if extent.drops_what_is_consumed() {
            return self.overhear(&api, &extent, place, show).await;
        }
        // By time after a break, since the stream may have lost writes or been created anew.
        let resumed = place.last_time.map(|time| time + Duration::from_nanos(1));
        place.next = match resumed.or(self.since) {
            Some(time) => extent.sequence_at(time).await?,
            None if place.began => 0,
            None => {
                // The message at the last sequence may have been deleted.
                let end = extent.sequence_at(Timestamp::MAX).await?;
                let newest = extent.message_from((end - 1).max(1)).await?;
                let newest = newest.filter(|message| message.sequence < end);
                place.last_time = newest.as_ref().map(stored_at);
                end.max(extent.last() + 1)
            }
        };
        place.announce(&format!("following stream {}", self.stream));
        while self.read(&extent, place, show).await?.is_continue() {
            sleep(LOOK_EVERY).await;
            extent = Extent::of(&api, &self.stream).await?;
            if extent.last() + 1 < place.next {
                return Err(Fault::NatsAway("the stream's sequence went back".into()));
            }
        }
        Ok(())
    }

    async fn read(
        &self,
        extent: &Extent<'_>,
        place: &mut Place,
        show: Show<'_>,
    ) -> Result<ControlFlow<()>> {
        let mut scan = extent
            .scan(place.next..=extent.last(), Detail::Whole)
            .await?;
        while let Some(chunk) = scan.next_chunk().await? {
            for message in &chunk {
                (place.next, place.last_time) = (message.sequence + 1, Some(stored_at(message)));
                if self.offer(message, show).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Such a stream drops a message once it is acknowledged, and a consumer of ours would hold it back
    /// or take it. A plain subscription does neither.
    async fn overhear(
        &self,
        api: &Api,
        extent: &Extent<'_>,
        place: &mut Place,
        show: Show<'_>,
    ) -> Result<()> {
        if self.since.is_some() {
            return Err(Fault::Unsuitable {
                problem: format!(
                    "stream {} drops what is consumed, so it has no history",
                    self.stream
                ),
                fix: "Leave --since out.".into(),
            });
        }
        let mut subscriptions = Vec::new();
        for subject in extent.subjects() {
            let subscribed = api.connection.client.subscribe(subject.clone()).await;
            subscriptions.push(subscribed.map_err(|error| Fault::NatsAway(error.to_string()))?);
        }
        // A round trip, after which the server knows of the subscriptions.
        api.stream_info(&self.stream).await?;
        place.announce(&format!(
            "following stream {} by its subjects, as it drops what is consumed",
            self.stream
        ));
        let mut messages = select_all(subscriptions);
        loop {
            let message = tokio::select! {
                biased;
                Some(message) = messages.next() => message,
                fault = api.broken() => return Err(fault),
            };
            let overheard = Stored {
                sequence: 0,
                time_unix_nanos: Timestamp::now().as_nanosecond(),
                subject: message.subject,
                headers: message.headers.unwrap_or_default(),
                body: message.payload,
            };
            if self.offer(&overheard, show).is_break() {
                return Ok(());
            }
        }
    }

    fn offer(&self, message: &Stored, show: Show<'_>) -> ControlFlow<()> {
        let filters = [
            (header::SOURCE, &self.outbox),
            (header::KEY, &self.aggregate),
            (header::TYPE, &self.event_type),
        ];
        let passes = |(name, wanted): (_, &Option<String>)| {
            wanted
                .as_ref()
                .is_none_or(|wanted| row_text(message, name) == **wanted)
        };
        let on_subject = self
            .subject
            .as_ref()
            .is_none_or(|wide| covers(wide, &message.subject));
        match on_subject && filters.into_iter().all(passes) {
            true => show(Line::of(message)),
            false => ControlFlow::Continue(()),
        }
    }
}

impl Place {
    fn announce(&mut self, what: &str) {
        (self.began, self.interrupted) = (true, false);
        tracing::info!("{what}");
    }
}

impl Line {
    fn of(message: &Stored) -> Self {
        Self {
            sequence: Some(message.sequence).filter(|&sequence| sequence > 0),
            time: stored_at(message),
            subject: message.subject.to_string(),
            outbox: row_text(message, header::SOURCE).into(),
            id: row_text(message, header::ID).into(),
            aggregate_id: row_text(message, header::KEY).into(),
            event_type: row_text(message, header::TYPE).into(),
            replay: message.header(header::REPLAY).is_some(),
            body: String::from_utf8_lossy(&message.body).into(),
        }
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            time,
            subject,
            id,
            aggregate_id,
            event_type,
            body,
            ..
        } = self;
        let sequence = self
            .sequence
            .map_or("-".into(), |sequence| format!("#{sequence}"));
        let replay = if self.replay { " (replay)" } else { "" };
        let shown = body.char_indices().nth(BODY_CHARACTERS);
        let body = shown.map_or(body.clone(), |(end, _)| format!("{}…", &body[..end]));
        f.write_str(&printable(&format!(
            "{time:.3} {sequence} {subject} {event_type} aggregate={aggregate_id} id={id}{replay} {body}"
        )))
    }
}
