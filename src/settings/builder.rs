//! Turns assigned values into [`Settings`], and checks the rules that span several settings.

use std::collections::BTreeMap;

use super::error::SettingsError;
use super::listener::{self, DEFAULT_NAME, Endpoint};
use super::{ClientAuth, Listener, Mechanism, SecuritySettings, Settings, TlsFiles};
use crate::base::types::{check_topic_name, is_internal};

/// The Redis port's name in `listener.security.protocol.map`.
const REDIS: &str = "REDIS";

/// Settings while they are being assigned.
#[derive(Default)]
pub struct Builder {
    pub settings: Settings,
    /// These two lists are paired into listeners once no source can replace either.
    pub bound: Vec<Endpoint>,
    pub advertised: Vec<Endpoint>,
    /// Topic defaults that were given in hours or minutes, by unit and key.
    pub coarse: BTreeMap<(i64, &'static str), String>,
}

impl Builder {
    pub fn finish(self) -> Result<Settings, SettingsError> {
        let Builder { mut settings, bound, advertised, coarse } = self;
        for ((_, key), millis) in coarse {
            settings.topic_defaults.entry(key.into()).or_insert(millis);
        }
        complete_cluster(&mut settings)?;
        let refuse = |problem: &str| SettingsError::new("--redis-topic", problem);
        check_topic_name(&settings.redis_topic).map_err(|error| refuse(&error.to_string()))?;
        if is_internal(&settings.redis_topic) {
            return Err(refuse("that topic is the broker's own; choose another"));
        }
        settings.listeners = listener::pair(&bound, advertised)?;
        complete_security(&mut settings, &bound)?;
        Ok(settings)
    }
}

/// Refuses incomplete cluster settings, and fills in the defaults that a cluster has.
fn complete_cluster(settings: &mut Settings) -> Result<(), SettingsError> {
    let fail = |flag, problem: &str| Err(SettingsError::new(flag, problem));
    match (&settings.cluster.listen, settings.cluster.peers.is_empty(), settings.peer_address()) {
        (None, true, _) if settings.cluster.replicas.is_some_and(|count| count > 1) => fail(
            "default.replication.factor",
            "a node on its own keeps one copy; write 1, or form a cluster with --peers",
        ),
        (None, true, _) => Ok(()),
        (None, false, _) => fail(
            "--peers",
            "it needs --cluster-listen, the address at which this node accepts the others",
        ),
        (Some(_), true, _) => fail(
            "--cluster-listen",
            "it needs --peers, such as 1@10.0.0.1:9093,2@10.0.0.2:9093,3@10.0.0.3:9093",
        ),
        (Some(_), false, Some(own)) if own.is_wildcard() || own.port == 0 => fail(
            "--peers",
            "other nodes cannot connect to --cluster-listen as it is; list this node, with an \
             address that reaches it",
        ),
        (Some(_), false, _) => {
            settings.topic_defaults.entry("min.insync.replicas".into()).or_insert("2".into());
            Ok(())
        }
    }
}

/// Gives each listener its protocol, and refuses security that is half set up.
fn complete_security(settings: &mut Settings, bound: &[Endpoint]) -> Result<(), SettingsError> {
    for (Listener { name, protocol, .. }, given) in settings.listeners.iter_mut().zip(bound) {
        *protocol = settings.security.protocol_of(name, given.is_named);
        let fitting = name.replacen(DEFAULT_NAME, &protocol.to_string(), 1);
        if !given.is_named && bound.iter().all(|other| other.name != fitting) {
            *name = fitting;
        }
    }
    settings.security.redis = settings.security.protocol_of(REDIS, true);
    let SecuritySettings { tls, cluster_tls: nodes, .. } = &mut settings.security;
    if nodes.ca.is_some() && nodes.cert.is_none() && nodes.key.is_none() {
        (nodes.cert, nodes.key) = (tls.cert.clone(), tls.key.clone());
    }
    let broken = security_rules(settings).into_iter().find(|(is_broken, ..)| *is_broken);
    broken.map_or(Ok(()), |(_, place, problem)| Err(SettingsError::new(place, problem)))
}

/// For each rule: whether it is violated, the setting to report, and the message.
fn security_rules(settings: &Settings) -> Vec<(bool, &'static str, &'static str)> {
    let SecuritySettings { tls, cluster_tls: nodes, mechanisms, oauth, .. } = &settings.security;
    let redis = settings.redis_listen.as_ref().map(|_| settings.security.redis);
    let all: Vec<_> = settings.listeners.iter().map(|it| it.protocol).chain(redis).collect();
    let (any_tls, any_login) = (all.iter().any(|it| it.has_tls), all.iter().any(|it| it.has_login));
    let asks_for_certificates = settings.security.client_auth != ClientAuth::None;
    let is_member = settings.cluster.listen.is_some();
    let checks_acls = settings.security.checks_acls;
    vec![
        (tls.cert.is_some() && tls.key.is_none(), "--tls-cert", "it needs --tls-key"),
        (tls.key.is_some() && tls.cert.is_none(), "--tls-key", "it needs --tls-cert"),
        (any_tls && tls.cert.is_none(), "listeners", "one has TLS; give --tls-cert and --tls-key"),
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
            mechanisms.contains(&Mechanism::Oauth) != oauth.keys.is_some(),
            "sasl.oauthbearer.jwks.endpoint.url",
            "it goes with OAUTHBEARER in sasl.enabled.mechanisms; set both or neither",
        ),
        (
            !checks_acls && !settings.security.super_users.is_empty(),
            "super.users",
            "without an authorizer everyone may do everything; set authorizer.enabled=true",
        ),
        (
            *nodes != TlsFiles::default() && [&nodes.cert, &nodes.key, &nodes.ca].contains(&&None),
            "corelog.cluster.tls.ca",
            "it goes with corelog.cluster.tls.cert and corelog.cluster.tls.key; set all three",
        ),
        (
            is_member && nodes.ca.is_none() && (any_tls || any_login || checks_acls),
            "--cluster-listen",
            "this node secures its clients, and anyone could use this port; set \
             corelog.cluster.tls.ca, corelog.cluster.tls.cert and corelog.cluster.tls.key",
        ),
    ]
}
