//! The rules that span several security settings.
//!
//! Security that is half set up is refused. What Kafka starts with, and that has no effect here
//! either, causes a warning. Each message names the place where its setting was written.

use super::error::SettingsError;
use super::listener::{DEFAULT_NAME, Endpoint};
use super::{
    ClientAuth, KeySet, Listener, Mechanism, Protocol, SecuritySettings, Settings, StoreSettings,
    TlsFiles,
};

/// The Redis port's name in `listener.security.protocol.map`.
const REDIS: &str = "REDIS";
const METRICS: &str = "METRICS";
const MECHANISMS: &str = "sasl.enabled.mechanisms";
const KEY_SET: &str = "sasl.oauthbearer.jwks.endpoint.url";
const HOST_NAMES: &str = "ssl.endpoint.identification.algorithm";
const LISTENERS: &[&str] = &["listeners", "listener.security.protocol.map"];

/// Whether it applies, the keys that it is about, and the message.
type Rule = (bool, &'static [&'static str], &'static str);

/// Gives each listener its protocol, and returns the warnings.
pub fn complete(settings: &mut Settings, bound: &[Endpoint]) -> Result<Vec<String>, SettingsError> {
    for (Listener { name, protocol, .. }, given) in settings.listeners.iter_mut().zip(bound) {
        *protocol = settings.security.protocol_of(name, given.is_named);
        let fitting = name.replacen(DEFAULT_NAME, &protocol.to_string(), 1);
        if !given.is_named && bound.iter().all(|other| other.name != fitting) {
            *name = fitting;
        }
    }
    settings.security.redis = settings.security.protocol_of(REDIS, true);
    // Probes and scrapers are set up apart from clients, so this port is secured only by name.
    if settings.metrics_listen.is_some() && bound.iter().all(|it| it.name != METRICS) {
        settings.security.metrics =
            settings.security.protocols.get(METRICS).copied().unwrap_or_default();
    }
    let mut refusals = [tls_refusals, login_refusals, cluster_refusals].into_iter();
    let broken = refusals.find_map(|rules| rules(settings).into_iter().find(|rule| rule.0));
    if let Some((_, keys, problem)) = broken {
        return Err(settings.origins.refuse(keys, problem));
    }
    let mut messages = Vec::new();
    for (_, keys, problem) in warnings(settings).into_iter().filter(|rule| rule.0) {
        let places = keys.iter().filter_map(|key| settings.origins.find(key));
        messages.extend(places.map(|place| format!("{place}: {problem}")));
    }
    if !settings.protocols().any(|it| it.has_login) {
        (settings.security.mechanisms, settings.security.oauth.keys) = (Vec::new(), None);
    }
    Ok(messages)
}

impl Settings {
    /// That of each port for clients, and of the metrics port.
    pub(super) fn protocols(&self) -> impl Iterator<Item = Protocol> {
        self.client_protocols().chain([self.security.metrics])
    }

    fn client_protocols(&self) -> impl Iterator<Item = Protocol> {
        let redis = self.redis_listen.as_ref().map(|_| self.security.redis);
        self.listeners.iter().map(|it| it.protocol).chain(redis)
    }
}

fn tls_refusals(settings: &Settings) -> Vec<Rule> {
    let security @ SecuritySettings { tls, stores, .. } = &settings.security;
    let StoreSettings { keystore, truststore, key, .. } = stores;
    let any_tls = settings.protocols().any(|it| it.has_tls);
    let asks_for_certificates = security.client_auth != ClientAuth::None;
    vec![
        (tls.cert.is_some() && tls.key.is_none(), &["corelog.tls.cert"], "it needs --tls-key"),
        (tls.key.is_some() && tls.cert.is_none(), &["corelog.tls.key"], "it needs --tls-cert"),
        (
            tls.cert.is_some() && keystore.is_set(),
            &["ssl.keystore.location", "ssl.keystore.certificate.chain"],
            "--tls-cert also gives the broker's certificate; remove one",
        ),
        (
            keystore.location.is_some() && (keystore.certificates.is_some() || key.is_some()),
            &["ssl.keystore.key", "ssl.keystore.certificate.chain"],
            "ssl.keystore.location also gives the broker's key and certificate; remove one",
        ),
        (
            keystore.certificates.is_some() != key.is_some(),
            &["ssl.keystore.key", "ssl.keystore.certificate.chain"],
            "ssl.keystore.key and ssl.keystore.certificate.chain go together; set both",
        ),
        (
            tls.ca.is_some() && truststore.is_set(),
            &["ssl.truststore.location", "ssl.truststore.certificates"],
            "corelog.tls.ca also gives the clients' authorities; remove one",
        ),
        (
            truststore.location.is_some() && truststore.certificates.is_some(),
            &["ssl.truststore.certificates"],
            "ssl.truststore.location also gives the clients' authorities; remove one",
        ),
        (
            any_tls && !security.has_certificate(),
            LISTENERS,
            "a listener has TLS; give --tls-cert and --tls-key, or ssl.keystore.location",
        ),
        (
            !any_tls && tls.cert.is_some(),
            &["corelog.tls.cert"],
            "no listener has TLS; name one SSL or SASL_SSL, or leave its name out",
        ),
        (
            asks_for_certificates
                && !settings.client_protocols().any(|it| it.has_tls && !it.has_login),
            &["ssl.client.auth"],
            "it holds for SSL listeners, not SASL_SSL ones, and there is none; add one",
        ),
        (
            asks_for_certificates && tls.ca.is_none() && !truststore.is_set(),
            &["ssl.client.auth"],
            "it needs corelog.tls.ca or ssl.truststore.location, the authority that signs \
             clients' certificates",
        ),
        (
            !asks_for_certificates && (tls.ca.is_some() || tls.crl.is_some()),
            &["corelog.tls.ca", "corelog.tls.crl"],
            "no client is asked for a certificate; set ssl.client.auth=required",
        ),
    ]
}

fn login_refusals(settings: &Settings) -> Vec<Rule> {
    let security @ SecuritySettings { mechanisms, oauth, .. } = &settings.security;
    let any_login = settings.protocols().any(|it| it.has_login);
    let takes_tokens = mechanisms.contains(&Mechanism::Oauth);
    vec![
        (
            any_login && security.lists_kerberos,
            &[MECHANISMS],
            "corelog has no Kerberos; remove GSSAPI, and give those clients another way to log in",
        ),
        (
            any_login && mechanisms.is_empty(),
            LISTENERS,
            "a listener has SASL; set sasl.enabled.mechanisms",
        ),
        (
            (any_login || !takes_tokens) && takes_tokens != oauth.keys.is_some(),
            &[KEY_SET, MECHANISMS],
            "OAUTHBEARER in sasl.enabled.mechanisms goes with \
             sasl.oauthbearer.jwks.endpoint.url; set both or neither",
        ),
        (
            !security.checks_acls && !security.super_users.is_empty(),
            &["super.users"],
            "without an authorizer everyone may do everything; set authorizer.enabled=true",
        ),
    ]
}

fn cluster_refusals(settings: &Settings) -> Vec<Rule> {
    let security @ SecuritySettings { cluster_tls: nodes, .. } = &settings.security;
    let is_secured =
        security.checks_acls || settings.protocols().any(|it| it != Protocol::default());
    let has_own = match (&nodes.cert, &nodes.key) {
        (None, None) => security.has_certificate(),
        (cert, key) => cert.is_some() && key.is_some(),
    };
    vec![
        (
            *nodes != TlsFiles::default() && !(has_own && nodes.ca.is_some()),
            &[
                "corelog.cluster.tls.ca",
                "corelog.cluster.tls.cert",
                "corelog.cluster.tls.key",
                "corelog.cluster.tls.crl",
            ],
            "TLS between nodes needs corelog.cluster.tls.ca, corelog.cluster.tls.cert and \
             corelog.cluster.tls.key; set all three",
        ),
        (
            settings.cluster.listen.is_some() && nodes.ca.is_none() && is_secured,
            &["corelog.cluster.listen"],
            "this node secures its clients, and anyone could use this port; set \
             corelog.cluster.tls.ca, corelog.cluster.tls.cert and corelog.cluster.tls.key",
        ),
    ]
}

/// Each of a rule's keys that is set gets the warning.
fn warnings(settings: &Settings) -> Vec<Rule> {
    let security @ SecuritySettings { stores, cluster_tls: nodes, .. } = &settings.security;
    let has_peer_tls = settings.cluster.listen.is_some() && nodes.ca.is_some();
    let any_tls = settings.protocols().any(|it| it.has_tls);
    let shows_certificate = any_tls || (has_peer_tls && nodes.cert.is_none());
    let asks_for_certificates = security.client_auth != ClientAuth::None;
    vec![
        (
            security.lists_mechanisms() && !settings.protocols().any(|it| it.has_login),
            &[MECHANISMS],
            "no listener has SASL, so nothing asks for a login; to require one, name a listener \
             SASL_SSL or SASL_PLAINTEXT",
        ),
        (
            !shows_certificate && stores.keystore.is_set(),
            &["ssl.keystore.location", "ssl.keystore.certificate.chain"],
            "no listener has TLS, so nothing is encrypted; name a listener SSL or SASL_SSL",
        ),
        (
            !stores.keystore.is_set(),
            &["ssl.keystore.type", "ssl.keystore.password"],
            "it has no effect without ssl.keystore.location",
        ),
        (
            !security.has_certificate() && nodes.key.is_none(),
            &["ssl.key.password"],
            "it has no effect, because no key is given",
        ),
        (
            !stores.truststore.is_set(),
            &["ssl.truststore.type", "ssl.truststore.password"],
            "it has no effect without ssl.truststore.location",
        ),
        (
            !asks_for_certificates,
            &[
                "ssl.truststore.location",
                "ssl.truststore.certificates",
                "ssl.principal.mapping.rules",
            ],
            "it has no effect, because no client is asked for a certificate; see ssl.client.auth",
        ),
        (
            !has_peer_tls,
            &[HOST_NAMES],
            "it has no effect, because this broker has no TLS connections to other nodes",
        ),
        (
            has_peer_tls && !security.checks_peer_names,
            &[HOST_NAMES],
            "it is empty, so this node does not check the host names in other nodes' certificates",
        ),
        (
            !matches!(security.oauth.keys, Some(KeySet::Url(_))),
            &[
                "sasl.oauthbearer.jwks.endpoint.refresh.ms",
                "sasl.oauthbearer.jwks.endpoint.retry.backoff.ms",
                "sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms",
                "corelog.jwks.tls.ca",
            ],
            "it has no effect, because no key set is fetched from an https:// URL",
        ),
        (
            !security.checks_acls,
            &["allow.everyone.if.no.acl.found"],
            "it has no effect without authorizer.enabled=true: everyone may do everything",
        ),
        (
            security.audit.file.is_none(),
            &["corelog.audit.level", "corelog.audit.max.bytes", "corelog.audit.old.files"],
            "it has no effect without corelog.audit.file",
        ),
    ]
}
