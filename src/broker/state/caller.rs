//! Who is at the other end of a connection, and what they may do.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::audit::{AuditLog, Trail, Via};
use crate::base::access::{Access, Kind, Operation, Operations, Resource};
use crate::base::types::{TopicId, quoted};
use crate::runtime::shard::{Route, Routes};
use crate::settings::SecuritySettings;
use crate::wire::protocol::TopicRef;

pub const ANONYMOUS: &str = "ANONYMOUS";
const USER: &str = "User:";
/// The most topics whose allowed operations a connection caches.
const MAX_REMEMBERED: usize = 1024;

pub struct Caller {
    principal: String,
    host: String,
    /// There is no authorizer, or this is a super user.
    may_do_all: bool,
    /// `allow.everyone.if.no.acl.found`.
    allows_without_acls: bool,
    /// `None` if there is no audit log.
    trail: Option<Box<Trail>>,
    access: RefCell<Arc<Access>>,
    topics: RefCell<HashMap<TopicId, Operations, foldhash::fast::RandomState>>,
    /// The current request's first denial, until it is logged.
    denial: Cell<Option<String>>,
}

impl Caller {
    pub fn new(
        user: &str,
        peer: SocketAddr,
        settings: &SecuritySettings,
        audit: Option<&Arc<AuditLog>>,
    ) -> Caller {
        let principal = format!("{USER}{user}");
        let (access, topics, denial) = Default::default();
        Caller {
            may_do_all: !settings.checks_acls || settings.super_users.contains(&principal),
            allows_without_acls: settings.allows_without_acls,
            trail: audit.map(|log| Trail::new(log.clone(), peer, user).into()),
            principal,
            host: host(peer.ip()),
            access,
            topics,
            denial,
        }
    }

    pub fn user(&self) -> &str {
        &self.principal[USER.len()..]
    }

    pub fn is_at(&self, address: IpAddr) -> bool {
        self.host == host(address)
    }

    /// Whether the lack of an ACL allows this caller something.
    pub fn gains_from_missing_acls(&self) -> bool {
        self.allows_without_acls && !self.may_do_all
    }

    /// Takes the latest users and ACLs before a request, and returns whether they have changed.
    pub fn follow(&self, access: &Arc<Access>) -> bool {
        let is_new = !Arc::ptr_eq(&self.access.borrow(), access);
        if is_new {
            self.access.replace(access.clone());
            self.topics.take();
        }
        is_new
    }

    /// Tells the audit log which request the next checks are for.
    #[inline]
    pub fn begin_request<'a>(&self, via: Via, client_id: impl FnOnce() -> &'a str) {
        if let Some(trail) = &self.trail {
            trail.begin_request(via, client_id());
        }
    }

    pub fn operations(&self, resource: Resource) -> Operations {
        if self.may_do_all {
            return Operations::ALL;
        }
        let acls = &self.access.borrow().acls;
        match self.allows_without_acls && !acls.mention(resource) {
            true => Operations::ALL,
            false => acls.operations(&self.principal, &self.host, resource),
        }
    }

    /// The allowed operations, as the bit field that responses carry.
    pub fn listed(&self, resource: Resource) -> i32 {
        self.operations(resource).listed_for(resource.parts().0)
    }

    /// For filtering a list. Unlike [`Caller::check`], it records nothing.
    pub fn may(&self, operation: Operation, resource: Resource) -> bool {
        self.operations(resource).has(operation)
    }

    /// Whether a topic may appear in a list.
    pub fn sees(&self, topic: &str) -> bool {
        self.may(Operation::Describe, Resource::Topic(topic))
    }

    /// The topics that it [sees](Caller::sees), in the order of their names.
    pub fn visible<'a>(&self, routes: &'a Routes) -> impl Iterator<Item = &'a Arc<Route>> {
        routes.sorted().into_iter().filter(|route| self.sees(&route.name))
    }

    pub fn check(&self, operation: Operation, resource: Resource) -> Result<(), ResponseError> {
        if !self.may(operation, resource) {
            return Err(self.deny(operation, resource));
        }
        self.audit(true, operation, resource);
        Ok(())
    }

    /// Whether the caller may do what no ACL can allow.
    pub fn check_super_user(&self) -> bool {
        self.audit(self.may_do_all, Operation::All, Resource::Cluster);
        self.may_do_all
    }

    /// Records a decision in the audit log. Only those made with [`Caller::may`] need this call.
    #[inline]
    pub fn audit(&self, is_allowed: bool, operation: Operation, resource: Resource) {
        if let Some(trail) = &self.trail {
            trail.record(is_allowed, operation, resource);
        }
    }

    /// As [`Caller::check`], with a message for protocols that have no such codes.
    pub fn demand(&self, operation: Operation, resource: Resource) -> Result<(), String> {
        self.check(operation, resource).map_err(|_| self.describe(operation, resource))
    }

    /// Finds a topic if `operation` is allowed on it. A denied caller cannot tell whether it
    /// exists.
    #[inline]
    pub fn find<'a>(
        &self,
        operation: Operation,
        routes: &'a Routes,
        topic: &TopicRef,
    ) -> Result<&'a Arc<Route>, ResponseError> {
        match topic {
            TopicRef::Name(name) => self.named(operation, routes, name),
            TopicRef::Id(id) => {
                self.admit(operation, routes.by_id(*id).ok_or(ResponseError::UnknownTopicId)?)
            }
        }
    }

    /// As [`Caller::find`], for the requests that have only names.
    #[inline]
    pub fn named<'a>(
        &self,
        operation: Operation,
        routes: &'a Routes,
        name: &str,
    ) -> Result<&'a Arc<Route>, ResponseError> {
        let Some(route) = routes.by_name(name) else {
            self.check(operation, Resource::Topic(name))?;
            return Err(ResponseError::UnknownTopicOrPartition);
        };
        self.admit(operation, route)
    }

    #[inline]
    fn admit<'a>(
        &self,
        operation: Operation,
        route: &'a Arc<Route>,
    ) -> Result<&'a Arc<Route>, ResponseError> {
        match self.may_do_all || self.on_topic(route).has(operation) {
            true => {
                self.audit(true, operation, Resource::Topic(&route.name));
                Ok(route)
            }
            false => Err(self.deny(operation, Resource::Topic(&route.name))),
        }
    }

    fn on_topic(&self, route: &Route) -> Operations {
        let topics = &mut *self.topics.borrow_mut();
        topics.get(&route.id).copied().unwrap_or_else(|| {
            let operations = self.operations(Resource::Topic(&route.name));
            topics.extend((topics.len() < MAX_REMEMBERED).then_some((route.id, operations)));
            operations
        })
    }

    /// Checks that the caller may be an idempotent producer.
    pub fn check_producer(&self) -> Result<(), ResponseError> {
        // No ACL names this topic, so it stands for those that are open to everyone.
        let may_write = self.may(Operation::Write, Resource::Topic(" "))
            || self.access.borrow().acls.may_write_somewhere(&self.principal, &self.host);
        if !may_write {
            return self.check(Operation::IdempotentWrite, Resource::Cluster);
        }
        self.audit(true, Operation::IdempotentWrite, Resource::Cluster);
        Ok(())
    }

    #[cold]
    fn deny(&self, operation: Operation, resource: Resource) -> ResponseError {
        self.audit(false, operation, resource);
        let first = self.denial.take().unwrap_or_else(|| self.describe(operation, resource));
        self.denial.set(Some(first));
        match resource.parts().0 {
            Kind::Topic => ResponseError::TopicAuthorizationFailed,
            Kind::Group => ResponseError::GroupAuthorizationFailed,
            Kind::TransactionalId => ResponseError::TransactionalIdAuthorizationFailed,
            _ => ResponseError::ClusterAuthorizationFailed,
        }
    }

    fn describe(&self, operation: Operation, resource: Resource) -> String {
        let ((kind, name), host) = (resource.parts(), &self.host);
        let (who, name) = (quoted(&self.principal), quoted(name));
        format!("{who} at {host} may not {operation:?} {kind:?} {name}; see `corelog acl list`")
    }

    /// Returns the request's first denial.
    pub fn end_request(&self) -> Option<String> {
        if let Some(trail) = &self.trail {
            trail.end_request();
        }
        self.denial.take()
    }
}

/// As Java writes an address, which is how Kafka's ACLs have it.
pub fn host(address: IpAddr) -> String {
    match address.to_canonical() {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => address.segments().map(|part| format!("{part:x}")).join(":"),
    }
}
