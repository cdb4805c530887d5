//! Moves poison events aside with their aggregates behind them, and releases them in order.

use std::collections::{BTreeSet, HashSet};

use outbox_checkpoint::Store;
use outbox_event::{Digest, Event};
use outbox_fault::{Fault, Result};
use outbox_publisher::Stream;
use outbox_table::{Letter, Order, Settlement};

use super::Delivery;
use super::acked::{Events, Progress};
use super::feed::Item;
use crate::rules::Database;

impl<D: Database, S: Stream, C: Store> Delivery<'_, D, S, C> {
    /// Splits a round into what may be published and what goes to the dead-letter table.
    pub(super) fn divert(&mut self, items: Vec<Item>) -> (Vec<Item>, Vec<Letter>) {
        if self.parked.is_empty() && items.iter().all(|item| item.event.is_ok()) {
            return (items, Vec::new());
        }
        let (mut flowing, mut letters) = (Vec::new(), Vec::new());
        for item in items {
            let key = Digest::of(&item.identity.key);
            let behind_another = self.parked.contains(&key);
            let is_stored =
                |event: &Event| self.feed.stored.borrow().find(event.message_id()).is_some();
            let sent_once = |event| item.published_before || is_stored(event);
            if item
                .event
                .as_ref()
                .is_ok_and(|event| !behind_another || sent_once(event))
            {
                flowing.push(item);
                continue;
            }
            self.parked.insert(key);
            let event_id = item.event_id().into_owned();
            let (reason, flaw) = match behind_another {
                true => (None, item.event.err()),
                false => (item.event.err(), None),
            };
            letters.push(Letter {
                event_id,
                key: item.identity.key,
                row: item.row,
                reason,
                flaw,
            });
        }
        (flowing, letters)
    }

    pub(super) async fn prepare_for(&self, letters: &[Letter]) -> Result<()> {
        if letters.iter().any(|letter| letter.reason.is_some()) {
            self.require_known_size_limit().await?;
        }
        match letters.is_empty() {
            true => Ok(()),
            false => self.session.database.prepare_for(letters).await,
        }
    }

    /// Call this in one go with the round's events and progress, so that one save takes them all.
    pub(super) async fn park(&self, letters: Vec<Letter>) {
        if letters.is_empty() {
            return;
        }
        let dead = letters
            .iter()
            .filter_map(|letter| Some((letter.event_id.clone(), letter.reason.clone()?)));
        let dead = Vec::from_iter(dead);
        self.acked.add(|unsaved| unsaved.letters.extend(letters));
        self.acked.save().await;
        dead.iter()
            .for_each(|(event_id, reason)| report(event_id, reason));
    }

    /// No event is given up for its size under a limit that has been raised. The next session knows the new one.
    async fn require_known_size_limit(&self) -> Result<()> {
        match self.session.stream.state().await? {
            Some(state) if state.max_message_bytes > self.feed.max_message_bytes => {
                Err(Fault::SizeLimitInDoubt)
            }
            _ => Ok(()),
        }
    }

    /// Carries out one batch of decisions. False if there were none.
    pub(super) async fn release(&mut self) -> Result<bool> {
        let database = self.session.database;
        let due = match self.parked.is_empty() {
            true => Vec::new(),
            false => database.due().await?,
        };
        if due.is_empty() {
            self.decisions_are_newer = true;
            return Ok(false);
        }
        let keys = BTreeSet::from_iter(due.iter().map(|letter| letter.key));
        let (mut items, mut rejected, mut stuck) = (Vec::new(), Vec::new(), HashSet::new());
        let mut settlement = Settlement::default();
        for letter in due {
            if stuck.contains(&letter.key) {
                continue;
            } else if letter.order == Order::Discard {
                settlement.discarded.push(letter.place);
                continue;
            }
            let item = self.feed.route(letter.row)?;
            if let Err(reason) = item.event {
                let only_too_large = self.session.router.clone().route(&item.row).is_ok();
                if only_too_large && self.decisions_are_newer {
                    // NATS tells only a new connection of a `max_payload` that a reload has raised.
                    return Err(Fault::SizeLimitInDoubt);
                }
                stuck.insert(letter.key);
                rejected.push((letter.place, letter.event_id, reason));
            } else {
                settlement.published.push(letter.place);
                items.push(item);
            }
        }
        if !rejected.is_empty() {
            self.require_known_size_limit().await?;
        }
        let mut sent = Events::default();
        let ids = Vec::from_iter(items.iter().map(|item| item.event_id().into_owned()));
        self.send(items, &mut sent).await?;
        self.acknowledge(sent).await?;
        self.acked.add(|unsaved| unsaved.settlement = settlement);
        if self.session.config.polls() {
            self.feed.released.borrow_mut().extend(ids);
        }
        self.advance(Progress::default());
        self.acked.save().await;
        for (place, event_id, reason) in rejected {
            database.reject(place, &reason).await?;
            report(&event_id, &reason);
        }
        for key in database.freed(&Vec::from_iter(keys)).await? {
            self.parked.remove(&key);
        }
        Ok(true)
    }
}

fn report(event_id: &str, reason: &str) {
    tracing::warn!(
        event_id,
        "an event is now a dead letter, and its aggregate waits behind it: {reason}. \
         See `outbox-relay dead-letters list`."
    );
}
