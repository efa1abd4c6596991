//! The Kafka keys that must not be skipped, because an operator relies on what they guarantee.

use crate::settings::text::items;

const TLS: &str = "corelog does not read this; it has TLS 1.2 and 1.3 with fixed ciphers, and the \
                   same ssl.keystore.* and ssl.truststore.* for all listeners; remove the key";
const LOOSE_PEM: &str = "this line is part of PEM text; end each of that text's lines but the last \
                         with a backslash";
const SASL: &str =
    "corelog does not read this; add users with `corelog user add`, and remove the key";
const AUTHORIZER: &str = "corelog has its own authorizer; write authorizer.enabled=true instead";
const PEERS: &str = "corelog's nodes have their own port; secure it with corelog.cluster.tls.ca, \
                     and remove the key";
const PLUG_IN: &str = "corelog cannot run Java classes; remove the key to do without this one";
const COPIES: &str = "a node on its own keeps one copy of the data; write 1 if that is enough, or \
                      form a cluster with --peers";
const OFFSETS: &str = "corelog gives its internal topics three replicas; write 3 or less";
const QUORUM: &str = "corelog finds its cluster through --peers; give that and --cluster-listen, \
                      or remove the key to run alone";
const ROLES: &str = "every corelog node is a broker; add that role, or remove the key";
const ADDRESS: &str = "corelog does not read this; put the address in listeners or \
                       advertised.listeners, and remove the key";
const LIMIT: &str = "corelog has no settings for one listener or for rates; remove the \
                     key, and see max.connections";
const TIERED: &str = "corelog has its own tiered storage; give --tier, and remove the key";
const CLEANER: &str = "corelog always compacts the topics that ask for it; remove the key";

/// Refuses a key that corelog has no setting for, unless its value asks for nothing. The value is
/// never quoted, as it may be a password.
pub fn check(key: &str, value: &str, in_cluster: bool) -> Result<(), String> {
    let (key, value) = (key.to_ascii_lowercase(), value.to_ascii_lowercase());
    let has_word = |words: &[&str]| key.split('.').any(|word| words.contains(&word));
    let (kept, problem) = match key.as_str() {
        // The lines of a private key would otherwise be listed as keys that do not apply.
        _ if key.starts_with("-----") => (false, LOOSE_PEM),
        _ if value.is_empty() => return Ok(()),
        "security.inter.broker.protocol" | "security.protocol" => (value == "plaintext", PEERS),
        "sasl.mechanism.inter.broker.protocol" => (false, PEERS),
        "principal.builder.class" | "security.providers" => (false, PLUG_IN),
        _ if key.starts_with("zookeeper.") => return Ok(()),
        _ if has_word(&["ssl"]) => (false, TLS),
        _ if has_word(&["sasl", "delegation"]) => (false, SASL),
        _ if has_word(&["authorizer"]) => (false, AUTHORIZER),
        _ if key.ends_with(".policy.class.name") => (false, PLUG_IN),
        "config.providers" | "client.quota.callback.class" => (false, PLUG_IN),
        "offsets.topic.replication.factor"
        | "transaction.state.log.replication.factor"
        | "share.coordinator.state.topic.replication.factor"
            if in_cluster =>
        {
            (value.parse::<i64>().is_ok_and(|copies| copies <= 3), OFFSETS)
        }
        _ if [".replication.factor", ".min.isr", "min.insync.replicas"]
            .iter()
            .any(|end| key.ends_with(end)) =>
        {
            (in_cluster || value.parse::<i64>().is_ok_and(|copies| copies <= 1), COPIES)
        }
        "controller.quorum.voters" | "controller.quorum.bootstrap.servers" => {
            (in_cluster || items(&value).count() <= 1, QUORUM)
        }
        "process.roles" => (items(&value).any(|role| role == "broker"), ROLES),
        "port" | "host.name" | "advertised.port" | "advertised.host.name" => (false, ADDRESS),
        _ if key.starts_with("listener.name.") => (false, LIMIT),
        "max.connection.creation.rate" => (value == i32::MAX.to_string(), LIMIT),
        "remote.log.storage.system.enable" => (value == "false", TIERED),
        "log.cleaner.enable" => (value == "true", CLEANER),
        _ => return Ok(()),
    };
    if kept { Ok(()) } else { Err(problem.to_owned()) }
}
