use secrecy::ExposeSecret;

use super::tls::SslMode;
use super::*;

fn parse(url: &str, env: &[(&str, &str)]) -> Result<Postgres, SettingsError> {
    Postgres::parse_in(url, |name| {
        let variable = env.iter().find(|(known, _)| *known == name);
        variable.map(|(_, value)| (*value).to_owned())
    })
}

fn password(postgres: &Postgres) -> &str {
    let password = postgres.settings.password.as_ref();
    password.map_or("", |password| password.expose_secret())
}

#[test]
fn reads_what_psql_reads() {
    for (url, shown, secret) in [
        ("postgres://u:p@h/d", "u@h:5432/d", "p"),
        ("\u{feff} postgresql://u@h:1/\r\n", "u@h:1/u", ""),
        (
            "postgres://u%40x:a%2F%25+@h/d%20b",
            "u@x@h:5432/d b",
            "a/%+",
        ),
        ("postgres://u:a@b:c#d@h/d", "u@h:5432/d", "a@b:c#d"),
        ("postgres://u:a?b@h/d", "u@h:5432/d", "a?b"),
        ("postgres://u@[::1]:7,b/d", "u@[::1]:7,b:5432/d", ""),
        ("postgres://u@%2Frun%2Fpg/d", "u@[/run/pg]:5432/d", ""),
        ("postgres:///d?host=/s&user=u@x&port=2", "u@x@[/s]:2/d", ""),
        ("postgres://u:p@h?password=a@b", "u@h:5432/u", "a@b"),
        ("host=a,b port = 9\nuser=u", "u@a:9,b:9/u", ""),
        (
            r"host=::1 user=u password='a \'\\'",
            "u@[::1]:5432/u",
            r"a '\",
        ),
        ("hostaddr=127.0.0.1 user=u", "u@127.0.0.1:5432/u", ""),
        ("user=u", "u@[local socket]:5432/u", ""),
    ] {
        let postgres = parse(url, &[]).expect(url);
        assert_eq!(
            (&*postgres.to_string(), password(&postgres)),
            (shown, secret)
        );
    }
}

#[test]
fn variables_fill_in_what_the_url_leaves_out() {
    let env = [
        ("PGHOST", "env"),
        ("PGPORT", "7"),
        ("PGUSER", "eve"),
        ("PGPASSWORD", "pw"),
        ("PGDATABASE", "db"),
        ("PGSSLMODE", "require"),
    ];
    let postgres = parse("postgres://", &env).unwrap();
    assert_eq!(format!("{postgres:?}"), "Postgres(eve@env:7/db)");
    assert_eq!(password(&postgres), "pw");
    assert_eq!(postgres.settings.tls.mode, SslMode::Require);

    let postgres = parse("postgres://u@h/d?sslmode=disable", &env).unwrap();
    assert_eq!(postgres.to_string(), "u@h:7/d");
    assert_eq!(postgres.settings.tls.mode, SslMode::Disable);

    let error = parse("host=h", &[("PGSERVICE", "shop")]).unwrap_err();
    assert!(error.to_string().contains("PGSERVICE"), "{error}");
}

#[test]
fn refusals_name_the_fix_and_never_the_password() {
    for (url, says) in [
        (
            "jdbc:postgresql://h/d?password=SECRET",
            "remove the leading",
        ),
        ("postgresql+asyncpg://u:SECRET@h/d", "+driver"),
        ("mysql://u:SECRET@h/d", "postgres://"),
        ("u:SECRET@h/d", "postgres://"),
        ("SECRET", "postgres://"),
        ("\"postgres://u:SECRET@h/d\"", "quotes"),
        ("DATABASE_URL=postgres://u:SECRET@h/d", "DATABASE_URL"),
        ("dbname=postgres://u:SECRET@h/d", "dbname"),
        ("postgres://u:SECRET", "port"),
        ("postgres://u:12/SECRET@h/d", "%2F"),
        ("postgres://u:a@b/SECRET@h/d", "%2F"),
        ("postgres://u:1/a?SECRET=b@h/d", "%2F"),
        ("postgres://u:SECRET%zz@h/d", "%25"),
        ("postgres://u:SECRET%00@h/d", "NUL"),
        ("postgres://h/d?password=a&SECRET=b", "after the password"),
        ("postgres://u:SECRET@h?schema=public", "\"schema\""),
        ("postgres://u:SECRET@h?sslmode=on", "verify-full"),
        ("postgres://u:SECRET@[::1/d", "IPv6"),
        ("host=h password=a SECRET", "quotes"),
        ("host=h password='SECRET", "closing quote"),
        ("host=h;password=SECRET", "spaces"),
        ("host=h sslpassword=SECRET", "sslpassword"),
        ("host=h gssencmode=require", "gssencmode"),
        ("host=a,b port=1,2,3", "port"),
        ("sslrootcert=system sslmode=require", "verify-full"),
        ("sslnegotiation=direct", "sslmode=require"),
        ("require_auth=md5,!none", "require_auth"),
    ] {
        let error = parse(url, &[]).expect_err(url).to_string();
        assert!(
            error.contains(says) && !error.contains("SECRET"),
            "{url}: {error}"
        );
    }
}

#[test]
fn an_unescaped_password_is_never_shown() {
    let pieces = [
        "SECRET", "SECRET", "1", "@", "/", "?", ":", "&", "=", ",", "%", "[", "é", " ",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let password: String = (0..random.usize(1..8))
            .map(|_| pieces[random.usize(..pieces.len())])
            .collect();
        let url = format!("postgres://u:{password}@h/d");
        let shown = format!("{:?}", parse(&url, &[]));
        assert!(!shown.contains("SECRET"), "{url}: {shown}");
    }
}

#[test]
fn a_certificate_is_never_verified_against_an_address_from_dns() {
    let name = |mode: &str, host: &str| {
        let postgres = parse(&format!("user=u host={host} sslmode={mode}"), &[]).unwrap();
        let name = postgres
            .settings
            .tls
            .server_name(host, [127, 0, 0, 9].into());
        name.ok().map(|name| name.to_str().into_owned())
    };
    for (mode, host, expected) in [
        ("verify-full", "db_1.test", Some("db_1.test")),
        ("verify-full", "fe80::1%eth0", Some("fe80::1")),
        ("verify-full", "db-.test", None),
        ("verify-ca", "db-.test", Some("127.0.0.9")),
    ] {
        assert_eq!(name(mode, host).as_deref(), expected, "{mode} {host}");
    }
}
