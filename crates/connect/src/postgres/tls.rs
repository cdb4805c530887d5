//! libpq's `ssl*` options, and the handshake that follows from them.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use postgres_protocol::message::frontend;
use rustls::CertificateError::ExpiredRevocationListContext;
use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::sign::SingleCertAndKey;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore, SupportedProtocolVersion};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::certificate::{Trust, Verifier};
use super::options::{FileOption, Options, invalid};
use super::socket::Transport;
use super::wire;
use crate::error::{Failure, SettingsError};
use crate::files;
use crate::tls::{self, TlsSettingNames};

pub(super) const SETTING_NAMES: TlsSettingNames = TlsSettingNames {
    authority: "sslrootcert",
    certificate: "sslcert",
    key: "sslkey",
};

/// From the weakest to the strongest.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub(super) struct TlsSettings {
    pub mode: SslMode,
    /// Start the handshake without asking first, as Postgres 17 allows.
    direct: bool,
    send_server_name: bool,
    versions: Vec<&'static SupportedProtocolVersion>,
    system_roots: bool,
    roots: FileOption,
    revocations: FileOption,
    certificate: FileOption,
    key: FileOption,
}

impl TlsSettings {
    pub(super) fn new(options: &Options) -> Result<Self, SettingsError> {
        let system_roots = options.get("sslrootcert") == Some("system");
        let mode = mode(options, system_roots)?;
        let negotiations = [("postgres", false), ("direct", true)];
        let direct = options.choice("sslnegotiation", &negotiations)? == Some(true);
        if direct && mode < SslMode::Require {
            let why = "is direct, which needs sslmode=require or stronger";
            return Err(invalid("sslnegotiation", why));
        }
        let certificate_modes = [("disable", false), ("allow", true)];
        Ok(Self {
            mode,
            direct,
            send_server_name: options.number("sslsni")? != Some(0),
            versions: versions(options)?,
            system_roots,
            roots: options.file("sslrootcert", ".postgresql/root.crt"),
            revocations: options.file("sslcrl", ".postgresql/root.crl"),
            certificate: match options.choice("sslcertmode", &certificate_modes)? {
                Some(false) => FileOption::default(),
                _ => options.file("sslcert", ".postgresql/postgresql.crt"),
            },
            key: options.file("sslkey", ".postgresql/postgresql.key"),
        })
    }

    /// Starts TLS, unless the server has none and the mode can do without.
    pub(super) async fn negotiate(
        &self,
        mut tcp: TcpStream,
        host: &str,
    ) -> Result<Transport, Failure> {
        if !self.direct && !server_agrees(&mut tcp).await? {
            if self.mode < SslMode::Require {
                return Ok(Transport::Tcp(tcp));
            }
            return Err(Failure::rejected(
                "sslmode demands TLS and the server has none; set ssl = on in postgresql.conf, \
                 or lower sslmode",
            ));
        }
        let name = self.server_name(host, tcp.peer_addr()?.ip())?;
        let connector = TlsConnector::from(Arc::new(self.config()?));
        let stream = connector.connect(name, tcp).await;
        Ok(Transport::Tls(Box::new(stream.map_err(failed_handshake)?)))
    }

    /// The peer's address stands in only where no name is checked: it comes from DNS, and proves nothing.
    pub(super) fn server_name(
        &self,
        host: &str,
        peer: IpAddr,
    ) -> Result<ServerName<'static>, Failure> {
        let without_zone = host.split('%').next().unwrap_or_default();
        match ServerName::try_from(without_zone.to_owned()) {
            Ok(name) => Ok(name),
            Err(_) if self.mode < SslMode::VerifyFull => Ok(peer.into()),
            Err(_) => Err(Failure::rejected(
                "sslmode=verify-full needs a host that is a valid DNS name or an IP address; set \
                 host to the name in the server's certificate, and hostaddr to where it is",
            )),
        }
    }

    fn config(&self) -> Result<ClientConfig, Failure> {
        let provider = tls::provider();
        let verifier = Verifier {
            trust: self.trust(&provider)?,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&self.versions)
            .map_err(|error| Failure::Rejected(error.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match self.identity()? {
            Some(identity) => builder.with_client_cert_resolver(identity),
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = self.send_server_name;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(config)
    }

    /// As in libpq, the chain is checked in every mode once there is a root certificate.
    fn trust(&self, provider: &Arc<CryptoProvider>) -> Result<Option<Trust>, Failure> {
        let Some(roots) = self.root_certificates()? else {
            return Ok(None);
        };
        let revocations = self.revocations.path().map(|p| files::pem("sslcrl", p));
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let mut chain = WebPkiServerVerifier::builder_with_provider(store.into(), provider.clone())
            .with_crls(revocations.transpose()?.unwrap_or_default());
        // A weaker mode would answer the failure by going on in plain text.
        if self.mode >= SslMode::Require {
            chain = chain.enforce_revocation_expiration();
        }
        let chain = chain
            .build()
            .map_err(|e| Failure::Rejected(format!("{e}; check sslrootcert and sslcrl")))?;
        Ok(Some(Trust {
            roots,
            chain,
            check_name: self.mode == SslMode::VerifyFull,
        }))
    }

    fn root_certificates(&self) -> Result<Option<Vec<CertificateDer<'static>>>, Failure> {
        match self.roots.path() {
            _ if self.system_roots => Ok(Some(rustls_native_certs::load_native_certs().certs)),
            Some(path) => files::pem("sslrootcert", path).map(Some),
            None if self.mode < SslMode::VerifyCa => Ok(None),
            None => Err(Failure::rejected(
                "there is no root certificate to verify the server with; set sslrootcert to a \
                 file, or to system for this machine's authorities",
            )),
        }
    }

    fn identity(&self) -> Result<Option<Arc<SingleCertAndKey>>, Failure> {
        match (self.certificate.path(), self.key.path()) {
            (Some(certificate), Some(key)) => SETTING_NAMES.identity(certificate, key).map(Some),
            (Some(_), None) => Err(Failure::rejected(
                "the client certificate has no private key; set sslkey",
            )),
            (None, _) => Ok(None),
        }
    }
}

fn failed_handshake(error: io::Error) -> Failure {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(ExpiredRevocationListContext { .. })) => {
            Failure::rejected(
                "the revocation list in sslcrl has expired; get a current one from its authority",
            )
        }
        _ => error.into(),
    }
}

/// Reads exactly one byte, so that nothing sent in the clear can pass for part of the TLS stream.
async fn server_agrees(tcp: &mut TcpStream) -> Result<bool, Failure> {
    wire::send(tcp, |out| {
        frontend::ssl_request(out);
        Ok(())
    })
    .await?;
    match tcp.read_u8().await? {
        b'S' => Ok(true),
        b'N' => Ok(false),
        other => Err(wire::unexpected(other)),
    }
}

fn mode(options: &Options, system_roots: bool) -> Result<SslMode, SettingsError> {
    let modes = [
        ("disable", SslMode::Disable),
        ("allow", SslMode::Allow),
        ("prefer", SslMode::Prefer),
        ("require", SslMode::Require),
        ("verify-ca", SslMode::VerifyCa),
        ("verify-full", SslMode::VerifyFull),
    ];
    match (options.choice("sslmode", &modes)?, system_roots) {
        (mode, false) => Ok(mode.unwrap_or(SslMode::Prefer)),
        (None | Some(SslMode::VerifyFull), true) => Ok(SslMode::VerifyFull),
        // Anyone can get a certificate from a public authority, so only the name proves anything.
        (Some(_), true) => Err(invalid(
            "sslmode",
            "must be verify-full with sslrootcert=system",
        )),
    }
}

fn versions(options: &Options) -> Result<Vec<&'static SupportedProtocolVersion>, SettingsError> {
    let minors = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let min = options.choice("ssl_min_protocol_version", &minors)?;
    let max = options.choice("ssl_max_protocol_version", &minors[2..])?;
    let wanted = min.unwrap_or(2)..=max.unwrap_or(3);
    if wanted.is_empty() {
        return Err(invalid("ssl_min_protocol_version", "is above the maximum"));
    }
    let versions = [(3, &TLS13), (2, &TLS12)].into_iter();
    Ok(versions
        .filter_map(|(minor, version)| wanted.contains(&minor).then_some(version))
        .collect())
}
