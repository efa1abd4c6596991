//! DescribeConfigs. Values are plain, as Kafka writes them, so that they can be written back.

use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use kafka_protocol::protocol::StrBytes;

use super::derived::fixed_settings;
use super::layers::{Layer, Layers, Source};
use super::resource::Configurable;
use crate::base::access::Operation;
use crate::base::types::{
    BROKER_RATES, BROKER_SETTINGS, Scope, SettingKind, TOPIC_SETTINGS, TopicSetting,
};
use crate::broker::kafka::rejection::{once, with_outcome};
use crate::broker::state::{Broker, Caller, Core};
use crate::settings::{FixedSetting, GROUP_SETTINGS, GroupSetting};

type Entry = DescribeConfigsResourceResult;

pub fn describe_configs(
    core: &Core,
    who: &Caller,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    let layers = Layers::of(core.node());
    // Repeats are answered once, so that a small request cannot ask for a huge response.
    let asked = once(request.resources, |it| (it.resource_type, it.resource_name.clone()));
    let results = asked.map(|asked| {
        let (kind, name) = (asked.resource_type, &asked.resource_name);
        let resource = Configurable::admit(who, Operation::DescribeConfigs, kind, name)
            .and_then(|()| Configurable::find(core, kind, name));
        let result = with_outcome!(DescribeConfigsResult::default(), resource);
        let mut entries =
            resource.map_or(Vec::new(), |found| entries(&found, &layers, &core.broker));
        if let Some(keys) = asked.configuration_keys.filter(|keys| !keys.is_empty()) {
            entries.retain(|entry| keys.contains(&entry.name));
        }
        for entry in &mut entries {
            if !request.include_synonyms {
                entry.synonyms = Vec::new();
            }
            entry.documentation.take_if(|_| !request.include_documentation);
        }
        result
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name)
            .with_configs(entries)
    });
    DescribeConfigsResponse::default().with_results(results.collect())
}

fn entries(resource: &Configurable, layers: &Layers, broker: &Broker) -> Vec<Entry> {
    let default = |setting: &TopicSetting, only: Option<Source>| {
        let mut values = layers.values(setting, None);
        values.retain(|layer| only.is_none_or(|source| layer.source == source));
        let name = Some(setting.broker_key).filter(|key| !key.is_empty() && !values.is_empty())?;
        Some(entry(name, &setting.kind, setting.help, &values))
    };
    let all = TOPIC_SETTINGS.iter();
    match resource {
        Configurable::Topic(route) => all
            .map(|it| entry(it.key, &it.kind, it.help, &layers.values(it, Some(&route.settings))))
            .collect(),
        Configurable::Broker(Scope::Cluster) => all
            .chain(BROKER_RATES)
            .chain(BROKER_SETTINGS)
            .filter_map(|setting| default(setting, Some(Source::DynamicCluster)))
            .collect(),
        Configurable::Broker(Scope::Broker) => {
            let defaults = all.filter_map(|setting| default(setting, None));
            let rates = BROKER_RATES.iter().filter_map(|rate| default(rate, None));
            let rates = rates.filter(|rate| rate.config_source != Source::BuiltIn as i8);
            let fixed = fixed_settings(broker);
            let own =
                BROKER_SETTINGS.iter().filter(|it| fixed.iter().all(|known| known.key != it.key));
            let own = own.filter_map(|setting| default(setting, None));
            defaults
                .chain(rates)
                .chain(own)
                .chain(fixed.iter().map(|it| from_start(it, layers)))
                .collect()
        }
        Configurable::Group(id) => {
            GROUP_SETTINGS.iter().map(|it| of_group(it, id, broker)).collect()
        }
    }
}

/// A setting that can be given at start-up. A few of those can also change later.
fn from_start(setting: &FixedSetting, layers: &Layers) -> Entry {
    let changing = BROKER_SETTINGS.iter().find(|it| it.key == setting.key);
    let mut values = changing.map_or(Vec::new(), |it| layers.values(it, None));
    values.retain(|layer| layer.source != Source::BuiltIn);
    for (value, source) in [(&setting.given, Source::Static), (&setting.default, Source::BuiltIn)] {
        values.extend(value.as_deref().map(|value| Layer { name: setting.key, value, source }));
    }
    entry(setting.key, &setting.kind, setting.help, &values)
        .with_read_only(changing.is_none())
        .with_is_sensitive(setting.is_secret)
}

fn of_group(setting: &GroupSetting, id: &str, broker: &Broker) -> Entry {
    let (routes, default) =
        (broker.node.routes.load(), setting.default_in(&broker.settings.groups));
    let own = routes.access.groups.get(id).and_then(|own| own.get(setting.key));
    let own = own.map(|value| Layer { name: setting.key, value, source: Source::Group });
    let name = if setting.broker_key.is_empty() { setting.key } else { setting.broker_key };
    let source =
        if broker.settings.given.contains_key(name) { Source::Static } else { Source::BuiltIn };
    let values = Vec::from_iter(own.into_iter().chain([Layer { name, value: &default, source }]));
    entry(setting.key, &setting.kind(), setting.help, &values)
}

/// `values` has the strongest first.
fn entry(name: &'static str, kind: &SettingKind, help: &'static str, values: &[Layer]) -> Entry {
    let value = |layer: &Layer| StrBytes::from_string(layer.value.to_owned());
    let synonym = |layer: &Layer| {
        DescribeConfigsSynonym::default()
            .with_name(layer.name.into())
            .with_value(Some(value(layer)))
            .with_source(layer.source as i8)
    };
    Entry::default()
        .with_name(name.into())
        .with_value(values.first().map(value))
        .with_config_source(values.first().map_or(Source::BuiltIn, |layer| layer.source) as i8)
        .with_synonyms(values.iter().map(synonym).collect())
        .with_config_type(type_code(kind))
        .with_documentation(Some(help.into()))
}

fn type_code(kind: &SettingKind) -> i8 {
    match kind {
        SettingKind::Boolean => 1,
        SettingKind::String => 2,
        SettingKind::Int => 3,
        SettingKind::Long => 5,
        SettingKind::Short => 4,
        SettingKind::Double => 6,
        SettingKind::List => 7,
    }
}
