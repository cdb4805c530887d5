//! The lasting record of a gap, a repair or a `recover`. The field names are a stored format, and part of
//! `incidents --json`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// An incident counts all its events, and names at most so many of each kind.
const MAX_NAMED: usize = 100_000;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Incident {
    /// What happened, as a sentence.
    pub cause: String,
    /// `republish` or `skip`, if `recover` ended it.
    pub decision: Option<String>,
    /// The events that were published from the table for it. It is filled in when they all are.
    pub published: u64,
    /// Events that the stream lost, and that were to be sent again.
    pub resent: NamedEvents,
    /// Events that are in the stream, although the database no longer has their transactions.
    pub orphans: NamedEvents,
    /// Events that are not in the stream, and will not be.
    pub lost: NamedEvents,
    /// Rows were gone that may have been waiting, and nothing says which.
    pub may_have_lost_others: bool,
    /// The database went back, and the stream or the ledger cannot show all that was published meanwhile.
    pub may_have_other_orphans: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NamedEvents {
    pub count: u64,
    pub ids: Vec<String>,
}

/// An incident as the ledger holds it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct IncidentRecord {
    pub number: u64,
    pub at: Timestamp,
    pub needs_acknowledgement: bool,
    #[serde(default)]
    pub acknowledged_at: Option<Timestamp>,
    #[serde(flatten)]
    pub incident: Incident,
}

impl Incident {
    /// Whether it is a fault until a person acknowledges it.
    pub fn did_harm(&self) -> bool {
        self.orphans.count + self.lost.count > 0
            || self.may_have_lost_others
            || self.may_have_other_orphans
    }
}

impl NamedEvents {
    pub fn push(&mut self, id: &str) {
        self.count += 1;
        if self.ids.len() < MAX_NAMED {
            self.ids.push(id.into());
        }
    }

    pub fn append(&mut self, later: &Self) {
        later.ids.iter().for_each(|id| self.push(id));
        self.count += later.count - later.ids.len() as u64;
    }
}
