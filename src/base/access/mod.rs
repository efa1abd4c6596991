//! Who may do what: users, ACLs, quotas and the settings of groups, as plain data that the metadata
//! keeps.
//!
//! The embedded build stores them unchanged, and only the broker enforces them.

mod acl;
#[cfg(feature = "broker")]
mod authorize;
mod quota;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use acl::{Acl, Acls};
#[cfg(any(test, feature = "broker"))]
pub use acl::{Kind, Operation};
pub use quota::{Entity, Limit, Name, Rate};
#[cfg(feature = "broker")]
pub use {acl::Rule, authorize::*};

use crate::base::types::{Refusal, Refused, TopicSettings};

/// Credentials, ACLs, quotas and groups with settings together.
const MAX_ENTRIES: usize = 100_000;
/// The longest name of a user, a principal, a host, a resource or a client id.
#[cfg(feature = "broker")]
pub const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Edit>", into = "Vec<Edit>")]
pub struct Access {
    pub credentials: BTreeMap<(String, Scram), Credential>,
    pub acls: Acls,
    pub quotas: BTreeMap<(Entity, Rate), Limit>,
    /// The groups that have settings of their own. These outlive the group.
    pub groups: BTreeMap<String, TopicSettings>,
}

/// The numbers are Kafka's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scram {
    Sha256 = 1,
    Sha512 = 2,
}

impl Scram {
    pub const ALL: [Scram; 2] = [Scram::Sha256, Scram::Sha512];

    pub fn from_code(code: i8) -> Option<Scram> {
        Scram::ALL.into_iter().find(|scram| *scram as i8 == code)
    }

    pub fn name(self) -> &'static str {
        match self {
            Scram::Sha256 => "SCRAM-SHA-256",
            Scram::Sha512 => "SCRAM-SHA-512",
        }
    }
}

/// What RFC 5802 has a server keep of a password. It is not enough to log in with.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub salt: Vec<u8>,
    pub iterations: u32,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
}

impl std::fmt::Debug for Credential {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Credential").finish_non_exhaustive()
    }
}

/// Edits are idempotent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    Credential(String, Scram, Option<Credential>),
    Acl(Acl),
    NoAcl(Acl),
    Quota(Entity, Rate, Option<Limit>),
    /// All of a group's settings.
    Group(String, TopicSettings),
}

impl Access {
    pub fn apply(&mut self, edits: impl IntoIterator<Item = Edit>) {
        for edit in edits {
            match edit {
                Edit::Credential(user, hash, new) => put(&mut self.credentials, (user, hash), new),
                Edit::Acl(acl) => self.acls.insert(acl),
                Edit::NoAcl(acl) => self.acls.remove(&acl),
                Edit::Quota(entity, rate, new) => put(&mut self.quotas, (entity, rate), new),
                Edit::Group(id, new) => {
                    put(&mut self.groups, id, Some(new).filter(|it| !it.is_empty()))
                }
            }
        }
    }

    /// A copy with `edits` applied, unless that would have too many entries.
    pub fn edited(&self, edits: &[Edit]) -> Result<Access, Refused> {
        let mut after = self.clone();
        after.apply(edits.iter().cloned());
        match after.len() > MAX_ENTRIES.max(self.len()) {
            true => Err(Refusal::Invalid.because(format!(
                "there can be {MAX_ENTRIES} credentials, ACLs, quotas and groups with settings in \
                 all; delete some"
            ))),
            false => Ok(after),
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Access::default()
    }

    fn len(&self) -> usize {
        self.credentials.len() + self.acls.iter().count() + self.quotas.len() + self.groups.len()
    }

    /// The most specific quota, in Kafka's order.
    pub fn quota(&self, rate: Rate, user: &str, client: &str) -> Option<(&Entity, Limit)> {
        let choices = |name: &str| [Some(Name::Is(name.into())), Some(Name::Default), None];
        choices(user).into_iter().find_map(|user| {
            choices(client).into_iter().find_map(|client| {
                let key = (Entity { user: user.clone(), client }, rate);
                self.quotas.get_key_value(&key).map(|((entity, _), limit)| (entity, *limit))
            })
        })
    }

    pub fn has_user(&self, user: &str) -> bool {
        Scram::ALL.into_iter().any(|scram| self.credential(user, scram).is_some())
    }

    pub fn credential(&self, user: &str, scram: Scram) -> Option<&Credential> {
        self.credentials.get(&(user.to_owned(), scram))
    }
}

fn put<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

impl From<Vec<Edit>> for Access {
    fn from(edits: Vec<Edit>) -> Access {
        let mut access = Access::default();
        access.apply(edits);
        access
    }
}

impl From<Access> for Vec<Edit> {
    fn from(Access { credentials, acls, quotas, groups }: Access) -> Vec<Edit> {
        let credentials = credentials.into_iter();
        let credentials =
            credentials.map(|((user, hash), it)| Edit::Credential(user, hash, Some(it)));
        let quotas = quotas.into_iter().map(|((who, rate), it)| Edit::Quota(who, rate, Some(it)));
        let groups = groups.into_iter().map(|(id, settings)| Edit::Group(id, settings));
        credentials.chain(acls.iter().map(Edit::Acl)).chain(quotas).chain(groups).collect()
    }
}
