//! What the old relay set aside, the new one shows and releases.

use outbox_tests::{Outbox, RelayCommand, eventually, from_both_sources};
use serde_json::{Value, json};

use crate::Upgrade;

from_both_sources!(letters_open_whole_and_can_be_retried);

const COLUMNS: &str = "id bigserial PRIMARY KEY, aggregate_type text, aggregate_id text,
                       event_type text, payload jsonb, published_at timestamptz";
/// A row with no aggregate type cannot be routed.
const POISON: &str =
    "INSERT INTO outbox (aggregate_id, event_type, payload) VALUES ('a', 'bad', '\"poison\"');";

async fn ask(relay: &RelayCommand, words: &[&str]) -> Value {
    let words = [&["dead-letters"], words, &["--json"]].concat();
    relay.output(&words).await.assert_code(0).json()
}

async fn show_letters(relay: &RelayCommand) -> Vec<Value> {
    let mut letters = Vec::new();
    for id in ["2", "3", "4"] {
        letters.push(ask(relay, &["show", id]).await);
    }
    letters
}

async fn letters_open_whole_and_can_be_retried(source: [&str; 2]) {
    let upgrade = Upgrade::of(Outbox::with_columns(COLUMNS), source).await;
    let world = &upgrade.world;
    let events = |key, count| world.outbox.insert_series(count, key, "to_jsonb(n)");
    let old = upgrade.old.ready().await;
    // Event 1 is published, 2 is dead, and 3 and 4 are parked. 5 belongs to another aggregate.
    let sql = [
        events("'a'", 1),
        POISON.into(),
        events("'a'", 2),
        events("'b'", 1),
    ];
    world.postgres.execute(sql.concat()).await;
    world.stream().await.wait_count(2).await;
    eventually("two parked events", async || {
        ask(&upgrade.old, &["list"]).await["counts"]["parked"] == 2
    })
    .await;
    world.kill_and_forget(old).await;
    let before = show_letters(&upgrade.old).await;
    assert_eq!(before[0]["row"]["payload"], "\"poison\"");
    // From here on, the letters are the only copies of the parked events.
    let delete = "DELETE FROM outbox WHERE id IN (3, 4)";
    world.postgres.execute(delete).await;

    let _new = upgrade.new.ready().await;
    assert_eq!(show_letters(&upgrade.new).await, before);
    // 6 must queue behind the old relay's letters, while 7 flows.
    let sql = events("'a'", 1) + &events("'b'", 1);
    world.postgres.execute(sql).await;
    world.wait_rows("outbox_relay_dead_letters", 4).await;
    world.stream().await.wait_count(3).await;

    let correct = "UPDATE outbox SET aggregate_type = 'order' WHERE id = 2";
    world.postgres.execute(correct).await;
    let retry = ["dead-letters", "retry", "2", "--wait", "50s"];
    upgrade.new.output(&retry).await.assert_code(0);
    let messages = world.messages(7).await;
    let ids = Vec::from_iter(messages.iter().flat_map(|one| one.header("Outbox-Id")));
    assert_eq!(ids, ["1", "5", "7", "2", "3", "4", "6"]);
    let bodies = Vec::from_iter(messages[3..6].iter().map(|one| one.json()));
    assert_eq!(bodies, [json!("poison"), json!(1), json!(2)]);
    world.wait_rows("outbox_relay_dead_letters", 0).await;
    upgrade.assert_whole().await;
}
