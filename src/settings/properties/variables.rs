//! Kafka's properties as `KAFKA_*` variables, the way that its container images take them.
//!
//! Only corelog's image turns this on. Elsewhere such variables are meant for other programs.

use std::ffi::OsString;
use std::sync::LazyLock;

use regex::Regex;

use super::{Property, translate};
use crate::settings::assignment::{Assignment, refuse_repeats};
use crate::settings::error::{Origin, SettingsError};
use crate::settings::text::items;

pub const PREFIX: &str = "KAFKA_";
/// What Bitnami's image has after the prefix.
const SECOND_PREFIX: &str = "CFG_";

/// The variables of the JVM and of Kafka's start scripts, and those that Kubernetes sets for a
/// service whose name starts with `kafka`.
static FOREIGN: LazyLock<Regex> = LazyLock::new(|| {
    let java = "_OPTS$|^KAFKA_(JMX|LOG4J|TOOLS_LOG4J)_|^KAFKA_(DEBUG|HOME|VERSION)$";
    let links = r"_SERVICE_HOST$|_SERVICE_PORT(_|$)|_PORT_\d+_(TCP|UDP|SCTP)(_|$)";
    Regex::new(&format!("{java}|{links}")).expect("it is valid")
});

/// The settings in `variables`, and a warning about those that mean nothing here. `has_peers` tells
/// whether another source puts the node in a cluster.
pub fn parse(
    variables: &[(String, OsString)],
    has_peers: bool,
) -> Result<(Vec<Assignment>, Option<String>), SettingsError> {
    let mut properties = Vec::new();
    for (name, value) in variables.iter().filter(|(name, _)| !FOREIGN.is_match(name)) {
        let not_text = || SettingsError::new(name, "the value is not UTF-8; set it again");
        let value = value.to_str().ok_or_else(not_text)?.trim().to_owned();
        let is_service_link = name.ends_with("_PORT") && value.contains("://");
        if !is_service_link {
            properties.push(Property {
                key: key(name),
                value,
                origin: Origin::Variable(name.clone()),
            });
        }
    }
    properties.extend(implied_listeners(&properties));
    let (assignments, skipped) = translate(&properties, has_peers)?;
    refuse_repeats(&assignments)?;
    let warning =
        format!("these {PREFIX}* settings do not apply to corelog: {}", skipped.join(", "));
    Ok((assignments, (!skipped.is_empty()).then_some(warning)))
}

fn key(name: &str) -> String {
    let name = &name[PREFIX.len()..];
    let name = name.strip_prefix(SECOND_PREFIX).unwrap_or(name).to_ascii_lowercase();
    name.replace('_', ".").replace("...", "-").replace("..", "_")
}

/// Kafka's images listen on all addresses at the advertised ports, unless they are told otherwise.
fn implied_listeners(properties: &[Property]) -> Option<Property> {
    let find = |key| properties.iter().find(|property| property.key == key);
    let advertised = find("advertised.listeners").filter(|_| find("listeners").is_none())?;
    let bound = items(&advertised.value).map(|address| {
        let name = address.find("://").map_or("", |end| &address[..end + "://".len()]);
        Some(format!("{name}0.0.0.0:{}", address[name.len()..].rsplit_once(':')?.1))
    });
    let value = bound.collect::<Option<Vec<_>>>()?.join(",");
    Some(Property { key: "listeners".into(), value, origin: advertised.origin.clone() })
}

#[cfg(test)]
mod tests {
    use crate::settings::{Flags, Settings};

    const IN_IMAGE: &str = "CORELOG_KAFKA_VARIABLES=true ";

    fn load(variables: &str) -> Result<(Settings, Vec<String>), String> {
        let variables = variables.split_whitespace().map(|it| it.split_once('=').unwrap());
        let variables = variables.map(|(name, value)| (name.into(), value.into()));
        Settings::load(&Flags::default(), variables).map_err(|error| error.to_string())
    }

    fn addresses(settings: &Settings) -> Vec<String> {
        let show = |it: &crate::settings::Listener| {
            format!("{} {} {}", it.name, it.bind, it.advertise.as_ref().unwrap())
        };
        settings.listeners.iter().map(show).collect()
    }

    #[test]
    fn a_compose_file_for_one_kafka_node_applies_only_in_the_image() {
        let compose = "KAFKA_NODE_ID=7 KAFKA_PROCESS_ROLES=broker,controller
            KAFKA_LISTENERS=PLAINTEXT://:9092,CONTROLLER://:9093 KAFKA_CFG_NUM_PARTITIONS=3
            KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://localhost:9092
            KAFKA_CONTROLLER_LISTENER_NAMES=CONTROLLER KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR=1
            KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT";

        let (settings, warnings) = load(&format!("{IN_IMAGE}{compose}")).unwrap();

        assert_eq!((settings.node_id, settings.num_partitions), (7, 3));
        assert_eq!(addresses(&settings), ["PLAINTEXT 0.0.0.0:9092 localhost:9092"]);
        let skipped = "offsets.topic.replication.factor, process.roles";
        assert_eq!(
            warnings,
            [format!("these KAFKA_* settings do not apply to corelog: {skipped}")]
        );
        assert_eq!(load(compose).unwrap(), (Settings::standard(), vec![]));
    }

    #[test]
    fn advertised_listeners_imply_the_bound_ones() {
        let compose = "KAFKA_ADVERTISED_LISTENERS=IN://kafka:29092,OUT://[::1]:9092
            KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=IN:PLAINTEXT,OUT:PLAINTEXT";

        let (settings, _) = load(&format!("{IN_IMAGE}{compose}")).unwrap();

        let expected = ["IN 0.0.0.0:29092 kafka:29092", "OUT 0.0.0.0:9092 [::1]:9092"];
        assert_eq!(addresses(&settings), expected);
    }

    #[test]
    fn an_advertised_address_without_a_host_gets_the_hosts_name() {
        let compose = format!("{IN_IMAGE}KAFKA_CFG_ADVERTISED_LISTENERS=PLAINTEXT://:9092");

        let (settings, _) = load(&compose).unwrap();

        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
        assert_eq!(addresses(&settings), [format!("PLAINTEXT 0.0.0.0:9092 {}:9092", host.trim())]);
    }

    #[test]
    fn variables_of_the_jvm_and_of_service_links_are_ignored() {
        let foreign = "KAFKA_HEAP_OPTS=-Xmx1G KAFKA_OPTS=-Da=b KAFKA_JMX_PORT=9101
            KAFKA_LOG4J_ROOT_LOGLEVEL=WARN KAFKA_PORT=tcp://10.0.0.1:9092 KAFKA_SERVICE_PORT=9092
            KAFKA_SSL_SERVICE_HOST=10.0.0.1 KAFKA_SERVICE_PORT_SASL=1 KAFKA_PORT_9092_TCP_PORT=9092
            KAFKA_0_PORT_9092_TCP=tcp://10.0.0.1:9092";

        assert_eq!(load(&format!("{IN_IMAGE}{foreign}")).unwrap(), (Settings::standard(), vec![]));
    }

    #[test]
    fn a_guarantee_that_corelog_cannot_give_is_refused_by_its_variable() {
        for variable in [
            "KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR=3",
            "KAFKA_SASL_KERBEROS_SERVICE_NAME=kafka",
            "KAFKA_SSL_KEYSTORE_CREDENTIALS=secret",
            "KAFKA_ADVERTISED_PORT=9092",
            "KAFKA_NUM_PARTITIONS=\"3\"",
        ] {
            let error = load(&format!("{IN_IMAGE}{variable}")).unwrap_err();

            let (name, _) = variable.split_once('=').unwrap();
            assert!(error.starts_with(name) && !error.contains("secret"), "{error}");
        }
    }

    #[test]
    fn corelogs_own_variables_win() {
        let both = format!("{IN_IMAGE}KAFKA_NUM_PARTITIONS=3 CORELOG_NUM_PARTITIONS=4");

        assert_eq!(load(&both).unwrap().0.num_partitions, 4);
    }
}
