//! Where certificates and keys come from: corelog's PEM files, or Kafka's key and trust stores.
//!
//! The rest of the broker sees only [`TlsInputs`], whichever settings gave them.

use std::path::{Path, PathBuf};

use super::{ClientAuth, Secret, Settings};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TlsFiles {
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub ca: Option<PathBuf>,
    pub crl: Option<PathBuf>,
}

/// Kafka's `ssl.keystore.*`, `ssl.truststore.*` and `ssl.key.password`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoreSettings {
    pub keystore: Store,
    pub truststore: Store,
    /// PEM text.
    pub key: Option<Secret>,
    pub key_password: Option<Secret>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Store {
    pub location: Option<PathBuf>,
    pub password: Option<Secret>,
    /// PEM text.
    pub certificates: Option<Secret>,
}

impl Store {
    pub(super) fn is_set(&self) -> bool {
        self.location.is_some() || self.certificates.is_some()
    }
}

#[derive(Clone, Default)]
pub struct Passwords {
    pub store: Option<Secret>,
    pub key: Option<Secret>,
}

/// One setting's certificates or key.
#[derive(Clone)]
pub struct Input {
    pub content: Content,
    pub passwords: Passwords,
    /// Where the setting was written, for messages.
    pub place: String,
}

#[derive(Clone)]
pub enum Content {
    File(PathBuf),
    Pem(Secret),
}

/// All that one side of TLS is made from.
#[derive(Clone)]
pub struct TlsInputs {
    pub certificate: Input,
    /// `None` if it is with the certificate.
    pub key: Option<Input>,
    /// `None` if the other side is not asked for a certificate.
    pub authority: Option<Input>,
    pub revocations: Option<Input>,
}

impl Input {
    pub fn file(&self) -> Option<&Path> {
        if let Content::File(path) = &self.content { Some(path) } else { None }
    }
}

impl Settings {
    /// `None` if no listener has TLS.
    pub fn listener_tls(&self) -> Option<TlsInputs> {
        let (certificate, key) = self.own().filter(|_| self.protocols().any(|it| it.has_tls))?;
        let revocations = self.file("corelog.tls.crl", &self.security.tls.crl);
        Some(TlsInputs { certificate, key, authority: self.clients_authority(), revocations })
    }

    /// `None` if nodes do not use TLS with each other.
    pub fn peer_tls(&self) -> Option<TlsInputs> {
        let TlsFiles { cert, key, ca, crl } = &self.security.cluster_tls;
        let authority = Some(self.file("corelog.cluster.tls.ca", ca)?);
        let (certificate, key) = match self.file("corelog.cluster.tls.cert", cert) {
            Some(certificate) => (certificate, self.key_file("corelog.cluster.tls.key", key)),
            None => self.own()?,
        };
        let revocations = self.file("corelog.cluster.tls.crl", crl);
        Some(TlsInputs { certificate, key, authority, revocations })
    }

    /// `None` if clients are not asked for certificates.
    pub fn clients_authority(&self) -> Option<Input> {
        let Store { location, password, certificates } = &self.security.stores.truststore;
        let passwords = Passwords { store: password.clone(), key: None };
        let store = self.file("ssl.truststore.location", location);
        (store.map(|store| Input { passwords, ..store }))
            .or_else(|| self.pem("ssl.truststore.certificates", certificates))
            .or_else(|| self.file("corelog.tls.ca", &self.security.tls.ca))
            .filter(|_| self.security.client_auth != ClientAuth::None)
    }

    /// `None` for the system's authorities.
    pub fn key_set_authority(&self) -> Option<Input> {
        self.file("corelog.jwks.tls.ca", &self.security.oauth.authority)
    }

    /// The certificate for clients, and its key unless that is in the same store.
    fn own(&self) -> Option<(Input, Option<Input>)> {
        let StoreSettings { keystore, key, key_password, .. } = &self.security.stores;
        let passwords = Passwords { store: keystore.password.clone(), key: key_password.clone() };
        if let Some(store) = self.file("ssl.keystore.location", &keystore.location) {
            return Some((Input { passwords, ..store }, None));
        }
        if let Some(chain) = self.pem("ssl.keystore.certificate.chain", &keystore.certificates) {
            let key = self.pem("ssl.keystore.key", key);
            return Some((chain, key.map(|key| Input { passwords, ..key })));
        }
        let TlsFiles { cert, key, .. } = &self.security.tls;
        Some((self.file("corelog.tls.cert", cert)?, self.key_file("corelog.tls.key", key)))
    }

    fn key_file(&self, key: &str, path: &Option<PathBuf>) -> Option<Input> {
        let passwords = Passwords { store: None, key: self.security.stores.key_password.clone() };
        self.file(key, path).map(|file| Input { passwords, ..file })
    }

    fn file(&self, key: &str, path: &Option<PathBuf>) -> Option<Input> {
        Some(self.input(key, Content::File(path.clone()?)))
    }

    fn pem(&self, key: &str, text: &Option<Secret>) -> Option<Input> {
        Some(self.input(key, Content::Pem(text.clone()?)))
    }

    fn input(&self, key: &str, content: Content) -> Input {
        Input { content, passwords: Passwords::default(), place: self.origins.place(&[key]) }
    }
}

/// Checks `ssl.keystore.type` or `ssl.truststore.type`. As in Java, a store's own bytes then tell
/// which of the types it has.
pub fn check_store_type(name: &str) -> Result<(), String> {
    match ["", "JKS", "PKCS12", "PEM"].iter().any(|it| it.eq_ignore_ascii_case(name)) {
        true => Ok(()),
        false => Err(format!(
            "{name:?} is not supported; write JKS, PKCS12 or PEM, and convert another kind of \
             store with `keytool -importkeystore -deststoretype pkcs12`"
        )),
    }
}

/// Whether this value of `ssl.endpoint.identification.algorithm` has host names checked.
pub fn checks_host_names(algorithm: &str) -> Result<bool, String> {
    match algorithm.to_ascii_lowercase().as_str() {
        "https" => Ok(true),
        // The second is librdkafka's spelling.
        "" | "none" => Ok(false),
        _ => Err(format!("{algorithm:?} is not allowed; write https, or leave the value empty")),
    }
}
