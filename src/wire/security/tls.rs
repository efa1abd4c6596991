//! The configurations of rustls: for clients' listeners, between nodes, and in the commands.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig};

use super::Renewed;
use super::certificates::{Source, provider};
use crate::settings::{ClientAuth, TlsFiles};

/// For the listeners of clients.
pub struct ListenerTls {
    /// For listeners without SASL, where a client's certificate may identify it.
    pub identifying: Arc<ServerConfig>,
    /// For listeners with SASL, which ask for no certificate.
    pub encrypting: Arc<ServerConfig>,
}

/// Each end shows a certificate from the cluster's authority.
pub struct PeerTls {
    pub accepting: Arc<ServerConfig>,
    pub dialing: Arc<ClientConfig>,
}

impl ListenerTls {
    pub fn watch(files: TlsFiles, client_auth: ClientAuth) -> Result<Renewed<ListenerTls>> {
        Renewed::watch(paths(&files), move || {
            let key = own_key(&files)?;
            let verifier = || Ok::<_, anyhow::Error>(verifier(open(&files.ca)?.roots()?));
            let verifier = match client_auth {
                ClientAuth::None => WebPkiClientVerifier::no_client_auth(),
                ClientAuth::Requested => verifier()?.allow_unauthenticated().build()?,
                ClientAuth::Required => verifier()?.build()?,
            };
            Ok(ListenerTls {
                identifying: server(&key, verifier)?,
                encrypting: server(&key, WebPkiClientVerifier::no_client_auth())?,
            })
        })
    }
}

impl PeerTls {
    /// `clients` is the authority of clients' certificates, which must not pass for nodes.
    pub fn watch(files: TlsFiles, clients: Option<PathBuf>) -> Result<Renewed<PeerTls>> {
        Renewed::watch(paths(&files), move || {
            let (key, authority) = (own_key(&files)?, open(&files.ca)?);
            let roots = authority.roots()?;
            if clients.is_some() {
                let theirs = open(&clients)?.roots()?.roots;
                anyhow::ensure!(
                    roots.roots.iter().all(|root| !theirs.contains(root)),
                    "the authority in {} also signs clients' certificates, so a client could join \
                     as a node; give corelog.cluster.tls.ca an authority of its own",
                    authority.name
                );
            }
            let accepting = server(&key, verifier(roots.clone()).build()?)?;
            Ok(PeerTls { accepting, dialing: client(roots, Some(key))? })
        })
    }
}

fn paths(TlsFiles { cert, key, ca }: &TlsFiles) -> Vec<PathBuf> {
    [cert, key, ca].into_iter().flatten().cloned().collect()
}

fn open(path: &Option<PathBuf>) -> Result<Source> {
    Source::open(path.as_deref().unwrap_or(Path::new("")), "")
}

fn own_key(files: &TlsFiles) -> Result<Arc<CertifiedKey>> {
    Ok(open(&files.cert)?.with_key(&open(&files.key)?)?.into())
}

fn verifier(roots: RootCertStore) -> rustls::server::ClientCertVerifierBuilder {
    WebPkiClientVerifier::builder_with_provider(roots.into(), provider())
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

pub fn client(roots: RootCertStore, key: Option<Arc<CertifiedKey>>) -> Result<Arc<ClientConfig>> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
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
