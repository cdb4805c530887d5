//! Each case changes one healthy outbox, and names the plan that must follow.

use outbox_checkpoint::{Checkpoint, Definition, Entry, Found, ReusedIds, UsedIds};
use outbox_event::{Digest, Lsn, Position};
use outbox_fault::{Fault, Result};
use outbox_publisher::{LastMessage, StreamState};
use outbox_table::{AfterPublish, Census, SlotState};

use super::loss::Loss;
use super::{Consent, Evidence, Plan, plan_start};
use crate::rules::{Facts, ResolvedConfig};
use crate::{Existing, SourceKind};

struct Case {
    evidence: Evidence,
    config: ResolvedConfig,
}

type Change = fn(&mut Case);

impl Case {
    /// A relay that marks rows has stopped, and nothing has happened since.
    fn healthy() -> Self {
        let definition = Definition {
            stream: "OUTBOX".into(),
            ..Definition::default()
        };
        let last_message = Some(LastMessage {
            sequence: 10,
            id: Digest::of("10"),
            server_run: None,
        });
        let entry = Entry {
            number: 7,
            token: 77,
            is_established: true,
            position: Some(Position::before(Lsn(500))),
            guard: vec!["10".into()],
            used_ids: UsedIds::up_to(10),
            last_message,
            ..Entry::default()
        };
        let mut checkpoint = Checkpoint::default();
        checkpoint.add_address("db");
        checkpoint.follow(&entry, 0);
        let evidence = Evidence {
            facts: Facts {
                address: "db".into(),
                definition: definition.clone(),
                slot: SlotState::At(Lsn(400)),
                has_mark_column: true,
                ..Facts::default()
            },
            recorded: Some(definition),
            saved: Some(entry),
            checkpoint: Found::Current(checkpoint),
            token_in_ledger: Some(77),
            stream: Some(StreamState {
                first_sequence: 1,
                last_sequence: 10,
                keeps_messages: true,
                ..StreamState::default()
            }),
            last_message,
            ..Evidence::default()
        };
        let config = ResolvedConfig {
            source: SourceKind::Wal,
            existing: None,
            after_publish: AfterPublish::Mark,
            retain: None,
            takes_messages: false,
        };
        Self { evidence, config }
    }

    fn entry(&mut self) -> &mut Entry {
        self.evidence.saved.as_mut().unwrap()
    }

    fn checkpoint(&mut self) -> &mut Checkpoint {
        match &mut self.evidence.checkpoint {
            Found::Current(checkpoint) => checkpoint,
            _ => panic!("no checkpoint"),
        }
    }

    fn lose_slot(&mut self) -> &mut Self {
        self.evidence.facts.slot = SlotState::Missing;
        self
    }

    fn purge(&mut self) {
        self.evidence.missing_from_guard = vec!["10".into()];
    }

    fn keep(&mut self) {
        self.config.after_publish = AfterPublish::Keep;
    }

    fn lose_writes(&mut self, kept_through: Option<u64>) -> &mut Self {
        self.evidence.loss = Some(Loss {
            kept_through,
            read_back_after: 0,
        });
        self
    }

    fn restart(&mut self) -> &mut Self {
        self.evidence.facts.server.started_at_micros = 1;
        self
    }

    /// The checkpoint names an entry that the ledger lacks.
    fn go_back(&mut self) -> &mut Self {
        (
            self.checkpoint().entry_number,
            self.checkpoint().entry_token,
        ) = (9, 99);
        self.evidence.token_in_ledger = None;
        self.restart()
    }

    fn never_ran(&mut self, unmarked: u64, marked: u64) -> &mut Self {
        self.evidence = Evidence {
            facts: self.lose_slot().evidence.facts.clone(),
            census: Census {
                rows: unmarked + marked,
                unmarked,
                marked,
            },
            ..Evidence::default()
        };
        self
    }
}

/// The block, or the plan's steps.
fn describe(outcome: Result<Plan>) -> String {
    let plan = match outcome {
        Err(Fault::Gap(gap)) => {
            return format!("gap: {:?}", gap.obstacle)
                .split(" {")
                .take(1)
                .collect();
        }
        Err(fault) => return format!("blocks: {}", fault.problem().reason),
        Ok(plan) => plan,
    };
    let (entry, incident) = (&plan.entry, plan.incident.as_ref());
    let reads = |marked| {
        entry
            .table_read
            .is_some_and(|read| read.with_marked_rows == marked)
    };
    let steps = [
        (plan.creates_stream, "new stream"),
        (entry.position.is_none() && !entry.polling, "new slot"),
        (entry.resend.is_some(), "resend"),
        (reads(false), "unmarked rows"),
        (reads(true), "all rows"),
        (incident.is_some_and(|one| !one.did_harm()), "incident"),
        (incident.is_some_and(|one| one.did_harm()), "open incident"),
    ];
    let taken = steps.into_iter().filter(|step| step.0).map(|step| step.1);
    Vec::from_iter(taken).join(", ")
}

fn check(consent: Consent, cases: &[(&str, Change, &str)]) {
    let mut wrong = Vec::new();
    for (name, change, expected) in cases {
        let mut case = Case::healthy();
        change(&mut case);
        let got = describe(plan_start(&case.evidence, &case.config, consent));
        wrong.extend((got != *expected).then(|| format!("{name}: {got:?}, not {expected:?}")));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
#[rustfmt::skip]
fn a_first_run() {
    check(Consent::None, &[
        ("an empty table", |c| _ = c.never_ran(0, 0), "new slot, unmarked rows"),
        ("waiting rows", |c| _ = c.never_ran(5, 0), "new slot, unmarked rows"),
        ("marked rows", |c| _ = c.never_ran(5, 5), "blocks: earlier_run"),
        ("rows and no marks", |c| c.never_ran(5, 0).evidence.facts.has_mark_column = false, "blocks: existing_rows"),
        ("--existing all", |c| c.never_ran(5, 5).config.existing = Some(Existing::All), "new slot, all rows"),
        ("--existing none", |c| c.never_ran(5, 5).config.existing = Some(Existing::None), "new slot"),
    ]);
}

#[test]
#[rustfmt::skip]
fn servers_that_may_not_belong_together() {
    check(Consent::None, &[
        ("nothing happened", |_| {}, ""),
        ("a restart", |c| _ = c.restart(), ""),
        ("another address", |c| c.evidence.facts.address = "other".into(), ""),
        ("another server there", |c| c.restart().evidence.facts.address = "other".into(), "blocks: copy"),
        ("the original runs", |c| c.restart().evidence.is_renewed_elsewhere = true, "blocks: copy"),
        ("the original ran", |c| c.restart().entry().seen_as_copy = true, "blocks: copy"),
        ("no ledger", |c| c.evidence.saved = None, "blocks: stranger"),
        ("another stream", |c| c.evidence.facts.definition.stream = "NEW".into(), "blocks: stranger"),
        ("another name", |c| c.evidence.facts.definition.name = "new".into(), "blocks: stranger"),
        ("no stream", |c| c.evidence.stream = None, "blocks: stream_missing"),
        ("no checkpoint", |c| c.evidence.checkpoint = Found::Nothing, "blocks: earlier_run"),
        ("no checkpoint, --existing", |c| (c.evidence.checkpoint, c.config.existing) = (Found::Nothing, Some(Existing::Unmarked)), "blocks: earlier_run"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_gap_in_the_source() {
    check(Consent::None, &[
        ("no slot", |c| _ = c.lose_slot(), "new slot, unmarked rows, incident"),
        ("an invalid slot", |c| c.evidence.facts.slot = SlotState::Invalidated, "new slot, unmarked rows, incident"),
        ("a slot ahead", |c| c.evidence.facts.slot = SlotState::At(Lsn(501)), "unmarked rows, incident"),
        ("a hole", |c| c.evidence.facts.observed.coverage = "new".into(), "new slot, unmarked rows, incident"),
        ("to polling", |c| c.config.source = SourceKind::Poll, "unmarked rows"),
        ("no marks", |c| c.lose_slot().keep(), "gap: NoMarks"),
        ("rows come marked", |c| c.lose_slot().entry().rows_arrive_marked = true, "gap: NoMarks"),
        ("a purge", |c| c.lose_slot().purge(), "gap: RowsDeleted"),
        ("rows vanish", |c| c.lose_slot().entry().rows_vanish = true, "gap: RowsDeleted"),
        ("logical messages", |c| c.lose_slot().config.takes_messages = true, "gap: RowsDeleted"),
        ("no event yet", |c| c.lose_slot().entry().guard.clear(), "gap: NoEventYet"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_server_that_went_back() {
    check(Consent::None, &[
        ("lost writes", |c| _ = c.lose_writes(Some(5)), "resend, incident"),
        ("lost writes, no marks", |c| c.lose_writes(Some(5)).keep(), "resend, incident"),
        ("their rows are gone", |c| c.lose_writes(Some(5)).evidence.unsent.without_row.push("9"), "gap: LostRows"),
        ("older than the ledger", |c| _ = c.lose_writes(None), "gap: PastTheLedger"),
        ("a restore", |c| _ = c.go_back(), "incident"),
        ("orphans", |c| c.go_back().evidence.unlisted.orphans.push("a"), "open incident"),
        ("orphans with integer ids", |c| c.go_back().evidence.unlisted.ids_can_repeat = true, "blocks: reused_ids"),
        ("ids only the checkpoint knows", |c| c.go_back().checkpoint().highest_id = 20, "blocks: reused_ids"),
        ("a recorded block", |c| c.entry().reused_ids = Some(ReusedIds::default()), "blocks: reused_ids"),
    ]);
}

#[test]
#[rustfmt::skip]
fn with_consent() {
    check(Consent::Republish, &[
        ("nothing happened", |_| {}, ""),
        ("no marks", |c| c.lose_slot().keep(), "new slot, all rows, incident"),
        ("a purge", |c| c.lose_slot().purge(), "new slot, unmarked rows, open incident"),
        ("older than the ledger", |c| _ = c.lose_writes(None), "all rows, incident"),
        ("no stream", |c| c.lose_writes(Some(1)).evidence.stream = None, "new stream, resend, incident"),
        ("the original runs", |c| c.restart().evidence.is_renewed_elsewhere = true, "blocks: copy"),
    ]);
    check(Consent::Skip, &[
        ("no marks", |c| c.lose_slot().keep(), "new slot, open incident"),
        ("a gap that needs no word", |c| _ = c.lose_slot(), "new slot, unmarked rows, incident"),
    ]);
}
