//! Plain drains, beside a bare publisher.

use anyhow::Result;

use super::backlog::Backlog;
use super::{Bench, bare, report};

pub async fn drain(bench: &Bench, per_transaction: u64, target_share: f64) -> Result<()> {
    let backlog = Backlog {
        per_transaction,
        ..Backlog::usual(bench.events)
    };
    let mut world = backlog.load(bench.profile()).await;
    report::heading(&backlog, &world).await;
    let drain = backlog
        .drain(&world, world.relay().profile(bench.profile()))
        .await?;
    report::drain(&drain);
    report::audit(&world).await?;

    let bare_rate = bare::republish(&mut world).await?.median();
    report::share_of_bare(drain.events_per_second, bare_rate, target_share);
    report::audit(&world).await
}

pub async fn large_transaction(bench: &Bench) -> Result<()> {
    let backlog = Backlog {
        per_transaction: bench.events,
        payload_bytes: 1000,
        ..Backlog::usual(bench.events)
    };
    let world = backlog.load(bench.profile()).await;
    report::heading(&backlog, &world).await;
    report::drain(
        &backlog
            .drain(&world, world.relay().profile(bench.profile()))
            .await?,
    );
    report::audit(&world).await
}
