//! Certificates and keys: reading them, and saying what is wrong with them.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12ImportPolicy};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls::{CipherSuite, RootCertStore};
use x509_parser::prelude::{AttributeTypeAndValue, FromDer, X509Certificate};

use crate::base::types::Timestamp;
use crate::settings::check_file_name;

const MAX_FILE_BYTES: u64 = 4 << 20;
const WARNING_SECONDS: i64 = 14 * 24 * 60 * 60;
const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];

pub type Chain = Vec<CertificateDer<'static>>;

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
    certificates: Chain,
    key: Option<PrivateKeyDer<'static>>,
    is_encrypted: bool,
}

impl Source {
    /// PEM, or PKCS #12 with `password`.
    pub fn open(path: &Path, password: &str) -> Result<Source> {
        let (contents, name) = (read(path)?, path.display().to_string());
        ensure!(
            !contents.starts_with(&JKS_MAGIC),
            "{name} is in Java's JKS format; convert it with `keytool -importkeystore \
             -deststoretype pkcs12`"
        );
        if !contents.starts_with(&[0x30, 0x82]) && !contents.starts_with(&[0x30, 0x83]) {
            let (text, ..) = encoding_rs::UTF_8.decode(&contents);
            return Source::from_pem(name, &text);
        }
        let store = KeyStore::from_pkcs12(&contents, password, Pkcs12ImportPolicy::Relaxed);
        let Ok(store) = store else {
            bail!("{name} is not PEM, nor PKCS #12 with the password that was given; check both")
        };
        let own = |it: &p12_keystore::Certificate| CertificateDer::from(it.as_der().to_vec());
        let mut source = Source { name, certificates: Vec::new(), key: None, is_encrypted: false };
        if let Some((_, chain)) = store.private_key_chain() {
            source.certificates.extend(chain.certs().iter().map(own));
            source.key = Some(PrivateKeyDer::Pkcs8(chain.key().as_der().to_vec().into()));
        }
        for (_, entry) in store.entries() {
            if let KeyStoreEntry::Certificate(certificate) = entry {
                source.certificates.push(own(certificate));
            }
        }
        Ok(source)
    }

    /// The text may be indented, or on one line as properties have it.
    pub fn from_pem(name: String, text: &str) -> Result<Source> {
        let is_encrypted = text.contains("ENCRYPTED");
        let parts: Vec<_> = text.split("-----").skip(1).collect();
        let section = |it: &[&str]| {
            let body: String = it[1].split_whitespace().collect();
            format!("-----{}-----\n{body}\n-----{}-----\n", it[0], it[2])
        };
        let pem: String = parts.chunks(4).filter(|it| it.len() >= 3).map(section).collect();
        let certificates = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>();
        let certificates = match certificates {
            Ok(certificates) => certificates,
            Err(_) if is_encrypted => Vec::new(),
            Err(_) => bail!("{name} is damaged PEM; copy it again"),
        };
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok();
        Ok(Source { name, certificates, key, is_encrypted })
    }

    pub fn certificates(&self) -> Result<&Chain> {
        let name = &self.name;
        ensure!(!self.certificates.is_empty(), "{name} has no certificate; give one in PEM");
        Ok(&self.certificates)
    }

    pub fn roots(&self) -> Result<RootCertStore> {
        let (mut roots, name) = (RootCertStore::empty(), &self.name);
        roots.add_parsable_certificates(self.certificates()?.iter().cloned());
        ensure!(!roots.is_empty(), "{name} has no certificate that can be read; copy it again");
        Ok(roots)
    }

    /// This chain, if it is valid now and `keys` has its key.
    pub fn with_key(&self, keys: &Source) -> Result<CertifiedKey> {
        let (chain, name, key_name) = (self.certificates()?, &self.name, &keys.name);
        check_dates(&chain[0], name)?;
        let key = keys.key.as_ref().with_context(|| match keys.is_encrypted {
            true => format!("the key in {key_name} is encrypted; decrypt it with `openssl pkey`"),
            false => format!("{key_name} has no private key; give one in PEM"),
        })?;
        CertifiedKey::from_der(chain.clone(), key.clone_key(), &provider()).map_err(|e| match e {
            rustls::Error::InconsistentKeys(_) => anyhow!(
                "the key in {key_name} does not match the first certificate in {name}; give that \
                 certificate's own key"
            ),
            error => anyhow!(
                "cannot use {name} with {key_name}: {error}; give an X.509 v3 certificate with an \
                 ECDSA, Ed25519 or RSA key of at least 2048 bits"
            ),
        })
    }
}

fn check_dates(certificate: &CertificateDer, name: &str) -> Result<()> {
    let Ok((_, parsed)) = X509Certificate::from_der(certificate) else {
        bail!("the certificate in {name} is damaged; copy it again")
    };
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

/// The subject as Java writes it, which is Kafka's name for the certificate's user.
pub fn subject(certificate: &CertificateDer) -> Option<String> {
    let (_, parsed) = X509Certificate::from_der(certificate).ok()?;
    let names = parsed.subject().iter_rdn();
    let mut names: Vec<_> =
        names.map(|name| name.iter().map(attribute).collect::<Vec<_>>().join("+")).collect();
    names.reverse();
    Some(names.join(","))
}

/// By RFC 2253.
fn attribute(attribute: &AttributeTypeAndValue) -> String {
    let oid = attribute.attr_type().to_id_string();
    let keyword = match oid.as_str() {
        "2.5.4.3" => Some("CN"),
        "2.5.4.6" => Some("C"),
        "2.5.4.7" => Some("L"),
        "2.5.4.8" => Some("ST"),
        "2.5.4.9" => Some("STREET"),
        "2.5.4.10" => Some("O"),
        "2.5.4.11" => Some("OU"),
        "0.9.2342.19200300.100.1.1" => Some("UID"),
        "0.9.2342.19200300.100.1.25" => Some("DC"),
        _ => None,
    };
    let (Some(keyword), Ok(text)) = (keyword, attribute.as_str()) else {
        let der = x509_parser::asn1_rs::ToDer::to_der_vec(attribute.attr_value());
        let hex: String = der.iter().flatten().map(|byte| format!("{byte:02x}")).collect();
        return format!("{}=#{hex}", keyword.unwrap_or(&oid));
    };
    let escape = |(at, c): (usize, char)| {
        let is_special =
            ",=+<>#;\"\\".contains(c) || (c == ' ' && (at == 0 || at == text.len() - 1));
        is_special.then_some('\\').into_iter().chain([c])
    };
    format!("{keyword}={}", text.char_indices().flat_map(escape).collect::<String>())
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
