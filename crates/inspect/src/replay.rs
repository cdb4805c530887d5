//! `replay`: sends events again, but none ahead of the relay.

use std::fmt;

use outbox_fault::{Fault, Result};
use serde::Serialize;

use crate::printable::printable;
use crate::progress::RowState;
use crate::resend::{Queue, Sent, queue};
use crate::snapshot::{Query, RowFacts, Snapshot, digest};
use crate::sorter::Sorter;
use crate::survey::{Finding, Kind, Survey};
use crate::{Inspector, OnProgress, Scope};

/// What a replay would send. It holds the table's snapshot open.
pub struct Plan<'a> {
    inspector: &'a Inspector,
    snapshot: Snapshot<'a>,
    queue: Queue,
    left_out: LeftOut,
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct LeftOut {
    pub waiting: u64,
    pub parked: u64,
    pub discarded: u64,
}

#[derive(Debug, Serialize)]
pub struct Replayed {
    #[serde(flatten)]
    pub copies: Sent,
    pub left_out: LeftOut,
}

/// The rows to send.
struct Choice {
    queue: Queue,
    left_out: LeftOut,
    /// The table's columns disagree about some aggregate's order, or say nothing of it.
    order_in_doubt: bool,
}

impl Inspector {
    pub async fn plan_replay(&self, scope: Scope, progress: OnProgress<'_>) -> Result<Plan<'_>> {
        let scope = self.respell(scope).await?;
        self.check_may_send().await?;
        let mut snapshot = Snapshot::take(self).await?;
        // The stream is read only for what the table cannot tell: which rows are out, and their order.
        let mut choice = None;
        if snapshot.relayed.relay.marks_decide
            || snapshot.relayed.caught_up && !scope.ids.is_empty()
        {
            let by_table = self.choose(&mut snapshot, &scope, false, progress).await?;
            choice = Some(by_table).filter(|choice| !choice.order_in_doubt);
        }
        let Choice {
            queue, left_out, ..
        } = match choice {
            Some(choice) => choice,
            None => self.choose(&mut snapshot, &scope, true, progress).await?,
        };
        Ok(Plan {
            inspector: self,
            snapshot,
            queue,
            left_out,
        })
    }

    async fn choose(
        &self,
        snapshot: &mut Snapshot<'_>,
        scope: &Scope,
        read_stream: bool,
        progress: OnProgress<'_>,
    ) -> Result<Choice> {
        let query = Query {
            rows: &scope.sql(&self.outbox)?,
            in_scope: "true",
            newest: None,
        };
        let mut survey = Survey::of_table(self, snapshot, query, progress).await?;
        if survey.rows() == 0 && scope.ids.is_empty() {
            return Err(self.no_row("matches"));
        }
        if read_stream {
            survey.add_stream(self, 0, progress).await?;
        }
        let mut by_aggregate = Sorter::new(|row: &RowFacts| (row.key, row.rank));
        let mut left_out = LeftOut::default();
        let mut unmet: Vec<_> = scope.ids.iter().map(|id| (digest(id), id)).collect();
        survey.join(progress, |finding| {
            let Finding::Row(row) = finding else {
                return Ok(());
            };
            unmet.retain(|(id, _)| *id != row.id);
            match snapshot.relayed.row_state(&row) {
                _ if row.letter == Kind::Parked as u8 => left_out.parked += 1,
                _ if row.letter == Kind::Discarded as u8 => left_out.discarded += 1,
                RowState::Waiting | RowState::Undecided if row.sequence == 0 => {
                    left_out.waiting += 1;
                }
                _ => by_aggregate.push(row)?,
            }
            Ok(())
        })?;
        if let Some((_, id)) = unmet.first() {
            return Err(self.no_row(&format!("with the id {} matches", printable(id))));
        }
        in_stream_order(by_aggregate, left_out)
    }

    fn no_row(&self, matches: &str) -> Fault {
        Fault::Unsuitable {
            problem: format!(
                "nothing was sent, since no row of {} {matches}",
                self.outbox.table
            ),
            fix: "Only rows that are still in the table can be replayed.".into(),
        }
    }
}

/// A row that the stream does not hold follows the one before it in its aggregate.
fn in_stream_order(
    by_aggregate: Sorter<RowFacts, (u64, u64)>,
    left_out: LeftOut,
) -> Result<Choice> {
    let (mut rows, mut queue) = (by_aggregate.finish()?, queue());
    let (mut previous, mut order_in_doubt) = (RowFacts::default(), false);
    while let Some(mut row) = rows.pop()? {
        if row.key == previous.key {
            let drawn_in_order = row.counter > previous.counter || row.created >= previous.created;
            order_in_doubt |= row.mark <= previous.mark || !drawn_in_order;
            if row.sequence == 0 {
                row.sequence = previous.sequence;
            }
        }
        queue.push(row)?;
        previous = row;
    }
    Ok(Choice {
        queue,
        left_out,
        order_in_doubt,
    })
}

impl Plan<'_> {
    pub fn events(&self) -> u64 {
        self.queue.len()
    }

    pub async fn send(mut self, progress: OnProgress<'_>) -> Result<Replayed> {
        let copies = self
            .inspector
            .resend(&mut self.snapshot, self.queue, progress);
        Ok(Replayed {
            copies: copies.await?,
            left_out: self.left_out,
        })
    }
}

impl fmt::Display for Plan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (events, stream) = (self.events(), &self.inspector.config.stream);
        write!(
            f,
            "Events to send to stream {stream} again: {events}.{}",
            self.left_out
        )
    }
}

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            waiting,
            parked,
            discarded,
        } = self;
        if waiting + parked + discarded == 0 {
            return Ok(());
        }
        write!(
            f,
            " Left out, since only the relay sends an event for the first time: {waiting} waiting, \
             {parked} parked, {discarded} discarded."
        )
    }
}

impl fmt::Display for Replayed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Sent {
            replay_id, sent, ..
        } = &self.copies;
        write!(
            f,
            "Sent {sent}, with Outbox-Replay: {replay_id}.{}",
            self.left_out
        )
    }
}
