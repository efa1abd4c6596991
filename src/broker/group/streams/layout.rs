//! What a topology comes to with the topics that exist: its tasks, and its internal topics' sizes.
//!
//! The sizes are those that Kafka Streams chooses itself, so an application can change its protocol
//! and keep its topics.

use std::collections::{BTreeMap, BTreeSet};

use super::{Subtopology, Topology};
use crate::broker::coordinator::Topics;

const MAX_TASKS: u64 = 100_000;
/// The most topics that a status names.
const MAX_NAMED: usize = 20;

type Problem = (Status, String);

/// Something that the members are told with every heartbeat. The numbers are Kafka's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    MissingSources = 1,
    WrongPartitions = 2,
    MissingInternalTopics = 3,
    Shutdown = 4,
    Delayed = 5,
}

type Sizes<'a> = BTreeMap<&'a String, u32>;

#[derive(Default)]
pub struct Layout {
    /// How many tasks each subtopology has. It is empty while there is a problem.
    pub tasks: Vec<u32>,
    /// The partitions that each internal topic must have, once that is known.
    pub sizes: BTreeMap<String, u32>,
    pub problem: Option<Problem>,
}

impl Layout {
    pub fn of(topology: &Topology, topics: &dyn Topics) -> Layout {
        let size = |name: &String| topics.named(name).map(|topic| topic.partitions);
        let (tasks, sizes) = match measure(topology, size) {
            Ok(measured) => measured,
            Err(problem) => return Layout { problem: Some(problem), ..Layout::default() },
        };
        for (name, wanted) in &sizes {
            if let Some(found) = size(name).filter(|found| found != wanted) {
                let detail = format!(
                    "{name} has {found} partitions and needs {wanted}; reset the application"
                );
                return Layout {
                    problem: Some((Status::WrongPartitions, detail)),
                    ..Layout::default()
                };
            }
        }
        let missing = sizes.keys().filter(|name| size(name).is_none());
        let problem = listed(missing).map(|names| {
            (Status::MissingInternalTopics, format!("these internal topics are missing: {names}"))
        });
        Layout { tasks: if problem.is_none() { tasks } else { Vec::new() }, sizes, problem }
    }
}

/// Each subtopology's number of tasks, and each internal topic's number of partitions.
fn measure(
    topology: &Topology,
    size: impl Fn(&String) -> Option<u32>,
) -> Result<(Vec<u32>, BTreeMap<String, u32>), Problem> {
    let (parts, wrong) = (&topology.parts, |detail| (Status::WrongPartitions, detail));
    let sources: BTreeSet<_> = parts.iter().flat_map(|part| &part.sources).collect();
    if let Some(names) = listed(sources.iter().copied().filter(|name| size(name).is_none())) {
        return Err((Status::MissingSources, format!("create these source topics: {names}")));
    }
    let repartitions = || parts.iter().flat_map(|part| &part.repartition_sources);
    let chosen =
        repartitions().filter(|(_, it)| it.partitions > 0).map(|(name, it)| (name, it.partitions));
    let fixed: Sizes =
        sources.into_iter().filter_map(|it| Some((it, size(it)?))).chain(chosen).collect();

    let mut sizes = derive_repartitions(parts, &fixed);
    if let Some(names) = listed(repartitions().map(|it| it.0).filter(|it| !sizes.contains_key(it)))
    {
        return Err(wrong(format!("no source topic leads to {names}; correct the topology")));
    }
    for names in parts.iter().flat_map(|part| &part.copartitioned) {
        let given: BTreeSet<_> = names.iter().filter_map(|name| fixed.get(name)).collect();
        if given.len() > 1 {
            let names = listed(names).unwrap_or_default();
            return Err(wrong(format!("give these topics equally many partitions: {names}")));
        }
        let largest = names.iter().filter_map(|name| sizes.get(name)).max();
        let common = given.first().copied().or(largest).copied().unwrap_or(0);
        sizes.extend(names.iter().map(|name| (name, common)));
    }

    let tasks: Vec<_> = parts.iter().map(|part| widest_input(part, &sizes)).collect();
    if tasks.iter().map(|count| u64::from(*count)).sum::<u64>() > MAX_TASKS {
        return Err(wrong(format!("there would be over {MAX_TASKS} tasks; split the application")));
    }
    let mut internal: BTreeMap<_, _> =
        repartitions().map(|(it, _)| (it.clone(), sizes[it])).collect();
    for (part, count) in parts.iter().zip(&tasks) {
        for name in part.changelogs.keys().filter(|name| !part.sources.contains(*name)) {
            let size = internal.entry(name.clone()).or_default();
            *size = (*size).max(*count);
        }
    }
    Ok((tasks, internal))
}

/// A repartition topic is as large as the largest input of the subtopologies that write to it.
fn derive_repartitions<'a>(parts: &'a [Subtopology], fixed: &Sizes<'a>) -> Sizes<'a> {
    let (mut sizes, mut readers) = (fixed.clone(), BTreeMap::<_, Vec<_>>::new());
    for part in parts {
        part.repartition_sources.keys().for_each(|it| readers.entry(it).or_default().push(part));
    }
    // The widest go first, so each topic gets its size once.
    let mut roots = Vec::from_iter(parts.iter().map(|part| (widest_input(part, fixed), part)));
    roots.sort_by_key(|(width, _)| *width);
    let mut visited = BTreeSet::new();
    while let Some((width @ 1.., part)) = roots.pop() {
        for sink in part.repartition_sinks.iter().filter(|_| !visited.contains(&part.id)) {
            if !sizes.contains_key(sink) {
                sizes.insert(sink, width);
                roots.extend(readers.get(sink).into_iter().flatten().map(|it| (width, *it)));
            }
        }
        visited.insert(&part.id);
    }
    sizes
}

fn widest_input(part: &Subtopology, sizes: &Sizes) -> u32 {
    part.inputs().filter_map(|name| sizes.get(name)).copied().max().unwrap_or(0)
}

fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> Option<String> {
    let names = Vec::from_iter(names.into_iter().take(MAX_NAMED).map(String::as_str));
    (!names.is_empty()).then(|| names.join(", "))
}
