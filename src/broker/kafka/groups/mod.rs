//! The handlers for groups and their offsets. Each turns a request into a step of the group's
//! machine, and its answer into a response.
//!
//! A step owns copies of what it needs, so neither a group nor a long wait keeps a request's
//! buffer alive.

mod consumer_describe;
mod consumer_heartbeat;
mod delete;
mod describe;
mod heartbeat;
mod join;
mod leave;
mod list;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod sync;

use std::sync::Arc;

pub use consumer_describe::consumer_describe;
pub use consumer_heartbeat::consumer_heartbeat;
pub use delete::delete_groups;
pub use describe::describe_groups;
pub use heartbeat::heartbeat;
pub use join::join_group;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
pub use leave::leave_group;
pub use list::list_groups;
pub use offset_commit::offset_commit;
pub(super) use offset_commit::{commit, commits};
pub use offset_delete::offset_delete;
pub use offset_fetch::offset_fetch;
pub use sync::sync_group;

use super::codes::unavailable;
use crate::base::access::{Operation, Resource};
use crate::base::types::quoted;
use crate::broker::coordinator::Reply;
use crate::broker::group::classic::Identity;
use crate::broker::group::{Answer, Context, Groups, TopicPartition};
use crate::broker::state::{Caller, Core};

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

/// Logs the limit that `error` stands for, if any. Most of these responses carry no message.
fn log_limit(core: &Core, group: &str, error: Option<ResponseError>) {
    let (what, remedy) = match error {
        Some(ResponseError::PolicyViolation) => ("the new group", "delete unused groups"),
        Some(ResponseError::InvalidCommitOffsetSize) => {
            ("offsets of group", "commit at most 8MiB at a time, delete unused groups")
        }
        Some(ResponseError::GroupMaxSizeReached) => {
            ("a member of group", "check group.max.size and group.consumer.max.size")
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

/// Takes out the items whose topics the caller may not read. The function that it returns puts
/// their refusals back among the answers for the others.
fn filter_authorized<T>(
    who: &Caller,
    items: &mut Vec<T>,
    topic: fn(&T) -> &str,
) -> impl FnOnce(Vec<Answer<()>>) -> Vec<Answer<()>> + use<T> {
    let verdicts: Vec<_> =
        items.iter().map(|it| who.check(Operation::Read, Resource::Topic(topic(it)))).collect();
    let mut kept = verdicts.iter();
    items.retain(|_| kept.next().is_some_and(Result::is_ok));
    move |answers| {
        let mut answers = answers.into_iter();
        verdicts
            .into_iter()
            .map(|it| it.and_then(|()| answers.next().expect("each has one")))
            .collect()
    }
}

pub(super) fn owned(text: &Option<StrBytes>) -> Option<String> {
    text.as_deref().map(str::to_owned)
}

fn identity(member_id: &str, instance_id: &Option<StrBytes>) -> Identity {
    Identity { member_id: member_id.to_owned(), instance_id: owned(instance_id) }
}

/// Makes the partitions of one topic, which share its name.
pub(super) fn partitions_of(topic: &str) -> impl Fn(i32) -> TopicPartition + use<> {
    let topic = Arc::<str>::from(topic);
    move |index| TopicPartition { topic: topic.clone(), index }
}
