//! Whether `replay` and `verify --repair` may send copies.

use outbox_checkpoint::{Entry, Store};
use outbox_fault::{Fault, GapCause, Result};
use outbox_table::Server;

use crate::Inspector;
use crate::printable::printable;

pub(crate) const CLOSE_THE_GAP: &str = "Start the relay, which publishes what is missing in order. \
                                        If it blocks, run `outbox-relay recover`.";

impl Inspector {
    pub(crate) async fn check_may_send(&self) -> Result<()> {
        let refuse = |why: String, fix: &str| {
            Err(Fault::Unsuitable {
                problem: format!("nothing was sent, since {why}"),
                fix: fix.into(),
            })
        };
        let name = printable(&self.outbox.name);
        let (entry, found) = (
            self.relay_progress().await?.entry,
            self.bucket().load().await?.readable()?,
        );
        let server = Server::identify_as(&self.client, &self.outbox.role).await?;
        let is_ours = found
            .current()
            .is_none_or(|one| one.is_for(server, &self.config.postgres.address()));
        if let Some(system_id) = found
            .system_id()
            .filter(|&id| id != server.system_id || !is_ours)
        {
            let owner = match system_id == server.system_id {
                true => "another server, of which this one seems to be a copy".into(),
                false => format!("another Postgres cluster, with system id {system_id}"),
            };
            return refuse(
                format!("outbox {name} belongs to {owner}"),
                "Check --database-url and --nats-url. If this server succeeds that one, run \
                 `outbox-relay recover`.",
            );
        }
        let Some(entry) = entry.filter(|_| found.current().is_some()) else {
            return refuse(
                format!("this NATS has no checkpoint for outbox {name} that the ledger knows"),
                "Give the relay's --slot and --nats-url, and start the relay if it has not run since an \
                 upgrade. If NATS was wiped, run `outbox-relay recover`.",
            );
        };
        // A repair takes no notice of copies, so they would overtake the relay and then be repeated.
        if entry.resend.is_some() || !self.stream_still_has(&entry).await? {
            return refuse(GapCause::StreamLostWrites.to_string(), CLOSE_THE_GAP);
        }
        Ok(())
    }

    /// Whether the stream has the entry's last message, or has duly removed it.
    pub(crate) async fn stream_still_has(&self, entry: &Entry) -> Result<bool> {
        match entry.last_message {
            Some(message) => Ok(message.look_up(&self.stream().await?).await?.is_some()),
            None => Ok(true),
        }
    }
}
