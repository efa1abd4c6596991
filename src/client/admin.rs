//! Creating topics and reading their settings.

use std::collections::BTreeMap;

use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{CreateTopicsRequest, DescribeConfigsRequest};

use super::cluster::{Cluster, Topic, topic_name};
use super::error::{ClientError, Refusal, Result};

const BROKER_DEFAULT: i16 = -1;
const TOPIC_RESOURCE: i8 = 2;
const SET_ON_TOPIC: i8 = 1;

/// A topic to create. What is `None` is left to the broker.
pub struct NewTopic {
    pub name: String,
    pub partitions: Option<i32>,
    pub replication_factor: Option<i16>,
    pub settings: Vec<(String, String)>,
}

impl Cluster {
    /// Creates a topic, and waits until it shows in the cluster's metadata.
    pub fn create_topic(&mut self, new: &NewTopic) -> Result<Topic> {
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
            .with_timeout_ms(self.timeout_ms());
        self.retry(|cluster| {
            (cluster.call_controller(&request)?.topics.iter())
                .try_for_each(|topic| {
                    Refusal::check(topic.error_code, topic.error_message.as_ref())
                })
                .map_err(|refusal| refusal.of(format!("create topic {:?}", new.name)))
        })?;
        self.await_topic(&new.name, false)
    }

    /// The settings made on the topic itself, or `None` if the broker cannot tell.
    pub fn topic_settings(&mut self, name: &str) -> Result<Option<BTreeMap<String, String>>> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(name.to_owned().into())
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let response = match self.retry(|cluster| cluster.call_any(&request)) {
            Err(ClientError::Unsupported { .. }) => return Ok(None),
            response => response?,
        };
        let described = response.results.into_iter().find(|result| result.error_code == 0);
        Ok(described.map(|result| {
            (result.configs.into_iter())
                .filter(|config| config.config_source == SET_ON_TOPIC)
                .filter_map(|config| Some((config.name.to_string(), config.value?.to_string())))
                .collect()
        }))
    }
}
