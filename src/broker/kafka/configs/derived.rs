//! The values that the broker works out itself, for the settings that tools read.

use crate::base::types::units::format_cpu_list;
use crate::base::types::{OFFSETS_TOPIC, SettingKind, TRANSACTIONS_TOPIC, TopicConfig};
use crate::broker::state::Broker;
use crate::settings::FixedSetting;

/// The broker's start-up settings, each with the value that is in force if it is not set, and those
/// of Kafka's that corelog decides by itself.
pub fn fixed_settings(broker: &Broker) -> Vec<FixedSetting> {
    let (image, routes, options) =
        (broker.catalog.image(), broker.node.routes.load(), &broker.node.options);
    let derived = |key| match key {
        "default.replication.factor" => Some(image.usual_replicas().to_string()),
        "log.retention.hours" | "log.roll.hours" => Some("168".into()),
        "max.connections" | "max.connections.per.ip" => Some(i32::MAX.to_string()),
        "max.connections.per.ip.overrides" => Some(String::new()),
        "corelog.memory" => Some(options.memory.to_string()),
        "corelog.shards" => Some(options.cpus.len().to_string()),
        "corelog.cores" => {
            let cpus =
                std::collections::BTreeSet::from_iter(options.cpus.iter().flatten().copied());
            Some(format_cpu_list(&Vec::from_iter(cpus)))
        }
        _ => None,
    };
    let complete =
        |it: FixedSetting| FixedSetting { default: it.default.or_else(|| derived(it.key)), ..it };

    let replicas = |name| {
        let topic = image.topics.named(name).filter(|topic| topic.name == name);
        topic.map_or(image.usual_replicas(), |topic| topic.partitions[0].target().len())
    };
    let min_in_sync = match routes.by_name(TRANSACTIONS_TOPIC) {
        Some(route) => route.config.min_in_sync,
        None => TopicConfig::with(&options.topic_defaults).map_or(1, |it| it.min_in_sync),
    };
    let copies =
        "The replicas of this internal topic: three, or one on each node if that is fewer.";
    let decided = [
        ("offsets.topic.replication.factor", replicas(OFFSETS_TOPIC), copies),
        ("transaction.state.log.replication.factor", replicas(TRANSACTIONS_TOPIC), copies),
        (
            "transaction.state.log.min.isr",
            min_in_sync.min(replicas(TRANSACTIONS_TOPIC)),
            "`min.insync.replicas` of `__transaction_state`.",
        ),
        ("broker.id", broker.settings.node_id as usize, "The same as `node.id`."),
    ];
    let decided = decided.map(|(key, value, help)| FixedSetting {
        key,
        kind: if key.ends_with(".factor") { SettingKind::Short } else { SettingKind::Int },
        help,
        is_secret: false,
        given: None,
        default: Some(value.to_string()),
    });
    broker.settings.fixed().map(complete).chain(decided).collect()
}
