//! Writers that cost little, so that the machine's time goes to the relay.

use std::time::Duration;

use fastrand::Rng;
use outbox_tests::{Outbox, World};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, NoTls};

const WRITERS: u64 = 2;
const AGGREGATES_PER_WRITER: u64 = 200;
const LARGEST_TRANSACTION: u64 = 400;
const ROLLBACKS: f64 = 0.05;

/// One ledger insert for each statement, and a count for each writer that shares its transactions' fate.
pub async fn prepare(world: &World) {
    let sql = format!(
        "DROP TRIGGER audit ON outbox;
         CREATE TABLE audit.written AS SELECT generate_series(0, {WRITERS} - 1) writer, 0::int8 events;
         CREATE FUNCTION audit.record() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO audit.ledger (place, source, id, key) OVERRIDING SYSTEM VALUE
             SELECT seq, 'postgres.public.outbox', id, aggregate_id FROM inserted;
             RETURN NULL;
         END $$;
         CREATE TRIGGER audit AFTER INSERT ON outbox REFERENCING NEW TABLE AS inserted
         FOR EACH STATEMENT EXECUTE FUNCTION audit.record();"
    );
    world.postgres.execute(sql).await;
}

/// Commits events until there have been exactly `goal`, through any outage.
pub async fn write(url: &str, outbox: &Outbox, goal: u64, mut rng: Rng) {
    let writers = (0..WRITERS).map(|number| Writer {
        number,
        goal: (goal + number) / WRITERS,
        outbox,
        rng: rng.fork(),
    });
    futures_util::future::join_all(writers.map(|writer| writer.run(url))).await;
}

/// Each has aggregates of its own, so their order needs no lock.
struct Writer<'a> {
    number: u64,
    goal: u64,
    outbox: &'a Outbox,
    rng: Rng,
}

impl Writer<'_> {
    async fn run(mut self, url: &str) {
        loop {
            if let Ok((session, connection)) = tokio_postgres::connect(url, NoTls).await {
                tokio::spawn(connection);
                let Err(error) = self.write(&session).await else {
                    return;
                };
                // A standby is read-only until it is promoted.
                let outage = error.code().is_none_or(|state| {
                    state.code().starts_with("57") || *state == SqlState::READ_ONLY_SQL_TRANSACTION
                });
                assert!(outage, "a writer failed: {error:?}");
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    async fn write(&mut self, session: &Client) -> Result<(), tokio_postgres::Error> {
        let number = self.number;
        let query = format!("SELECT events FROM audit.written WHERE writer = {number}");
        let mut written = session.query_one(&query, &[]).await?.get::<_, i64>(0) as u64;
        while written < self.goal {
            let largest = if self.rng.bool() {
                3
            } else {
                LARGEST_TRANSACTION
            };
            let events = self.rng.u64(1..=largest).min(self.goal - written);
            let key = format!("'w{number}-' || (n + {written}) % {AGGREGATES_PER_WRITER}");
            let insert = self
                .outbox
                .insert_series(events, &key, r#"'{"total": 100}'"#);
            let commits = self.rng.f64() >= ROLLBACKS;
            let end = if commits { "COMMIT" } else { "ROLLBACK" };
            let count = format!("SET events = events + {events} WHERE writer = {number}");
            let transaction = format!("BEGIN; {insert} UPDATE audit.written {count}; {end}");
            session.batch_execute(&transaction).await?;
            written += if commits { events } else { 0 };
        }
        Ok(())
    }
}
