//! Managing users and ACLs, and reading quotas.

use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest,
    DescribeClientQuotasRequest, DescribeUserScramCredentialsRequest,
};

use super::Cluster;
use super::error::{Result, check};
use crate::base::access::{Acl, Entity, Kind, Limit, Name, Operation, Rate, Rule, Scram};
use crate::wire::protocol::acls::{ALLOW, ANY_CODE, PREFIXED, pattern, permission};
use crate::wire::security::scram::{self, ITERATIONS};

impl Cluster {
    /// Each user's credentials.
    pub fn users(&mut self) -> Result<Vec<(String, Scram)>> {
        let request = DescribeUserScramCredentialsRequest::default().with_users(None);
        let response = self.retry(|cluster| cluster.call_any(&request))?;
        check(response.error_code, &response.error_message, "list the users")?;
        let credentials = response.results.iter().flat_map(|result| {
            let hashes =
                result.credential_infos.iter().filter_map(|it| Scram::from_code(it.mechanism));
            hashes.map(|scram| (result.user.to_string(), scram))
        });
        Ok(credentials.collect())
    }

    /// With no password, deletes the credential. The password itself is not sent.
    pub fn set_password(&mut self, user: &str, scram: Scram, password: Option<&str>) -> Result<()> {
        let mut request = AlterUserScramCredentialsRequest::default();
        let name = user.to_owned().into();
        match password {
            Some(password) => {
                let (salt, iterations) = (scram::random_bytes(), *ITERATIONS.start());
                let salted = scram::salted(scram, password.as_bytes(), &salt, iterations);
                let new =
                    ScramCredentialUpsertion::default().with_name(name).with_mechanism(scram as i8);
                let new = new.with_iterations(iterations as i32).with_salt(salt.to_vec().into());
                request.upsertions.push(new.with_salted_password(salted.into()));
            }
            None => (request.deletions).push(
                ScramCredentialDeletion::default().with_name(name).with_mechanism(scram as i8),
            ),
        }
        self.retry(|cluster| {
            (cluster.call_any(&request)?.results.iter())
                .try_for_each(|it| check(it.error_code, &it.error_message, "change the user"))
        })
    }

    pub fn quotas(&mut self) -> Result<Vec<(Entity, Rate, Limit)>> {
        let request = DescribeClientQuotasRequest::default();
        let response = self.retry(|cluster| cluster.call_any(&request))?;
        check(response.error_code, &response.error_message, "list the quotas")?;
        let mut quotas = Vec::new();
        for entry in response.entries.iter().flatten() {
            let part = |kind: &str| {
                let name = &entry.entity.iter().find(|it| *it.entity_type == *kind)?.entity_name;
                Some(name.as_ref().map_or(Name::Default, |name| Name::Is(name.to_string())))
            };
            let entity = Entity { user: part("user"), client: part("client-id") };
            quotas.extend(entry.values.iter().filter_map(|it| {
                let rate = Rate::ALL.into_iter().find(|rate| *rate.key() == *it.key)?;
                Some((entity.clone(), rate, Limit(it.value)))
            }));
        }
        Ok(quotas)
    }

    pub fn acls(&mut self) -> Result<Vec<Acl>> {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(ANY_CODE)
            .with_resource_name_filter(None)
            .with_pattern_type_filter(ANY_CODE)
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(ANY_CODE)
            .with_permission_type(ANY_CODE);
        let response = self.retry(|cluster| cluster.call_any(&request))?;
        check(response.error_code, &response.error_message, "list the ACLs")?;
        let acls = response.resources.iter().flat_map(|resource| {
            resource.acls.iter().filter_map(|it| {
                let rule = Rule {
                    kind: Kind::from_code(resource.resource_type)?,
                    is_prefix: resource.pattern_type == PREFIXED,
                    host: it.host.to_string(),
                    operation: Operation::from_code(it.operation)?,
                    allows: it.permission_type == ALLOW,
                };
                let name = resource.resource_name.to_string();
                Some(Acl { name, principal: it.principal.to_string(), rule })
            })
        });
        Ok(acls.collect())
    }

    pub fn add_acls(&mut self, acls: &[Acl]) -> Result<()> {
        let creation = |Acl { name, principal, rule }: &Acl| {
            AclCreation::default()
                .with_resource_type(rule.kind as i8)
                .with_resource_name(name.clone().into())
                .with_resource_pattern_type(pattern(rule))
                .with_principal(principal.clone().into())
                .with_host(rule.host.clone().into())
                .with_operation(rule.operation as i8)
                .with_permission_type(permission(rule))
        };
        let request =
            CreateAclsRequest::default().with_creations(acls.iter().map(creation).collect());
        self.retry(|cluster| {
            (cluster.call_any(&request)?.results.iter())
                .try_for_each(|it| check(it.error_code, &it.error_message, "add the ACLs"))
        })
    }

    /// Returns the ACLs that existed.
    pub fn remove_acls(&mut self, acls: &[Acl]) -> Result<Vec<Acl>> {
        let filter = |Acl { name, principal, rule }: &Acl| {
            DeleteAclsFilter::default()
                .with_resource_type_filter(rule.kind as i8)
                .with_resource_name_filter(Some(name.clone().into()))
                .with_pattern_type_filter(pattern(rule))
                .with_principal_filter(Some(principal.clone().into()))
                .with_host_filter(Some(rule.host.clone().into()))
                .with_operation(rule.operation as i8)
                .with_permission_type(permission(rule))
        };
        let request = DeleteAclsRequest::default().with_filters(acls.iter().map(filter).collect());
        let results = self.call_any(&request)?.filter_results;
        for it in &results {
            check(it.error_code, &it.error_message, "remove the ACLs")?;
        }
        let found = acls.iter().zip(results).filter(|(_, result)| !result.matching_acls.is_empty());
        Ok(found.map(|(acl, _)| acl.clone()).collect())
    }
}
