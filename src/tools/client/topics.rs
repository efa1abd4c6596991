//! Creating, changing and deleting topics, and reading their settings and sizes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult as Config;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest,
    DescribeLogDirsRequest, IncrementalAlterConfigsRequest,
};

use super::cluster::{Cluster, Topic, millis, topic_name};
use super::error::{ClientError, Rejection, Result, check};
use crate::base::types::TopicSettings;

const BROKER_DEFAULT: i16 = -1;
const SET_ON_TOPIC: i8 = 1;
const SET_ON_BROKER: i8 = 2;
const SET_ON_CLUSTER: i8 = 3;
const SET_ON_GROUP: i8 = 8;
const SET: i8 = 0;
const UNSET: i8 = 1;
/// Sizes only show progress, which is not worth a long wait for a hung node.
const SIZES_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

const TOPICS_PER_REQUEST: usize = 1000;

/// By topic and index.
pub type Sizes = HashMap<String, BTreeMap<i32, u64>>;

/// A topic to create. What is `None` is left to the broker.
#[derive(Clone, Default)]
pub struct NewTopic {
    pub name: String,
    pub partitions: Option<i32>,
    pub replication_factor: Option<i16>,
    pub settings: Vec<(String, String)>,
}

/// What has settings, by its number in the protocol.
#[derive(Clone, Copy, PartialEq)]
pub enum Configurable {
    Topic = 2,
    Group = 32,
}

impl Configurable {
    fn noun(self) -> &'static str {
        if self == Configurable::Topic { "topic" } else { "group" }
    }
}

impl Cluster {
    /// Creates a topic, and waits until it shows in the cluster's metadata.
    pub fn create_topic(&mut self, new: &NewTopic) -> Result<Topic> {
        let action = format!("create topic {:?}", new.name);
        let configs = new.settings.iter().cloned().map(|(key, value)| {
            CreatableTopicConfig::default().with_name(key.into()).with_value(Some(value.into()))
        });
        let topic = CreatableTopic::default()
            .with_name(topic_name(&new.name))
            .with_num_partitions(new.partitions.unwrap_or(BROKER_DEFAULT.into()))
            .with_replication_factor(new.replication_factor.unwrap_or(BROKER_DEFAULT))
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(millis(self.timeout()));
        self.retry(|cluster| {
            (cluster.call_controller(&request)?.topics.iter())
                .try_for_each(|it| check(it.error_code, &it.error_message, &action))
        })?;
        self.await_topic(&new.name, false)
    }

    /// Deletes a topic, and waits until it has left the cluster's metadata.
    pub fn delete_topic(&mut self, topic: &Topic) -> Result<()> {
        let action = || format!("delete topic {:?}", topic.name);
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![topic_name(&topic.name)])
            .with_timeout_ms(millis(self.timeout()));
        self.retry(|cluster| {
            (cluster.call_controller(&request)?.responses.iter())
                // An earlier attempt may have worked, and its answer been lost.
                .filter(|it| it.error_code != ResponseError::UnknownTopicOrPartition.code())
                .try_for_each(|it| check(it.error_code, &it.error_message, action()))
        })?;
        self.retry(|cluster| match cluster.look_up(&topic.name, false) {
            Ok(found) if found.id == topic.id => Err(not_yet(action())),
            Ok(_) | Err(ClientError::UnknownTopic(_)) => Ok(()),
            Err(error) => Err(error),
        })
    }

    /// Raises a topic's partitions to `total`, and waits until they show in the metadata.
    pub fn add_partitions(&mut self, name: &str, total: i32, dry_run: bool) -> Result<()> {
        let action = || format!("give topic {name:?} {total} partitions");
        let topic = CreatePartitionsTopic::default()
            .with_name(topic_name(name))
            .with_count(total)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic])
            .with_validate_only(dry_run)
            .with_timeout_ms(millis(self.timeout()));
        self.retry(|cluster| {
            (cluster.call_controller(&request)?.results.iter())
                .try_for_each(|it| check(it.error_code, &it.error_message, action()))
        })?;
        self.retry(|cluster| {
            let shown = dry_run || cluster.look_up(name, false)?.indexes().end >= total;
            if shown { Ok(()) } else { Err(not_yet(action())) }
        })
    }

    /// Changes some of a topic's settings, or none. A value of `None` restores the default.
    pub fn configure(
        &mut self,
        resource: Configurable,
        name: &str,
        changes: &BTreeMap<String, Option<String>>,
        dry_run: bool,
    ) -> Result<()> {
        let action = format!("change the settings of {} {name:?}", resource.noun());
        let configs = changes.iter().map(|(key, value)| {
            AlterableConfig::default()
                .with_name(key.clone().into())
                .with_config_operation(if value.is_some() { SET } else { UNSET })
                .with_value(value.clone().map(Into::into))
        });
        let resource = AlterConfigsResource::default()
            .with_resource_type(resource as i8)
            .with_resource_name(name.to_owned().into())
            .with_configs(configs.collect());
        let request = IncrementalAlterConfigsRequest::default()
            .with_resources(vec![resource])
            .with_validate_only(dry_run);
        self.retry(|cluster| {
            (cluster.call_any(&request)?.responses.iter())
                .try_for_each(|it| check(it.error_code, &it.error_message, &action))
        })
    }

    /// The settings made on the topic itself, or `None` if the broker cannot tell.
    pub fn topic_settings(&mut self, name: &str) -> Result<Option<TopicSettings>> {
        match self.describe_configs(Configurable::Topic, name) {
            Ok(result) => Ok(result.ok().map(|all| select(&all, |source| source == SET_ON_TOPIC))),
            Err(ClientError::Unsupported { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Every setting that applies to a topic, wherever it was made.
    pub fn effective_settings(&mut self, name: &str) -> Result<TopicSettings> {
        Ok(select(&self.describe_configs(Configurable::Topic, name)??, |_| true))
    }

    /// A topic's own settings, and the defaults that it inherits from changes at run time.
    pub fn stored_settings(&mut self, name: &str) -> Result<(TopicSettings, TopicSettings)> {
        let all = self.describe_configs(Configurable::Topic, name)??;
        let is_dynamic = |source| matches!(source, SET_ON_BROKER | SET_ON_CLUSTER);
        Ok((select(&all, |source| source == SET_ON_TOPIC), select(&all, is_dynamic)))
    }

    /// The bytes of each partition's largest replica, in one topic or in all.
    pub fn partition_sizes(&mut self, topic: Option<&Topic>) -> Sizes {
        let (mut sizes, nodes) = (Sizes::new(), self.nodes().unwrap_or_default());
        for ((_, topic, index), size) in self.replica_sizes(nodes.into_iter().collect(), topic) {
            let largest = sizes.entry(topic).or_default().entry(index).or_default();
            *largest = size.max(*largest);
        }
        sizes
    }

    /// The bytes of each replica on `nodes`, by node, topic and index. A node that does not answer
    /// is left out.
    pub fn replica_sizes(
        &mut self,
        nodes: BTreeSet<i32>,
        topic: Option<&Topic>,
    ) -> HashMap<(i32, String, i32), u64> {
        let mut sizes = HashMap::new();
        let named = |it: &Topic| {
            let named = DescribableLogDirTopic::default().with_topic(topic_name(&it.name));
            vec![named.with_partitions(it.indexes().collect())]
        };
        let all = DescribeLogDirsRequest::default().with_topics(topic.map(named));
        if nodes.is_empty() || self.nodes().is_err() {
            return sizes;
        }
        for node in nodes {
            if self.connection(node, SIZES_CONNECT_TIMEOUT).is_err() {
                continue;
            }
            let dirs = self.call(node, &all).map(|response| response.results).unwrap_or_default();
            for topic in dirs.iter().flat_map(|dir| &dir.topics) {
                for it in topic.partitions.iter().filter(|it| !it.is_future_key) {
                    let key = (node, topic.name.to_string(), it.partition_index);
                    sizes.insert(key, it.partition_size.max(0) as u64);
                }
            }
        }
        sizes
    }

    /// The names of those of `topics` for which a setting is `true`. It fails if it may read none.
    pub fn topics_with(&mut self, key: &'static str, topics: &[Topic]) -> Result<BTreeSet<String>> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(Configurable::Topic as i8)
            .with_configuration_keys(Some(vec![key.into()]));
        let (mut names, mut codes) = (BTreeSet::new(), BTreeSet::new());
        for some in topics.chunks(TOPICS_PER_REQUEST) {
            let all =
                some.iter().map(|it| resource.clone().with_resource_name(it.name.clone().into()));
            let request = DescribeConfigsRequest::default().with_resources(all.collect());
            let mut results = self.call_any(&request)?.results;
            codes.extend(results.iter().map(|it| it.error_code));
            results.retain(|it| it.configs.iter().any(|it| it.value.as_deref() == Some("true")));
            names.extend(results.iter().map(|it| it.resource_name.to_string()));
        }
        if let Some(&code) = codes.first().filter(|_| !codes.contains(&0)) {
            check(code, &None, "read the topics' settings")?;
        }
        Ok(names)
    }

    /// The settings made on a group itself.
    pub fn group_settings(&mut self, group: &str) -> Result<TopicSettings> {
        Ok(select(&self.describe_configs(Configurable::Group, group)??, |it| it == SET_ON_GROUP))
    }

    /// The outer error is a failed request, and the inner one is the broker's refusal.
    fn describe_configs(&mut self, kind: Configurable, name: &str) -> Result<Result<Vec<Config>>> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(kind as i8)
            .with_resource_name(name.to_owned().into())
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let it =
            self.retry(|cluster| cluster.call_any(&request))?.results.pop().unwrap_or_default();
        let action = format!("read the settings of {} {name:?}", kind.noun());
        Ok(check(it.error_code, &it.error_message, action).map(|()| it.configs))
    }
}

/// The settings that have a value, and whose source is wanted.
fn select(configs: &[Config], is_wanted: fn(i8) -> bool) -> TopicSettings {
    let wanted = configs.iter().filter(|it| is_wanted(it.config_source));
    wanted.filter_map(|it| Some((it.name.to_string(), it.value.as_ref()?.to_string()))).collect()
}

/// A change that the controller has made, and that the broker asked does not show yet.
fn not_yet(action: String) -> ClientError {
    Rejection::from(ResponseError::RequestTimedOut).of(action)
}
