//! Holds the orphans that the relay names against the stream.
//!
//! Their messages are kept from the auditor. So an orphan that no incident names is a phantom to it, and a
//! committed event that one names by mistake is lost.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use outbox_tests::{RelayCommand, Stored};
use serde_json::Value;

#[derive(Default)]
pub struct Orphans {
    /// How many messages each has in the stream.
    copies: HashMap<String, u64>,
}

impl Orphans {
    /// Reads the open incidents, and acknowledges them as an operator would.
    pub async fn read_incidents(&mut self, relay: &RelayCommand) -> Result<()> {
        let listed = incidents(relay, &["list"]).await;
        let listed = listed["incidents"].as_array().context("no incidents")?;
        for open in listed
            .iter()
            .filter(|one| one["needs_acknowledgement"] == true)
        {
            let number = open["number"].to_string();
            let incident = incidents(relay, &["show", &number]).await;
            ensure!(
                incident["lost"]["count"] == 0 && incident["may_have_lost_others"] == false,
                "incident {number} reports lost events: {}",
                incident["cause"]
            );
            let ids = incident["orphans"]["ids"].as_array().context("no ids")?;
            for id in ids.iter().filter_map(Value::as_str) {
                let earlier = self.copies.insert(id.into(), 0);
                ensure!(earlier.is_none(), "orphan {id} is named twice");
            }
            incidents(relay, &["ack", &number]).await;
        }
        Ok(())
    }

    /// Counts the message if it is a named orphan's, and says whether it is.
    pub fn claim(&mut self, message: &Stored) -> bool {
        let copies = message
            .header("Outbox-Id")
            .and_then(|id| self.copies.get_mut(id));
        copies.map(|copies| *copies += 1).is_some()
    }

    pub fn named(&self) -> usize {
        self.copies.len()
    }

    /// How many of them the stream lacks, or has more than once.
    pub fn not_stored_once(&self) -> usize {
        self.copies.values().filter(|&&copies| copies != 1).count()
    }
}

async fn incidents(relay: &RelayCommand, words: &[&str]) -> Value {
    let words = [&["incidents"], words, &["--json"]].concat();
    relay.output(&words).await.assert_code(0).json()
}
