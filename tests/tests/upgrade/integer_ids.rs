//! The last release knew only the highest id that it had published.

use outbox_tests::{Outbox, WAL};

use crate::{BATCH, Upgrade, wait_state};

#[tokio::test]
async fn ids_that_restart_before_the_first_new_event_block() {
    let marked = Outbox::with_columns(
        "id bigserial PRIMARY KEY, aggregate_type text, aggregate_id text, event_type text,
         payload jsonb, published_at timestamptz",
    );
    for outbox in [marked, Outbox::integer_ids()] {
        let Upgrade { world, old, new } = Upgrade::of(outbox, WAL).await;
        let released = old.ready().await;
        world.insert(BATCH, 3).await;
        world.postgres.wait_confirmed().await;
        released.terminate().await.assert_code(0);
        let relay = new.ready().await;
        let insert = world
            .outbox
            .insert_series(2 * BATCH, "'new'", "to_jsonb(n)");
        world
            .postgres
            .execute(format!("TRUNCATE outbox RESTART IDENTITY; {insert}"))
            .await;
        wait_state(&relay, "blocked (reused_ids)").await;
        assert_eq!(world.stream().await.count().await, BATCH);
    }
}
