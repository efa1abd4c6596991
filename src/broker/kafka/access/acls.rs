//! DescribeAcls, CreateAcls and DeleteAcls.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse,
    DescribeAclsRequest, DescribeAclsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::{check_name, commit};
use crate::base::access::{ANY, Acl, Edit, Kind, Operation, Resource, Rule};
use crate::broker::kafka::rejection::{Rejection, with_outcome};
use crate::broker::state::{Caller, Core, host};
use crate::runtime::io;
use crate::wire::protocol::acls::{
    ALLOW, ANY_CODE, DENY, LITERAL, MATCH, PREFIXED, pattern, permission,
};

/// The ACLs that one request to delete can list.
const MAX_DELETED: usize = 100_000;

fn admit(core: &Core, who: &Caller, operation: Operation) -> Result<(), Rejection> {
    who.check(operation, Resource::Cluster)?;
    let message = "there is no authorizer; set authorizer.enabled=true";
    let is_on = core.broker.settings.security.checks_acls;
    is_on.then_some(()).ok_or(Rejection::new(ResponseError::SecurityDisabled, message))
}

/// An address is stored in the one form that a caller's is compared in.
fn plain_host(text: &str) -> Option<String> {
    if text == ANY { Some(ANY.into()) } else { text.parse().ok().map(host) }
}

fn read(it: &AclCreation) -> Result<Acl, Rejection> {
    let invalid = |what| Rejection::invalid_request(format!("an ACL needs {what}"));
    let kind = Kind::from_code(it.resource_type).ok_or_else(|| invalid("a type of resource"))?;
    let operation = Operation::from_code(it.operation).ok_or_else(|| invalid("an operation"))?;
    let host = plain_host(&it.host).ok_or_else(|| invalid("an IP address or * as its host"))?;
    if ![LITERAL, PREFIXED].contains(&it.resource_pattern_type) {
        return Err(invalid("a literal or a prefixed pattern"));
    } else if ![ALLOW, DENY].contains(&it.permission_type) {
        return Err(invalid("to allow or to deny"));
    } else if kind == Kind::Cluster && *it.resource_name != *Resource::Cluster.parts().1 {
        return Err(invalid("kafka-cluster as the cluster's name"));
    } else if !it.principal.contains(':') {
        return Err(invalid("a principal such as User:ada"));
    }
    let (is_prefix, allows) = (it.resource_pattern_type == PREFIXED, it.permission_type == ALLOW);
    Ok(Acl {
        name: check_name("a resource's name", &it.resource_name)?,
        principal: check_name("a principal", &it.principal)?,
        rule: Rule { kind, is_prefix, host, operation, allows },
    })
}

fn selector(filter: &DeleteAclsFilter) -> Result<impl Fn(&Acl) -> bool, Rejection> {
    let is_known = |code, is_known: bool| code == ANY_CODE || is_known;
    let (kind, operation) = (filter.resource_type_filter, filter.operation);
    if !is_known(kind, Kind::from_code(kind).is_some())
        || !is_known(operation, Operation::from_code(operation).is_some())
        || !(ANY_CODE..=PREFIXED).contains(&filter.pattern_type_filter)
        || !(ANY_CODE..=ALLOW).contains(&filter.permission_type)
    {
        return Err(Rejection::invalid_request("the filter has a code that is not known"));
    }
    let host = filter.host_filter.as_ref().map(|it| plain_host(it).unwrap_or_default());
    Ok(move |Acl { name, principal, rule }: &Acl| {
        let code = |wanted: i8, own: i8| wanted == ANY_CODE || wanted == own;
        let text =
            |wanted: &Option<StrBytes>, own: &str| wanted.as_deref().is_none_or(|it| it == own);
        let is_named = match (filter.pattern_type_filter, &filter.resource_name_filter) {
            (MATCH, wanted) => wanted.as_ref().is_none_or(|wanted| rule.covers(name, wanted)),
            (how, wanted) => code(how, pattern(rule)) && text(wanted, name),
        };
        is_named
            && code(kind, rule.kind as i8)
            && code(operation, rule.operation as i8)
            && code(filter.permission_type, permission(rule))
            && text(&filter.principal_filter, principal)
            && host.as_ref().is_none_or(|host| *host == rule.host)
    })
}

pub async fn describe(core: &Core, who: &Caller, it: DescribeAclsRequest) -> DescribeAclsResponse {
    let filter = DeleteAclsFilter::default()
        .with_resource_type_filter(it.resource_type_filter)
        .with_resource_name_filter(it.resource_name_filter)
        .with_pattern_type_filter(it.pattern_type_filter)
        .with_principal_filter(it.principal_filter)
        .with_host_filter(it.host_filter)
        .with_operation(it.operation)
        .with_permission_type(it.permission_type);
    let selects = admit(core, who, Operation::Describe).and_then(|()| selector(&filter));
    let response = with_outcome!(DescribeAclsResponse::default(), selects);
    let Ok(selects) = selects else { return response };
    let mut resources = BTreeMap::<_, Vec<_>>::new();
    let access = core.broker.catalog.latest_access().await;
    for Acl { name, principal, rule } in access.acls.iter().filter(selects) {
        let acl = AclDescription::default()
            .with_principal(principal.into())
            .with_operation(rule.operation as i8)
            .with_permission_type(permission(&rule));
        let key = (rule.kind, name, pattern(&rule));
        resources.entry(key).or_default().push(acl.with_host(rule.host.into()));
    }
    let resource = |((kind, name, pattern), acls): ((Kind, String, i8), _)| {
        DescribeAclsResource::default()
            .with_resource_type(kind as i8)
            .with_resource_name(name.into())
            .with_pattern_type(pattern)
            .with_acls(acls)
    };
    response.with_resources(resources.into_iter().map(resource).collect())
}

pub async fn create(core: &Core, who: &Caller, request: CreateAclsRequest) -> CreateAclsResponse {
    let admitted = admit(core, who, Operation::Alter);
    let edit = |it| admitted.clone().and_then(|()| Ok(vec![Edit::Acl(read(it)?)]));
    let outcomes = commit(core, request.creations.iter().map(edit).collect()).await;
    let results = outcomes.iter().map(|it| with_outcome!(AclCreationResult::default(), it));
    CreateAclsResponse::default().with_results(results.collect())
}

pub async fn delete(core: &Core, who: &Caller, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let admitted = admit(core, who, Operation::Alter);
    let all: Vec<_> = match admitted {
        Ok(()) => core.broker.catalog.latest_access().await.acls.iter().collect(),
        Err(_) => Vec::new(),
    };
    let (mut found, mut left) = (Vec::new(), MAX_DELETED);
    for filter in &request.filters {
        found.push(admitted.clone().and_then(|()| {
            let selects = selector(filter)?;
            let acls: Vec<_> = all.iter().filter(|acl| selects(acl)).collect();
            let too_many = || Rejection::invalid_request("the filters match too much; send fewer");
            left = left.checked_sub(acls.len()).ok_or_else(too_many)?;
            Ok(acls)
        }));
        io::yield_now().await;
    }
    let edits = |acls: Vec<&Acl>| acls.into_iter().cloned().map(Edit::NoAcl).collect();
    let outcomes = commit(core, found.iter().cloned().map(|it| it.map(edits)).collect()).await;
    let results = outcomes.into_iter().zip(found).map(|(outcome, acls)| {
        with_outcome!(DeleteAclsFilterResult::default(), outcome)
            .with_matching_acls(outcome.and(acls).into_iter().flatten().map(deleted).collect())
    });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}

fn deleted(Acl { name, principal, rule }: &Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(rule.kind as i8)
        .with_resource_name(name.clone().into())
        .with_pattern_type(pattern(rule))
        .with_principal(principal.clone().into())
        .with_host(rule.host.clone().into())
        .with_operation(rule.operation as i8)
        .with_permission_type(permission(rule))
}
