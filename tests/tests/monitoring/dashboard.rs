//! The dashboard in a browser. One browser takes it through every state, as starting one is slow.

use outbox_tests::{Outbox, PASSWORD, Relay, Workload, World, eventually};
use serde_json::json;

use crate::browser::{Browser, DESKTOP};
use crate::http::request;
use crate::{add_consumer, insert_poison, status_when, world_with};

const TAB: char = '\u{e004}';
const LEFT: char = '\u{e012}';
const MARKUP: &str = "<img src=x onerror=alert(1)>";

#[tokio::test]
async fn follows_a_relay_through_every_state() {
    let (mut world, browser) = tokio::join!(world_with(Outbox::marked()), Browser::start());
    let relay = world.relay().ready().await;
    add_consumer(&world, "billing").await;
    let writers = world.write(Workload::default());
    browser.open(&relay).await;

    healthy(&browser, &relay).await;
    lagging(&browser, &mut world).await;
    writers.stop().await;
    with_a_dead_letter(&browser, &world).await;
    blocked(&browser, &world).await;
    assert_eq!(browser.complaints().await, json!([]));
    stale(&browser, &relay).await;
}

async fn healthy(browser: &Browser, relay: &Relay) {
    browser.wait_text("h1", "Events are flowing").await;
    browser.wait_text("#latency", "median").await;
    browser.wait_text("#stream", "billing").await;
    browser.wait_text("#retained", "of 64 MiB").await;
    let lines = "document.querySelectorAll('.chart:has(path.line)').length";
    eventually("five lines", async || browser.eval(lines).await == 5).await;

    let origins =
        "[...new Set(performance.getEntriesByType('resource').map(r => new URL(r.name).host))]";
    assert_eq!(
        browser.eval(origins).await,
        json!([relay.port().to_string()])
    );
    let background = "getComputedStyle(document.body).backgroundColor";
    let light = browser.eval(background).await;
    browser.emulate(DESKTOP, "dark").await;
    assert_ne!(browser.eval(background).await, light);
    browser.look_over("healthy").await;

    browser.press(TAB).await;
    browser.press(LEFT).await;
    browser.wait_text("#lag .note", "at ").await;
    browser.eval("document.activeElement.blur()").await;
}

async fn lagging(browser: &Browser, world: &mut World) {
    let postgres = &world.postgres;
    postgres
        .execute("SELECT pg_create_physical_replication_slot('old_replica', true)")
        .await;
    let report = postgres.session().await;
    let open = "SET application_name = nightly_report; BEGIN; SELECT pg_current_xact_id()";
    report.batch_execute(open).await.unwrap();
    world.nats.stop().await;
    browser.wait_text("h1", "NATS is not available").await;
    browser.wait_text("#stream", "Unknown").await;
    browser.wait_text("#holders", "old_replica").await;
    browser.wait_text("#holders", "nightly_report").await;
    browser.wait_text("#retained", "left at this rate").await;
    browser.wait_text("#age .value", " s").await;
    browser.wait_text("#parts dd", "iB").await;
    browser.look_over("lagging").await;
    drop(report);
    world.nats.start_again().await;
    browser.wait_text("h1", "Events are flowing").await;
    browser.look_over("recovered").await;
}

async fn with_a_dead_letter(browser: &Browser, world: &World) {
    insert_poison(world, MARKUP).await;
    world.insert_one(MARKUP, "{}").await;
    browser
        .wait_text("h1", "One event cannot be published")
        .await;
    browser.wait_text("#parked", MARKUP).await;
    assert_eq!(
        browser
            .eval("document.querySelectorAll('main img').length")
            .await,
        0
    );
    let page = browser
        .wait_text("body", "outbox-relay dead-letters list")
        .await;
    assert!(
        !page.contains("secret") && !page.contains(PASSWORD),
        "{page}"
    );
    browser.look_over("parked").await;
}

async fn blocked(browser: &Browser, world: &World) {
    world
        .postgres
        .execute("ALTER TABLE outbox RENAME TO elsewhere")
        .await;
    world.nats.stream("OUTBOX").await.delete().await;
    browser.wait_text("h1", "blocked").await;
    browser.wait_text("#problem", "missing_table").await;
    browser
        .wait_text("#problem code", "outbox-relay init")
        .await;
    browser.wait_text("#age .value", "unknown").await;
    browser.wait_text("#lag .value", "B").await;
    browser.look_over("blocked").await;
}

async fn stale(browser: &Browser, relay: &Relay) {
    relay.freeze();
    browser.wait_text("h1", "The relay does not answer").await;
    let opacity = "getComputedStyle(document.getElementById('figures')).opacity";
    assert_ne!(browser.eval(opacity).await, "1");
    browser.look_over("stale").await;
    relay.thaw();
    browser.wait_text("#freshness", "Live").await;
}

#[tokio::test]
async fn is_read_only_and_has_a_strict_policy() {
    let world = World::start().await;
    let relay = world.relay().ready().await;
    let page = request(relay.port(), "GET", "/", String::new())
        .await
        .unwrap();
    let policy = page.headers()["content-security-policy"].to_str().unwrap();
    assert!(policy.starts_with("default-src 'none';") && !policy.contains("unsafe"));
    for path in ["/", "/api/status", "/metrics"] {
        let answer = request(relay.port(), "POST", path, String::new())
            .await
            .unwrap();
        assert_eq!(answer.status(), 405);
    }
    let status = status_when(&relay, "a sample", |status| status["name"].is_string()).await;
    assert!(!status.to_string().contains(PASSWORD));
}
