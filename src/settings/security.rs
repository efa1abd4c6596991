//! The settings for TLS, logins and ACLs, and the protocol that each listener comes to.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use super::assignment::SettingsError;
use super::kind::Kind;
use super::listener::DEFAULT_NAME;
use super::table::{DAY_MS, Fallback, Setting};
use super::{Listener, Settings};
use crate::base::access::Scram;

/// The Redis port's name in `listener.security.protocol.map`.
const REDIS: &str = "REDIS";

pub(super) static ROWS: &[Setting] = &[
    Setting {
        key: "listener.security.protocol.map",
        flag: None,
        kind: Kind::List("a list of NAME:PROTOCOL", set_protocols),
        default: Fallback::Derived("by its name, or else all the security that is set up"),
        help: "Each listener's protocol: PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL. The Redis \
               port's name is REDIS.",
    },
    Setting {
        key: "corelog.tls.cert",
        flag: Some("tls-cert"),
        kind: Kind::File(|s| &mut s.security.tls.cert),
        default: Fallback::Derived("none"),
        help: "The broker's certificate and its chain, in PEM.",
    },
    Setting {
        key: "corelog.tls.key",
        flag: Some("tls-key"),
        kind: Kind::File(|s| &mut s.security.tls.key),
        default: Fallback::Derived("none"),
        help: "The certificate's private key, in PEM.",
    },
    Setting {
        key: "corelog.tls.ca",
        flag: None,
        kind: Kind::File(|s| &mut s.security.tls.ca),
        default: Fallback::Derived("none"),
        help: "The authorities that sign clients' certificates.",
    },
    Setting {
        key: "ssl.client.auth",
        flag: None,
        kind: Kind::Text("none, requested or required", set_client_auth),
        default: Fallback::Value("none"),
        help: "Whether the clients of an SSL listener show a certificate.",
    },
    Setting {
        key: "sasl.enabled.mechanisms",
        flag: None,
        kind: Kind::List(
            "a list of PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and OAUTHBEARER",
            set_mechanisms,
        ),
        default: Fallback::Derived("none"),
        help: "The ways to log in. With any, clients must.",
    },
    Setting {
        key: "sasl.oauthbearer.jwks.endpoint.url",
        flag: None,
        kind: Kind::Text("file:///PATH", set_key_set),
        default: Fallback::Derived("none"),
        help: "The JSON Web Key Set that signs tokens.",
    },
    Setting {
        key: "sasl.oauthbearer.expected.audience",
        flag: None,
        kind: Kind::List("a list of names", |s, names| {
            s.security.oauth.audiences = names.iter().map(|it| it.to_string()).collect();
            Ok(())
        }),
        default: Fallback::Derived("none"),
        help: "A token must be for one of these. With none, it must name no audience.",
    },
    Setting {
        key: "sasl.oauthbearer.expected.issuer",
        flag: None,
        kind: Kind::Name(|s, name| s.security.oauth.issuer = (!name.is_empty()).then_some(name)),
        default: Fallback::Derived("any"),
        help: "The issuer that a token must name.",
    },
    Setting {
        key: "sasl.oauthbearer.sub.claim.name",
        flag: None,
        kind: Kind::Name(|s, name| s.security.oauth.subject_claim = name),
        default: Fallback::Value("sub"),
        help: "The claim of a token that names its user.",
    },
    Setting {
        key: "sasl.oauthbearer.clock.skew.seconds",
        flag: None,
        kind: Kind::Integer(0..=86_400, |s, seconds| s.security.oauth.clock_skew = seconds),
        default: Fallback::Value("30"),
        help: "How far a token's times may be off.",
    },
    Setting {
        key: "connections.max.reauth.ms",
        flag: None,
        kind: Kind::Millis(0..=3650 * DAY_MS, |s| &mut s.security.max_reauth),
        default: Fallback::Value("0"),
        help: "How long a login holds before the client must repeat it; 0 for no limit.",
    },
    Setting {
        key: "corelog.login.timeout.ms",
        flag: None,
        kind: Kind::Millis(100..=DAY_MS, |s| &mut s.security.login_timeout),
        default: Fallback::Value("10s"),
        help: "How long a new connection has for its TLS handshake and its login.",
    },
    Setting {
        key: "connection.failed.authentication.delay.ms",
        flag: None,
        kind: Kind::Millis(0..=DAY_MS, |s| &mut s.security.failure_delay),
        default: Fallback::Value("100ms"),
        help: "How long the answer to a failed login is held back.",
    },
    Setting {
        key: "authorizer.enabled",
        flag: None,
        kind: Kind::Switch(|s, enabled| s.security.checks_acls = enabled),
        default: Fallback::Value("false"),
        help: "Whether a client may do only what an ACL allows.",
    },
    Setting {
        key: "super.users",
        flag: None,
        kind: Kind::Text("User:NAME, with semicolons between several", set_super_users),
        default: Fallback::Derived("none"),
        help: "Those who need no ACL.",
    },
    Setting {
        key: "corelog.cluster.tls.ca",
        flag: None,
        kind: Kind::File(|s| &mut s.security.cluster_tls.ca),
        default: Fallback::Derived("none"),
        help: "The authority of the cluster's nodes. Whoever has a certificate from it can act as \
               a node.",
    },
    Setting {
        key: "corelog.cluster.tls.cert",
        flag: None,
        kind: Kind::File(|s| &mut s.security.cluster_tls.cert),
        default: Fallback::Derived("that of --tls-cert"),
        help: "This node's certificate for other nodes, as a server and as a client.",
    },
    Setting {
        key: "corelog.cluster.tls.key",
        flag: None,
        kind: Kind::File(|s| &mut s.security.cluster_tls.key),
        default: Fallback::Derived("that of --tls-key"),
        help: "That certificate's private key.",
    },
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SecuritySettings {
    pub tls: TlsFiles,
    pub client_auth: ClientAuth,
    pub cluster_tls: TlsFiles,
    /// By the listener's name.
    pub protocols: BTreeMap<String, Protocol>,
    pub redis: Protocol,
    pub mechanisms: Vec<Mechanism>,
    pub oauth: OauthSettings,
    pub login_timeout: Duration,
    /// Zero for no limit.
    pub max_reauth: Duration,
    pub failure_delay: Duration,
    pub checks_acls: bool,
    pub super_users: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TlsFiles {
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub ca: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct OauthSettings {
    pub keys: Option<PathBuf>,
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

/// Refuses a file's contents in place of its name. Later messages show names,
/// and this may be a key.
pub fn check_file_name(path: &Path) -> Result<(), &'static str> {
    let name = path.to_string_lossy();
    match name.contains("-----BEGIN") || name.contains(['\n', '\r']) {
        true => Err("PEM text or a line break was given in place of a file's name; save the text \
                     in a file, and give that file's path"),
        false => Ok(()),
    }
}

fn set_protocols(settings: &mut Settings, items: &[&str]) -> Result<(), String> {
    let parse = |item: &&str| {
        let problem = || format!("{item:?} has no protocol; write NAME:PROTOCOL, such as OUT:SSL");
        let (name, protocol) = item.split_once(':').ok_or_else(problem)?;
        Ok((name.trim().to_ascii_uppercase(), protocol.parse()?))
    };
    items
        .iter()
        .map(parse)
        .collect::<Result<_, String>>()
        .map(|it| settings.security.protocols = it)
}

fn set_mechanisms(settings: &mut Settings, items: &[&str]) -> Result<(), String> {
    let parsed = items.iter().map(|item| item.parse()).collect::<Result<_, _>>();
    parsed.map(|it| settings.security.mechanisms = it)
}

fn set_client_auth(settings: &mut Settings, items: &[&str]) -> Result<(), String> {
    settings.security.client_auth = match items.join(",").to_ascii_lowercase().as_str() {
        "none" => ClientAuth::None,
        "requested" => ClientAuth::Requested,
        "required" => ClientAuth::Required,
        other => {
            return Err(format!("{other:?} is not allowed; write none, requested or required"));
        }
    };
    Ok(())
}

/// The names in certificates have commas, so semicolons part these.
fn set_super_users(settings: &mut Settings, items: &[&str]) -> Result<(), String> {
    let all = items.iter().flat_map(|it| it.split(';')).map(str::trim).filter(|it| !it.is_empty());
    let check = |user: &str| match user.starts_with("User:") && !user.contains(",User:") {
        true => Ok(user.to_owned()),
        false => Err(format!("{user:?} is not a principal; write User:ada;User:bo")),
    };
    all.map(check).collect::<Result<_, _>>().map(|it| settings.security.super_users = it)
}

fn set_key_set(settings: &mut Settings, items: &[&str]) -> Result<(), String> {
    let url = items.join(",");
    if url.contains("://") && !url.starts_with("file:") {
        return Err(
            "corelog fetches nothing; keep a copy of the key set up to date in a file, and \
                    write file:///PATH"
                .into(),
        );
    }
    let path = url.strip_prefix("file://").or(url.strip_prefix("file:")).unwrap_or(&url);
    settings.security.oauth.keys = (!path.is_empty()).then(|| path.into());
    Ok(())
}

impl SecuritySettings {
    /// Whether a client of such a listener has to show who it is.
    pub fn identifies(&self, Protocol { has_tls, has_login }: Protocol) -> bool {
        has_login || (has_tls && self.client_auth == ClientAuth::Required)
    }

    /// A listener that says nothing has all the security that is set up.
    fn protocol_of(&self, name: &str, is_named: bool) -> Protocol {
        let usual =
            Protocol { has_tls: self.tls.cert.is_some(), has_login: !self.mechanisms.is_empty() };
        let said = self.protocols.get(name).copied().or_else(|| name.parse().ok());
        said.filter(|_| is_named).unwrap_or(usual)
    }
}

impl Settings {
    /// Gives each listener its protocol, and refuses security that is half set up.
    pub(super) fn complete_security(&mut self, unnamed: &[String]) -> Result<(), SettingsError> {
        let taken: Vec<_> = self.listeners.iter().map(|it| it.name.clone()).collect();
        for Listener { name, protocol, .. } in &mut self.listeners {
            *protocol = self.security.protocol_of(name, !unnamed.contains(name));
            let fitting = name.replacen(DEFAULT_NAME, &protocol.to_string(), 1);
            if unnamed.contains(name) && !taken.contains(&fitting) {
                *name = fitting;
            }
        }
        self.security.redis = self.security.protocol_of(REDIS, true);
        let own = &mut self.security;
        if own.cluster_tls.ca.is_some()
            && own.cluster_tls.cert.is_none()
            && own.cluster_tls.key.is_none()
        {
            (own.cluster_tls.cert, own.cluster_tls.key) =
                (own.tls.cert.clone(), own.tls.key.clone());
        }
        let broken = self.security_rules().into_iter().find(|(is_broken, ..)| *is_broken);
        broken.map_or(Ok(()), |(_, place, problem)| Err(SettingsError::new(place, problem)))
    }

    /// Whether each is broken, the setting to blame, and what to say.
    fn security_rules(&self) -> Vec<(bool, &'static str, &'static str)> {
        let SecuritySettings { tls, cluster_tls: nodes, mechanisms, oauth, .. } = &self.security;
        let redis = self.redis_listen.as_ref().map(|_| self.security.redis);
        let all: Vec<_> = self.listeners.iter().map(|it| it.protocol).chain(redis).collect();
        let (any_tls, any_login) =
            (all.iter().any(|it| it.has_tls), all.iter().any(|it| it.has_login));
        let asks_for_certificates = self.security.client_auth != ClientAuth::None;
        let (is_member, has_oauth) =
            (self.cluster.listen.is_some(), mechanisms.contains(&Mechanism::Oauth));
        vec![
            (tls.cert.is_some() && tls.key.is_none(), "--tls-cert", "it needs --tls-key"),
            (tls.key.is_some() && tls.cert.is_none(), "--tls-key", "it needs --tls-cert"),
            (
                any_tls && tls.cert.is_none(),
                "listeners",
                "one has TLS; give --tls-cert and --tls-key",
            ),
            (
                any_login && mechanisms.is_empty(),
                "listeners",
                "one has SASL; set sasl.enabled.mechanisms",
            ),
            (
                !any_tls && tls.cert.is_some(),
                "--tls-cert",
                "no listener has TLS; name one SSL or SASL_SSL, or leave its name out",
            ),
            (
                !any_login && !mechanisms.is_empty(),
                "sasl.enabled.mechanisms",
                "no listener has SASL; name one SASL_SSL or SASL_PLAINTEXT, or leave its name out",
            ),
            (
                asks_for_certificates && !all.iter().any(|it| it.has_tls && !it.has_login),
                "ssl.client.auth",
                "it holds for SSL listeners, not SASL_SSL ones, and there is none; add one",
            ),
            (
                asks_for_certificates && tls.ca.is_none(),
                "ssl.client.auth",
                "it needs corelog.tls.ca, the authority that signs clients' certificates",
            ),
            (
                !asks_for_certificates && tls.ca.is_some(),
                "corelog.tls.ca",
                "no client is asked for a certificate; set ssl.client.auth=required",
            ),
            (
                has_oauth != oauth.keys.is_some(),
                "sasl.oauthbearer.jwks.endpoint.url",
                "it goes with OAUTHBEARER in sasl.enabled.mechanisms; set both or neither",
            ),
            (
                !self.security.checks_acls && !self.security.super_users.is_empty(),
                "super.users",
                "without an authorizer everyone may do everything; set authorizer.enabled=true",
            ),
            (
                *nodes != TlsFiles::default()
                    && [&nodes.cert, &nodes.key, &nodes.ca].contains(&&None),
                "corelog.cluster.tls.ca",
                "it goes with corelog.cluster.tls.cert and corelog.cluster.tls.key; set all three",
            ),
            (
                is_member
                    && nodes.ca.is_none()
                    && (any_tls || any_login || self.security.checks_acls),
                "--cluster-listen",
                "this node secures its clients, and anyone could use this port; set \
                 corelog.cluster.tls.ca, corelog.cluster.tls.cert and corelog.cluster.tls.key",
            ),
        ]
    }
}
