//! The role has the grants that the old version asked for, and so cannot create the ledger.

use outbox_tests::{Outbox, from_both_sources};

use crate::{BATCH, Upgrade};

from_both_sources!(the_sql_that_it_prints_lets_it_go_on);

const OLD_GRANTS: &str = "
    REVOKE ALL ON SCHEMA public FROM PUBLIC;
    CREATE ROLE relay LOGIN REPLICATION PASSWORD 'secret';
    GRANT USAGE ON SCHEMA public TO relay;
    GRANT SELECT, UPDATE (published_at) ON outbox TO relay;
    GRANT SELECT, INSERT, UPDATE, DELETE ON outbox_relay_dead_letters TO relay;";

async fn the_sql_that_it_prints_lets_it_go_on(source: [&str; 2]) {
    let upgrade = Upgrade::of(Outbox::marked(), source).await;
    let (world, postgres) = (&upgrade.world, &upgrade.world.postgres);
    let migration = upgrade.old.output(&["init", "--print"]).await;
    postgres.execute(migration.assert_code(0).stdout).await;
    postgres.execute(OLD_GRANTS).await;
    let url = postgres.url_as("relay", "secret");
    let old = upgrade.old.clone().database_url(&url).ready().await;
    upgrade.assert_whole().await;
    world.kill_and_forget(old).await;
    world.insert(BATCH, 3).await;

    let new = upgrade.new.clone().database_url(&url).start();
    let reason = new.wait_unready("its role may not create").await;
    assert_eq!(world.stream().await.count().await, BATCH);
    let sql = reason.split('`').nth(1).expect("SQL in the reason");
    new.wait_log(sql).await;
    postgres.execute(sql).await;

    new.wait_ready().await;
    upgrade.assert_whole().await;
    world.assert_marked_and_delivered(3 * BATCH).await;
    upgrade.assert_no_incident().await;
}
