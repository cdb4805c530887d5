//! The ways to connect, from the settings of the real binary to a delivered event.

use async_nats::ConnectOptions;
use outbox_tests::{Authority, Files, Nats, PASSWORD, Port, World, eventually, named};
use rcgen::{
    BasicConstraints, CertificateRevocationListParams, CertifiedIssuer, IsCa, KeyIdMethod, KeyPair,
    date_time_ymd,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::Diagnosis;
use crate::least_privileges::with_relay_user;

#[tokio::test]
async fn mutual_tls_to_both_servers_set_by_variables_and_a_windows_file() {
    let (authority, files) = (Authority::new("ours"), Files::new());
    let root = files.write("root", &authority.pem());
    let issue = |name: &str| {
        let (certificate, key) = authority.issue(name, &["127.0.0.1"]);
        (
            files.write(&format!("{name}.crt"), &certificate),
            files.write(&format!("{name}.key"), &key),
        )
    };
    let (server, client) = (issue("server"), issue("postgres"));
    let tls = format!(
        "tls {{ cert_file: {:?}, key_file: {:?}, ca_file: {root:?}, verify: true, handshake_first: true, timeout: 30 }}",
        server.0, server.1
    );
    let harness = ConnectOptions::new()
        .add_root_certificates(root.clone())
        .add_client_certificate(client.0.clone(), client.1.clone())
        .tls_first();
    let world = World::builder()
        .nats(|nats| nats.config(&tls).client_options(harness))
        .postgres(|postgres| {
            let postgres = postgres
                .setting("ssl", "on")
                .setting("ssl_ca_file", "root.crt");
            postgres
                .file("root.crt", authority.pem())
                .file("server.crt", std::fs::read(&server.0).unwrap())
                .file("server.key", std::fs::read(&server.1).unwrap())
                .hba("hostssl all all 127.0.0.1/32 cert")
                .hba("hostnossl all all 127.0.0.1/32 reject")
        })
        .start()
        .await;
    let settings = format!(
        "\u{feff}nats_tls_first = true\r\nnats_ca_file = {root:?}\r\nnats_cert_file = {:?}\r\nnats_key_file = {:?}\r\n",
        client.0, client.1
    );
    let command = world
        .relay()
        .database_url("dbname=postgres")
        .env("PGHOST", "127.0.0.1")
        .env("PGPORT", world.postgres.port().number().to_string())
        .env("PGUSER", "postgres")
        .env("PGSSLMODE", "verify-full")
        .env("PGSSLROOTCERT", &root)
        .env("PGSSLCERT", &client.0)
        .env("PGSSLKEY", &client.1)
        .env("OUTBOX_CONFIG", files.write("relay.toml", &settings));
    let _relay = command.ready().await;
    world.insert(20, 3).await;
    world.assert_delivered(20).await;
    Diagnosis::of(&command.clone().args(["--nats-tls-first"]))
        .await
        .faults(&[]);

    let stranger = files.write("stranger", &Authority::new("theirs").pem());
    let distrusting = command
        .env("PGSSLROOTCERT", &stranger)
        .env("OUTBOX_NATS_CA_FILE", &stranger);
    Diagnosis::of(&distrusting)
        .await
        .faults(&["connection_rejected"; 2]);
}

#[tokio::test]
async fn an_expired_revocation_list_fails_the_handshake() {
    let mut authority = named("ours", &[]);
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = named("server", &[]).signed_by(&key, &authority).unwrap();
    let world = World::builder().postgres(|postgres| {
        postgres
            .setting("ssl", "on")
            .file("server.crt", certificate.pem())
            .file("server.key", key.serialize_pem())
            .hba("hostnossl all all 127.0.0.1/32 reject")
    });
    let (world, files) = (world.start().await, Files::new());
    let root = files.write("root", &authority.pem());
    let diagnose = async |mode: &str, last_year: i32| {
        let list = CertificateRevocationListParams {
            this_update: date_time_ymd(2000, 1, 1),
            next_update: date_time_ymd(last_year, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: Vec::new(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        let list = list.signed_by(&authority).unwrap().pem().unwrap();
        let relay = world
            .relay()
            .env("PGSSLMODE", mode)
            .env("PGSSLROOTCERT", &root);
        Diagnosis::of(&relay.env("PGSSLCRL", files.write("list", &list))).await
    };
    diagnose("verify-ca", 2999).await.faults(&[]);
    let found = diagnose("verify-ca", 2001).await;
    let found = found.faults(&["connection_rejected"]);
    assert!(found.0.to_string().contains("sslcrl has expired"));
    // The server takes no plain text, so this shows that the link stays encrypted.
    diagnose("prefer", 2001).await.faults(&[]);
}

#[tokio::test]
async fn secrets_in_files_are_rotated_without_a_restart() {
    let files = Files::new();
    let users = |password: &str| {
        format!(
            "authorization {{ users: [{{ user: admin, password: pw }}, {{ user: relay, password: {password} }}] }}"
        )
    };
    let admin = ConnectOptions::with_user_and_password("admin".into(), "pw".into());
    let builder = World::builder().nats(|nats| nats.config(&users("first")).client_options(admin));
    let mut world = builder.start().await;
    let url = format!("postgres://postgres@{}/postgres\r\n", world.postgres.port());
    let command = world
        .relay()
        .env_remove("OUTBOX_DATABASE_URL")
        .env("OUTBOX_DATABASE_URL_FILE", files.write("url", &url))
        .env(
            "OUTBOX_DATABASE_PASSWORD_FILE",
            files.write("postgres", &format!("{PASSWORD}\n")),
        )
        .env("OUTBOX_NATS_USER", "relay")
        .env(
            "OUTBOX_NATS_PASSWORD_FILE",
            files.write("nats", "first\r\n"),
        );
    let relay = command.ready().await;
    world.insert(5, 2).await;
    world.assert_delivered(5).await;

    world
        .postgres
        .execute("ALTER USER postgres PASSWORD 'second'")
        .await;
    world.nats.reload(&users("second")).await;
    relay.wait_unready("authorization violation").await;
    files.write("nats", "second");
    relay.wait_unready("password authentication failed").await;
    files.write("postgres", "second");
    world.insert(5, 2).await;
    world.assert_delivered(10).await;
}

#[tokio::test]
async fn a_domain_across_a_leaf_node_holds_the_stream_and_the_checkpoint() {
    let (store, door) = (tempfile::tempdir().unwrap(), Port::reserve());
    let hub = format!(
        "jetstream {{ store_dir: {:?}, domain: hub }}\nleafnodes {{ listen: \"{door}\" }}",
        store.path()
    );
    let builder = World::builder().nats(|nats| nats.without_jetstream().config(&hub));
    let world = builder.start().await;
    // The leaf has a JetStream of its own, which must stay empty.
    let remote = format!("leafnodes {{ remotes: [{{ url: \"nats-leaf://{door}\" }}] }}");
    let leaf = with_relay_user(Nats::builder().config(&remote), |permissions| {
        permissions
            .replace("$JS.API", "$JS.hub.API")
            .replace("$KV", "$JS.hub.API.$KV")
    });
    let leaf = leaf.start().await;
    let through_leaf = async_nats::jetstream::with_domain(leaf.client().await, "hub");
    eventually("the link", async || {
        through_leaf.query_account().await.is_ok()
    })
    .await;

    let command = world
        .relay()
        .nats_url(&format!("nats://relay:pw@{}", leaf.port()));
    let command = command.args([
        "--nats-domain",
        "hub",
        "--nats-inbox-prefix",
        "_INBOX_relay",
    ]);
    for total in [200, 400] {
        let relay = command.ready().await;
        world.insert(200, 7).await;
        world.assert_delivered(total).await;
        relay.kill();
    }
    Diagnosis::of(&command).await.faults(&[]);
    assert_eq!(world.nats.stream("KV_outbox_relay").await.count().await, 1);
    assert_eq!(
        leaf.jetstream()
            .await
            .query_account()
            .await
            .unwrap()
            .streams,
        0
    );
}

fn frame(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag], &(body.len() as u32 + 4).to_be_bytes()[..], body].concat()
}

#[tokio::test]
async fn a_poller_behind_a_pooler_is_told_so() {
    let nats = Nats::start().await;
    // PgBouncer refuses our start-up parameters, or with ignore_startup_parameters drops them.
    let refusing = frame(
        b'E',
        b"SFATAL\0C08P01\0Munsupported startup parameter: bytea_output\0\0",
    );
    let (ready, row_security) = (frame(b'Z', b"I"), frame(b'D', b"\0\x01\0\0\0\x02on"));
    let dropping = [frame(b'R', &[0; 4]), ready.clone(), row_security, ready].concat();
    for answers in [refusing, dropping] {
        let pooler = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!(
            "postgres://relay@{}/shop?sslmode=disable",
            pooler.local_addr().unwrap()
        );
        tokio::spawn(async move {
            while let Ok((mut socket, _)) = pooler.accept().await {
                socket.write_all(&answers).await.ok();
                socket.read_to_end(&mut Vec::new()).await.ok();
            }
        });
        let poller = outbox_tests::RelayCommand::new(&url, &nats.url()).args(["--source", "poll"]);
        let reason = poller.start().wait_unready("connection pooler").await;
        assert!(reason.contains("at Postgres itself"), "{reason}");
    }
}
