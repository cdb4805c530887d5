//! A three-node NATS cluster loses its leader, and then its quorum.

use outbox_tests::{Nats, Workload, World, eventually, eventually_some};

use crate::scene::{BATCH, Mode};

/// The node that leads the stream, as the node `asked` sees it.
async fn leader(asked: &Nats) -> usize {
    let mut jetstream = asked.jetstream().await;
    jetstream.set_timeout(std::time::Duration::from_secs(1));
    eventually_some("a stream leader", async || {
        let stream = jetstream.get_stream("OUTBOX").await.ok()?;
        let name = stream.cached_info().cluster.clone()?.leader?;
        name.strip_prefix('n')?.parse().ok()
    })
    .await
}

/// Only marks are asked, since a cluster in an election answers nothing.
async fn assert_flowing(world: &World) {
    let marked = "SELECT count(published_at) FROM outbox";
    let goal = (world.postgres.committed().await + BATCH) as i64;
    eventually("events to flow", async || {
        world.postgres.value::<i64>(marked).await >= goal
    })
    .await;
}

#[tokio::test]
async fn loses_its_leader_and_then_its_quorum() {
    let mut world = Mode::Marked.world().start().await;
    let mut nodes = Nats::builder().start_cluster(3).await;
    let urls: Vec<_> = nodes.iter().map(Nats::url).collect();
    let relay = world.relay().nats_url(&urls.join(",")).ready().await;
    let writers = world.write(Workload {
        writers: 1,
        ..Workload::default()
    });
    assert_flowing(&world).await;

    let first = leader(&nodes[0]).await;
    nodes[first].kill();
    assert_flowing(&world).await;

    let second = (first + 1) % 3;
    // Killed, nats-server 2.9 can forget a new stream. Two nodes that do so delete it.
    nodes[second].stop().await;
    relay.wait_unready("waiting").await;
    nodes[second].start_again().await;
    nodes[first].start_again().await;
    assert_flowing(&world).await;

    writers.stop().await;
    world.postgres.wait_confirmed().await;
    world.nats = nodes.remove(leader(&nodes[0]).await);
    world.nats.wait_cluster_leader().await;
    world.assert_delivered(3 * BATCH).await;
    assert!(!relay.logs().contains("blocked"));
}
