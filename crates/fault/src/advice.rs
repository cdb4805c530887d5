use std::fmt;

use crate::words::shell_word;
use crate::{Fault, subjects};

/// How the relay treats a fault. Either way it stays up, confirms nothing further and tries again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    /// It passes by itself: retry soon.
    Wait,
    /// Somebody has to act: say so, and look again now and then.
    Block,
}

/// A fault as an operator sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    pub policy: Policy,
    /// A stable name, which is also the heading of its entry in the runbook.
    pub reason: &'static str,
    pub message: String,
    pub remedy: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. {}", self.message.trim_end_matches('.'), self.remedy)
    }
}

type Advice = (Policy, &'static str, String);

fn wait(reason: &'static str, remedy: impl Into<String>) -> Advice {
    (Policy::Wait, reason, remedy.into())
}

fn block(reason: &'static str, remedy: impl Into<String>) -> Advice {
    (Policy::Block, reason, remedy.into())
}

impl Fault {
    /// The one place that maps an error to its policy and its remedy.
    pub fn problem(&self) -> Problem {
        let (policy, reason, remedy) = advise(self);
        Problem {
            policy,
            reason,
            message: self.to_string(),
            remedy,
        }
    }
}

fn advise(fault: &Fault) -> Advice {
    match fault {
        Fault::PostgresAway(_) => postgres_away(),
        Fault::Postgres(error) => advise_sqlstate(&error.code),
        Fault::Rejected(_) => block(
            "connection_rejected",
            "Check the URL, credentials and certificates.",
        ),
        Fault::Protocol(_) => block(
            "postgres_error",
            "Check that the database URL names Postgres itself, and report this if it does.",
        ),
        Fault::OldPostgres(_) => block("unsuitable_server", "Use Postgres 14 or later."),
        Fault::NotPrimary => block(
            "unsuitable_server",
            "Point --database-url at the primary, or list every host with \
             target_session_attrs=read-write.",
        ),
        Fault::Pooler => block(
            "unsuitable_server",
            "Point --database-url at Postgres itself, not at a pooler.",
        ),
        Fault::WalLevel(_) => block(
            "wal_level",
            "Run `ALTER SYSTEM SET wal_level = logical;` and restart Postgres, or use --source poll.",
        ),
        Fault::MayNotReplicate { role, .. } => block(
            "privilege",
            format!("Run `ALTER ROLE {role} REPLICATION;`, or use --source poll."),
        ),
        Fault::MayNot { grant, .. } => block("privilege", format!("Run `{grant}`")),
        Fault::ForeignSlot { .. } => block("foreign_slot", "Choose another name with --slot."),
        Fault::SlotWithoutPublication { .. } => block(
            "foreign_slot",
            "A slot can only be read through a publication that is older than its changes: name \
             that one with --publication, or choose a new --slot.",
        ),
        Fault::Publication { fix, .. } => block("publication", format!("Run `{fix}`")),
        Fault::SourceMoved => wait("rechecking", "The relay is checking for a gap."),
        Fault::MissingTable { .. } => block(
            "missing_table",
            "Create it with `outbox-relay init`, or name yours with --table.",
        ),
        Fault::MissingColumn { flag, .. } => block(
            "missing_column",
            format!("Add the column, or map another with {flag}."),
        ),
        Fault::Unsuitable { fix, .. } => block("unsuitable_table", fix),
        Fault::MarksHeld => wait(
            "marks_held",
            "Delivery goes on when the transaction that locks the outbox ends.",
        ),
        Fault::DeadLetter { fix, .. } => block("dead_letter_unwritable", fix),
        Fault::NatsAway(_) => nats_away(),
        Fault::JetStreamOff => block(
            "jetstream_off",
            "Start nats-server with --jetstream, or enable it for the account; check --nats-domain \
             if you set one.",
        ),
        Fault::NatsDenied(_) => block(
            "nats_permission",
            "Give the relay's NATS user permission for that subject.",
        ),
        Fault::SubjectsNotCovered {
            stream,
            subjects,
            needed,
        } => block(
            "subjects_not_covered",
            subjects::remedy(stream, subjects, needed),
        ),
        Fault::Refused { code, .. } => advise_jetstream(*code),
        Fault::SizeLimitInDoubt => wait("rechecking", "The relay reconnects to learn it."),
        Fault::Unconfirmed(_) | Fault::StreamMoved => unconfirmed(),
        Fault::Replaced => wait("replaced", "This relay steps aside."),
        Fault::UnreadableCheckpoint(_) => block(
            "unreadable_checkpoint",
            "Run the newest outbox-relay that has used this checkpoint, or start afresh with \
             `outbox-relay recover`.",
        ),
        Fault::Ledger { fix, .. } => block("ledger", fix),
        Fault::SecondMarker { slot, .. } => block(
            "second_marker",
            format!(
                "Start this relay with --after-publish keep. If the other is retired, remove it with \
                 `outbox-relay teardown --slot {}`.",
                shell_word(slot)
            ),
        ),
        Fault::ReusedIds(_) => block(
            "reused_ids",
            "Run `outbox-relay recover`, which prints the SQL that keeps ids from repeating.",
        ),
        Fault::IdsCanRepeat { fix, .. } => block("reused_ids", fix),
        Fault::Copy(_) => block(
            "copy",
            "Give a copy a NATS of its own with --nats-url. If this database has taken the other's \
             place, run `outbox-relay recover`.",
        ),
        Fault::OriginalRuns => block(
            "copy",
            "Give a copy a NATS of its own with --nats-url. If this database is to take the other's \
             place, stop that relay first.",
        ),
        Fault::StreamMissing(_) => block(
            "stream_missing",
            "Create it again with its limits and consumers, and the relay goes on. Or run \
             `outbox-relay recover`, which has it created without them.",
        ),
        Fault::CheckpointMissing => block(
            "earlier_run",
            "Check --nats-url. If it is right, run `outbox-relay recover`, which shows what it would \
             publish and asks.",
        ),
        Fault::Gap(_) => block(
            "gap",
            "Run `outbox-relay recover`, which shows what it would publish and asks.",
        ),
        Fault::EarlierRun { .. } => block(
            "earlier_run",
            "Check --nats-url. If the table has moved to another schema, move the outbox_relay_ tables \
             after it. Otherwise run `outbox-relay recover`, or start with --existing \
             all (every row), --existing unmarked (the unmarked rows) or --existing none (new rows \
             only).",
        ),
        Fault::ExistingRows { .. } => block(
            "existing_rows",
            "Start with --existing all (publish them) or --existing none (new rows only), or run \
             `outbox-relay recover`. --existing unmarked needs a published_at column.",
        ),
        Fault::OtherSlotRuns(_) => block(
            "stranger",
            "To run beside it, give this relay its own --name. To take its place, stop it first.",
        ),
        Fault::Stranger(_) => block(
            "stranger",
            "If this relay takes that one's place, run `outbox-relay recover`. If it is to run beside \
             it, give it its own --name and --slot.",
        ),
    }
}

fn postgres_away() -> Advice {
    wait(
        "postgres_unavailable",
        "Waiting for it; check the server and --database-url if this lasts.",
    )
}

fn nats_away() -> Advice {
    wait(
        "nats_unavailable",
        "Waiting for it; check the server and --nats-url if this lasts.",
    )
}

fn unconfirmed() -> Advice {
    wait(
        "publish_unconfirmed",
        "The relay reads the stream back and sends what is missing.",
    )
}

fn advise_sqlstate(code: &str) -> Advice {
    match code {
        "28P01" | "28000" => block(
            "connection_rejected",
            "Check the user, the password and the server's pg_hba.conf. The password comes from the \
             first that is set of --database-password-file, --database-url, PGPASSWORD and the pgpass file.",
        ),
        "3D000" => block(
            "connection_rejected",
            "Create the database, or correct its name in --database-url.",
        ),
        "42501" => block(
            "privilege",
            "Grant that to the relay's role; row security needs BYPASSRLS.",
        ),
        "53400" => block(
            "no_free_slot",
            "Drop an unused slot with pg_drop_replication_slot(), or raise max_replication_slots \
             and restart Postgres.",
        ),
        "53300" => block(
            "no_free_connection",
            "Raise max_wal_senders or max_connections, or end sessions that are not needed.",
        ),
        "55006" | "55P03" | "25P03" => postgres_away(),
        _ if ["08", "40", "57"]
            .iter()
            .any(|class| code.starts_with(class)) =>
        {
            postgres_away()
        }
        _ => block("postgres_error", "The Postgres log has the details."),
    }
}

fn advise_jetstream(code: u64) -> Advice {
    match code {
        // No leader, overload, or a batch that the server gave up: the outcome is unknown.
        10004 | 10008 | 10009 | 10118 => nats_away(),
        10158 | 10167 | 10205 | 10208 | 10211 => unconfirmed(),
        // The limit was lowered under us. The next session knows it and moves the event aside.
        10054 => unconfirmed(),
        10039 | 10076 => advise(&Fault::JetStreamOff),
        10065 => block(
            "subjects_not_covered",
            "Another stream takes these subjects: name it with --stream, or change --subject.",
        ),
        10002 | 10023 | 10047 | 10077 => block(
            "stream_full",
            "The stream or its storage is full: raise the limit with `nats stream edit`, or free \
             space. Nothing is dropped meanwhile.",
        ),
        _ => block(
            "jetstream_error",
            "Look at `nats stream info` and the NATS log. Nothing is dropped meanwhile.",
        ),
    }
}
