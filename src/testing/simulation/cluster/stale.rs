//! Nodes that come back with old files, also where the others cannot know that.

use std::time::Duration;

use super::history::Tag;
use super::node::{Node, NodeBackup, SESSION};
use super::setup::{with_clients, with_topics};
use super::world::{World, swept};
use crate::base::types::{NodeId, Offset, PartitionId};
use crate::cluster::controller::{Assignment, Request, Surplus};
use crate::runtime::io;
use crate::storage::log::Partition;

async fn seconds(count: u64) {
    io::sleep(Duration::from_secs(count)).await
}

impl World {
    fn three(&self) -> [&Node; 3] {
        let mut nodes = [0, 1, 2].map(|index| &self.nodes[index]);
        self.random.borrow_mut().shuffle(&mut nodes);
        nodes
    }

    async fn append_some(&self, id: PartitionId, count: usize) {
        for _ in 0..count {
            self.until(async || self.append_one(id).await).await;
        }
    }

    /// Appends one record that is as `wanted`, at the leader. The history notes it.
    async fn append_such(&self, id: PartitionId, wanted: impl Fn(Tag) -> bool) {
        self.until(async || {
            let tag = (0..).map(|_| self.new_tag()).find(|tag| wanted(*tag)).unwrap();
            let leader = self.assignment(id).leader.ok_or("there is no leader")?;
            let appended = self.append(self.node(leader), id, &mut vec![vec![tag]], true).await;
            appended.map_err(|error| error.to_string())
        })
        .await
    }

    async fn assign(&self, id: PartitionId, nodes: &[&Node]) {
        let nodes: Vec<_> = nodes.iter().map(|node| node.id).collect();
        self.until(async || {
            if self.assignment(id).target() == nodes {
                return Ok(());
            }
            self.ask("reassignments", Request::Reassign(vec![(id, Some(nodes.clone()))])).await;
            Err("the partition is not reassigned")
        })
        .await
    }

    async fn until_surplus(&self, node: NodeId, wanted: impl Fn(Surplus) -> bool) {
        self.until(async || match self.image().members[&node].surplus {
            surplus if wanted(surplus) => Ok(()),
            surplus => Err(format!("node {node} has {surplus:?}")),
        })
        .await
    }

    /// The copy of `stale` meets `laggard` first, and both lack what `holder` has.
    async fn meet_laggard(&self, [holder, stale, laggard]: [&Node; 3], copy: &NodeBackup) {
        laggard.kill();
        self.append_some(self.first_of("plain"), 20).await;
        self.ask("reservations", Request::ReserveProducerIds).await;
        self.kill_all();
        self.restore(stale, copy);
        [stale, laggard].into_iter().for_each(|node| self.start(node));
        for _ in 0..50 {
            io::sleep(Duration::from_millis(200)).await;
            assert_eq!(self.controller().await, None);
        }
        assert!(stale.cluster().unwrap().problem().unwrap().contains("an old copy"));
        self.start(holder);
    }
}

#[test]
fn a_copy_of_an_earlier_run_does_not_vote() {
    with_clients(async |world| {
        let nodes @ [_, stale, _] = world.three();
        stale.kill();
        let copy = world.back_up(stale);
        world.start(stale);
        world.until_healthy().await;
        world.meet_laggard(nodes, &copy).await;
    });
}

#[test]
fn a_copy_of_a_running_node_is_soon_out_of_date_and_does_not_vote() {
    with_clients(async |world| {
        let nodes @ [_, stale, _] = world.three();
        let copy = world.back_up(stale);
        io::sleep(3 * SESSION).await;
        world.meet_laggard(nodes, &copy).await;
    });
}

#[test]
fn a_node_that_has_forgotten_entries_of_the_running_controller_takes_a_new_raft_id() {
    with_topics(async |world| {
        let (controller, term) = world.controller().await.unwrap();
        let stale = world.three().into_iter().find(|it| it.id != controller).unwrap();
        let raft_id = world.image().registration(stale.id).unwrap().raft_id;
        let copy = world.back_up(stale);
        world.ask("reservations", Request::ReserveProducerIds).await;
        world.until_healthy().await;
        world.restart_from(stale, &copy);
        world.until_healthy().await;
        assert_ne!(world.image().registration(stale.id).unwrap().raft_id, raft_id);
        assert_eq!(world.controller().await, Some((controller, term)));
    });
}

/// Kills all nodes, and starts the leader from a copy that lacks five records and nothing else.
async fn lose_latest_records(world: &World, id: PartitionId, stale: &Node) {
    world.make_leader(id, stale.id).await;
    world.append_some(id, 5).await;
    // The generation has just changed, so the next comes too late to expose the copy.
    let generation = async || stale.inspect(|quorum| quorum.guard.generation()).await;
    let before = generation().await;
    world.until(async || (generation().await != before).then_some(()).ok_or("no change")).await;
    let copy = world.back_up(stale);
    world.append_some(id, 5).await;
    // The followers store their watermarks within a second.
    io::sleep(Duration::from_millis(1300)).await;
    world.kill_all();
    world.restart_from(stale, &copy);
}

#[test]
fn after_an_outage_the_longer_of_two_logs_leads() {
    with_topics(async |world| {
        let (id, [stale, intact, _]) = (world.first_of("plain"), world.three());
        lose_latest_records(world, id, stale).await;
        let epoch = world.assignment(id).epoch;
        world.start(intact);
        let is_compared = || {
            let it = world.assignment(id);
            assert!(it.epoch == epoch || it.leader != Some(stale.id), "{it:?}");
            it.compared > epoch
        };
        world.until_true("logs are compared", is_compared).await;
        world.heal_all();
        world.finish([]).await;
        world.audit_surpluses();
    });
}

/// Leaves `stale` as the elected leader of two replicas, while `holder` is down.
async fn elect_alone(world: &World, [stale, holder, third]: [&Node; 3]) -> PartitionId {
    let id = world.first_of("plain");
    world.assign(id, &[stale, holder]).await;
    lose_latest_records(world, id, stale).await;
    let began = io::now();
    world.start(third);
    let is_alone = |it: Assignment| it.leader == Some(stale.id) && it.in_sync == [stale.id];
    world.until_true("the copy leads alone", || is_alone(world.assignment(id))).await;
    assert!(io::now() - began > 5 * SESSION);
    id
}

#[test]
fn a_replica_that_has_more_than_a_leader_elected_alone_takes_the_lead_back() {
    with_topics(async |world| {
        let nodes @ [_, holder, _] = world.three();
        elect_alone(world, nodes).await;
        world.start(holder);
        world.finish([]).await;
        world.audit_surpluses();
    });
}

#[test]
fn a_replica_sets_aside_what_a_leader_elected_alone_has_written_over() {
    with_topics(async |world| {
        let nodes @ [stale, holder, _] = world.three();
        let id = elect_alone(world, nodes).await;
        world.histories.take();
        // Only an append that does not ask for all replicas is taken.
        let append =
            async || world.append(stale, id, &mut vec![vec![world.new_tag()]], false).await;
        world.until(append).await;
        world.start(holder);
        let expected = Surplus { committed: 5, ..Surplus::default() };
        world.until_surplus(holder.id, |it| it == expected).await;
        world.finish([]).await;

        world.ask("deleted topics", Request::DeleteTopics(vec![id.topic])).await;
        world.until_surplus(holder.id, |it| it == Surplus::default()).await;
    });
}

#[test]
fn records_above_the_watermark_are_set_aside_after_an_outage() {
    with_topics(async |world| {
        let (id, [leader, first, second]) = (world.first_of("plain"), world.three());
        world.make_leader(id, leader.id).await;
        [first, second].into_iter().for_each(Node::kill);
        world.append_one(id).await.unwrap_err();
        leader.kill();
        [first, second].into_iter().for_each(|node| world.start(node));
        world.append_some(id, 1).await;
        world.start(leader);
        let expected = Surplus { uncertain: 1, ..Surplus::default() };
        world.until_surplus(leader.id, |it| it == expected).await;
        world.finish([]).await;
    });
}

#[test]
fn a_node_whose_metadata_the_others_have_lost_stays_out_and_keeps_its_files() {
    with_topics(async |world| {
        let (id, [holder, stale, laggard]) = (world.first_of("plain"), world.three());
        laggard.kill();
        let copy = world.back_up(stale);
        world.append_some(id, 20).await;
        world.ask("reservations", Request::ReserveProducerIds).await;
        let held = world.look(holder, id, |it| it.segments.stored()).await;
        world.kill_all();
        world.forget_history();
        world.restore(stale, &copy);
        [stale, laggard].into_iter().for_each(|node| world.start(node));
        world.until_controller(|_, _| true).await;
        let is_fenced = || world.image().members.get(&holder.id).is_some_and(|it| !it.live);
        world.until_true("the node is fenced", is_fenced).await;
        world.append_some(id, 1).await;

        world.start(holder);
        world.until_surplus(holder.id, |it| it.diverged).await;
        let controller = world.controller().await.unwrap();
        let position = async || holder.cluster().unwrap().inspect(|it| it.position()).await;
        let reached = position().await;
        for _ in 0..40 {
            world.ask("reservations", Request::ReserveProducerIds).await;
        }
        seconds(10).await;

        assert_eq!(position().await, reached);

        assert_eq!(world.look(holder, id, |it| it.segments.stored()).await, held);
        assert!(holder.cluster().unwrap().problem().unwrap().contains("cluster recover"));
        assert_eq!(world.controller().await, Some(controller));
        world.append_some(id, 1).await;

        // What it remembers of the restored node must not keep that one from voting.
        stale.kill();
        world.start(stale);
        world.append_some(id, 1).await;
    });
}

#[test]
fn a_copy_that_has_missed_a_tombstone_is_copied_anew() {
    with_topics(async |world| {
        let (id, [stale, ..]) = (world.first_of("compacted"), world.three());
        const KEY: u32 = 11;
        world.append_such(id, |tag| tag.key() == KEY && tag.value().is_some()).await;
        let copy = world.back_up(stale);
        world.append_such(id, |tag| tag.key() == KEY && tag.value().is_none()).await;
        for node in &world.nodes {
            while world.look(node, id, swept).await < Offset(2) {
                world.append_such(id, |tag| tag.key() != KEY).await;
                seconds(1).await;
            }
        }
        world.restart_from(stale, &copy);
        // The audit's own record must not replace the key.
        world.until_healthy().await;
        seconds(1).await;
        assert_eq!(world.read_whole(stale, id).await.unwrap().get(&KEY), None);
        assert!(world.look(stale, id, swept).await >= Offset(2));
    });
}

#[test]
fn a_replica_from_an_earlier_assignment_is_copied_anew() {
    with_topics(async |world| {
        let (id, [away, first, second]) = (world.first_of("plain"), world.three());
        world.append_some(id, 5).await;
        let truncations = |it: &Partition| it.segments.state().history.rewrites.truncations;
        let before = world.look(away, id, truncations).await;
        away.kill();
        world.assign(id, &[first, second]).await;
        let has_left = || !world.assignment(id).replicas.contains(&away.id);
        world.until_true("the replica is removed", has_left).await;
        world.assign(id, &[away, first, second]).await;
        world.start(away);
        world.finish([]).await;
        assert_eq!(world.look(away, id, truncations).await, before + 1);
    });
}
