//! A member of a group whose partitions the broker assigns.

use kafka_protocol::ResponseError;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::*;

use super::requests::text;
use super::{Connection, Topic, wait_for, wait_until};

/// It subscribes to one topic, and its group has that topic's name.
pub struct Member<'a> {
    pub id: &'a str,
    pub instance: Option<&'a str>,
    pub topic: &'a Topic,
    pub epoch: i32,
    pub owned: Vec<i32>,
}

impl<'a> Member<'a> {
    pub fn new(id: &'a str, topic: &'a Topic) -> Self {
        Self { id, instance: None, topic, epoch: 0, owned: Vec::new() }
    }

    pub fn group(&self) -> GroupId {
        GroupId(text(&self.topic.name))
    }

    /// Its next heartbeat, with every field.
    pub fn request(&self) -> ConsumerGroupHeartbeatRequest {
        let owned = TopicPartitions::default().with_topic_id(self.topic.id);
        let owned = (!self.owned.is_empty()).then(|| owned.with_partitions(self.owned.clone()));
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.group())
            .with_member_id(text(self.id))
            .with_member_epoch(self.epoch)
            .with_instance_id(self.instance.map(text))
            .with_rebalance_timeout_ms(60_000)
            .with_subscribed_topic_names(Some(vec![self.topic.wire_name()]))
            .with_topic_partitions(Some(Vec::from_iter(owned)))
    }

    /// Sends `request` until the coordinator is ready for it.
    pub fn send(
        &self,
        client: &mut Connection,
        request: &ConsumerGroupHeartbeatRequest,
    ) -> Result<ConsumerGroupHeartbeatResponse, ResponseError> {
        wait_for("the coordinator", || {
            let response = client.call(1, request);
            match response.error_code.err() {
                None => Some(Ok(response)),
                Some(error) => (!error.is_retriable()).then_some(Err(error)),
            }
        })
    }

    /// Sends a heartbeat, and does as the answer says.
    pub fn heartbeat(&mut self, client: &mut Connection) -> Result<(), ResponseError> {
        let response = self.send(client, &self.request())?;
        self.epoch = response.member_epoch;
        let topics = response.assignment.expect("a full answer").topic_partitions;
        self.owned = topics.into_iter().flat_map(|topic| topic.partitions).collect();
        self.owned.sort();
        Ok(())
    }

    #[track_caller]
    pub fn wait_for_partitions(&mut self, client: &mut Connection, count: usize) {
        wait_until("an assignment", || {
            self.heartbeat(client).unwrap();
            self.owned.len() == count
        });
    }
}
