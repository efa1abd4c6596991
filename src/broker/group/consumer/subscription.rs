//! What a member subscribes to, and which topics that means at present.

use std::collections::{BTreeSet, HashMap};

use regex::bytes::Regex;

use super::partitions::TopicSizes;
use crate::broker::coordinator::{TopicInfo, Topics, whole_match};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Subscription {
    pub names: BTreeSet<String>,
    /// A regular expression that a topic's whole name must match. Empty for none.
    pub pattern: String,
}

/// Compiles `pattern` to match whole names, or says what is wrong with it.
pub fn compile(pattern: &str) -> Result<Regex, String> {
    // Names are ASCII, and Unicode classes are large. Only the likes of `\pL` need them.
    whole_match(pattern, false).or_else(|_| whole_match(pattern, true))
}

/// The topics whose names match `pattern`.
pub fn matching<'a>(pattern: &str, topics: &'a dyn Topics) -> Vec<TopicInfo<'a>> {
    let Some(Ok(regex)) = (!pattern.is_empty()).then(|| compile(pattern)) else {
        return Vec::new();
    };
    topics.all().into_iter().filter(|topic| regex.is_match(topic.name.as_bytes())).collect()
}

/// The topics of each subscription.
pub fn resolve(subscriptions: &[&Subscription], topics: &dyn Topics) -> Vec<TopicSizes> {
    let mut matched = HashMap::new();
    let mut resolved = Vec::new();
    for Subscription { names, pattern } in subscriptions {
        let named = names.iter().filter_map(|name| topics.named(name));
        let matched = matched.entry(pattern).or_insert_with(|| matching(pattern, topics));
        let all = named.chain(matched.iter().copied());
        resolved.push(all.map(|topic| (topic.id, topic.partitions)).collect());
    }
    resolved
}
