//! The settings for TLS, logins and ACLs.

use crate::settings::kind::{DAY_MS, Kind};
use crate::settings::setting::{Key, Setting};
use crate::settings::{ClientAuth, Settings};

pub static ROWS: &[Setting] = &[
    Key("listener.security.protocol.map")
        .takes(Kind::List("a list of NAME:PROTOCOL", set_protocols))
        .if_unset("by its name, or else all the security that is set up")
        .help(
            "Each listener's protocol: PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL. The Redis \
             port's name is REDIS.",
        ),
    Key("corelog.tls.cert")
        .takes(Kind::File(|s| &mut s.security.tls.cert))
        .flag("tls-cert")
        .help("The broker's certificate and its chain, in PEM."),
    Key("corelog.tls.key")
        .takes(Kind::File(|s| &mut s.security.tls.key))
        .flag("tls-key")
        .help("The certificate's private key, in PEM."),
    Key("corelog.tls.ca")
        .takes(Kind::File(|s| &mut s.security.tls.ca))
        .help("The authorities that sign clients' certificates."),
    Key("ssl.client.auth")
        .takes(Kind::Text("none, requested or required", set_client_auth))
        .default("none")
        .help("Whether the clients of an SSL listener must present a certificate."),
    Key("sasl.enabled.mechanisms")
        .takes(Kind::List(
            "a list of PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and OAUTHBEARER",
            set_mechanisms,
        ))
        .help("The SASL mechanisms that clients can use. If any is set, clients must log in."),
    Key("sasl.oauthbearer.jwks.endpoint.url")
        .takes(Kind::Text("file:///PATH", set_key_set))
        .help("The JSON Web Key Set that signs tokens."),
    Key("sasl.oauthbearer.expected.audience")
        .takes(Kind::List("a list of names", |s, names| {
            s.security.oauth.audiences = names.iter().map(|it| it.to_string()).collect();
            Ok(())
        }))
        .help(
            "The audiences that a token may name. If none is set, a token must name no audience.",
        ),
    Key("sasl.oauthbearer.expected.issuer")
        .takes(Kind::Name(|s, name| s.security.oauth.issuer = (!name.is_empty()).then_some(name)))
        .if_unset("any")
        .help("The issuer that a token must name."),
    Key("sasl.oauthbearer.sub.claim.name")
        .takes(Kind::Name(|s, name| s.security.oauth.subject_claim = name))
        .default("sub")
        .help("The claim of a token that names its user."),
    Key("sasl.oauthbearer.clock.skew.seconds")
        .takes(Kind::Integer(0..=86_400, |s, seconds| s.security.oauth.clock_skew = seconds))
        .default("30")
        .help("The clock skew that is allowed when a token's times are checked."),
    Key("connections.max.reauth.ms")
        .takes(Kind::Millis(0..=3650 * DAY_MS, |s| &mut s.security.max_reauth))
        .default("0")
        .help("How long a login is valid before the client must log in again; 0 for no limit."),
    Key("corelog.login.timeout.ms")
        .takes(Kind::Millis(100..=DAY_MS, |s| &mut s.security.login_timeout))
        .default("10s")
        .help("How long a new connection has for its TLS handshake and its login."),
    Key("connection.failed.authentication.delay.ms")
        .takes(Kind::Millis(0..=DAY_MS, |s| &mut s.security.failure_delay))
        .default("100ms")
        .help("How long the broker delays its response to a failed login."),
    Key("authorizer.enabled")
        .takes(Kind::Switch(|s, enabled| s.security.checks_acls = enabled))
        .default("false")
        .help("Whether a client may do only what an ACL allows."),
    Key("super.users")
        .takes(Kind::Text("User:NAME, with semicolons between several", set_super_users))
        .help("The users who may do everything, whatever the ACLs say."),
    Key("corelog.cluster.tls.ca").takes(Kind::File(|s| &mut s.security.cluster_tls.ca)).help(
        "The certificate authority of the cluster's nodes. Anyone who has a certificate from \
         it can act as a node.",
    ),
    Key("corelog.cluster.tls.cert")
        .takes(Kind::File(|s| &mut s.security.cluster_tls.cert))
        .if_unset("that of --tls-cert")
        .help("This node's certificate for other nodes, as a server and as a client."),
    Key("corelog.cluster.tls.key")
        .takes(Kind::File(|s| &mut s.security.cluster_tls.key))
        .if_unset("that of --tls-key")
        .help("The private key of `corelog.cluster.tls.cert`."),
];

fn set_protocols(settings: &mut Settings, items: &[&str]) -> Result<(), String> {
    let parse = |item: &&str| {
        let problem = || format!("{item:?} has no protocol; write NAME:PROTOCOL, such as OUT:SSL");
        let (name, protocol) = item.split_once(':').ok_or_else(problem)?;
        Ok((name.trim().to_ascii_uppercase(), protocol.parse()?))
    };
    settings.security.protocols = items.iter().map(parse).collect::<Result<_, String>>()?;
    Ok(())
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

/// Users are separated by semicolons, because the names in certificates contain commas.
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
