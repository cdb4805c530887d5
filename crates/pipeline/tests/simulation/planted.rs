//! Bugs that show that the simulation catches them. Those of sending are put between the rules and the stream
//! here. The others take from the rules what one of them depends on, in the model that provides it.

use outbox_event::{Event, Lsn};
use outbox_fault::Result;
use outbox_pipeline::{Activity, AfterPublish};
use outbox_publisher::{Ack, Detail, Occupant, Stored, Stream, StreamState};
use outbox_table::Mark;

use crate::broker::event_id;
use crate::world::Link;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    ConfirmBeforeAck,
    OverlapRounds,
    SkipReadBack,
    MarkBeforeAck,
    MarkApartFromEntry,
    ListNoIds,
    ListIdsBackwards,
    StateNoSequence,
    IgnoreRelation,
    IgnoreNatsRestart,
    TrustGuard,
    SweepGuard,
    ForgetUsedIds,
    IgnorePostgresRestart,
    IgnoreAddress,
    IgnoreStandby,
    IgnoreMarkOnInsert,
    SaveWithoutFence,
}

pub struct Planted<'a> {
    pub link: &'a Link<'a>,
    pub activity: &'a Activity,
    pub bug: Option<Bug>,
}

impl Planted<'_> {
    async fn before_sending(&self, events: &[&Event]) -> Result<()> {
        let keeps = self.link.world.model().scenario.after_publish == AfterPublish::Keep;
        match self.bug {
            Some(Bug::ConfirmBeforeAck) => {
                let sent = Lsn(self.activity.sent_lsn.get().unwrap_or(0));
                self.link.query(|model| model.confirm(sent)).await
            }
            Some(Bug::MarkBeforeAck) if !keeps => {
                let mark = |event: &&Event| Mark {
                    event_id: event_id(event).into(),
                    xid: 0,
                };
                let marks = Vec::from_iter(events.iter().map(mark));
                self.link
                    .query(|model| drop(model.mark_or_delete(&marks)))
                    .await
            }
            _ => Ok(()),
        }
    }
}

impl Stream for Planted<'_> {
    async fn state(&self) -> Result<Option<StreamState>> {
        self.link.state().await
    }

    async fn create(&self) -> Result<StreamState> {
        self.link.create().await
    }

    async fn occupant(&self, sequence: u64) -> Result<Occupant> {
        self.link.occupant(sequence).await
    }

    async fn read_back(
        &self,
        after: u64,
        detail: Detail,
        found: impl FnMut(&Stored),
    ) -> Result<()> {
        match self.bug {
            Some(Bug::SkipReadBack) => Ok(()),
            _ => self.link.read_back(after, detail, found).await,
        }
    }

    async fn send_batch(&self, events: &[&Event]) -> Result<Ack> {
        self.before_sending(events).await?;
        if self.bug != Some(Bug::OverlapRounds) {
            return self.link.send_batch(events).await;
        }
        let (first, second) = events.split_at(events.len() / 2);
        let (first, second) = (self.link.send_batch(first), self.link.send_batch(second));
        let (first, second) = tokio::join!(biased; first, second);
        first.and(second)
    }

    async fn extend_batch(&self, events: &[&Event]) -> Result<()> {
        self.before_sending(events).await?;
        self.link.extend_batch(events).await
    }

    async fn end_batch(&self) -> Result<Ack> {
        self.link.end_batch().await
    }

    async fn send_wave(&self, events: &[&Event]) -> Result<Vec<Ack>> {
        self.before_sending(events).await?;
        self.link.send_wave(events).await
    }
}
