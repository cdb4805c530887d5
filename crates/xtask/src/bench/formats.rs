//! Each format's rate against that of `raw`.

use anyhow::Result;

use super::backlog::Backlog;
use super::{Bench, report};

const TARGET_SHARE: f64 = 0.8;

pub async fn against_raw(bench: &Bench) -> Result<()> {
    let backlog = Backlog::usual(bench.events);
    let mut raw_rate = None;
    for format in ["raw", "cloudevents", "cloudevents-binary", "protobuf"] {
        let world = backlog.load(bench.profile()).await;
        report::heading(&backlog, &world).await;
        report::line("format", format.into());
        let relay = world.relay().profile(bench.profile());
        let drain = backlog
            .drain(&world, relay.args(["--format", format]))
            .await?;
        report::drain(&drain);
        match raw_rate {
            None => raw_rate = Some(drain.events_per_second),
            Some(raw) => report::share("share of raw", drain.events_per_second / raw, TARGET_SHARE),
        }
        report::audit(&world).await?;
    }
    Ok(())
}
