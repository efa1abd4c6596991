//! A member of a share group that speaks the raw protocol, and reads partition 0 of one topic.

use kafka_protocol::ResponseError;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::share_fetch_request::{
    AcknowledgementBatch, FetchPartition, FetchTopic,
};
use kafka_protocol::messages::{
    ShareAcknowledgeRequest, ShareFetchRequest, ShareGroupHeartbeatRequest,
};
use uuid::Uuid;

use super::admin::{GROUP, SET};
use super::requests::text;
use super::{Connection, StoredBatch, Topic, wait_for};

pub const ACCEPT: i8 = 1;
pub const RELEASE: i8 = 2;
pub const REJECT: i8 = 3;

pub struct Sharer {
    pub connection: Connection,
    pub id: String,
    group: String,
    topic: Uuid,
    epoch: i32,
}

impl Connection {
    /// Gives a group settings, besides starting at the first record.
    #[track_caller]
    pub fn configure_sharing(&mut self, group: &str, settings: &[(&str, &str)]) {
        let all = [("share.auto.offset.reset", "earliest")].iter().chain(settings);
        let edits = Vec::from_iter(all.map(|&(key, value)| (key, SET, value)));
        self.edit((GROUP, group), &edits).unwrap();
    }

    /// Joins at the group's coordinator, or with epoch -1 leaves.
    pub fn share_heartbeat(&mut self, group: &str, member: &str, epoch: i32, topic: &Topic) -> i16 {
        let request = ShareGroupHeartbeatRequest::default()
            .with_group_id(text(group).into())
            .with_member_id(text(member))
            .with_member_epoch(epoch)
            .with_subscribed_topic_names(Some(vec![topic.wire_name()]));
        self.call(1, &request).error_code
    }
}

impl Sharer {
    /// `connection` is to the partition's leader. The group must exist.
    pub fn new(connection: Connection, group: &str, topic: &Topic) -> Sharer {
        let id = Uuid::new_v4().simple().to_string();
        Sharer { connection, id, group: group.into(), topic: topic.id, epoch: 0 }
    }

    #[track_caller]
    pub fn join(connection: Connection, group: &str, topic: &Topic) -> Sharer {
        let mut sharer = Sharer::new(connection, group, topic);
        assert_eq!(sharer.connection.share_heartbeat(group, &sharer.id, 0, topic), 0);
        sharer
    }

    /// The offset and the delivery count of each record that it gets within `wait_ms`.
    #[track_caller]
    pub fn exchange(
        &mut self,
        answers: &[(i64, i8)],
        most: i32,
        wait_ms: i32,
    ) -> Result<Vec<(i64, i16)>, ResponseError> {
        let batches = answers.iter().map(|&(offset, kind)| {
            let batch = AcknowledgementBatch::default().with_acknowledge_types(vec![kind]);
            batch.with_first_offset(offset).with_last_offset(offset)
        });
        let partition = FetchPartition::default().with_acknowledgement_batches(batches.collect());
        let request = ShareFetchRequest::default()
            .with_group_id(Some(text(&self.group).into()))
            .with_member_id(Some(text(&self.id)))
            .with_share_session_epoch(self.epoch)
            .with_max_records(most)
            .with_max_wait_ms(wait_ms)
            .with_share_acquire_mode(1)
            .with_topics(vec![
                FetchTopic::default().with_topic_id(self.topic).with_partitions(vec![partition]),
            ]);
        let response = self.connection.call(2, &request);
        response.error_code.err().map_or(Ok(()), Err)?;
        self.epoch += 1;
        let data = &response.responses[0].partitions[0];
        data.error_code.err().or(data.acknowledge_error_code.err()).map_or(Ok(()), Err)?;
        let acquired = data.acquired_records.iter();
        let acquired =
            Vec::from_iter(acquired.flat_map(|it| {
                (it.first_offset..=it.last_offset).map(|at| (at, it.delivery_count))
            }));
        let sent = StoredBatch::decode_compacted(data.records.clone().unwrap());
        let sent = Vec::from_iter(sent.into_iter().flat_map(|it| it.offsets));
        assert!(
            acquired.iter().all(|(offset, _)| sent.binary_search(offset).is_ok()),
            "{acquired:?} {sent:?}"
        );
        Ok(acquired)
    }

    /// Ends the session, and returns how many topics the answer names.
    pub fn close(mut self) -> usize {
        let request = ShareAcknowledgeRequest::default()
            .with_group_id(Some(text(&self.group).into()))
            .with_member_id(Some(text(&self.id)))
            .with_share_session_epoch(-1);
        self.connection.call(2, &request).responses.len()
    }

    /// The offsets of the next records, for which it waits.
    #[track_caller]
    pub fn take(&mut self, most: i32) -> Vec<i64> {
        // A member that holds records is answered early, even with none.
        let taken = wait_for("records", || {
            Some(self.exchange(&[], most, 20_000).unwrap()).filter(|it| !it.is_empty())
        });
        taken.into_iter().map(|(offset, _)| offset).collect()
    }

    #[track_caller]
    pub fn answer(&mut self, offsets: &[i64], kind: i8) {
        self.exchange(&Vec::from_iter(offsets.iter().map(|it| (*it, kind))), 0, 0).unwrap();
    }

    #[track_caller]
    pub fn assert_idle(&mut self) {
        assert_eq!(self.exchange(&[], 500, 300), Ok(Vec::new()));
    }
}
