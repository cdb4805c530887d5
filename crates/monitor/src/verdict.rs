//! Judges the figures: one health, one sentence, and the problem to mend first.

use crate::status::{Health, Problem, SlotState, State, Status};
use crate::words::{bytes, count, duration};

const BEHIND_SECONDS: f64 = 10.0;
const BEHIND_BYTES: u64 = 64 << 20;
const RETENTION_SHARE: f64 = 0.8;

type Verdict = (Health, String, Option<Problem>);

pub(crate) fn of(status: &Status) -> Verdict {
    let checks = [
        stopped,
        lost_slot,
        incidents,
        dead_letters,
        retention,
        behind,
        blind,
    ];
    let found = checks.iter().find_map(|check| check(status));
    found.unwrap_or_else(|| {
        let rate = status
            .relay
            .as_ref()
            .and_then(|relay| relay.rates.events_per_second);
        let (health, summary) = match status.state {
            State::Delivering if rate <= Some(0.0) => {
                (Health::Ok, "The relay is ready for events.")
            }
            State::Delivering => (Health::Ok, "Events are flowing, and the relay keeps up."),
            State::Standby => (Health::Ok, "On standby: another relay has this outbox."),
            State::Starting => (Health::Warning, "The relay is starting."),
            _ => (Health::Warning, "No relay is delivering this outbox."),
        };
        (health, summary.into(), None)
    })
}

/// For a relay that does not answer us, and shows only in the two servers.
pub(crate) fn of_relay_elsewhere(status: &Status) -> Verdict {
    let summary = "A relay elsewhere has this outbox: name it with --listen for its state.";
    late(status, "A relay elsewhere has this outbox, and is").unwrap_or((
        Health::Ok,
        summary.into(),
        None,
    ))
}

/// Without a checkpoint, a missing slot is no gap: the first run is still to come.
pub(crate) fn of_no_checkpoint(status: &Status) -> Option<Verdict> {
    let slot = status.database.slot.as_ref()?;
    if slot.state != SlotState::Missing || server_problem(status).is_some() {
        return None;
    }
    let summary = "The slot does not exist yet, and neither does a checkpoint.";
    let message = "no relay has run with these settings".into();
    let remedy = "Start one with `outbox-relay run`. If one has, check --slot and --nats-url.";
    Some((
        Health::Fault,
        summary.into(),
        problem("relay_down", message, remedy),
    ))
}

pub(crate) fn problem(reason: &str, message: String, remedy: &str) -> Option<Problem> {
    Some(Problem {
        reason: reason.into(),
        message,
        remedy: remedy.into(),
    })
}

fn server_problem(status: &Status) -> Option<Problem> {
    let (postgres, nats) = (
        &status.database.postgres_problem,
        &status.broker.nats_problem,
    );
    postgres.as_ref().or(nats.as_ref()).cloned()
}

fn stopped(status: &Status) -> Option<Verdict> {
    let problem = match &status.relay {
        Some(relay) => relay.problem.clone()?,
        None => server_problem(status)?,
    };
    let summary = match (status.state, problem.reason.as_str()) {
        (State::Blocked, _) => "The relay is blocked: no events flow until you act.",
        (_, "nats_unavailable") => "No events flow: NATS is not available.",
        (_, "postgres_unavailable") => "No events flow: Postgres is not available.",
        (State::Waiting, _) => "No events flow: the relay is trying again.",
        _ => "A relay with these settings could not deliver.",
    };
    Some((Health::Fault, summary.into(), Some(problem)))
}

fn lost_slot(status: &Status) -> Option<Verdict> {
    let what = match (status.database.slot.as_ref()?.state, status.state) {
        (SlotState::Invalidated, _) => "was invalidated",
        // A running relay creates it, or blocks.
        (SlotState::Missing, State::Unknown) => "does not exist",
        _ => return None,
    };
    let message = format!("replication slot {} {what}", status.outbox.slot);
    let remedy = "Start the relay with `outbox-relay run`. It creates the slot, and closes any gap from \
                  the table or says why it cannot.";
    let summary = format!("The slot {what}, so the lag is unknown.");
    Some((Health::Fault, summary, problem("gap", message, remedy)))
}

fn incidents(status: &Status) -> Option<Verdict> {
    let number = status.database.open_incidents.as_ref()?.first()?;
    let summary = "An incident left orphans in the stream, or lost events.";
    let message = format!("nobody has acknowledged incident {number}");
    let remedy = format!(
        "Read it with `outbox-relay incidents show {number}`, and when it is dealt with run \
         `outbox-relay incidents ack {number}`."
    );
    Some((
        Health::Fault,
        summary.into(),
        problem("incident", message, &remedy),
    ))
}

fn dead_letters(status: &Status) -> Option<Verdict> {
    let letters = status.database.dead_letters.as_ref()?;
    let summary = match letters.dead.count {
        0 => return None,
        1 => "One event cannot be published, and its aggregate is parked.".into(),
        _ => format!(
            "{} events cannot be published, and their aggregates are parked.",
            count(letters.dead)
        ),
    };
    let message = "a dead letter holds up only the later events of its own aggregate".into();
    let remedy = "See why with `outbox-relay dead-letters list`, then retry or discard each.";
    Some((
        Health::Fault,
        summary,
        problem("dead_letters", message, remedy),
    ))
}

fn retention(status: &Status) -> Option<Verdict> {
    let slot = status.database.slot.as_ref()?;
    let (retained, limit) = (slot.retained_bytes?, slot.retained_limit_bytes?);
    if (retained as f64) < limit as f64 * RETENTION_SHARE {
        return None;
    }
    let summary = format!(
        "The slot keeps {} of WAL, and its limit is {}.",
        bytes(retained),
        bytes(limit)
    );
    let message = "past the limit, Postgres invalidates the slot at its next checkpoint".into();
    let remedy = "End what holds the slot back, or raise max_slot_wal_keep_size.";
    Some((
        Health::Warning,
        summary,
        problem("wal_retention", message, remedy),
    ))
}

fn behind(status: &Status) -> Option<Verdict> {
    let relay = status.relay.as_ref()?;
    let lead = match relay.state {
        State::Delivering => "Delivering, but",
        State::Standby => "On standby, and the active relay is",
        _ => return None,
    };
    if let Some(read) = relay.table_read {
        let summary = format!(
            "Publishing rows from the table: {} of {}.",
            read.rows_read, read.rows
        );
        return Some((Health::Warning, summary, None));
    }
    late(status, lead)
}

fn late(status: &Status, lead: &str) -> Option<Verdict> {
    let age = status.database.oldest_unpublished_age_seconds;
    let lag = status
        .database
        .slot
        .as_ref()
        .and_then(|slot| slot.lag_bytes);
    let by_age = age.filter(|&age| age >= BEHIND_SECONDS).map(duration);
    let by = by_age.or(lag.filter(|&lag| lag >= BEHIND_BYTES).map(bytes))?;
    let message = "events reach the stream later than usual".into();
    let remedy = "See where the lag is. If it does not shrink, run `outbox-relay doctor`.";
    let summary = format!("{lead} {by} behind.");
    Some((
        Health::Warning,
        summary,
        problem("slot_lag", message, remedy),
    ))
}

/// The relay's own connections work, and ours do not.
fn blind(status: &Status) -> Option<Verdict> {
    let problem = server_problem(status).filter(|_| status.state != State::Starting)?;
    let summary = "The relay is ready, but some figures cannot be read.";
    Some((Health::Warning, summary.into(), Some(problem)))
}
