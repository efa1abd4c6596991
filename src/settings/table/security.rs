//! The settings for logins, ACLs and the audit log.

use ureq::http::Uri;

use crate::settings::kind::{DAY_MS, Kind};
use crate::settings::setting::{Key, Setting};
use crate::settings::{AuditLevel, KeySet, Settings};

pub static ROWS: &[Setting] = &[
    Key("sasl.enabled.mechanisms")
        .takes(Kind::List(
            "a list of PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and OAUTHBEARER",
            set_mechanisms,
        ))
        .help("The SASL mechanisms that clients can use. If any is set, clients must log in."),
    Key("sasl.oauthbearer.jwks.endpoint.url")
        .takes(Kind::Text("https://HOST/PATH or file:///PATH", set_key_set))
        .help("The JSON Web Key Set that signs tokens."),
    Key("sasl.oauthbearer.jwks.endpoint.refresh.ms")
        .takes(Kind::Millis(100..=365 * DAY_MS, |s| &mut s.security.oauth.refresh))
        .default("1h")
        .help("How often the broker fetches the key set."),
    Key("sasl.oauthbearer.jwks.endpoint.retry.backoff.ms")
        .takes(Kind::Millis(1..=DAY_MS, |s| &mut s.security.oauth.first_backoff))
        .default("100ms")
        .help("How long the broker waits after a failed fetch. Each further failure doubles it."),
    Key("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms")
        .takes(Kind::Millis(100..=DAY_MS, |s| &mut s.security.oauth.max_backoff))
        .default("10s")
        .help("The longest wait after a failed fetch."),
    Key("corelog.jwks.tls.ca")
        .takes(Kind::File(|s| &mut s.security.oauth.authority))
        .if_unset("the system's")
        .help("The authorities that sign the certificate of the key set's server, in PEM."),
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
    Key("allow.everyone.if.no.acl.found")
        .takes(Kind::Switch(|s, allows| s.security.allows_without_acls = allows))
        .default("false")
        .help("Whether everyone may use a resource for which there is no ACL at all."),
    Key("corelog.audit.file")
        .takes(Kind::File(|s| &mut s.security.audit.file))
        .help("The audit log, which has a line of JSON for each login and each check of access."),
    Key("corelog.audit.level")
        .takes(Kind::Text("denied, changes or all", set_audit_level))
        .default("all")
        .help(
            "What the audit log has: denials; also logins and administrative changes; or also \
             every read and write.",
        ),
    Key("corelog.audit.max.bytes")
        .takes(Kind::Size(64 << 10..=1 << 40, |s, bytes| s.security.audit.max_bytes = bytes))
        .default("100MiB")
        .help("The size at which the broker starts a new file for the audit log."),
    Key("corelog.audit.old.files")
        .takes(Kind::Integer(1..=1000, |s, count| s.security.audit.old_files = count as u32))
        .default("9")
        .help("How many full files of the audit log the broker keeps."),
];

fn set_mechanisms(settings: &mut Settings, items: &[&str]) -> Result<(), String> {
    let is_kerberos = |item: &&&str| item.eq_ignore_ascii_case("GSSAPI");
    settings.security.lists_kerberos = items.iter().any(|item| is_kerberos(&item));
    let parsed = items.iter().filter(|item| !is_kerberos(item)).map(|item| item.parse());
    parsed.collect::<Result<_, _>>().map(|it| settings.security.mechanisms = it)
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

/// The URL is never quoted, as it may have a password.
fn set_key_set(settings: &mut Settings, items: &[&str]) -> Result<(), String> {
    let url = items.join(",");
    settings.security.oauth.keys = if url.contains("://") && !url.starts_with("file:") {
        let url = url.parse::<Uri>().ok().filter(|it| it.host().is_some_and(|it| !it.is_empty()));
        let url = url.ok_or("this is not a URL; write https://HOST/PATH or file:///PATH")?;
        if url.scheme_str() != Some("https") {
            return Err("without TLS, anyone on the network could replace the keys; write \
                        https://HOST/PATH, or keep a copy in a file and write file:///PATH"
                .into());
        } else if url.authority().is_some_and(|it| it.as_str().contains('@')) {
            return Err("a key set is public; remove the user and the password from the URL".into());
        }
        Some(KeySet::Url(url))
    } else {
        let path = url.strip_prefix("file://").or(url.strip_prefix("file:")).unwrap_or(&url);
        (!path.is_empty()).then(|| KeySet::File(path.into()))
    };
    Ok(())
}

fn set_audit_level(settings: &mut Settings, items: &[&str]) -> Result<(), String> {
    settings.security.audit.level = match items.join(",").to_ascii_lowercase().as_str() {
        "denied" => AuditLevel::Denied,
        "changes" => AuditLevel::Changes,
        "all" => AuditLevel::All,
        other => return Err(format!("{other:?} is not allowed; write denied, changes or all")),
    };
    Ok(())
}
