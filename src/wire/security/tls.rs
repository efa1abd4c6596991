//! The configurations of rustls: for clients' listeners, between nodes, and in the commands.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustls::client::Resumption;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::ServerName;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ClientConnection, ServerConfig};

use super::Renewed;
use super::certificates::{ISSUE_VERSION_3, Source, is_version_1, provider};
use super::revocation::{Revocations, Serial};
use super::trust::Trust;
use crate::settings::{ClientAuth, Input, Settings, TlsInputs};

/// For the listeners of clients.
pub struct ListenerTls {
    /// For listeners without SASL, where a client's certificate may identify it.
    pub identifying: Arc<ServerConfig>,
    /// For listeners with SASL, which ask for no certificate.
    pub encrypting: Arc<ServerConfig>,
    /// `None` if clients are not asked for certificates.
    trust: Option<Arc<Trust>>,
}

/// Each end shows a certificate from the cluster's authority.
pub struct PeerTls {
    pub accepting: Arc<ServerConfig>,
    pub dialing: Arc<ClientConfig>,
}

impl ListenerTls {
    /// `None` if no listener has TLS.
    pub fn watch(settings: &Settings) -> Result<Option<Renewed<ListenerTls>>> {
        let Some(inputs) = settings.listener_tls() else { return Ok(None) };
        let is_required = settings.security.client_auth == ClientAuth::Required;
        let renewed = Renewed::watch(paths(&inputs), move || {
            let (key, trust) = (own_key(&inputs)?, trust(&inputs)?);
            let verifier = trust.clone().map(|trust| trust.in_clients(is_required)).transpose()?;
            let anyone = WebPkiClientVerifier::no_client_auth;
            Ok(ListenerTls {
                identifying: server(&key, verifier.unwrap_or_else(anyone))?,
                encrypting: server(&key, anyone())?,
                trust,
            })
        });
        renewed.map(Some)
    }

    pub fn has_revoked(&self, serial: Serial) -> bool {
        self.trust.as_ref().is_some_and(|trust| trust.revocations.has(serial))
    }
}

impl PeerTls {
    /// `None` if nodes do not use TLS with each other.
    pub fn watch(settings: &Settings) -> Result<Option<Renewed<PeerTls>>> {
        let Some(inputs) = settings.peer_tls() else { return Ok(None) };
        let (clients, checks_names) =
            (settings.clients_authority(), settings.security.checks_peer_names);
        let place = settings.origins.place(&["corelog.cluster.tls.ca"]);
        let renewed = Renewed::watch(paths(&inputs), move || {
            let (key, trust) =
                (own_key(&inputs)?, trust(&inputs)?.expect("nodes have an authority"));
            ensure!(
                !is_version_1(&key.cert[0]),
                "{}: other nodes do not accept a certificate of version 1; {ISSUE_VERSION_3}",
                inputs.certificate.place
            );
            if let Some(clients) = &clients {
                let theirs = Source::with(clients, |it| it.roots())?.roots;
                ensure!(
                    trust.roots.roots.iter().all(|root| !theirs.contains(root)),
                    "{place}: this authority also signs clients' certificates, so a client could \
                     join as a node; give corelog.cluster.tls.ca an authority of its own"
                );
            }
            let accepting = server(&key, trust.clone().in_clients(true)?)?;
            Ok(PeerTls { accepting, dialing: client(trust.in_servers(checks_names)?, Some(key))? })
        });
        renewed.map(Some)
    }
}

fn paths(TlsInputs { certificate, key, authority, revocations }: &TlsInputs) -> Vec<PathBuf> {
    let all = [certificate].into_iter().chain(key).chain(authority).chain(revocations);
    all.filter_map(Input::file).map(PathBuf::from).collect()
}

fn own_key(inputs: &TlsInputs) -> Result<Arc<CertifiedKey>> {
    let key = inputs.key.as_ref().map(|key| Source::with(key, Source::having_key)).transpose()?;
    Source::with(&inputs.certificate, |chain| {
        Ok(chain.with_key(key.as_ref().unwrap_or(&chain))?.into())
    })
}

fn trust(inputs: &TlsInputs) -> Result<Option<Arc<Trust>>> {
    let revocations = Revocations::load(inputs.revocations.as_ref())?;
    let authority = inputs.authority.as_ref();
    authority.map(|input| Source::with(input, |it| Trust::of(&it, revocations))).transpose()
}

/// No session is resumed, so each connection's certificate is checked as of now.
fn server(
    key: &Arc<CertifiedKey>,
    verifier: Arc<dyn ClientCertVerifier>,
) -> Result<Arc<ServerConfig>> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(key.clone())));
    config.session_storage = Arc::new(NoServerSessionStorage {});
    (config.send_tls13_tickets, config.ignore_client_order) = (0, true);
    Ok(config.into())
}

pub fn client(
    verifier: Arc<dyn ServerCertVerifier>,
    key: Option<Arc<CertifiedKey>>,
) -> Result<Arc<ClientConfig>> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let mut config = match key {
        Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
        None => builder.with_no_client_auth(),
    };
    config.resumption = Resumption::disabled();
    Ok(config.into())
}

/// The server's certificate must name `host`.
pub fn dial(config: Arc<ClientConfig>, host: &str) -> std::io::Result<ClientConnection> {
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
    ClientConnection::new(config, name.map_err(std::io::Error::other)?)
        .map_err(std::io::Error::other)
}
