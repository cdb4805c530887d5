//! The servers of a benchmark, and the ways that a relay may have to reach them.

use std::time::Duration;

use async_nats::ConnectOptions;
use outbox_tests::{
    Authority, Files, Nats, Outbox, Postgres, Profile, Proxy, Publishing, RelayCommand, World,
};

/// Postgres with its default settings, and one NATS server.
pub async fn plain(outbox: Outbox) -> World {
    let (postgres, nats) = tokio::join!(Postgres::builder().durable().start(), Nats::start());
    join(postgres, nats, outbox).await
}

/// The same with a table like the one that `init` creates.
pub async fn marked() -> World {
    let world = plain(Outbox::marked()).await;
    let index = "CREATE INDEX ON outbox (seq) WHERE published_at IS NULL";
    world.postgres.execute(index).await;
    world
}

async fn join(postgres: Postgres, nats: Nats, outbox: Outbox) -> World {
    let world = World {
        postgres,
        nats,
        outbox,
    };
    world.create(&world.outbox).await;
    // The walsender would otherwise have to read past the auditor's rows.
    world
        .postgres
        .execute("ALTER TABLE audit.ledger SET UNLOGGED")
        .await;
    world
}

#[derive(Clone, Copy)]
pub enum Setup {
    Plain,
    Waves,
    ThreeReplicas,
    Tls,
    PostgresRoundTrip(Duration),
    NatsRoundTrip(Duration),
}

pub struct Servers {
    pub world: World,
    pub relay: RelayCommand,
    _other_nodes: Vec<Nats>,
    _proxy: Option<Proxy>,
    _files: Files,
}

impl Setup {
    pub async fn start(self, profile: Profile) -> Servers {
        let (mut postgres, mut nats) = (Postgres::builder().durable(), Nats::builder());
        let (files, authority) = (Files::new(), Authority::new("bench"));
        let root = files.write("root", &authority.pem());
        if let Self::Tls = self {
            let (certificate, key) = authority.issue("server", &["127.0.0.1"]);
            let paths = (files.write("crt", &certificate), files.write("key", &key));
            nats = nats
                .config(&format!(
                    "tls {{ cert_file: {:?}, key_file: {:?} }}",
                    paths.0, paths.1
                ))
                .client_options(ConnectOptions::new().add_root_certificates(root.clone()));
            postgres = postgres
                .setting("ssl", "on")
                .file("server.crt", certificate)
                .file("server.key", key);
        }
        let mut nodes = match self {
            Self::ThreeReplicas => nats.start_cluster(3).await,
            Self::Waves => vec![nats.publishing(Publishing::Waves).start().await],
            _ => vec![nats.start().await],
        };
        let world = join(postgres.start().await, nodes.remove(0), Outbox::debezium()).await;
        let (mut relay, mut proxy) = (world.relay().profile(profile), None);
        match self {
            Self::Tls => {
                relay = relay
                    .env("PGSSLMODE", "verify-full")
                    .env("PGSSLROOTCERT", &root)
                    .env("OUTBOX_NATS_CA_FILE", &root);
            }
            Self::PostgresRoundTrip(time) => {
                let slow = proxy.insert(Proxy::start(world.postgres.port()).await);
                slow.delay(time / 2);
                relay = relay.database_url(&slow.url(&world.postgres.url()));
            }
            Self::NatsRoundTrip(time) => {
                let slow = proxy.insert(Proxy::start(world.nats.port()).await);
                slow.delay(time / 2);
                relay = relay.nats_url(&slow.url(&world.nats.url()));
            }
            Self::Plain | Self::Waves | Self::ThreeReplicas => {}
        }
        Servers {
            world,
            relay,
            _other_nodes: nodes,
            _proxy: proxy,
            _files: files,
        }
    }
}
