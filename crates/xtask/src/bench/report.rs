//! The benchmark's output. A missed target is reported; only a failed audit is an error.

use anyhow::{Result, ensure};
use outbox_tests::{Audit, World};

use super::backlog::{Backlog, Drain};

const MEMORY_LIMIT_MB: f64 = 64.0;

pub async fn heading(backlog: &Backlog, world: &World) {
    let Backlog {
        events,
        per_transaction,
        payload_bytes,
        ..
    } = backlog;
    let postgres = world.postgres.major();
    let nats = world.nats.client().await.server_info().version;
    println!(
        "\n{events} events of {payload_bytes} bytes, {per_transaction} per transaction \
         (Postgres {postgres}, nats-server {nats})"
    );
}

pub fn drain(drain: &Drain) {
    line("relay", format!("{:.0} events/s", drain.events_per_second));
    line(
        "CPU per event",
        format!("{:.1} µs", drain.cpu_per_event.as_secs_f64() * 1e6),
    );
    peak_memory(drain.peak_rss_bytes);
}

pub fn peak_memory(bytes: u64) {
    let peak_mb = bytes as f64 / 1e6;
    let verdict = verdict(peak_mb <= MEMORY_LIMIT_MB);
    line(
        "peak memory",
        format!("{peak_mb:.1} MB (limit {MEMORY_LIMIT_MB} MB: {verdict})"),
    );
}

pub fn share_of_bare(relay_rate: f64, bare_rate: f64, target_share: f64) {
    line("bare publisher", format!("{bare_rate:.0} events/s"));
    share("relay / bare", relay_rate / bare_rate, target_share);
}

pub fn share(label: &str, share: f64, target_share: f64) {
    let verdict = verdict(share >= target_share);
    let (percent, target) = (share * 100.0, target_share * 100.0);
    line(
        label,
        format!("{percent:.0}% (target {target:.0}%: {verdict})"),
    );
}

pub async fn audit(world: &World) -> Result<()> {
    let audit = world.audit().await;
    line("audit", audit.to_string());
    require_clean(audit)
}

pub fn require_clean(audit: Audit) -> Result<()> {
    ensure!(
        audit == Audit::CLEAN,
        "the stream differs from what was committed: {audit}"
    );
    Ok(())
}

pub fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

pub fn line(label: &str, value: String) {
    println!("  {label:<20}{value}");
}
