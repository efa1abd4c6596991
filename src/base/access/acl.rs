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

/// For each name, how many ACLs there are of each kind, as a prefix or not.
#[cfg(feature = "broker")]
pub(super) type Counts = BTreeMap<String, BTreeMap<(Kind, bool), usize>>;

/// No entry of any map is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Acls {
    pub(super) by_principal: BTreeMap<String, ByName>,
    /// Tells whether anyone has an ACL for a resource, without a look at each principal.
    #[cfg(feature = "broker")]
    pub(super) counts: Counts,
}

impl Acls {
    pub fn iter(&self) -> impl Iterator<Item = Acl> {
        self.by_principal.iter().flat_map(|(principal, by_name)| {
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
        let by_name = self.by_principal.entry(principal).or_default();
        if by_name.entry(name.clone()).or_default().insert(rule.clone()) {
            #[cfg(feature = "broker")]
            self.recount(&name, &rule, 1);
        }
    }

    pub(super) fn remove(&mut self, Acl { name, principal, rule }: &Acl) {
        let Some(by_name) = self.by_principal.get_mut(principal) else { return };
        let Some(rules) = by_name.get_mut(name) else { return };
        if !rules.remove(rule) {
            return;
        }
        if rules.is_empty() {
            by_name.remove(name);
        }
        if by_name.is_empty() {
            self.by_principal.remove(principal);
        }
        #[cfg(feature = "broker")]
        self.recount(name, rule, -1);
    }

    #[cfg(feature = "broker")]
    fn recount(&mut self, name: &str, rule: &Rule, change: isize) {
        let counts = self.counts.entry(name.into()).or_default();
        let count = counts.entry((rule.kind, rule.is_prefix)).or_default();
        *count = count.checked_add_signed(change).expect("an ACL that is removed was counted");
        counts.retain(|_, count| *count > 0);
        if counts.is_empty() {
            self.counts.remove(name);
        }
    }
}
