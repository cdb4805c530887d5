//! Takes the database back to an earlier copy of its files, so that it loses events that were published.

use std::fs;
use std::process::Command;
use std::time::Duration;

use outbox_tests::Shutdown;

use super::progress;
use super::rig::Rig;

/// Committed after the copy, since the writers may have finished by then.
const DOOMED_EVENTS: u64 = 50;

/// A disk snapshot comes back, slot and all.
pub async fn restore(rig: &mut Rig, lead: Duration) {
    lose_recent_transactions(rig, lead).await;
    rig.world.postgres.start_again().await;
}

/// A standby that lagged is promoted: it has a new timeline, and no slot.
pub async fn fail_over(rig: &mut Rig, lead: Duration) {
    lose_recent_transactions(rig, lead).await;
    let postgres = &mut rig.world.postgres;
    for slot in fs::read_dir(postgres.data_dir().join("pg_replslot")).expect("the slots") {
        fs::remove_dir_all(slot.expect("a slot").path()).expect("a removed slot");
    }
    postgres.write_file("standby.signal", "");
    postgres.start_again().await;
    assert!(postgres.value::<bool>("SELECT pg_promote()").await);
}

/// Leaves Postgres stopped, on files that the stream has been ahead of for `lead`.
async fn lose_recent_transactions(rig: &mut Rig, lead: Duration) {
    let world = &mut rig.world;
    let data = world.postgres.data_dir();
    let copy = data.with_file_name("copy");
    world.postgres.stop(Shutdown::Fast).await;
    let copied = Command::new("cp").arg("-Rp").args([&data, &copy]).status();
    assert!(copied.expect("cp").success(), "cannot copy {data:?}");
    world.postgres.start_again().await;

    let last_in_copy = progress::last_seq(&world.postgres).await;
    world.insert(DOOMED_EVENTS, 5).await;
    progress::wait_published_past(world, last_in_copy).await;
    tokio::time::sleep(lead).await;

    world.postgres.crash();
    fs::remove_dir_all(&data).expect("the data directory");
    fs::rename(copy, data).expect("the copy");
}
