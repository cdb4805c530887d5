//! The recipe in docs/scaling.md.

use outbox_tests::{Audit, Nats, Outbox, Postgres, RelayCommand, Workload, eventually};

const RECIPE: &str = include_str!("../../../docs/scaling.md");

#[tokio::test]
async fn a_relay_for_each_hash_partition_keeps_every_aggregates_order() {
    let (postgres, nodes) = tokio::join!(Postgres::start(), Nats::builder().start_cluster(3));
    let schema = RECIPE.split("```sql").nth(1).unwrap().split("```").next();
    postgres.execute(schema.unwrap()).await;
    let mut shards = Vec::new();
    for (shard, line) in RECIPE
        .lines()
        .filter(|line| line.starts_with("outbox-relay run"))
        .enumerate()
    {
        postgres.track(&format!("outbox_{shard}")).await;
        let flags: Vec<_> = line
            .split(' ')
            .skip(2)
            // The harness gives each relay a free port.
            .take_while(|word| *word != "--listen")
            .map(|word| word.trim_matches('\''))
            .collect();
        let command = RelayCommand::new(&postgres.url(), &nodes[shard].url()).args(flags);
        let stream = nodes[shard].stream(&format!("OUTBOX_{shard}")).await;
        shards.push((command.ready().await, command, stream));
    }
    assert_eq!(shards.len(), 2);

    let writers = Workload::default().start(&postgres, &Outbox::marked());
    for (relay, command, stream) in &mut shards {
        stream.wait_count(stream.count().await + 20).await;
        relay.kill();
        *relay = command.ready().await;
    }
    writers.stop().await;
    let committed = postgres.committed().await;
    let stored = async || shards[0].2.count().await + shards[1].2.count().await;
    eventually("every event", async || stored().await >= committed).await;
    let mut auditor = postgres.auditor().await;
    for (.., stream) in &shards {
        assert_eq!(stream.info().await.config.num_replicas, 3);
        stream
            .for_each_header(|message| auditor.stored(&message))
            .await;
    }
    assert_eq!(auditor.counts(), Audit::CLEAN);
}
