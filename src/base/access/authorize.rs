//! Which operations the ACLs allow one caller on one resource.

use std::collections::BTreeMap;
use std::ops::Bound;

use super::acl::{Acls, ByName, Kind, Operation, Rule};

/// As a host, or as the whole of a resource's name.
pub const ANY: &str = "*";

const ANY_USER: &str = "User:*";

impl Operation {
    pub const ALL: [Operation; 14] = {
        use Operation::*;
        [
            All,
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
        ]
    };

    pub fn from_code(code: i8) -> Option<Operation> {
        Operation::ALL.into_iter().find(|operation| *operation as i8 == code)
    }

    fn bits(self) -> u16 {
        if self == Operation::All { u16::MAX } else { 1 << self as u16 }
    }

    /// What is allowed along with it.
    fn implied(self) -> Operation {
        use Operation::*;
        match self {
            Read | Write | Delete | Alter => Describe,
            AlterConfigs => DescribeConfigs,
            other => other,
        }
    }
}

/// A set, with each operation's number as its bit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operations(u16);

impl Operations {
    pub const ALL: Operations = Operations(u16::MAX);

    pub fn has(self, operation: Operation) -> bool {
        self.0 & 1 << operation as u16 != 0
    }

    /// Those that apply to a kind of resource, as responses list them.
    pub fn listed_for(self, kind: Kind) -> i32 {
        let applicable = match kind {
            Kind::Topic => 0b1101_1111_1000,
            Kind::Group => 0b1101_0100_1000,
            Kind::Cluster => 0b1_1111_1010_0000,
            Kind::TransactionalId | Kind::DelegationToken | Kind::User => 0,
        };
        i32::from(self.0) & applicable
    }
}

impl Kind {
    pub fn from_code(code: i8) -> Option<Kind> {
        use Kind::*;
        let all = [Topic, Group, Cluster, TransactionalId, DelegationToken, User];
        all.into_iter().find(|kind| *kind as i8 == code)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    Cluster,
    TransactionalId(&'a str),
}

impl<'a> Resource<'a> {
    pub fn parts(self) -> (Kind, &'a str) {
        match self {
            Resource::Topic(name) => (Kind::Topic, name),
            Resource::Group(name) => (Kind::Group, name),
            Resource::Cluster => (Kind::Cluster, "kafka-cluster"),
            Resource::TransactionalId(name) => (Kind::TransactionalId, name),
        }
    }
}

impl Rule {
    /// Whether it is about the resource `name`, if its own name is `own`.
    pub fn covers(&self, own: &str, name: &str) -> bool {
        if self.is_prefix { name.starts_with(own) } else { own == name || own == ANY }
    }

    fn is_for(&self, kind: Kind, host: &str) -> bool {
        self.kind == kind && (self.host == ANY || self.host == host)
    }
}

impl Acls {
    /// What some ACL allows and none denies.
    pub fn operations(&self, principal: &str, host: &str, resource: Resource) -> Operations {
        let ((kind, name), mut allowed, mut denied) = (resource.parts(), 0, 0);
        for by_name in self.of(principal) {
            for (own, rules) in prefixes(by_name, name).chain(by_name.get_key_value(ANY)) {
                let applies = |rule: &&Rule| rule.is_for(kind, host) && rule.covers(own, name);
                for rule in rules.iter().filter(applies) {
                    match rule.allows {
                        true => allowed |= rule.operation.bits() | rule.operation.implied().bits(),
                        false => denied |= rule.operation.bits(),
                    }
                }
            }
        }
        Operations(allowed & !denied)
    }

    /// Whether any ACL is about `resource`, for whichever principal, host or operation.
    pub fn mention(&self, resource: Resource) -> bool {
        let (kind, name) = resource.parts();
        let is_named = |own| self.counts.get(own).is_some_and(|it| it.contains_key(&(kind, false)));
        is_named(name)
            || is_named(ANY)
            || prefixes(&self.counts, name).any(|(_, it)| it.contains_key(&(kind, true)))
    }

    /// Whether there can be a topic that the caller may write to.
    pub fn may_write_somewhere(&self, principal: &str, host: &str) -> bool {
        self.of(principal).flatten().any(|(name, rules)| {
            let allows = |rule: &Rule| rule.allows && rule.is_for(Kind::Topic, host);
            // No topic's name has a space, so what denies the second denies all under the prefix.
            let may = |name: &str| {
                self.operations(principal, host, Resource::Topic(name)).has(Operation::Write)
            };
            rules.iter().any(allows) && (may(name) || may(&format!("{name} ")))
        })
    }

    fn of(&self, principal: &str) -> impl Iterator<Item = &ByName> {
        [self.by_principal.get(principal), self.by_principal.get(ANY_USER)].into_iter().flatten()
    }
}

/// The entries whose names `name` starts with, without a look at most others.
fn prefixes<'a, T>(
    by_name: &'a BTreeMap<String, T>,
    name: &'a str,
) -> impl Iterator<Item = (&'a String, &'a T)> {
    let mut end = Bound::Included(name);
    std::iter::from_fn(move || {
        loop {
            let (own, rules) = by_name.range::<str, _>((Bound::Unbounded, end)).next_back()?;
            if name.starts_with(own.as_str()) {
                end = Bound::Excluded(own.as_str());
                return Some((own, rules));
            }
            let shared = name.chars().zip(own.chars()).take_while(|(a, b)| a == b);
            end = Bound::Included(&name[..shared.map(|(c, _)| c.len_utf8()).sum()]);
        }
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::Operation::*;
    use super::*;
    use crate::base::access::Acl;

    fn acls(lines: &[(bool, &str, Operation, &str)]) -> Acls {
        let mut acls = Acls::default();
        for &(allows, principal, operation, name) in lines {
            let (name, is_prefix) = name.strip_suffix("..").map_or((name, false), |it| (it, true));
            let rule = Rule { kind: Kind::Topic, is_prefix, host: ANY.into(), operation, allows };
            acls.insert(Acl { name: name.into(), principal: principal.into(), rule });
        }
        acls
    }

    #[test]
    fn a_denial_beats_any_allowance_and_implies_nothing() {
        let acls = acls(&[
            (true, "User:ada", All, "pay.."),
            (true, ANY_USER, Read, ANY),
            (false, "User:ada", Read, "payroll"),
            (false, ANY_USER, All, "secret.."),
        ]);
        let may = |who, what, name| acls.operations(who, "::1", Resource::Topic(name)).has(what);

        assert!(may("User:ada", Delete, "payments") && !may("User:ada", Delete, "pa"));
        assert!(!may("User:ada", Read, "payroll") && may("User:ada", Describe, "payroll"));
        assert!(may("User:bo", Describe, "payroll") && !may("User:bo", Write, "payroll"));
        assert!(!may("User:bo", Describe, "secrets"));
        assert!(!acls.operations("User:ada", "::1", Resource::Group("pay")).has(Read));
        assert!(acls.may_write_somewhere("User:ada", "::1"));
        assert!(!acls.may_write_somewhere("User:bo", "::1"));
    }

    #[test]
    fn a_resource_is_mentioned_until_its_last_acl_is_removed() {
        let mut acls = acls(&[
            (true, "User:ada", Read, "pay.."),
            (true, "User:ada", Read, "pay.."),
            (false, "User:bo", Write, "pay.."),
            (false, "User:bo", Write, "orders"),
        ]);
        let mentioned = |acls: &Acls| {
            ["payroll", "pa", "orders", "orders2"].map(|it| acls.mention(Resource::Topic(it)))
        };
        assert_eq!(mentioned(&acls), [true, false, true, false]);
        assert!(!acls.mention(Resource::Group("payroll")));

        let all: Vec<_> = acls.iter().collect();
        [&all[0], &all[0], &all[1]].into_iter().for_each(|acl| acls.remove(acl));
        assert_eq!(mentioned(&acls), [true, false, false, false]);
        acls.remove(&all[2]);
        assert_eq!(acls, Acls::default());
        assert_eq!(mentioned(&self::acls(&[(false, "User:bo", Read, ANY)])), [true; 4]);
    }

    #[test]
    fn the_walk_finds_every_prefix() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = || -> String {
            (0..random.usize(1..6)).map(|_| ['a', 'é', 'è'][random.usize(..3)]).collect()
        };
        let by_name: ByName = (0..60).map(|_| (word(), BTreeSet::new())).collect();
        for name in (0..500).map(|_| word()) {
            let expected = by_name.keys().rev().filter(|own| name.starts_with(*own));
            assert!(prefixes(&by_name, &name).map(|(own, _)| own).eq(expected), "{name}");
        }
    }
}
