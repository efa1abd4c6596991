//! Certificates and keys: reading them, and saying what is wrong with them.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls::{CipherSuite, RootCertStore};
use x509_parser::prelude::{FromDer, X509Certificate, X509Version};

use super::stores::{self, Chain, Contents};
use crate::base::types::Timestamp;
use crate::settings::{Content, Input, Passwords, check_file_name};

const MAX_FILE_BYTES: u64 = 4 << 20;
const WARNING_SECONDS: i64 = 14 * 24 * 60 * 60;
const KINDS_OF_KEY: &str = "Ed25519, ECDSA on P-256 or P-384, or RSA of 2048 to 4096 bits";

/// The remedy for a certificate of version 1, which rustls cannot check.
pub(super) const ISSUE_VERSION_3: &str = "issue it again with `openssl x509 -req -in NAME.csr \
    -CA ca.crt -CAkey ca.key -days 365 -extfile <(echo basicConstraints=CA:FALSE) -out NAME.crt`";

pub fn read(path: &Path) -> Result<Vec<u8>> {
    check_file_name(path).map_err(anyhow::Error::msg)?;
    let (mut contents, shown) = (Vec::new(), path.display());
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut contents))
        .map_err(|error| anyhow!("cannot read {shown}: {error}; check its name and its owner"))?;
    ensure!(contents.len() as u64 <= MAX_FILE_BYTES, "{shown} is over 4 MiB; give the right file");
    Ok(contents)
}

/// Certificates and keys, with a name for messages.
pub struct Source {
    pub name: String,
    contents: Contents,
}

impl Source {
    /// PEM, PKCS #12 or JKS.
    pub fn open(path: &Path, passwords: &Passwords) -> Result<Source> {
        let name = path.display().to_string();
        let contents = stores::decode(&read(path)?, passwords);
        Source::named(name, contents)
    }

    /// The text may be indented, or on one line as properties have it.
    pub fn from_pem(name: &str, text: &str, passwords: &Passwords) -> Result<Source> {
        Source::named(name.into(), stores::pem::decode(text, passwords))
    }

    /// Reads a setting's value, and gives it to `take`. Errors name the setting's place.
    pub fn with<T>(input: &Input, take: impl FnOnce(Source) -> Result<T>) -> Result<T> {
        let source = match &input.content {
            Content::File(path) => Source::open(path, &input.passwords),
            Content::Pem(text) => Source::from_pem("its value", text.reveal(), &input.passwords),
        };
        source.and_then(take).with_context(|| input.place.clone())
    }

    fn named(name: String, contents: Result<Contents, &str>) -> Result<Source> {
        Ok(Source { contents: contents.map_err(|problem| anyhow!("{name} {problem}"))?, name })
    }

    /// The certificates that count if this is given as the authorities. There is at least one.
    pub fn trusted(&self) -> Result<&Chain> {
        let (trusted, name) = (&self.contents.trusted, &self.name);
        ensure!(!trusted.is_empty(), "{name} has no certificate; give one in PEM, or in a store");
        Ok(trusted)
    }

    pub fn roots(&self) -> Result<RootCertStore> {
        let (mut roots, name) = (RootCertStore::empty(), &self.name);
        roots.add_parsable_certificates(self.trusted()?.iter().cloned());
        ensure!(!roots.is_empty(), "{name} has no certificate that can be read; copy it again");
        Ok(roots)
    }

    /// Itself, if it has a key that can be read.
    pub fn having_key(self) -> Result<Source> {
        self.key()?;
        Ok(self)
    }

    fn key(&self) -> Result<&PrivateKeyDer<'static>> {
        self.contents.key.as_ref().map_err(|problem| anyhow!("{} {problem}", self.name))
    }

    /// This chain, if it is valid now and `keys` has its key.
    pub fn with_key(&self, keys: &Source) -> Result<CertifiedKey> {
        let (chain, name, key_name) = (&self.contents.chain, &self.name, &keys.name);
        let key = keys.key();
        let Some(first) = chain.first() else {
            // A trust store lacks both, and the missing key says more.
            key?;
            bail!("{name} has no certificate; give one in PEM")
        };
        let Ok((_, parsed)) = X509Certificate::from_der(first) else {
            bail!("the certificate in {name} is damaged; copy it again")
        };
        check_dates(&parsed, name)?;
        let (key, public) = (key?, parsed.public_key());
        let load = |key| provider().key_provider.load_private_key(key).ok();
        let loaded = match stores::with_public_part(key, &public.subject_public_key.data) {
            Some(completed) => load(completed),
            None => Some(load(key.clone_key()).with_context(|| {
                format!("the key in {key_name} cannot be used; give one that is {KINDS_OF_KEY}")
            })?),
        };
        let Some(key) = loaded.filter(|key| key.public_key().is_none_or(|it| *it == *public.raw))
        else {
            bail!(
                "the key in {key_name} does not match the first certificate in {name}; give that \
                 certificate's own key, which must be {KINDS_OF_KEY}"
            )
        };
        if keys.contents.key_count > 1 {
            tracing::warn!("{key_name} has several keys; the first by its alias is used");
        }
        if is_version_1(first) {
            tracing::warn!(
                "the certificate in {name} is of X.509 version 1, which corelog can show but does \
                 not accept from others; {ISSUE_VERSION_3}"
            );
        }
        Ok(CertifiedKey::new(chain.clone(), key))
    }
}

pub(super) fn is_version_1(certificate: &CertificateDer) -> bool {
    X509Certificate::from_der(certificate).is_ok_and(|(_, it)| it.version() == X509Version::V1)
}

fn check_dates(parsed: &X509Certificate, name: &str) -> Result<()> {
    let (validity, now) = (parsed.validity(), Timestamp::now().0 / 1000);
    let (from, until) = (validity.not_before, validity.not_after);
    ensure!(now <= until.timestamp(), "the certificate in {name} expired on {until}; renew it");
    ensure!(
        now >= from.timestamp(),
        "the certificate in {name} is not valid until {from}; check this machine's clock"
    );
    if until.timestamp() - now < WARNING_SECONDS {
        tracing::warn!("the certificate in {name} expires on {until}; renew it");
    }
    Ok(())
}

/// AES-128 comes first: it is the fastest on the CPUs that servers have.
#[allow(
    deprecated,
    reason = "it lacks post-quantum key exchange, which docs/guides/security.md says"
)]
pub(super) fn provider() -> Arc<CryptoProvider> {
    use CipherSuite::*;
    let mut provider = ring::default_provider();
    provider.cipher_suites.sort_by_key(|it| {
        !matches!(
            it.suite(),
            TLS13_AES_128_GCM_SHA256
                | TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256
                | TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256
        )
    });
    provider.into()
}
