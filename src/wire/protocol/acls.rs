//! The codes that requests about ACLs have for patterns and permissions.

use crate::base::access::Rule;

/// In a filter, for any field that is a code.
pub const ANY_CODE: i8 = 1;
/// In a filter: the patterns that cover a name.
pub const MATCH: i8 = 2;
pub const LITERAL: i8 = 3;
pub const PREFIXED: i8 = 4;

pub const DENY: i8 = 2;
pub const ALLOW: i8 = 3;

pub fn pattern(rule: &Rule) -> i8 {
    if rule.is_prefix { PREFIXED } else { LITERAL }
}

pub fn permission(rule: &Rule) -> i8 {
    if rule.allows { ALLOW } else { DENY }
}
