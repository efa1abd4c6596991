//! Streams groups in the table, with a log that a restart compacts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;

use super::*;
use crate::base::types::{LeaderEpoch, Offset};
use crate::broker::group::consumer::{Epoch, Heartbeat};
use crate::broker::group::tests::{GROUP, World};
use crate::broker::group::{Commit, Committer, Config, TopicPartition};
use crate::settings::Settings;

/// Reads "in", and counts what it has written to "shuffled".
fn counting() -> Topology {
    let internal = |name: &str| [(name.to_owned(), InternalTopic::default())].into();
    let reading = Subtopology {
        id: "0".into(),
        sources: ["in".into()].into(),
        repartition_sinks: ["shuffled".into()].into(),
        ..Subtopology::default()
    };
    let counting = Subtopology {
        id: "1".into(),
        repartition_sources: internal("shuffled"),
        changelogs: internal("counts"),
        ..Subtopology::default()
    };
    Topology::new(0, vec![counting, reading]).unwrap()
}

/// A thread of an application, which does what it is told. Its id starts with its process's.
#[derive(Default)]
struct Thread {
    epoch: Epoch,
    tasks: Assignment,
}

fn each(lists: &TaskLists) -> impl Iterator<Item = (&str, i32)> {
    lists.iter().flat_map(|(id, indexes)| indexes.iter().map(move |index| (id.as_str(), *index)))
}

impl World {
    fn streams(topics: &[(&str, u32)]) -> World {
        let delay = Duration::ZERO;
        let config =
            Config { streams_initial_rebalance_delay: delay, ..Settings::standard().groups };
        World::start(config, 1 << 30, 1 << 20, topics)
    }

    fn ready() -> World {
        World::streams(&[("in", 4), ("shuffled", 4), ("counts", 4)])
    }

    fn beat(&mut self, id: &str, thread: &mut Thread) -> Result<Outcome, ResponseError> {
        let joins = thread.epoch == Epoch::JOIN;
        let rebalance_timeout_ms = joins.then_some(60_000);
        let beat = Beat {
            common: Heartbeat {
                member_id: id.into(),
                epoch: thread.epoch,
                rebalance_timeout_ms,
                ..Heartbeat::default()
            },
            topology: joins.then(|| Arc::new(counting())),
            owned: Some(thread.tasks.clone()),
            process_id: joins.then(|| id[..1].into()),
            endpoint: joins.then(|| (id[..1].into(), 80)),
            ..Beat::default()
        };
        let outcome = self.step(|groups, context| groups.streams_heartbeat(GROUP, beat, context));
        let outcome = outcome.map_err(|refusal| refusal.code())?;
        thread.epoch = outcome.epoch;
        thread.tasks = outcome.assignment.clone().unwrap_or(thread.tasks.clone());
        Ok(outcome)
    }

    fn settle(&mut self, threads: &mut BTreeMap<String, Thread>) {
        for _ in 0..4 {
            threads.iter_mut().for_each(|(id, thread)| drop(self.beat(id, thread).unwrap()));
        }
    }

    fn streams_state(&self) -> &'static str {
        self.machine.describe_streams(GROUP).unwrap().state
    }
}

#[test]
fn tasks_are_assigned_once_the_sources_and_the_internal_topics_exist() {
    let (mut world, thread) = (World::streams(&[]), &mut Thread::default());
    assert_eq!(world.beat("a1", thread).unwrap().statuses[0].0, Status::MissingSources);

    world.catalog.set("in", 3);
    let Outcome { statuses, missing, .. } = world.beat("a1", thread).unwrap();
    assert_eq!((statuses[0].0, world.streams_state()), (Status::MissingInternalTopics, "NotReady"));
    let sizes = Vec::from_iter(missing.iter().map(|(name, it)| (name.as_str(), it.partitions)));
    assert_eq!(sizes, [("counts", 3), ("shuffled", 3)]);

    world.catalog.set("shuffled", 3);
    world.catalog.set("counts", 2);
    assert_eq!(world.beat("a1", thread).unwrap().statuses[0].0, Status::WrongPartitions);
    assert_eq!(thread.tasks, Assignment::default());

    world.catalog.set("counts", 3);
    let Outcome { statuses, endpoints, .. } = world.beat("a1", thread).unwrap();
    assert_eq!((statuses, world.streams_state()), (vec![], "Stable"));
    assert_eq!(thread.tasks.active, [("0".into(), vec![0, 1, 2]), ("1".into(), vec![0, 1, 2])]);
    let queried = [("in".into(), vec![0, 1, 2]), ("shuffled".into(), vec![0, 1, 2])];
    assert_eq!(endpoints.hosts[0].1.active, queried);
}

#[test]
fn a_repartition_topic_follows_its_widest_writer_and_the_topics_that_it_is_joined_with() {
    let mut topology = counting();
    topology.parts[0].sources.insert("wide".into());
    let catalog = World::streams(&[("in", 2), ("wide", 6), ("other", 5)]).catalog;
    assert_eq!(layout::Layout::of(&topology, &catalog).sizes["shuffled"], 6);

    topology.parts[1].sources.insert("other".into());
    topology.parts[1].copartitioned.insert(["other".into(), "shuffled".into()].into());
    let sizes = layout::Layout::of(&topology, &catalog).sizes;
    assert_eq!((sizes["shuffled"], sizes["counts"]), (5, 5));
}

#[test]
fn a_new_group_waits_for_its_own_initial_delay() {
    let (mut world, thread) = (World::ready(), &mut Thread::default());
    world.catalog.set_for_group(GROUP, "streams.initial.rebalance.delay.ms", "3000");

    assert_eq!(world.beat("a1", thread).unwrap().statuses[0].0, Status::Delayed);
    assert_eq!(each(&thread.tasks.active).count(), 0);
    world.skip(Duration::from_secs(3));
    assert_eq!(world.beat("a1", thread).unwrap().statuses, []);
    assert_eq!(each(&thread.tasks.active).count(), 8);
}

#[test]
fn a_standby_takes_over_the_task_of_a_member_that_has_gone() {
    let mut world = World::ready();
    world.catalog.set_for_group(GROUP, "streams.num.standby.replicas", "1");
    let mut threads = ["a1", "b1", "c1", "d1"].map(|id| (id.into(), Thread::default())).into();
    world.settle(&mut threads);
    let gone = threads.remove("a1").unwrap();
    let (_, index) = each(&gone.tasks.active).find(|(part, _)| *part == "1").unwrap();
    let heir = threads.iter().find(|(_, it)| each(&it.tasks.standby).any(|it| it == ("1", index)));
    let heir = heir.unwrap().0.clone();

    world.beat("a1", &mut Thread { epoch: Epoch(-1), ..gone }).unwrap();
    world.settle(&mut threads);

    assert!(each(&threads[&heir].tasks.active).any(|task| task == ("1", index)));
}

#[test]
fn a_commit_from_an_earlier_epoch_counts_only_for_tasks_that_were_held_since_then() {
    let mut world = World::ready();
    let mut threads = ["a1", "b1"].map(|id| (id.into(), Thread::default())).into();
    world.settle(&mut threads);
    let (before, other) = (threads["a1"].epoch, threads.remove("b1").unwrap());
    let [own, gained] = [&threads["a1"], &other].map(|it| it.tasks.active[0].1[0]);
    world.beat("b1", &mut Thread { epoch: Epoch(-1), ..other }).unwrap();
    world.settle(&mut threads);

    let mut commit = |index| {
        let by = Committer {
            member_id: "a1".into(),
            instance_id: None,
            generation: before.0,
            knows_member_epochs: true,
            transaction: None,
        };
        let partition = TopicPartition { topic: "in".into(), index };
        let commit = Commit {
            partition,
            topic_id: None,
            offset: Offset(1),
            leader_epoch: LeaderEpoch(0),
            metadata: String::new(),
            retention_ms: None,
        };
        world.step(|groups, context| groups.commit(GROUP, &by, vec![commit], context))[0]
    };
    assert_eq!([commit(own), commit(gained)], [Ok(()), Err(ResponseError::StaleMemberEpoch)]);
}

#[test]
fn only_an_empty_group_takes_another_topology_and_a_deleted_one_leaves_no_record() {
    let (mut world, thread) = (World::ready(), &mut Thread::default());
    let other = |world: &mut World, epoch| {
        let topology = Topology::new(0, counting().parts[..1].to_vec()).unwrap();
        let common =
            Heartbeat { member_id: "b1".into(), epoch: Epoch(epoch), ..Heartbeat::default() };
        let beat =
            Beat { common, topology: (epoch == 0).then(|| topology.into()), ..Beat::default() };
        world.step(|groups, context| groups.streams_heartbeat(GROUP, beat, context))
    };
    world.beat("a1", thread).unwrap();
    assert_eq!(other(&mut world, 0).unwrap_err().code(), ResponseError::InvalidRequest);

    world.skip(Duration::from_secs(45));
    assert_eq!(other(&mut world, 0).unwrap().assignment.unwrap().active.len(), 1);
    world.restart();
    assert_eq!(world.machine.describe_streams(GROUP).unwrap().topology.parts.len(), 1);

    other(&mut world, -1).unwrap();
    world.step(|groups, context| groups.delete(GROUP, context)).unwrap();
    assert_eq!(world.compact(), 0);
}

#[test]
fn no_task_is_active_twice_or_twice_in_one_process_whoever_comes_and_goes() {
    for seed in 0..100 {
        let (mut rng, mut world) = (fastrand::Rng::with_seed(seed), World::ready());
        let (mut threads, mut standbys) = (BTreeMap::<String, Thread>::new(), 0);
        for _ in 0..150 {
            let id = format!("{}{}", rng.char('a'..='c'), rng.u8(..2));
            match rng.u8(..20) {
                0 => world.restart(),
                1 => {
                    standbys = rng.usize(..3);
                    world.catalog.set_for_group(
                        GROUP,
                        "streams.num.standby.replicas",
                        &standbys.to_string(),
                    );
                }
                2 | 3 if threads.contains_key(&id) => {
                    let thread = Thread { epoch: Epoch(-1), ..threads.remove(&id).unwrap() };
                    world.beat(&id, &mut { thread }).unwrap();
                }
                _ => drop(world.beat(&id, threads.entry(id.clone()).or_default()).unwrap()),
            }
            let (mut active, mut in_process) = (BTreeSet::new(), BTreeSet::new());
            for (id, Thread { tasks, .. }) in &threads {
                assert!(each(&tasks.active).all(|task| active.insert(task)), "seed {seed}");
                let mut all = each(&tasks.active).chain(each(&tasks.standby));
                assert!(all.all(|task| in_process.insert((&id[..1], task))), "seed {seed}");
            }
        }
        world.settle(&mut threads);

        let counts = Vec::from_iter(threads.values().map(|it| each(&it.tasks.active).count()));
        let processes = BTreeSet::from_iter(threads.keys().map(|id| &id[..1])).len();
        let copies: usize = threads.values().map(|it| each(&it.tasks.standby).count()).sum();
        assert_eq!(
            (counts.iter().sum::<usize>(), world.streams_state()),
            (8, "Stable"),
            "seed {seed}"
        );
        assert!(counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1, "seed {seed}");
        assert_eq!(copies, 4 * standbys.min(processes - 1), "seed {seed}");
    }
}
