//! The dead-letter table, and the operator who decides what becomes of its letters.

use outbox_event::{Digest, Row};
use outbox_fault::Result;
use outbox_pipeline::SourceKind;
use outbox_pipeline::rules::Parking;
use outbox_table::{Due, Letter, Order, Settlement};

use crate::postgres::{INFINITY, Postgres, event_number};
use crate::world::{Link, Model};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Dead,
    Behind,
    Due(Order),
    Discarded,
    /// Deleted from the table. It stays in the model, so that a letter's index is its place.
    Published,
}

#[derive(Clone)]
pub struct Parked {
    pub event: usize,
    id: String,
    key: Digest,
    row: Row,
    state: State,
}

impl Parked {
    pub fn is_queued(&self) -> bool {
        !matches!(self.state, State::Discarded | State::Published)
    }
}

impl Postgres {
    pub fn has_letter(&self, id: &str) -> bool {
        let mut letters = self.letters.iter();
        letters.any(|letter| letter.id == id && letter.state != State::Published)
    }

    pub fn has_parked(&self, event: usize) -> bool {
        let mut letters = self.letters.iter();
        letters.any(|letter| letter.event == event && letter.state != State::Published)
    }

    /// Makes a hidden row wait again if its letter is gone.
    pub fn reveal_strays(&mut self) {
        for id in 0..self.rows.len() {
            if self.rows[id].mark == Some(INFINITY) && !self.has_letter(&self.rows[id].id) {
                self.rows[id].mark = None;
            }
        }
    }

    fn queue(&self, key: Digest) -> impl Iterator<Item = (usize, &Parked)> {
        let letters = self.letters.iter().enumerate();
        letters.filter(move |(_, letter)| letter.key == key && letter.is_queued())
    }

    fn due(&self, per_key: usize) -> Vec<Due> {
        let moves = |letter: &&Parked| matches!(letter.state, State::Due(_));
        let heads = self.letters.iter().filter(moves);
        let fronts = heads.flat_map(|head| self.queue(head.key).take(per_key));
        let mut due = Vec::from_iter(fronts.map(|(place, letter)| self.turn_of(place, letter)));
        due.sort_by_key(|letter| letter.place);
        due.dedup_by_key(|letter| letter.place);
        due
    }

    fn turn_of(&self, place: usize, letter: &Parked) -> Due {
        let order = match letter.state {
            State::Due(order) => order,
            _ => Order::Publish,
        };
        let row = match self.find(&letter.id).filter(|_| order == Order::Retry) {
            Some(event) => self.table_row(event),
            None => letter.row.clone(),
        };
        Due {
            place: place as i64,
            key: letter.key,
            event_id: letter.id.clone(),
            row: Row {
                commit: letter.row.commit,
                ..row
            },
            order,
        }
    }

    pub fn settle(&mut self, settlement: &Settlement) {
        let published = settlement
            .published
            .iter()
            .map(|&at| (at, State::Published));
        let discarded = settlement
            .discarded
            .iter()
            .map(|&at| (at, State::Discarded));
        let mut keys = Vec::new();
        for (place, state) in published.chain(discarded) {
            self.letters[place as usize].state = state;
            keys.push(self.letters[place as usize].key);
        }
        for key in keys {
            let next = self
                .queue(key)
                .next()
                .map(|(at, letter)| (at, letter.state));
            if let Some((place, State::Behind)) = next {
                self.letters[place].state = State::Due(Order::Publish);
            }
        }
    }
}

impl Model {
    /// Discards a dead letter or retries it, mostly after correcting its row.
    pub fn decide_on_a_letter(&mut self) {
        let mut letters = self.postgres.letters.iter_mut();
        let Some(letter) = letters.find(|letter| letter.state == State::Dead) else {
            return;
        };
        let (id, entry) = (letter.event, &mut self.postgres.rows[letter.event]);
        let order = match self.rng.u8(..4) == 0 || entry.deleted || entry.id != letter.id {
            true => Order::Discard,
            false => Order::Retry,
        };
        letter.state = State::Due(order);
        entry.corrected |= order == Order::Retry && self.rng.u8(..5) > 0;
        if order == Order::Discard {
            self.truth.excused.insert(id);
        }
        self.note(format_args!("the operator orders {order:?} for {id}"));
    }

    pub fn park(&mut self, letter: &Letter) {
        // Rows are hidden only where there are many letters.
        let hide_from_polls =
            self.scenario.has_marks && self.source == SourceKind::Poll && self.rng.bool();
        let id = event_number(letter.row.values[3].as_ref().unwrap());
        let key = Digest::of(&letter.key);
        let state = match (&letter.reason, self.postgres.queue(key).next()) {
            (Some(_), _) => State::Dead,
            (None, Some(_)) => State::Behind,
            (None, None) => State::Due(Order::Publish),
        };
        self.note(format_args!("{id} is parked as {state:?}"));
        if !self.postgres.has_parked(id) {
            self.postgres.letters.push(Parked {
                event: id,
                id: letter.event_id.clone(),
                key,
                row: letter.row.clone(),
                state,
            });
        }
        let entry = &mut self.postgres.rows[id];
        if hide_from_polls && !entry.locked {
            entry.mark.get_or_insert(INFINITY);
        }
    }
}

impl Parking for Link<'_> {
    async fn parked_keys(&self, mut found: impl FnMut(Digest)) -> Result<()> {
        self.query(|model| {
            let is_head = |letter: &&Parked| matches!(letter.state, State::Dead | State::Due(_));
            let heads = model.postgres.letters.iter().filter(is_head);
            heads.for_each(|head| found(head.key));
        })
        .await
    }

    async fn prepare_for(&self, _: &[Letter]) -> Result<()> {
        self.query(|_| ()).await
    }

    async fn due(&self) -> Result<Vec<Due>> {
        self.query(|model| model.postgres.due(model.rng.usize(1..12)))
            .await
    }

    async fn reject(&self, place: i64, _: &str) -> Result<()> {
        self.execute(|model| model.postgres.letters[place as usize].state = State::Dead)
            .await
    }

    async fn freed(&self, keys: &[Digest]) -> Result<Vec<Digest>> {
        self.query(|model| {
            let is_free = |&key: &Digest| model.postgres.queue(key).next().is_none();
            keys.iter().copied().filter(is_free).collect()
        })
        .await
    }
}
