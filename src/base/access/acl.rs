//! Kafka's access control lists, as the metadata stores them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// The numbers are Kafka's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    All = 2,
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    ClusterAction,
    DescribeConfigs,
    AlterConfigs,
    IdempotentWrite,
    CreateTokens,
    DescribeTokens,
    TwoPhaseCommit,
}

/// The numbers are Kafka's. ACLs for the last two are kept, and guard nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Topic = 2,
    Group,
    Cluster,
    TransactionalId,
    DelegationToken,
    User,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    /// The resource's, or a prefix of it.
    pub name: String,
    pub principal: String,
    #[serde(flatten)]
    pub rule: Rule,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rule {
    pub kind: Kind,
    pub is_prefix: bool,
    pub host: String,
    pub operation: Operation,
    pub allows: bool,
}

pub(super) type ByName = BTreeMap<String, BTreeSet<Rule>>;

/// By principal, and then by name. No entry is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Acls(pub(super) BTreeMap<String, ByName>);

impl Acls {
    pub fn iter(&self) -> impl Iterator<Item = Acl> {
        self.0.iter().flat_map(|(principal, by_name)| {
            by_name.iter().flat_map(move |(name, rules)| {
                rules.iter().map(move |rule| Acl {
                    name: name.clone(),
                    principal: principal.clone(),
                    rule: rule.clone(),
                })
            })
        })
    }

    pub(super) fn insert(&mut self, Acl { name, principal, rule }: Acl) {
        self.0.entry(principal).or_default().entry(name).or_default().insert(rule);
    }

    pub(super) fn remove(&mut self, Acl { name, principal, rule }: &Acl) {
        let Some(by_name) = self.0.get_mut(principal) else { return };
        if by_name.get_mut(name).is_some_and(|rules| rules.remove(rule) && rules.is_empty()) {
            by_name.remove(name);
        }
        if by_name.is_empty() {
            self.0.remove(principal);
        }
    }
}
