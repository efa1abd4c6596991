//! Whose certificates are accepted.
//!
//! rustls checks every chain and every signature. Two things that Java and OpenSSL accept are
//! added: a certificate that is itself among the trusted ones, and a host name that is only in the
//! subject.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};
use x509_parser::prelude::{ExtendedKeyUsage, FromDer, X509Certificate};

use super::certificates::{Source, provider};
use super::revocation::{Revocations, Serial};
use super::stores::Chain;

const NO_AUTHORITY: &str = "this machine has no certificate authorities; install its \
                            ca-certificates package, or give the authority's certificate";

#[derive(Debug)]
pub struct Trust {
    pub(super) roots: Arc<RootCertStore>,
    /// The certificates that the user has given. The system's are not here.
    given: Chain,
    pub(super) revocations: Revocations,
}

impl Trust {
    pub fn of(source: &Source, revocations: Revocations) -> Result<Arc<Trust>> {
        let (roots, given) = (source.roots()?.into(), source.trusted()?.clone());
        Ok(Trust { roots, given, revocations }.into())
    }

    pub fn system() -> Arc<Trust> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Trust { roots: roots.into(), given: Vec::new(), revocations: Revocations::default() }.into()
    }

    pub fn in_servers(self: Arc<Self>, checks_name: bool) -> Result<Arc<dyn ServerCertVerifier>> {
        let builder = WebPkiServerVerifier::builder_with_provider(self.roots.clone(), provider());
        let chains = builder.with_crls(self.revocations.lists.clone()).build();
        let chains = chains.map_err(|_| anyhow!(NO_AUTHORITY))?;
        Ok(Arc::new(Servers { trust: self, chains, checks_name }))
    }

    pub fn in_clients(self: Arc<Self>, is_required: bool) -> Result<Arc<dyn ClientCertVerifier>> {
        let builder = WebPkiClientVerifier::builder_with_provider(self.roots.clone(), provider());
        let chains = builder.with_crls(self.revocations.lists.clone()).build();
        let chains = chains.map_err(|_| anyhow!(NO_AUTHORITY))?;
        Ok(Arc::new(Clients { trust: self, chains, is_required }))
    }

    /// Whether `certificate` is itself a trusted one, as that of `openssl req -x509` usually is. It
    /// needs no chain then, and the handshake still proves that the other end has its key.
    fn is_given(
        &self,
        certificate: &CertificateDer,
        now: UnixTime,
        has_purpose: fn(&ExtendedKeyUsage) -> bool,
    ) -> Result<bool, Error> {
        if !self.given.contains(certificate) {
            return Ok(false);
        }
        ParsedCertificate::try_from(certificate)?;
        let parsed = parse(certificate).ok_or(CertificateError::BadEncoding)?;
        let usage = parsed.extended_key_usage().map_err(|_| CertificateError::BadEncoding)?;
        let (validity, now) = (parsed.validity(), now.as_secs() as i64);
        let problem = if now < validity.not_before.timestamp() {
            CertificateError::NotValidYet
        } else if now > validity.not_after.timestamp() {
            CertificateError::Expired
        } else if usage.is_some_and(|it| !it.value.any && !has_purpose(it.value)) {
            CertificateError::InvalidPurpose
        } else if Serial::of(certificate).is_some_and(|serial| self.revocations.has(serial)) {
            CertificateError::Revoked
        } else {
            return Ok(true);
        };
        Err(problem.into())
    }

    /// rustls applies name constraints only to alternative names, so a subject counts only where
    /// there are none. Public authorities always give alternative names.
    fn allows_subjects_as_names(&self, issuers: &[CertificateDer]) -> bool {
        let is_free = |it| parse(it).is_some_and(|it| matches!(it.name_constraints(), Ok(None)));
        !self.given.is_empty()
            && self.roots.roots.iter().all(|root| root.name_constraints.is_none())
            && issuers.iter().all(is_free)
    }
}

fn parse<'a>(certificate: &'a CertificateDer) -> Option<X509Certificate<'a>> {
    X509Certificate::from_der(certificate).ok().map(|(_, parsed)| parsed)
}

/// Whether a certificate without alternative names has `host` as its most specific common name.
fn subject_names(certificate: &CertificateDer, host: &ServerName) -> bool {
    let parsed = parse(certificate).filter(|it| matches!(it.subject_alternative_name(), Ok(None)));
    let name = parsed.as_ref().and_then(|it| it.subject().iter_common_name().last()?.as_str().ok());
    let (Some(name), host) =
        (name.map(str::to_ascii_lowercase), host.to_str().to_ascii_lowercase())
    else {
        return false;
    };
    match host.parse::<IpAddr>() {
        Ok(address) => {
            name.parse() == Ok(address) || (name == "localhost" && address.is_loopback())
        }
        Err(_) => {
            name == host || host.split_once('.').is_some_and(|(_, it)| name == format!("*.{it}"))
        }
    }
}

#[derive(Debug)]
struct Servers {
    trust: Arc<Trust>,
    chains: Arc<WebPkiServerVerifier>,
    checks_name: bool,
}

#[derive(Debug)]
struct Clients {
    trust: Arc<Trust>,
    chains: Arc<dyn ClientCertVerifier>,
    is_required: bool,
}

/// The parts that both verifiers leave to rustls.
macro_rules! signatures_by_rustls {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.chains.verify_tls12_signature(message, certificate, signature)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.chains.verify_tls13_signature(message, certificate, signature)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.chains.supported_verify_schemes()
        }
    };
}

impl ServerCertVerifier for Servers {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        issuers: &[CertificateDer],
        host: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let outcome = match self.trust.is_given(certificate, now, |usage| usage.server_auth)? {
            true => verify_server_name(&ParsedCertificate::try_from(certificate)?, host),
            false => {
                self.chains.verify_server_cert(certificate, issuers, host, ocsp, now).map(drop)
            }
        };
        match outcome {
            // rustls checks the name last, so all else is in order.
            Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext { .. }))
                if !self.checks_name
                    || (self.trust.allows_subjects_as_names(issuers)
                        && subject_names(certificate, host)) => {}
            outcome => outcome?,
        }
        Ok(ServerCertVerified::assertion())
    }

    signatures_by_rustls!();
}

impl ClientCertVerifier for Clients {
    fn verify_client_cert(
        &self,
        certificate: &CertificateDer,
        issuers: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        match self.trust.is_given(certificate, now, |usage| usage.client_auth)? {
            true => Ok(ClientCertVerified::assertion()),
            false => self.chains.verify_client_cert(certificate, issuers, now),
        }
    }

    fn client_auth_mandatory(&self) -> bool {
        self.is_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.chains.root_hint_subjects()
    }

    signatures_by_rustls!();
}
