//! The settings for listeners' protocols, certificates and keys.

use crate::settings::kind::Kind;
use crate::settings::setting::{Key, Setting};
use crate::settings::{ClientAuth, Settings, check_store_type, checks_host_names};

const PASSWORD: &str = "a password";
const PEM: &str = "PEM text";
const STORE_TYPE: Kind =
    Kind::Text("JKS, PKCS12 or PEM", |_, items| check_store_type(&items.join(",")));
const BY_CONTENTS: &str = "told from the contents";

pub static ROWS: &[Setting] = &[
    Key("listener.security.protocol.map")
        .takes(Kind::List("a list of NAME:PROTOCOL", set_protocols))
        .if_unset("by its name, or else all the security that is set up")
        .help(
            "Each listener's protocol: PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL. The Redis \
             port's name is REDIS, and the metrics port's is METRICS.",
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
    Key("corelog.tls.crl")
        .takes(Kind::File(|s| &mut s.security.tls.crl))
        .help("The revocation lists of those authorities, in PEM or DER."),
    Key("ssl.client.auth")
        .takes(Kind::Text("none, requested or required", set_client_auth))
        .default("none")
        .help("Whether the clients of an SSL listener must present a certificate."),
    Key("ssl.principal.mapping.rules")
        .takes(Kind::Text("a list of RULE:PATTERN/REPLACEMENT/ and DEFAULT", |s, items| {
            items.join(",").parse().map(|rules| s.security.principal_rules = rules)
        }))
        .default("DEFAULT")
        .help("How the subject of a client's certificate becomes a user's name."),
    Key("ssl.keystore.location")
        .takes(Kind::File(|s| &mut s.security.stores.keystore.location))
        .help("A store with the broker's key and certificate, in place of `--tls-cert`."),
    Key("ssl.keystore.type")
        .takes(STORE_TYPE)
        .if_unset(BY_CONTENTS)
        .help("The key store's format."),
    Key("ssl.keystore.password")
        .takes(Kind::Secret(PASSWORD, |s| &mut s.security.stores.keystore.password))
        .help("The key store's password."),
    Key("ssl.keystore.key")
        .takes(Kind::Secret(PEM, |s| &mut s.security.stores.key))
        .help("The broker's private key itself, in place of a key store."),
    Key("ssl.keystore.certificate.chain")
        .takes(Kind::Secret(PEM, |s| &mut s.security.stores.keystore.certificates))
        .help("The certificate and the chain for `ssl.keystore.key`."),
    Key("ssl.key.password")
        .takes(Kind::Secret(PASSWORD, |s| &mut s.security.stores.key_password))
        .if_unset("the key store's")
        .help("The password of a private key, in a store or in PEM."),
    Key("ssl.truststore.location")
        .takes(Kind::File(|s| &mut s.security.stores.truststore.location))
        .help("A store with the clients' authorities, in place of `corelog.tls.ca`."),
    Key("ssl.truststore.type")
        .takes(STORE_TYPE)
        .if_unset(BY_CONTENTS)
        .help("The trust store's format."),
    Key("ssl.truststore.password")
        .takes(Kind::Secret(PASSWORD, |s| &mut s.security.stores.truststore.password))
        .help("The trust store's password."),
    Key("ssl.truststore.certificates")
        .takes(Kind::Secret(PEM, |s| &mut s.security.stores.truststore.certificates))
        .help("The clients' authorities themselves, in place of a trust store."),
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
    Key("corelog.cluster.tls.crl")
        .takes(Kind::File(|s| &mut s.security.cluster_tls.crl))
        .help("The revocation list of the nodes' authority, in PEM or DER."),
    Key("ssl.endpoint.identification.algorithm")
        .takes(Kind::Text("https, or an empty value", |s, items| {
            checks_host_names(&items.join(",")).map(|it| s.security.checks_peer_names = it)
        }))
        .default("https")
        .help("If it is empty, a node does not check the host names in other nodes' certificates."),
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
