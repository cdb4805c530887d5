//! Removes the slot, the publication, the outbox's rows in the ledger and the checkpoint. The table, its dead
//! letters and the stream stay.

mod backlog;
mod evidence;
mod plan;

use std::time::Duration;

use outbox_checkpoint::{Bucket, Definition, Ledger, Opened};
use outbox_connect::Client;
use outbox_fault::{Fault, Result};
use outbox_pipeline::Config;
use outbox_pipeline::live::{lock_key, open_outbox};
use outbox_publisher::Api;
use outbox_table::catalog::sessions;
use outbox_table::{Slot, TableName, identifier};
use tokio::time::{Instant, sleep};

pub use backlog::Backlog;
pub use plan::{Action, Part, Plan};

use crate::slot::drop_slot_sql;

/// A blocked relay holds the lock only for moments. This outlasts its usual pause between two tries.
const WATCH_FOR_RELAYS: Duration = Duration::from_secs(4);
/// A relay that was stopped just now keeps the lock until Postgres notices.
const SESSION_ENDS_WITHIN: Duration = Duration::from_secs(1);
const WATCH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("a relay is running, as Postgres process {0}. Stop it and its standbys first.")]
    RelayRuns(i32),
    #[error("Postgres process {1} is reading slot {0}. Stop it, or check --slot and --table.")]
    SlotInUse(String, i32),
    #[error(
        "publication {0} is that of another outbox, {1}. Check --table, --name and --publication."
    )]
    OtherOutbox(String, String),
    #[error(
        "nothing shows that outbox {outbox} has used slot {slot}, so the slot may be another \
         reader's. Nothing was removed. Check --table, --name, --slot and --nats-url. If they are right, \
         run `{}` and then this command again.",
        drop_slot_sql(slot)
    )]
    UnprovenSlot { slot: String, outbox: String },
    #[error(
        "{} Nothing was removed. To free the WAL without NATS, run `{}`",
        fault.problem(),
        drop_slot_sql(slot)
    )]
    Nats { fault: Box<Fault>, slot: String },
    #[error("{}", .0.problem())]
    Fault(#[from] Fault),
}

/// Holds the outbox's lock, so no relay starts while it lives.
pub struct Teardown<'a> {
    config: &'a Config,
    client: Client,
    table: TableName,
    name: String,
    /// `None` once the table is dropped.
    outbox: Option<Opened>,
    /// `None` if it has nothing for this outbox.
    ledger: Option<Ledger>,
    bucket: Bucket,
}

impl<'a> Teardown<'a> {
    /// Changes nothing.
    pub async fn prepare(config: &'a Config) -> Result<(Self, Plan), Error> {
        let without_nats = |fault| Error::Nats {
            fault: Box::new(fault),
            slot: config.slot.clone(),
        };
        let api = Api::connect(&config.nats).await.map_err(without_nats)?;
        let teardown = Self::open(config, api).await?;
        teardown.take_lock().await?;
        teardown.require_no_reader(Duration::ZERO).await?;
        let plan = teardown.plan().await?;
        if plan.removes_anything() {
            teardown.require_no_reader(WATCH_FOR_RELAYS).await?;
        }
        Ok((teardown, plan))
    }

    async fn open(config: &'a Config, api: Api) -> Result<Self> {
        let (client, outbox) = match open_outbox(config).await {
            Ok((client, opened)) => (client, Some(opened)),
            Err(Fault::MissingTable { .. } | Fault::MissingColumn { .. }) => {
                (config.postgres.client().await?, None)
            }
            Err(fault) => return Err(fault),
        };
        let (table, wanted) = match &outbox {
            Some(opened) => (opened.outbox.table.clone(), opened.definition.clone()),
            None => presumed_outbox(config, &client).await?,
        };
        let mut ledger = Ledger::beside(&table, &identifier(config.postgres.user()), &wanted);
        let recorded = ledger.find(&client, &wanted, true).await?;
        let recorded = recorded.filter(|recorded| recorded.slot == config.slot);
        let name = config
            .name
            .as_ref()
            .or(recorded.as_ref().map(|recorded| &recorded.name));
        let name = name.unwrap_or(&wanted.name).clone();
        Ok(Self {
            bucket: Bucket::new(api, &name, &config.slot),
            ledger: recorded
                .is_some_and(|recorded| recorded.name == name)
                .then_some(ledger),
            config,
            client,
            table,
            name,
            outbox,
        })
    }

    fn key(&self) -> i64 {
        lock_key(&self.table, &self.config.slot)
    }

    async fn take_lock(&self) -> Result<(), Error> {
        let (query, key) = ("SELECT pg_try_advisory_lock($1::int8)", self.key());
        let end = Instant::now() + SESSION_ENDS_WITHIN;
        loop {
            let taken = self.client.query_one(query, &[&key]).await;
            if taken.map_err(Fault::from)?.get(0) {
                return Ok(());
            } else if Instant::now() >= end
                && let Some(process) = sessions::lock_holder(&self.client, key).await?
            {
                return Err(Error::RelayRuns(process));
            }
            sleep(WATCH_INTERVAL).await;
        }
    }

    async fn require_no_reader(&self, watch_for: Duration) -> Result<(), Error> {
        let end = Instant::now() + watch_for;
        loop {
            if let Some(process) = sessions::lock_contender(&self.client, self.key()).await? {
                return Err(Error::RelayRuns(process));
            } else if Instant::now() >= end {
                break;
            }
            sleep(WATCH_INTERVAL).await;
        }
        let slot = Slot::find(&self.client, &self.config.slot).await?;
        match slot
            .filter(|slot| slot.state().is_ok())
            .and_then(|slot| slot.active_pid)
        {
            Some(process) => Err(Error::SlotInUse(self.config.slot.clone(), process)),
            None => Ok(()),
        }
    }

    /// The checkpoint goes last: it is what keeps the next relay from starting afresh, should this stop half-way.
    pub async fn carry_out(&self, plan: &Plan) -> Result<(), Error> {
        self.require_no_reader(Duration::ZERO).await?;
        if plan.slot.action == Action::Remove {
            let drop = drop_slot_sql(&self.config.slot);
            let grant = format!(
                "ALTER ROLE {} REPLICATION;",
                identifier(self.config.postgres.user())
            );
            let dropped = self.client.batch_execute(&drop).await;
            dropped.map_err(|error| Fault::from(error).needing("drop the slot", grant))?;
        }
        if plan.publication.action == Action::Remove {
            let dropped = self
                .client
                .batch_execute(&self.drop_publication_sql())
                .await;
            dropped.map_err(Fault::from)?;
        }
        if let Some(ledger) = &self.ledger {
            ledger.remove(&self.client).await?;
        }
        if plan.checkpoint.action == Action::Remove {
            self.bucket.delete().await?;
        }
        Ok(())
    }

    fn drop_publication_sql(&self) -> String {
        format!("DROP PUBLICATION {};", identifier(&self.config.publication))
    }
}

/// What a table that is gone was called. Its slot keeps WAL all the same.
async fn presumed_outbox(config: &Config, client: &Client) -> Result<(TableName, Definition)> {
    let mut table = TableName::parse(&config.table)?;
    let query = "SELECT current_database()::text, coalesce(current_schema()::text, 'public')";
    let row = client.query_one(query, &[]).await?;
    let schema = table.schema.get_or_insert(row.get(1));
    let name = format!("{}.{schema}.{}", row.get::<_, &str>(0), table.table);
    let definition = Definition {
        name: config.name.clone().unwrap_or(name),
        table: table.table.clone(),
        slot: config.slot.clone(),
        ..Definition::default()
    };
    Ok((table, definition))
}
