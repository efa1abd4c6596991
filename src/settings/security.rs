//! The settings for TLS, logins and ACLs, and the protocols of listeners.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use super::{PrincipalRules, StoreSettings, TlsFiles};
use crate::base::access::Scram;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SecuritySettings {
    pub tls: TlsFiles,
    pub client_auth: ClientAuth,
    pub stores: StoreSettings,
    pub principal_rules: PrincipalRules,
    pub cluster_tls: TlsFiles,
    /// Whether another node's certificate must name its host.
    pub checks_peer_names: bool,
    /// By the listener's name.
    pub protocols: BTreeMap<String, Protocol>,
    pub redis: Protocol,
    pub metrics: Protocol,
    pub mechanisms: Vec<Mechanism>,
    /// Kafka's files often list GSSAPI. It is refused only if a listener would offer it.
    pub lists_kerberos: bool,
    pub oauth: OauthSettings,
    pub login_timeout: Duration,
    /// Zero for no limit.
    pub max_reauth: Duration,
    pub failure_delay: Duration,
    pub checks_acls: bool,
    /// Whether everyone may use a resource that no ACL is about.
    pub allows_without_acls: bool,
    pub super_users: Vec<String>,
    pub audit: AuditSettings,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AuditSettings {
    /// `None` if there is no audit log.
    pub file: Option<PathBuf>,
    pub level: AuditLevel,
    pub max_bytes: u64,
    pub old_files: u32,
}

/// Each level also has the lines of those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum AuditLevel {
    Denied,
    Changes,
    #[default]
    All,
}

/// Where the keys that sign tokens are.
#[derive(Clone, Debug, PartialEq)]
pub enum KeySet {
    File(PathBuf),
    /// HTTPS, without a user or a password.
    Url(ureq::http::Uri),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct OauthSettings {
    pub keys: Option<KeySet>,
    /// These four are for a key set that is fetched. `None` trusts the system's authorities.
    pub authority: Option<PathBuf>,
    pub refresh: Duration,
    pub first_backoff: Duration,
    pub max_backoff: Duration,
    pub audiences: Vec<String>,
    pub issuer: Option<String>,
    pub subject_claim: String,
    /// In seconds.
    pub clock_skew: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ClientAuth {
    #[default]
    None,
    Requested,
    Required,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Protocol {
    pub has_tls: bool,
    pub has_login: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mechanism {
    Plain,
    Scram(Scram),
    Oauth,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let login = if self.has_login { "SASL_" } else { "" };
        write!(f, "{login}{}", if self.has_tls { "SSL" } else { "PLAINTEXT" })
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Mechanism::Plain => "PLAIN",
            Mechanism::Scram(scram) => scram.name(),
            Mechanism::Oauth => "OAUTHBEARER",
        })
    }
}

fn choose<T: fmt::Display>(text: &str, all: [T; 4]) -> Result<T, String> {
    let [a, b, c, d] = &all;
    let problem = format!("{text:?} is not supported; write {a}, {b}, {c} or {d}");
    all.into_iter().find(|it| it.to_string().eq_ignore_ascii_case(text.trim())).ok_or(problem)
}

impl FromStr for Protocol {
    type Err = String;

    fn from_str(text: &str) -> Result<Protocol, String> {
        choose(text, [0, 1, 2, 3].map(|n| Protocol { has_tls: n % 2 == 1, has_login: n >= 2 }))
    }
}

impl FromStr for Mechanism {
    type Err = String;

    fn from_str(text: &str) -> Result<Mechanism, String> {
        let [short, long] = Scram::ALL.map(Mechanism::Scram);
        choose(text, [Mechanism::Plain, short, long, Mechanism::Oauth])
    }
}

/// Refuses PEM text that was given as a file's name, because messages would print that private key.
pub fn check_file_name(path: &Path) -> Result<(), &'static str> {
    let name = path.to_string_lossy();
    match name.contains("-----BEGIN") || name.contains(['\n', '\r']) {
        true => Err("PEM text or a line break was given in place of a file's name; save the text \
                     in a file, and give that file's path"),
        false => Ok(()),
    }
}

impl SecuritySettings {
    /// Whether a client of such a listener has to show who it is.
    pub fn identifies(&self, Protocol { has_tls, has_login }: Protocol) -> bool {
        has_login || (has_tls && self.client_auth == ClientAuth::Required)
    }

    pub(super) fn has_certificate(&self) -> bool {
        self.tls.cert.is_some() || self.stores.keystore.is_set()
    }

    pub(super) fn lists_mechanisms(&self) -> bool {
        !self.mechanisms.is_empty() || self.lists_kerberos
    }

    /// A listener without an explicit protocol uses TLS and SASL as far as they are configured.
    pub(super) fn protocol_of(&self, name: &str, is_named: bool) -> Protocol {
        let configured =
            Protocol { has_tls: self.has_certificate(), has_login: self.lists_mechanisms() };
        let explicit = self.protocols.get(name).copied().or_else(|| name.parse().ok());
        explicit.filter(|_| is_named).unwrap_or(configured)
    }
}
