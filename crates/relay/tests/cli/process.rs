//! The real binary, with no server behind it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

/// A relay whose servers are one socket that never answers.
fn relay(silent: &TcpListener, arguments: &[&str]) -> Command {
    let address = silent.local_addr().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_outbox-relay"));
    command
        .env_clear()
        .env(
            "DATABASE_URL",
            format!("postgres://relay:hunter2@{address}/shop"),
        )
        .env("NATS_URL", format!("nats://relay:hunter2@{address}"))
        .args(arguments);
    command
}

fn socket() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

/// The exit code, standard output and standard error.
fn finish(command: &mut Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(
        !out.contains("hunter2") && !err.contains("hunter2"),
        "{out}{err}"
    );
    (output.status.code().unwrap(), out, err)
}

fn get(address: &str, path: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn help_names_the_variables_and_not_their_values() {
    let (code, out, _) = finish(&mut relay(&socket(), &["run", "--help"]));
    assert_eq!(code, 0);
    assert!(out.contains("OUTBOX_DATABASE_URL"), "{out}");
}

#[test]
fn wrong_settings_exit_with_2() {
    let silent = socket();
    for (variable, value, expected) in [
        ("DATABASE_URL", "", "--database-url"),
        (
            "DATABASE_URL",
            "mysql://relay:hunter2@localhost/shop",
            "postgres",
        ),
        (
            "OUTBOX_DATABASE_URL_FILE",
            "postgres://relay:hunter2@localhost",
            "--database-url-file",
        ),
        ("OUTBOX_TABEL", "events", "OUTBOX_TABLE"),
    ] {
        let (code, _, err) = finish(relay(&silent, &["init"]).env(variable, value));
        assert!(code == 2 && err.contains(expected), "{code}: {err}");
    }
}

#[test]
fn init_prints_sql_without_a_database_url() {
    let mut command = relay(&socket(), &["init", "--print", "--table", "shop_events"]);
    let (code, out, err) = finish(command.env_remove("DATABASE_URL"));
    assert_eq!((code, &*err), (0, ""));
    assert!(
        out.to_uppercase().contains("CREATE TABLE") && out.contains("shop_events"),
        "{out}"
    );
}

#[test]
fn a_port_in_use_is_one_message() {
    let taken = socket();
    let address = taken.local_addr().unwrap().to_string();
    let (code, _, err) = finish(&mut relay(&taken, &["run", "--listen", &address]));
    assert_eq!((code, err.lines().count()), (1, 1), "{err}");
    assert!(err.contains(&address) && err.contains("--listen"), "{err}");
}

#[test]
fn a_relay_without_its_servers_is_alive_not_ready_and_stops_cleanly() {
    for signal in ["TERM", "INT"] {
        let silent = socket();
        let arguments = [
            "run",
            "--listen=127.0.0.1:0",
            "--log-format=json",
            "--log-level=trace",
        ];
        let child = relay(&silent, &arguments).stderr(Stdio::piped()).spawn();
        let mut relay = Running(child.unwrap());
        let mut messages = BufReader::new(relay.0.stderr.take().unwrap())
            .lines()
            .map(|line| {
                let line = line.unwrap();
                assert!(!line.contains("hunter2"), "{line}");
                let entry: serde_json::Value = serde_json::from_str(&line).unwrap();
                entry["message"].as_str().unwrap().to_string()
            });
        let address = messages
            .find_map(|message| Some(message.strip_prefix("listening on http://")?.to_string()))
            .unwrap();

        assert!(get(&address, "/livez").starts_with("HTTP/1.0 200"));
        assert!(get(&address, "/readyz").starts_with("HTTP/1.0 503"));

        let kill = format!("kill -{signal} {}", relay.0.id());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
        let rest: Vec<_> = messages.collect();
        assert!(
            rest.contains(&format!("stopping on SIG{signal}")),
            "{rest:?}"
        );
        assert_eq!(relay.0.wait().unwrap().code(), Some(0));
    }
}

#[test]
fn a_reader_that_has_left_changes_no_exit_code() {
    for format in ["--log-format=text", "--log-format=json"] {
        let (reader, pipe) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = relay(&socket(), &["doctor", format]);
        command.stdout(pipe.try_clone().unwrap()).stderr(pipe);
        assert_eq!(command.status().unwrap().code(), Some(1), "{format}");
    }
}
