//! ShareGroupHeartbeat and ShareGroupDescribe.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::share_group_describe_response as described;
use kafka_protocol::messages::share_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{
    ShareGroupDescribeRequest, ShareGroupDescribeResponse, ShareGroupHeartbeatRequest,
    ShareGroupHeartbeatResponse, TopicName,
};
use kafka_protocol::protocol::StrBytes;

use crate::base::access::Resource;
use crate::broker::connection::Connection;
use crate::broker::group::Groups;
use crate::broker::group::consumer::{Description, Epoch, Heartbeat, Outcome, Partitions};
use crate::broker::kafka::groups::consumer_describe::{find_group, named_partitions};
use crate::broker::kafka::groups::consumer_heartbeat::{
    check_member, interval_ms, shown_partitions, subscribing,
};
use crate::broker::kafka::groups::{log_limit, owned};
use crate::broker::kafka::rejection::{Rejection, once, with_outcome};
use crate::broker::state::{Caller, Core};
use crate::cluster::controller::WITH_QUEUES;

pub async fn heartbeat(
    connection: &Connection,
    request: ShareGroupHeartbeatRequest,
    client_id: &str,
) -> ShareGroupHeartbeatResponse {
    let outcome = beat(connection, &request, client_id).await;
    let response = with_outcome!(ShareGroupHeartbeatResponse::default(), outcome);
    let Ok(Outcome { epoch, assignment }) = outcome else { return response };
    let settings = connection.core.broker.queues.settings_of(&request.group_id);
    let assignment = assignment.map(|partitions| {
        let topics = shown_partitions(connection, &partitions).into_iter();
        let topic =
            |(id, indexes)| TopicPartitions::default().with_topic_id(id).with_partitions(indexes);
        Assignment::default().with_topic_partitions(topics.map(topic).collect())
    });
    response
        .with_member_id(Some(request.member_id))
        .with_member_epoch(epoch.0)
        .with_heartbeat_interval_ms(interval_ms(
            epoch,
            settings.heartbeat_interval,
            settings.session_timeout,
        ))
        .with_assignment(assignment)
}

async fn beat(
    connection: &Connection,
    request: &ShareGroupHeartbeatRequest,
    client_id: &str,
) -> Result<Outcome, Rejection> {
    let (core, names) = (&connection.core, request.subscribed_topic_names.as_ref());
    let group = subscribing(connection, &request.group_id, names)?;
    let known = core.broker.catalog.image().check_version(WITH_QUEUES, "share groups");
    known.map_err(|it| Rejection::new(ResponseError::CoordinatorNotAvailable, it.message))?;
    let epoch = Epoch(request.member_epoch);
    let ids = [Some(&request.group_id.0), Some(&request.member_id), None, request.rack_id.as_ref()];
    check_member(ids, epoch, false, 0).map_err(Rejection::invalid_request)?;
    if epoch == Epoch::JOIN && names.is_none_or(Vec::is_empty) {
        return Err(Rejection::invalid_request("a member that joins must name its topics"));
    }
    let beat = Heartbeat {
        member_id: request.member_id.to_string(),
        epoch,
        rack_id: owned(&request.rack_id),
        client_id: client_id.into(),
        client_host: connection.client_host(),
        names: names.map(|names| names.iter().map(|name| name.to_string()).collect()),
        // A member has nothing to give up before another gets the same partition.
        owned: Some(Partitions::new()),
        rebalance_timeout_ms: Some(0),
        ..Heartbeat::default()
    };
    let called =
        group.call(move |groups, id, context| Ok(groups.share_heartbeat(id, &beat, context)));
    called.await.map_err(Rejection::bare)?.map_err(|refusal| {
        log_limit(core, &request.group_id, Some(refusal.code()));
        Rejection::new(refusal.code(), refusal.to_string())
    })
}

pub async fn describe(
    core: &Core,
    who: &Caller,
    request: ShareGroupDescribeRequest,
) -> ShareGroupDescribeResponse {
    let mut groups = Vec::new();
    for id in once(&request.group_ids, |id| *id) {
        let mut group = match find_group(core, who, id, Groups::describe_sharers).await {
            Ok(found) => describe_group(core, found),
            Err((error, message)) => described::DescribedGroup::default()
                .with_error_code(error.code())
                .with_error_message(message),
        };
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = who.listed(Resource::Group(id));
        }
        groups.push(group.with_group_id(id.clone()));
    }
    ShareGroupDescribeResponse::default().with_groups(groups)
}

fn describe_group(core: &Core, group: Description) -> described::DescribedGroup {
    let routes = core.node().routes.load();
    let members = group.members.into_iter().map(|(id, member)| {
        let names = member.subscription.names.into_iter().map(|name| TopicName(name.into()));
        let topics = named_partitions(&member.assigned, &routes).map(|(id, name, indexes)| {
            let topic = described::TopicPartitions::default().with_topic_id(id);
            topic.with_topic_name(name).with_partitions(indexes)
        });
        described::Member::default()
            .with_member_id(id.into())
            .with_rack_id(member.rack_id.map(StrBytes::from))
            .with_member_epoch(member.epoch.0)
            .with_client_id(member.client_id.into())
            .with_client_host(member.client_host.into())
            .with_subscribed_topic_names(names.collect())
            .with_assignment(
                described::Assignment::default().with_topic_partitions(topics.collect()),
            )
    });
    described::DescribedGroup::default()
        .with_group_state(group.state.into())
        .with_group_epoch(group.epochs.group.0)
        .with_assignment_epoch(group.epochs.assignment.0)
        .with_assignor_name("simple".into())
        .with_members(members.collect())
}
