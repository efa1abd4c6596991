//! Where a topic setting's value comes from: the strongest of five layers that has one.

use crate::base::types::{Scope, TopicSetting, TopicSettings};
use crate::storage::engine::Node;

/// A layer, strongest first, with its number on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    Group = 8,
    DynamicBroker = 2,
    DynamicCluster = 3,
    Static = 4,
    BuiltIn = 5,
}

/// A value, under the name that its layer knows it by.
#[derive(Clone, Copy)]
pub struct Layer<'a> {
    pub name: &'static str,
    pub value: &'a str,
    pub source: Source,
}

/// The broker's defaults for topics, as they were at one moment.
pub struct Layers([(Source, TopicSettings); 3]);

impl Layers {
    pub fn of(node: &Node) -> Layers {
        let routes = node.routes.load();
        Layers([
            (Source::DynamicBroker, routes.defaults(Scope::Broker).clone()),
            (Source::DynamicCluster, routes.defaults(Scope::Cluster).clone()),
            (Source::Static, node.options.topic_defaults.clone()),
        ])
    }

    /// Each value that `setting` has, strongest first. There is always a built-in one.
    pub fn values<'a>(
        &'a self,
        setting: &TopicSetting,
        own: Option<&'a TopicSettings>,
    ) -> Vec<Layer<'a>> {
        let shared_name =
            if setting.broker_key.is_empty() { setting.key } else { setting.broker_key };
        let own = own.map(|settings| (setting.key, Source::Topic, settings));
        let shared = self.0.iter().map(|(source, settings)| (shared_name, *source, settings));
        let set = own.into_iter().chain(shared).filter_map(|(name, source, settings)| {
            Some(Layer { name, value: settings.get(setting.key)?, source })
        });
        let built_in = Layer { name: shared_name, value: setting.default, source: Source::BuiltIn };
        set.chain([built_in]).collect()
    }
}
