//! `verify`: holds the table against the stream.

mod absence;
mod order;
mod rowless;
mod verdict;

use jiff::{SignedDuration, Timestamp};
use outbox_fault::Result;

pub use verdict::Verdict;

use crate::resend::{Queue, queue};
use crate::snapshot::{Query, RowFacts, Snapshot, text};
use crate::sorter::Sorter;
use crate::survey::{Finding, Kind, Survey};
use crate::{Inspector, OnProgress, Scope};
use absence::{Absence, Judge};
use order::Order;
use rowless::Rowless;
use verdict::{EXAMPLES, note_example};

/// How much earlier than its row's time a message is first looked for.
const CLOCK_MARGIN: SignedDuration = SignedDuration::from_secs(60);

/// Stream sequences that bound a comparison.
#[derive(Clone, Copy)]
struct Bounds {
    read_from: u64,
    /// Faults of messages count from here.
    count_from: u64,
    /// A later message may belong to a row that the snapshot is too old for.
    last_before_snapshot: u64,
}

struct Comparison<'a> {
    snapshot: Snapshot<'a>,
    verdict: Verdict,
    rowless: Rowless,
    lost: Queue,
    lost_examples: Vec<RowFacts>,
    /// The stream has lost writes, and the relay has yet to act on that.
    gap_is_open: bool,
}

impl Inspector {
    pub async fn verify(
        &self,
        since: Option<Timestamp>,
        repair: bool,
        progress: OnProgress<'_>,
    ) -> Result<Verdict> {
        let scope = Scope {
            since,
            ..Scope::default()
        }
        .sql(&self.outbox)?;
        if repair {
            self.check_may_send().await?;
        }
        let mut bounds = self.bounds(since).await?;
        let mut comparison = self.compare(&scope, bounds, progress).await?;
        // Nothing is called a fault on the strength of a part of the stream.
        if bounds.read_from > 0 && comparison.verdict.unexplained() > 0 {
            drop(comparison);
            bounds.read_from = 0;
            comparison = self.compare(&scope, bounds, progress).await?;
        }
        self.judge_rowless(comparison.rowless, &mut comparison.verdict)
            .await?;
        let Comparison {
            mut snapshot,
            mut verdict,
            lost,
            lost_examples,
            gap_is_open,
            ..
        } = comparison;
        let mut rows = snapshot.fetch(&lost_examples).await?;
        while let Some(chunk) = rows.next_chunk().await? {
            let ids = chunk
                .iter()
                .map(|row| text(row, self.outbox.roles().id).into_owned());
            verdict.examples.lost.extend(ids);
        }
        if repair && verdict.lost > 0 && !gap_is_open {
            verdict.repaired = self.resend(&mut snapshot, lost, progress).await?.sent;
        }
        verdict.since = since;
        verdict.explain(&snapshot.relayed, gap_is_open);
        Ok(verdict)
    }

    async fn bounds(&self, since: Option<Timestamp>) -> Result<Bounds> {
        let extent = self.extent().await?;
        let mut bounds = Bounds {
            read_from: 0,
            count_from: 0,
            last_before_snapshot: extent.last(),
        };
        if let Some(since) = since {
            let early = since.checked_sub(CLOCK_MARGIN).unwrap_or(since);
            let read_from = extent.sequence_at(early).await?;
            bounds.read_from = if read_from > extent.first() {
                read_from
            } else {
                0
            };
            bounds.count_from = extent.sequence_at(since).await?;
        }
        Ok(bounds)
    }

    async fn compare(
        &self,
        in_scope: &str,
        bounds: Bounds,
        progress: OnProgress<'_>,
    ) -> Result<Comparison<'_>> {
        let mut snapshot = Snapshot::take(self).await?;
        let query = Query {
            rows: "true",
            in_scope,
            newest: None,
        };
        let mut survey = Survey::of_table(self, &mut snapshot, query, progress).await?;
        let mut verdict = Verdict::new(&self.outbox.name, &self.config.stream);
        verdict.messages = survey.add_stream(self, bounds.read_from, progress).await?;
        let mut judge = Judge::new(self, &snapshot.relayed).await?;
        let gap_is_open = snapshot.relayed.relay.entry.is_some() && !judge.intact;
        let (mut order, mut rowless) = (Order::new(), self.rowless().await?);
        let mut in_publishing_order = Sorter::new(|row: &RowFacts| (row.time(), row.rank));
        survey.join(progress, |finding| match finding {
            Finding::Row(row) => {
                verdict.count_row(&row);
                if row.letter != 0 && !row.is_in_stream() {
                    return Ok(());
                }
                judge.expect(&row);
                in_publishing_order.push(row)
            }
            Finding::Original(message, row) => {
                let judged = bounds.count_from..=bounds.last_before_snapshot;
                if row.is_none() && judged.contains(&message.sequence) {
                    rowless.add(message);
                }
                // An orphan's position is in a history that the database no longer has.
                match row.is_none() && rowless.is_orphan(message) {
                    true => Ok(()),
                    false => order.add(message, row),
                }
            }
            Finding::Duplicate(message) => {
                if message.sequence >= bounds.count_from {
                    verdict.duplicated += 1;
                    note_example(&mut verdict.examples.duplicated, message.sequence);
                }
                Ok(())
            }
        })?;
        order.judge(bounds.count_from, &mut verdict)?;
        let (lost, lost_examples) = find_lost(in_publishing_order, judge, &mut verdict)?;
        Ok(Comparison {
            snapshot,
            verdict,
            rowless,
            lost,
            lost_examples,
            gap_is_open,
        })
    }
}

/// Counts the absent rows. Gives those that are lost, and the first few of them again.
fn find_lost(
    in_publishing_order: Sorter<RowFacts, (i64, u64)>,
    mut judge: Judge,
    verdict: &mut Verdict,
) -> Result<(Queue, Vec<RowFacts>)> {
    let (mut lost, mut examples) = (queue(), Vec::new());
    if verdict.rows > verdict.in_stream + verdict.parked + verdict.discarded {
        let mut rows = in_publishing_order.finish()?;
        while let Some(row) = rows.pop()? {
            let absence = judge.next(&row).filter(|_| row.in_scope != 0);
            verdict.count_absence(absence);
            if absence == Some(Absence::Lost) {
                lost.push(row)?;
                examples.extend((examples.len() < EXAMPLES).then_some(row));
            }
        }
    }
    Ok((lost, examples))
}

impl Verdict {
    fn count_row(&mut self, row: &RowFacts) {
        if row.in_scope == 0 {
            return;
        }
        self.rows += 1;
        self.in_stream += u64::from(row.is_in_stream());
        self.parked += u64::from(!row.is_in_stream() && row.letter == Kind::Parked as u8);
        self.discarded += u64::from(!row.is_in_stream() && row.letter == Kind::Discarded as u8);
    }

    fn count_absence(&mut self, absence: Option<Absence>) {
        match absence {
            Some(Absence::Waiting) => self.waiting += 1,
            Some(Absence::BeforeFirstRun) => self.before_first_run += 1,
            Some(Absence::Removed) => self.aged_out += 1,
            Some(Absence::Lost) => self.lost += 1,
            None => {}
        }
    }

    /// Rows that an earlier part of the stream might hold.
    fn unexplained(&self) -> u64 {
        self.lost + self.aged_out + self.before_first_run
    }
}
