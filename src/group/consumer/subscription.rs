//! What a member subscribes to, and which topics that means at present.

use std::collections::{BTreeSet, HashMap};

use regex::bytes::{Regex, RegexBuilder};

use super::assignor::TopicSizes;
use crate::coordinator::{TopicInfo, Topics};

const MAX_PATTERN_BYTES: usize = 16 << 10;
/// Bounds the memory of a compiled pattern, and with it the time that a match takes.
const MAX_COMPILED_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Subscription {
    pub names: BTreeSet<String>,
    /// A regular expression that a topic's whole name must match. Empty for none.
    pub pattern: String,
}

/// Compiles `pattern` to match whole names, or says what is wrong with it.
pub fn compile(pattern: &str) -> Result<Regex, String> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(format!("it is longer than {MAX_PATTERN_BYTES} bytes"));
    }
    let build = |pattern: &str| {
        let mut builder = RegexBuilder::new(pattern);
        builder.size_limit(MAX_COMPILED_BYTES).dfa_size_limit(MAX_COMPILED_BYTES);
        // Names are ASCII, and Unicode classes are large. Only the likes of `\pL` need them.
        let built = builder.unicode(false).build().or_else(|_| builder.unicode(true).build());
        built.map_err(|error| error.to_string().lines().last().unwrap_or_default().to_owned())
    };
    // Alone first, because the brackets below would make `a)|(b` valid.
    build(pattern)?;
    build(&format!("^(?:{pattern})$"))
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
