//! A failing handler holds back its own aggregate, and nothing else.

use std::cell::Cell;
use std::num::NonZeroU16;
use std::time::Duration;

use outbox_inbox::{
    DeadLetter, Event, Inbox, Options, Outcome, Turn, create_tables, dead_letters, discard, retry,
};
use outbox_tests::{eventually_some, holds_for};

use crate::bed::{ATTEMPTS, Bed, NAME, options, record};

const A_WHILE: Duration = Duration::from_millis(800);

async fn wait_dead_letters(bed: &Bed, count: usize) -> Vec<DeadLetter> {
    let database = bed.postgres.session().await;
    create_tables(&database).await.unwrap();
    eventually_some("dead letters", async || {
        let letters = dead_letters(&database, NAME).await.unwrap();
        (letters.len() >= count).then_some(letters)
    })
    .await
}

/// Writes first, so that a missing rollback would show.
async fn fail_on(id: &str, event: &Event, turn: Turn<'_>) -> Outcome {
    record(event, turn).await?;
    if event.id() == id {
        return Err("the card\0 was declined".into());
    }
    Ok(())
}

#[tokio::test]
async fn a_dead_letter_holds_its_aggregate_across_a_restart_until_it_is_retried() {
    let bed = Bed::start().await;
    bed.publish("a1 b1 a2 b2 a3 b3").await;
    let calls = Cell::new(0);
    let handler = async |event: &Event, turn: Turn<'_>| {
        calls.update(|calls| calls + 1);
        fail_on("a2", event, turn).await
    };
    let inbox = bed.inbox().await;
    bed.during(&inbox, handler, async {
        wait_dead_letters(&bed, 1).await;
        bed.consumed().await;
        let so_far = calls.get();
        holds_for(A_WHILE, "no call", async || calls.get() == so_far).await;
    })
    .await;
    let counts = inbox.counts();
    assert_eq!(
        (counts.failures, counts.parked, counts.dead_letters),
        (ATTEMPTS.into(), 2, 1)
    );

    bed.publish("a4 a2 a1 b4").await;
    bed.during(&bed.inbox().await, record, async {
        bed.consumed().await;
        assert_eq!(bed.seen().await, "a1 b1 b2 b3 b4");
        let letter = wait_dead_letters(&bed, 1).await.remove(0);
        assert_eq!((&*letter.event.id(), letter.waiting), ("a2", 2));
        assert!(letter.error.contains("was declined"), "{}", letter.error);
        assert!(
            retry(&bed.postgres.session().await, letter.id)
                .await
                .unwrap()
        );
        bed.wait_seen("a1 a2 a3 a4 b1 b2 b3 b4").await;
    })
    .await;
    assert_eq!(bed.rows("inbox_parked").await, 0);
}

#[tokio::test]
async fn a_discarded_event_frees_its_aggregate_and_stays_discarded() {
    let bed = Bed::start().await;
    bed.publish("a1 a2").await;
    let handler = async |event: &Event, turn: Turn<'_>| fail_on("a1", event, turn).await;
    bed.during(&bed.inbox().await, handler, async {
        let id = wait_dead_letters(&bed, 1).await[0].id;
        bed.consumed().await;
        let database = bed.postgres.session().await;
        let behind = bed.postgres.value("SELECT max(id) FROM inbox_parked").await;
        assert!(!discard(&database, behind).await.unwrap());
        assert!(discard(&database, id).await.unwrap());
        bed.publish("a1 a3").await;
        bed.wait_seen("a2 a3").await;
    })
    .await;
}

#[tokio::test]
async fn a_failed_event_waits_out_its_pause_while_other_aggregates_flow() {
    let bed = Bed::start().await;
    let patient = Options {
        first_pause: Duration::from_secs(60),
        ..options()
    };
    let inbox = Inbox::new(bed.consumer().await, patient).unwrap();
    let broken = Cell::new("a1");
    let handler = async |event: &Event, turn: Turn<'_>| fail_on(broken.get(), event, turn).await;
    bed.publish("a1").await;
    bed.during(&inbox, handler, async {
        bed.consumed().await;
        broken.set("");
        bed.publish("a2 b1").await;
        bed.wait_seen("b1").await;
        holds_for(A_WHILE, "a waits", async || bed.seen().await == "b1").await;
        bed.postgres
            .execute("UPDATE inbox_parked SET due_at = now()")
            .await;
        bed.wait_seen("a1 a2 b1").await;
    })
    .await;
    assert_eq!(inbox.counts().failures, 1);
}

#[tokio::test]
async fn each_kind_of_failure_is_blamed_on_its_own_event() {
    let bed = Bed::start().await;
    let late = "CREATE TABLE late (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)";
    bed.postgres.execute(late).await;
    bed.publish("a1 error b1 swallowed c1 deferred a2 panic hang e2 b2")
        .await;
    bed.publish_as(["", "", "a"], "from a stranger").await;
    bed.publish("a3").await;
    let handler = async |event: &Event, mut turn: Turn<'_>| {
        let transaction = turn.transaction().await;
        match &*event.id() {
            "error" => transaction.batch_execute("SELECT 1 / 0").await?,
            "swallowed" => drop(transaction.batch_execute("SELECT 1 / 0").await),
            "deferred" => {
                transaction
                    .batch_execute("INSERT INTO late VALUES (1), (1)")
                    .await?
            }
            "panic" => panic!("a bug in the handler"),
            "hang" => std::future::pending().await,
            _ => return record(event, turn).await,
        }
        Ok(())
    };
    let hasty = Options {
        max_attempts: NonZeroU16::MIN,
        handler_timeout: Duration::from_secs(1),
        ..options()
    };
    let inbox = Inbox::new(bed.consumer().await, hasty).unwrap();
    bed.during(&inbox, handler, bed.consumed()).await;

    assert_eq!(bed.seen().await, "a1 a2 a3 b1 b2 c1");
    let letters = wait_dead_letters(&bed, 6).await;
    let expected = [
        ("error", "division by zero"),
        ("swallowed", "transaction is aborted"),
        ("deferred", "late_n_key"),
        ("panic", "panicked"),
        ("hang", "longer than 1s"),
        ("from a stranger", "Outbox-Id"),
    ];
    assert_eq!(letters.len(), expected.len());
    for (letter, (payload, reason)) in letters.iter().zip(expected) {
        assert_eq!(letter.event.payload, payload);
        assert!(letter.error.contains(reason), "{}", letter.error);
    }
}

#[tokio::test]
async fn random_failures_and_copies_leave_every_aggregate_whole_and_in_order() {
    let bed = Bed::start().await;
    let mut rng = fastrand::Rng::with_seed(4);
    let mut ids = Vec::new();
    for n in 100..400 {
        ids.push(format!("{}{n}", rng.char('a'..='f')));
        bed.publish(&ids[ids.len() - 1]).await;
        if rng.u8(..5) == 0 {
            bed.publish(rng.choice(&ids).unwrap()).await;
        }
    }
    let rng = std::cell::RefCell::new(rng);
    let handler = async |event: &Event, turn: Turn<'_>| {
        let unlucky = rng.borrow_mut().u8(..10) == 0;
        let id = event.id();
        fail_on(if unlucky { &id } else { "" }, event, turn).await
    };
    let tireless = Options {
        max_attempts: NonZeroU16::MAX,
        group_size: 20.try_into().unwrap(),
        ..options()
    };
    let inbox = Inbox::new(bed.consumer().await, tireless).unwrap();
    ids.sort();
    bed.during(&inbox, handler, bed.wait_seen(&ids.join(" ")))
        .await;
    assert!(inbox.counts().failures > 0);
}

#[tokio::test]
async fn the_manuals_sql_ends_a_dead_letter_also_for_a_renamed_inbox() {
    let bed = Bed::start().await;
    bed.publish("a1 a2 b1 b2").await;
    let broken = async |_: &Event, _: Turn<'_>| Err("out of order".into());
    bed.during(&bed.inbox().await, broken, async {
        wait_dead_letters(&bed, 2).await;
    })
    .await;

    let manual = include_str!("../../../docs/inbox.md");
    for (action, event) in [("-- retry", "a1"), ("-- discard", "b1")] {
        let (sql, _) = manual
            .split_once(action)
            .unwrap()
            .1
            .split_once(';')
            .unwrap();
        let id = format!("id = (SELECT id FROM inbox_parked WHERE event_id = '{event}')");
        bed.postgres.execute(sql.replace("id = 7", &id)).await;
    }
    let renamed = Inbox::new(bed.consumer().await, Options::named("other")).unwrap();
    bed.during(&renamed, record, bed.wait_seen("a1 a2 b2"))
        .await;
    assert_eq!(bed.rows("inbox_parked").await, 0);
}

#[tokio::test]
async fn a_consumer_that_replaces_another_takes_over_what_was_parked() {
    let bed = Bed::start().await;
    let broken = Cell::new("a1");
    let handler = async |event: &Event, turn: Turn<'_>| fail_on(broken.get(), event, turn).await;
    bed.publish("a1 a2 a2").await;
    bed.during(&bed.inbox().await, &handler, async {
        wait_dead_letters(&bed, 1).await;
        bed.consumed().await;
    })
    .await;

    let successor = Inbox::new(bed.nats.durable("v2", |_| {}).await, options()).unwrap();
    bed.during(&successor, &handler, async {
        bed.nats.wait_consumed("v2").await;
        bed.publish("a3 b1").await;
        bed.nats.wait_consumed("v2").await;
        assert_eq!(bed.seen().await, "b1");
        let id = wait_dead_letters(&bed, 1).await[0].id;
        broken.set("");
        assert!(retry(&bed.postgres.session().await, id).await.unwrap());
        bed.wait_seen("a1 a2 a3 b1").await;
    })
    .await;
    assert_eq!(bed.rows("inbox_parked").await, 0);
}
