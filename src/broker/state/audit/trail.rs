//! One connection's part of the audit log.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use super::AuditLog;
use super::event::{self, Check, Event, Via, What};
use crate::base::access::{Operation, Resource};
use crate::base::types::Timestamp;
use crate::settings::AuditLevel;

/// Beyond this many different checks in one request, repeated ones get lines of their own.
const MAX_REMEMBERED: usize = 256;

pub struct Trail {
    log: Arc<AuditLog>,
    peer: SocketAddr,
    principal: Arc<str>,
    request: RefCell<Request>,
}

struct Request {
    via: Via,
    client_id: Arc<str>,
    /// A request checks a topic once for each partition, and a fetch again after each wait.
    recorded: BTreeSet<Check>,
}

impl Trail {
    pub fn new(log: Arc<AuditLog>, peer: SocketAddr, user: &str) -> Trail {
        let request = Request { via: Via::Redis, client_id: "".into(), recorded: BTreeSet::new() };
        Trail { log, peer, principal: event::principal(user), request: request.into() }
    }

    pub fn begin_request(&self, via: Via, client_id: &str) {
        let request = &mut *self.request.borrow_mut();
        request.via = via;
        request.recorded.clear();
        if *request.client_id != *client_id {
            request.client_id = event::clip(client_id);
        }
    }

    #[inline(never)]
    pub fn record(&self, is_allowed: bool, operation: Operation, resource: Resource) {
        use Operation::*;
        let level = match operation {
            _ if !is_allowed => AuditLevel::Denied,
            Read | Write | IdempotentWrite | Describe | DescribeConfigs => AuditLevel::All,
            _ => AuditLevel::Changes,
        };
        if level > self.log.level {
            return;
        }
        let ((kind, name), request) = (resource.parts(), &mut *self.request.borrow_mut());
        let check = Check { is_allowed, operation, kind, name: event::clip(name) };
        if request.recorded.contains(&check) {
            return;
        }
        if request.recorded.len() == MAX_REMEMBERED {
            request.recorded.clear();
        }
        request.recorded.insert(check.clone());
        let what = What::Check { via: request.via, client_id: request.client_id.clone(), check };
        let principal = Some(self.principal.clone());
        self.log.push(Event { time: Timestamp::now(), peer: self.peer, principal, what });
    }

    /// An idle connection keeps no names.
    pub fn end_request(&self) {
        self.request.borrow_mut().recorded.clear();
    }
}
