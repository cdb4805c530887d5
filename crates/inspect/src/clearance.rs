//! Whether `replay` and `verify --repair` may send copies.

use outbox_checkpoint::Record;
use outbox_fault::{Fault, GapCause, Result};

use crate::Inspector;
use crate::printable::printable;

pub(crate) const CLOSE_THE_GAP: &str = "Start the relay, which publishes what is missing in order. \
                                        If it blocks, run `outbox-relay recover`.";

impl Inspector {
    pub(crate) async fn require_clearance(&self) -> Result<()> {
        let refuse = |why: String, fix: &str| {
            Err(Fault::Unsuitable {
                problem: format!("nothing was sent, since {why}"),
                fix: fix.into(),
            })
        };
        let name = printable(&self.outbox.name);
        // Under another name than the relay's, a copy would be new to consumers.
        let Some(record) = self.record().await? else {
            return refuse(
                format!("this NATS has no checkpoint for outbox {name}"),
                "Give the relay's --name and --slot. If NATS was wiped, run `outbox-relay recover`.",
            );
        };
        if record.system_id != self.system_id().await? {
            return refuse(
                format!(
                    "outbox {name} belongs to another Postgres cluster, with system id {}",
                    record.system_id
                ),
                "Check --database-url and --nats-url. If this cluster succeeds that one, run \
                 `outbox-relay recover`.",
            );
        }
        // Closing a gap takes no notice of copies, so they would overtake the relay and then be repeated.
        if !self.stream_bears_out(&record).await? {
            return refuse(GapCause::StreamLostWrites.to_string(), CLOSE_THE_GAP);
        }
        Ok(())
    }

    /// Whether the stream still has the checkpoint's last message, or has duly removed it.
    pub(crate) async fn stream_bears_out(&self, record: &Record) -> Result<bool> {
        let (anchor, extent) = (record.head(), self.extent().await?);
        if anchor.sequence == 0 {
            return Ok(true);
        }
        let message = extent.message_from(anchor.sequence).await?;
        let occupant = message.filter(|message| message.sequence == anchor.sequence);
        Ok(anchor.sequence <= extent.last()
            && occupant.is_none_or(|message| message.message_id().0 == *anchor.message_id))
    }

    async fn system_id(&self) -> Result<u64> {
        outbox_table::system_id(&self.client)
            .await
            .map_err(|fault| {
                let role = &self.outbox.role;
                let grant = format!("GRANT EXECUTE ON FUNCTION pg_control_system() TO {role};");
                fault.needing("identify the cluster", grant)
            })
    }
}
