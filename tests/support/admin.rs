//! Administrative requests, and shorthands that send them.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::alter_replica_log_dirs_request::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic,
};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::messages::*;

use super::requests::{EARLIEST, text};
use super::{Connection, Topic};

/// A type of resource, and a name.
pub type Resource<'a> = (i8, &'a str);
pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const GROUP: i8 = 32;

/// A key, an operation and a value.
pub type Edit<'a> = (&'a str, i8, &'a str);
pub const SET: i8 = 0;
pub const DELETE: i8 = 1;
pub const APPEND: i8 = 2;
pub const SUBTRACT: i8 = 3;

/// The source of a setting that a topic has for itself.
pub const OWN: i8 = 1;

impl Topic {
    pub fn resource(&self) -> Resource<'_> {
        (TOPIC, &self.name)
    }
}

/// For versions up to 5.
pub fn delete_topics(names: &[&str]) -> DeleteTopicsRequest {
    let names = names.iter().map(|name| text(name).into());
    DeleteTopicsRequest::default().with_topic_names(names.collect()).with_timeout_ms(30_000)
}

pub fn delete_records(topic: &Topic, partition: i32, offset: i64) -> DeleteRecordsRequest {
    let partition =
        DeleteRecordsPartition::default().with_partition_index(partition).with_offset(offset);
    let topic =
        DeleteRecordsTopic::default().with_name(topic.wire_name()).with_partitions(vec![partition]);
    DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(30_000)
}

pub fn create_partitions(name: &str, total: i32) -> CreatePartitionsRequest {
    let topic = CreatePartitionsTopic::default().with_name(text(name).into()).with_count(total);
    CreatePartitionsRequest::default()
        .with_topics(vec![topic.with_assignments(None)])
        .with_timeout_ms(30_000)
}

pub fn move_to_dir(topic: &Topic, partition: i32, dir: &str) -> AlterReplicaLogDirsRequest {
    let topic = AlterReplicaLogDirTopic::default().with_name(topic.wire_name());
    let dir = AlterReplicaLogDir::default().with_path(text(dir));
    let dir = dir.with_topics(vec![topic.with_partitions(vec![partition])]);
    AlterReplicaLogDirsRequest::default().with_dirs(vec![dir])
}

pub fn describe_configs((kind, name): Resource) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configuration_keys(None);
    DescribeConfigsRequest::default().with_resources(vec![resource]).with_include_synonyms(true)
}

pub fn alter_configs((kind, name): Resource, settings: &[(&str, &str)]) -> AlterConfigsRequest {
    use alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let configs = settings.iter().map(|(key, value)| {
        AlterableConfig::default().with_name(text(key)).with_value(Some(text(value)))
    });
    let resource =
        AlterConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    AlterConfigsRequest::default().with_resources(vec![resource.with_configs(configs.collect())])
}

pub fn edit_configs((kind, name): Resource, edits: &[Edit]) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let configs = edits.iter().map(|&(key, operation, value)| {
        let config = AlterableConfig::default().with_name(text(key)).with_value(Some(text(value)));
        config.with_config_operation(operation)
    });
    let resource =
        AlterConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    IncrementalAlterConfigsRequest::default()
        .with_resources(vec![resource.with_configs(configs.collect())])
}

impl Connection {
    #[track_caller]
    pub fn delete_topic(&mut self, name: &str) -> Option<ResponseError> {
        self.call(5, &delete_topics(&[name])).responses[0].error_code.err()
    }

    /// The log's new start, or why it did not move.
    #[track_caller]
    pub fn trim(&mut self, topic: &Topic, index: i32, offset: i64) -> Result<i64, ResponseError> {
        let response = self.call(2, &delete_records(topic, index, offset));
        let result = &response.topics[0].partitions[0];
        result.error_code.err().map_or(Ok(result.low_watermark), Err)
    }

    #[track_caller]
    pub fn start_offset(&mut self, topic: &Topic, partition: i32) -> i64 {
        let response = self.list_offset(topic, partition, EARLIEST);
        assert_eq!(response.error_code.err(), None);
        response.offset
    }

    #[track_caller]
    pub fn edit(
        &mut self,
        resource: Resource,
        edits: &[Edit],
    ) -> Result<(), (ResponseError, String)> {
        let response = self.call(1, &edit_configs(resource, edits)).responses.remove(0);
        let message = response.error_message.unwrap_or_default().to_string();
        response.error_code.err().map_or(Ok(()), |error| Err((error, message)))
    }

    #[track_caller]
    pub fn settings(
        &mut self,
        resource: Resource,
    ) -> BTreeMap<String, DescribeConfigsResourceResult> {
        let result = self.call(4, &describe_configs(resource)).results.remove(0);
        assert_eq!(result.error_code.err(), None, "{:?}", result.error_message);
        result.configs.into_iter().map(|entry| (entry.name.to_string(), entry)).collect()
    }

    /// The settings that a topic has for itself, as `KEY=VALUE`, sorted.
    #[track_caller]
    pub fn own_settings(&mut self, topic: &Topic) -> Vec<String> {
        let own =
            self.settings(topic.resource()).into_iter().filter(|(_, it)| it.config_source == OWN);
        own.map(|(key, entry)| format!("{key}={}", entry.value.unwrap().as_str())).collect()
    }
}
