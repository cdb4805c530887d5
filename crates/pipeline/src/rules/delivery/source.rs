//! The order of the sources: the events to send again, a pending table read, and then the WAL or polls.

use std::collections::HashSet;
use std::convert::Infallible;

use outbox_checkpoint::{Entry, IdUse, Resend, ReusedIds, Store, TableRead};
use outbox_event::{Digest, Lsn, Position, Row, integer_id};
use outbox_fault::{Fault, Result};
use outbox_publisher::Stream;
use outbox_replication::Chunk;
use outbox_table::{Observation, Pass, Selection};

use super::acked::{AckedWork, Progress};
use super::feed::{Feed, Item};
use super::marked_inserts::MarkedInserts;
use super::reuse::IdCheck;
use crate::rules::{Database, Rows, Session};

const IDS_PER_QUERY: usize = 2048;

pub(super) struct Source<'a, D, S, C> {
    pub session: &'a Session<'a, D, S, C>,
    pub feed: &'a Feed<'a>,
    pub acked: &'a AckedWork,
}

impl<D: Database, S: Stream, C: Store> Session<'_, D, S, C> {
    /// Fails if the publication has changed since the entry, since it may have left rows out meanwhile.
    pub(super) async fn observe_unbroken(&self, entry: &Entry) -> Result<Observation> {
        let observed = self.database.observe().await?;
        let is_unbroken = entry.position.is_none() || observed.coverage == entry.coverage;
        is_unbroken.then_some(observed).ok_or(Fault::SourceMoved)
    }
}

impl<D: Database, S: Stream, C: Store> Source<'_, D, S, C> {
    /// `wal_end` is where the WAL ended when the session began.
    pub async fn run(&self, wal_end: Lsn) -> Result<Infallible> {
        let entry = self.acked.entry().clone();
        if entry.is_repairing() {
            let mut resent = HashSet::new();
            if let Some(resend) = entry.resend {
                self.resend(&entry, resend, &mut resent).await?;
                self.feed.settle().await;
            }
            if let Some(read) = entry.table_read {
                self.read_table(read, &resent).await?;
            }
            let done = Progress {
                repair_done: true,
                ..Progress::default()
            };
            self.feed.push(Vec::new(), done, 0).await;
            self.feed.settle().await;
        }
        match entry.position {
            Some(position) => self.follow_wal(position, wal_end).await,
            None => self.poll().await,
        }
    }

    /// Sends the listed events that the stream lacks, in the order that they first had.
    async fn resend(
        &self,
        entry: &Entry,
        resend: Resend,
        resent: &mut HashSet<Digest>,
    ) -> Result<()> {
        let (
            Session {
                database, router, ..
            },
            mut number,
        ) = (self.session, resend.after);
        let mut seen = HashSet::new();
        while let Some((next, ids)) = database.next_events(number, resend.through).await? {
            number = next;
            let is_due = |id: &String| {
                let message_id = router.message_id(id.as_bytes());
                seen.insert(Digest::of(id)) && self.feed.stored.borrow().find(&message_id).is_none()
            };
            for ids in Vec::from_iter(ids.iter().filter(is_due)).chunks(IDS_PER_QUERY) {
                let mut awaited = ids.iter();
                let take = async |rows: Vec<Row>| {
                    let mut items = self.route(rows)?;
                    // A partitioned table can have two rows with one id.
                    items.retain(|item| {
                        entry.may_be_published_row(&item.event_id(), !item.published_before)
                            && resent.insert(Digest::of(&*item.event_id()))
                    });
                    for item in &mut items {
                        item.published_before = true;
                        let is_next = awaited.next().is_some_and(|id| *id == item.event_id());
                        if !is_next && !resend.accepts_missing_rows {
                            // The next start names what has gone meanwhile.
                            return Err(Fault::SourceMoved);
                        }
                    }
                    self.push_rows(items).await;
                    Ok(())
                };
                database.read_rows(Rows::WithIds(ids), take).await?;
                if awaited.next().is_some() && !resend.accepts_missing_rows {
                    return Err(Fault::SourceMoved);
                }
            }
        }
        Ok(())
    }

    async fn read_table(&self, read: TableRead, resent: &HashSet<Digest>) -> Result<()> {
        let (session, entry) = (self.session, self.acked.entry().clone());
        let owed = HashSet::<String>::from_iter(owed_ids(&entry));
        let selection = Selection {
            with_marked_rows: read.with_marked_rows,
            except_ids: if read.with_marked_rows {
                Vec::new()
            } else {
                owed_ids(&entry)
            },
            ..Selection::default()
        };
        // What holds after the snapshot was taken has held for the snapshot too.
        let check_snapshot = async || {
            session.observe_unbroken(&entry).await?;
            let is_guarded =
                read.guarded_gap.is_none() || session.missing_from_guard(&entry).await?.is_empty();
            is_guarded.then_some(()).ok_or(Fault::SourceMoved)
        };
        let (mut is_checked, mut ids) = (false, IdCheck::for_table(&entry));
        if read.may_repeat {
            ids = IdCheck::default();
        }
        let take = async |rows: Vec<Row>| {
            if !std::mem::replace(&mut is_checked, true) {
                check_snapshot().await?;
            }
            let mut items = self.route(rows)?;
            items.retain(|item| {
                resent.is_empty() || !resent.contains(&Digest::of(&*item.event_id()))
            });
            for item in &mut items {
                let is_used = item
                    .identity
                    .id
                    .as_deref()
                    .and_then(integer_id)
                    .map(|id| entry.used_ids.look_up(id));
                item.published_before |= read.repeats_only
                    || read.may_repeat && is_used == Some(IdUse::Used)
                    || !owed.is_empty() && owed.contains(&*item.event_id());
            }
            self.push_unless_reused(items, &mut ids).await
        };
        let rows = session
            .database
            .read_table(selection, entry.position, session.activity, take);
        match rows.await? {
            0 => check_snapshot().await,
            _ => Ok(()),
        }
    }

    async fn poll(&self) -> Result<Infallible> {
        let (
            Session {
                database, activity, ..
            },
            mut pass,
        ) = (self.session, Pass::FirstPoll);
        loop {
            if !self.feed.released.borrow().is_empty() {
                // Then each of them is marked or owed.
                let earlier = self.feed.released.borrow().clone();
                self.feed.settle().await;
                self.feed
                    .released
                    .borrow_mut()
                    .retain(|id| !earlier.contains(id));
            }
            let (selection, mut ids) = {
                let entry = self.acked.entry();
                let selection = Selection {
                    except_ids: owed_ids(&entry),
                    pass,
                    ..Selection::default()
                };
                (selection, IdCheck::for_table(&entry))
            };
            let take = async |rows: Vec<Row>| {
                let mut items = self.route(rows)?;
                items.retain(|item| !self.feed.released.borrow().contains(&*item.event_id()));
                self.push_unless_reused(items, &mut ids).await
            };
            let rows = database.read_table(selection, None, activity, take).await?;
            if std::mem::replace(&mut pass, Pass::Poll) == Pass::FirstPoll {
                self.feed.catch_up();
            }
            match rows {
                0 => database.await_rows().await?,
                // The next snapshot must see these rows as marked.
                _ => self.feed.settle().await,
            }
        }
    }

    async fn follow_wal(&self, from: Position, wal_end: Lsn) -> Result<Infallible> {
        let (session, feed, entry) = (self.session, self.feed, self.acked.entry().clone());
        let (mut ids, mut marked) = (IdCheck::for_wal(&entry), MarkedInserts::new(&entry));
        let mut is_behind = true;
        let take = async |chunk: Chunk| {
            if chunk.follows_a_change {
                session.observe_unbroken(&entry).await?;
            }
            let (mut items, mut progress) =
                (Vec::with_capacity(chunk.rows.len()), Progress::default());
            for row in chunk.rows {
                let position = row.commit.map(|commit| commit.position);
                if position <= Some(from) {
                    continue;
                }
                let mark = feed.router.borrow_mut().mark(&row);
                let mut item = feed.route(row)?;
                let went_out = match mark {
                    Some(mark) => marked.went_out(session, &item, mark, ids.used()).await?,
                    None => false,
                };
                if !went_out {
                    progress.row_arrived_marked |= mark.is_some() && marked.application_marks;
                    if ids.is_suspect(&item, feed) && ids.is_reused(session, self.acked).await? {
                        if position >= entry.reused_before {
                            feed.push(items, progress, 0).await;
                            return Err(self.block_on(&item).await);
                        }
                        item = feed.route_with_position_in_id(item)?;
                    }
                    items.push(item);
                }
                progress.last_event = position;
            }
            marked.forget_if_idle();
            progress.boundary = chunk.boundary.unwrap_or_default();
            if let Some(lsn) = progress.lsn() {
                session.activity.received_lsn.set(Some(lsn));
            }
            feed.push(items, progress, chunk.size_bytes).await;
            if is_behind && progress.boundary >= wal_end {
                is_behind = false;
                feed.catch_up();
            }
            Ok(())
        };
        session
            .database
            .follow_wal(from, self.acked.confirmed(), take)
            .await
    }

    fn route(&self, rows: Vec<Row>) -> Result<Vec<Item>> {
        let route = |row: Row| {
            let published_before = self.feed.router.borrow_mut().mark(&row).is_some();
            let item = self.feed.route(row)?;
            if item.identity.id.is_none() {
                return Err(Fault::Unsuitable {
                    problem: "a waiting row has no event id, so it cannot be told from another"
                        .into(),
                    fix: "Give it one, and make the column NOT NULL.".into(),
                });
            }
            Ok(Item {
                published_before,
                ..item
            })
        };
        rows.into_iter().map(route).collect()
    }

    async fn push_rows(&self, items: Vec<Item>) {
        let size_bytes = items.iter().map(|item| item.row.size_bytes()).sum();
        self.feed.push(items, Progress::default(), size_bytes).await;
    }

    async fn push_unless_reused(&self, mut items: Vec<Item>, ids: &mut IdCheck) -> Result<()> {
        for (index, item) in items.iter().enumerate() {
            if ids.is_suspect(item, self.feed) && ids.is_reused(self.session, self.acked).await? {
                let reused = items.split_off(index);
                self.push_rows(items).await;
                return Err(self.block_on(&reused[0]).await);
            }
        }
        self.push_rows(items).await;
        Ok(())
    }

    /// Delivers what came before an event whose id was used, and records that only `recover` may go further.
    async fn block_on(&self, item: &Item) -> Fault {
        let id = Some(item.event_id().into_owned());
        self.feed.settle().await;
        self.acked
            .add(|unsaved| unsaved.reused_ids = Some(ReusedIds { id: id.clone() }));
        self.acked.save().await;
        Fault::ReusedIds(id)
    }
}

fn owed_ids(entry: &Entry) -> Vec<String> {
    let owed = entry.owed_marks.iter();
    owed.map(|mark| mark.event_id.clone()).collect()
}
