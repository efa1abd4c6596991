//! The handlers for groups and their offsets. Each turns a request into a step of the group's
//! machine, and its answer into a response.
//!
//! A step owns copies of what it needs, so neither a group nor a long wait keeps a request's
//! buffer alive.

pub mod classic;
pub mod consumer_describe;
pub mod consumer_heartbeat;
pub mod delete;
pub mod describe;
pub mod offset_commit;
pub mod offset_fetch;
pub mod streams_describe;
pub mod streams_heartbeat;

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::codes::unavailable;
use crate::base::access::{Operation, Resource};
use crate::base::types::{TopicId, quoted};
use crate::broker::coordinator::Reply;
use crate::broker::group::{Answer, Context, Groups, TopicPartition};
use crate::broker::state::{Caller, Core};
use crate::cluster::controller::WITH_STREAMS;

pub(super) use offset_commit::{commit, commits};

/// A group on which the caller's ACLs allow an operation. Handlers reach a group only through it.
#[derive(Clone, Copy)]
pub(super) struct Allowed<'a> {
    core: &'a Core,
    id: &'a str,
}

pub(super) fn allowed<'a>(
    core: &'a Core,
    who: &Caller,
    operation: Operation,
    id: &'a str,
) -> Answer<Allowed<'a>> {
    who.check(operation, Resource::Group(id)).map(|()| Allowed { core, id })
}

impl Allowed<'_> {
    /// Runs `step` on the table that has the group, with the group's id.
    pub(super) async fn call<T: Send + 'static>(
        self,
        step: impl FnOnce(&mut Groups, &str, &mut Context) -> Answer<T> + Send + 'static,
    ) -> Answer<T> {
        let (groups, id) = (&self.core.broker.groups, self.id.to_owned());
        let called = groups.call(self.id, move |groups, context| step(groups, &id, context));
        called.await.map_err(|cause| unavailable(self.core, cause))?
    }

    /// As [`Allowed::call`], for a step that may leave the reply to a later one.
    async fn ask<T: Send + 'static>(
        self,
        step: impl FnOnce(&mut Groups, &str, Reply<T>, &mut Context) + Send + 'static,
    ) -> Answer<T> {
        let (groups, id) = (&self.core.broker.groups, self.id.to_owned());
        let asked = groups.ask(self.id, move |groups, reply, cx| step(groups, &id, reply, cx));
        asked.await.map_err(|cause| unavailable(self.core, cause))
    }
}

/// Builds the topics of a response that has only an error code for each partition of the request.
macro_rules! partition_codes {
    ($request:expr, $answers:expr, $Topic:ty, $Partition:ty $(, $id:ident)?) => {{
        let mut answers = $answers.into_iter();
        let topics = $request.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut answers).map(|(asked, answer)| {
                let partition = <$Partition>::default().with_partition_index(asked.partition_index);
                partition.with_error_code($crate::broker::kafka::codes::error_code(&answer))
            });
            let mut answer = <$Topic>::default().with_partitions(partitions.collect());
            answer.name = topic.name;
            $(answer.$id = topic.$id;)?
            answer
        });
        topics.collect()
    }};
}
pub(super) use partition_codes;

/// Logs the limit that `error` stands for, if any. Most of these responses carry no message.
pub(super) fn log_limit(core: &Core, group: &str, error: Option<ResponseError>) {
    let (what, remedy) = match error {
        Some(ResponseError::PolicyViolation) => ("the new group", "delete unused groups"),
        Some(ResponseError::InvalidCommitOffsetSize) => {
            ("offsets of group", "commit at most 8MiB at a time, delete unused groups")
        }
        Some(ResponseError::GroupMaxSizeReached) => {
            ("a member of group", "check the group.*max.size settings")
        }
        Some(ResponseError::UnknownServerError) => {
            ("the assignment of group", "keep a group under 8MiB")
        }
        _ => return,
    };
    let group = quoted(group);
    core.warn(format_args!(
        "no capacity for {what} {group}; {remedy}, or raise corelog.groups.max.bytes"
    ));
}

/// Removes the items whose topics the caller may not read, and returns each item's check.
fn retain_readable<T>(
    who: &Caller,
    items: &mut Vec<T>,
    topic: fn(&T) -> Answer<&str>,
) -> Vec<Answer<()>> {
    let checks: Vec<_> =
        items.iter().map(|it| who.check(Operation::Read, Resource::Topic(topic(it)?))).collect();
    let mut kept = checks.iter();
    items.retain(|_| kept.next().is_some_and(Result::is_ok));
    checks
}

/// The name of a topic that a request has by its id. It is empty if there is no such topic.
pub(super) fn name_of(core: &Core, id: TopicId) -> String {
    core.node().routes.load().by_id(id).map(|route| route.name.to_string()).unwrap_or_default()
}

fn has_old_nodes(core: &Core) -> bool {
    core.broker.catalog.image().version < WITH_STREAMS
}

pub(super) fn owned(text: &Option<StrBytes>) -> Option<String> {
    text.as_deref().map(str::to_owned)
}

/// Makes the partitions of one topic, which share its name. A name that is too long for any topic
/// is cut to the shortest such, because it is looked up for each partition.
pub(super) fn partitions_of(topic: &str) -> impl Fn(i32) -> TopicPartition + use<> {
    let topic =
        Arc::<str>::from(topic.char_indices().nth(250).map_or(topic, |(at, _)| &topic[..at]));
    move |index| TopicPartition { topic: topic.clone(), index }
}
