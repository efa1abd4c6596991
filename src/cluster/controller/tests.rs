//! Scenarios of a controller and its nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use uuid::Uuid;

use super::*;
use crate::base::types::{LeaderEpoch, Offset, TopicId};

const SESSION: Duration = Duration::from_secs(2);
const FIRST: PartitionId = PartitionId { topic: TopicId(Uuid::from_u128(1)), index: 0 };

struct TestCluster {
    image: Image,
    sessions: Sessions,
    now: Instant,
    /// The nodes that send heartbeats.
    running: Vec<i32>,
}

fn nodes(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

impl TestCluster {
    /// A node for each rack given, with ids from 1, and a topic with three replicas.
    fn new(racks: &[Option<&str>], partitions: u32) -> TestCluster {
        let (now, preferred_after) = (Instant::now(), Some(SESSION));
        let timing = Timing { session: SESSION, preferred_after, unclean_by_default: false };
        let sessions = Sessions::new(timing, None, now);
        let mut cluster = TestCluster { image: Image::default(), sessions, now, running: vec![] };
        (1..).zip(racks).for_each(|(id, rack)| cluster.start(id, *rack, true).unwrap());
        cluster.pass(Duration::from_millis(100));
        let topics = vec![TopicRequest::new(FIRST.topic, "t", partitions, Default::default())];
        let reply = cluster.ask(Request::CreateTopics { topics, dry_run: false });
        assert_eq!(reply, Ok(Reply::Each(vec![Ok(())])));
        cluster
    }

    fn ask(&mut self, request: Request) -> Result<Reply, Refused> {
        let mut pending = PendingChange::new(&self.image);
        let reply = pending.handle(request, &mut self.sessions, self.now);
        pending.into_records().into_iter().for_each(|record| self.image.apply(record));
        reply
    }

    fn run_of(&self, id: i32) -> Incarnation {
        self.image.members.get(&NodeId(id)).map(|member| member.incarnation).unwrap_or_default()
    }

    fn start(&mut self, id: i32, rack: Option<&str>, has_data: bool) -> Result<(), Refused> {
        let (node, run) = (NodeId(id), self.image.revision + 1);
        let last_run = self.image.registration(node).filter(|_| has_data).map(|it| it.run);
        let registration = Registration {
            run: Run(run),
            raft_id: run.into(),
            address: id.to_string(),
            listeners: Vec::new(),
            rack: rack.map(Into::into),
            protocol: GUARDED,
        };
        let application = Application {
            node,
            registration,
            replaces: self.run_of(id),
            earlier_runs: last_run.into_iter().collect(),
            genesis: Some(Genesis::default()),
            was_member: has_data,
            ..Application::default()
        };
        self.ask(Request::Register(application.into())).map(|_| self.running.push(id))
    }

    fn kill(&mut self, ids: &[i32]) {
        self.running.retain(|id| !ids.contains(id));
        self.pass(SESSION + SESSION / 4);
    }

    fn send_heartbeat(&mut self, id: i32) {
        let (node, incarnation, applied) = (NodeId(id), self.run_of(id), self.image.revision);
        let (position, surplus) = (None, Surplus::default());
        self.ask(Request::Heartbeat { node, incarnation, applied, position, surplus }).unwrap();
    }

    fn pass(&mut self, time: Duration) {
        for _ in 0..time.as_millis() / 100 {
            self.now += Duration::from_millis(100);
            self.running.clone().into_iter().for_each(|id| self.send_heartbeat(id));
            let mut pending = PendingChange::new(&self.image);
            pending.tick(&mut self.sessions, self.now);
            self.image = pending.image;
        }
    }

    fn first(&self) -> &Assignment {
        self.image.assignment(FIRST).unwrap()
    }

    /// The first partition's leader and in-sync set.
    fn state(&self) -> (Option<i32>, Vec<i32>) {
        let Assignment { leader, in_sync, .. } = self.first();
        (leader.map(|node| node.0), in_sync.iter().map(|node| node.0).collect())
    }

    fn proposal(&self, in_sync: &[i32]) -> Request {
        let joining = in_sync.iter().map(|id| (NodeId(*id), self.run_of(*id))).collect();
        let (node, version) = (self.first().leader.unwrap(), self.first().version);
        let proposal = Proposal { version, in_sync: nodes(in_sync), joining };
        let reports = vec![Report::InSync(FIRST, proposal)];
        Request::Report { node, incarnation: self.run_of(node.0), reports }
    }

    fn report_end(&mut self, id: i32, (epoch, end): (i32, i64)) {
        let end = LogEnd { epoch: LeaderEpoch(epoch), end: Offset(end), start: Offset(0) };
        let reports = vec![Report::End(FIRST, self.first().epoch, end)];
        self.ask(Request::Report { node: NodeId(id), incarnation: self.run_of(id), reports })
            .unwrap();
    }

    fn propose(&mut self, in_sync: &[i32]) {
        self.ask(self.proposal(in_sync)).unwrap();
    }

    /// Lets every new replica catch up.
    fn finish_moves(&mut self) {
        let mut pending = PendingChange::new(&self.image);
        for (id, _) in self.image.assignments() {
            pending.change(id, |it, image| {
                it.in_sync = it.replicas.iter().copied().filter(|it| image.is_live(*it)).collect();
            });
        }
        self.image = pending.image;
    }

    /// Returns the number of replicas that were copied.
    fn rebalance(&mut self, count: Option<u16>) -> usize {
        let moves = self.image.plan_rebalance(count).unwrap();
        let copies = moves.iter().map(|(id, to)| {
            let from = &self.image.assignment(*id).unwrap().replicas;
            to.iter().filter(|node| !from.contains(node)).count()
        });
        let copies = copies.sum();
        let targets = moves.into_iter().map(|(id, to)| (id, Some(to))).collect();
        self.ask(Request::Reassign(targets)).unwrap();
        self.finish_moves();
        copies
    }

    /// For each node, how many of the first `places` replicas of partitions it has.
    fn shares(&self, places: usize) -> Vec<usize> {
        let has = |it: &Assignment, node| it.replicas.iter().take(places).any(|it| it == node);
        let share = |node| self.image.assignments().filter(|(_, it)| has(it, node)).count();
        self.image.members.keys().map(share).collect()
    }

    fn join(&mut self, id: i32, rack: Option<&str>) {
        self.start(id, rack, true).unwrap();
        self.pass(Duration::from_millis(200));
    }
}

#[test]
fn replicas_and_leaders_spread_over_nodes_and_no_rack_has_two_copies() {
    let cluster = TestCluster::new(&["a", "a", "b", "b", "c", "c"].map(Some), 60);
    let (mut leaders, mut replicas) = (BTreeMap::new(), BTreeMap::new());
    for (_, it) in cluster.image.assignments() {
        *leaders.entry(it.leader).or_insert(0) += 1;
        it.replicas.iter().for_each(|node| *replicas.entry(*node).or_insert(0) += 1);
        let racks: BTreeSet<_> = it.replicas.iter().map(|node| cluster.image.rack(*node)).collect();
        assert_eq!(racks.len(), 3);
    }
    assert!(leaders.values().all(|count| *count == 10), "{leaders:?}");
    assert!(replicas.values().all(|count| (29..=31).contains(count)), "{replicas:?}");
}

#[test]
fn leadership_leaves_a_silent_node_and_returns_once_it_is_in_sync() {
    let mut cluster = TestCluster::new(&[None; 3], 1);
    cluster.kill(&[1]);
    assert_eq!(cluster.state(), (Some(2), vec![2, 3]));
    cluster.start(1, None, true).unwrap();
    cluster.pass(3 * SESSION);
    assert_eq!(cluster.state(), (Some(2), vec![2, 3]));
    cluster.propose(&[1, 2, 3]);
    cluster.pass(SESSION);
    assert_eq!((cluster.state(), cluster.first().epoch.0), ((Some(1), vec![1, 2, 3]), 3));
}

#[test]
fn after_all_nodes_fail_together_the_latest_of_two_logs_leads() {
    for (first, second, leader) in [((1, 5), (1, 9), 3), ((2, 5), (1, 9), 1), ((1, 5), (1, 5), 1)] {
        let mut cluster = TestCluster::new(&[None; 3], 1);
        cluster.kill(&[1, 2, 3]);
        cluster.start(1, None, true).and(cluster.start(3, None, true)).unwrap();
        cluster.pass(SESSION);
        cluster.report_end(1, first);
        assert_eq!(cluster.state(), (None, vec![1, 2, 3]));
        cluster.report_end(3, second);
        assert_eq!(cluster.state(), (Some(leader), vec![1, 3]));
        assert_eq!(cluster.first().compared, cluster.first().epoch);
    }
}

#[test]
fn a_lone_replica_leads_after_five_sessions() {
    let mut cluster = TestCluster::new(&[None; 3], 1);
    cluster.kill(&[1, 2, 3]);
    cluster.start(3, None, true).unwrap();
    for _ in 0..5 {
        cluster.report_end(3, (1, 5));
        assert_eq!(cluster.state(), (None, vec![1, 2, 3]));
        cluster.pass(SESSION);
    }
    cluster.report_end(3, (1, 5));
    assert_eq!(cluster.state(), (Some(3), vec![3]));
}

#[test]
fn nodes_that_fail_a_moment_apart_stay_in_sync_together() {
    let mut cluster = TestCluster::new(&[None; 4], 1);
    cluster.running.retain(|id| *id != 1);
    cluster.pass(SESSION / 4);
    cluster.kill(&[2, 3]);
    assert_eq!(cluster.state(), (None, vec![1, 2, 3]));
}

#[test]
fn a_restarted_follower_leads_only_once_a_leader_has_seen_its_log() {
    let mut cluster = TestCluster::new(&[None; 3], 1);
    cluster.start(2, None, true).unwrap();
    cluster.kill(&[1]);
    assert_eq!((cluster.state(), &cluster.first().unproven), ((Some(3), vec![2, 3]), &nodes(&[2])));
    cluster.propose(&[2, 3]);
    cluster.kill(&[3]);
    assert_eq!(cluster.state(), (Some(2), vec![2]));
}

#[test]
fn the_version_rises_with_the_last_old_node_and_no_old_one_gets_in_after_that() {
    let mut cluster = TestCluster::new(&[None; 3], 1);
    cluster.image.version = 0;
    cluster.image.members.get_mut(&NodeId(3)).unwrap().registration.as_mut().unwrap().protocol = 1;
    cluster.start(1, None, true).unwrap();
    cluster.pass(SESSION);
    assert_eq!((cluster.image.version, &cluster.first().unproven), (0, &vec![]));

    cluster.start(3, None, true).unwrap();
    assert_eq!(cluster.image.version, GUARDED);
    cluster.image.version += 1;
    assert!(cluster.start(4, None, false).unwrap_err().message.contains("install the release"));
}

#[test]
fn a_fenced_node_is_leaving_its_in_sync_set_only_while_another_member_is_live() {
    let mut cluster = TestCluster::new(&[None; 3], 1);
    for (fenced, leaving) in [(1, &[1][..]), (2, &[1, 2]), (3, &[])] {
        cluster.image.members.get_mut(&NodeId(fenced)).unwrap().live = false;
        assert_eq!(Vec::from_iter(cluster.image.leaving().map(|it| it.0)), leaving);
    }
}

#[test]
fn a_quick_restart_ends_the_epoch_and_keeps_the_node_in_sync() {
    let mut cluster = TestCluster::new(&[None; 3], 1);
    cluster.start(1, None, true).unwrap();
    assert_eq!(cluster.state(), (Some(2), vec![1, 2, 3]));
}

#[test]
fn a_wiped_node_is_never_elected_and_a_stale_one_only_by_force() {
    let mut cluster = TestCluster::new(&[None; 3], 1);
    assert_eq!(cluster.start(1, None, false).unwrap_err().kind, Refusal::DuplicateNode);
    cluster.kill(&[2, 3]);
    cluster.kill(&[1]);
    cluster.start(1, None, false).and(cluster.start(3, None, true)).unwrap();
    cluster.pass(SESSION);
    assert_eq!(cluster.state(), (None, vec![]));
    cluster.ask(Request::ForceLeaders(vec![(FIRST, Some(NodeId(3)))])).unwrap();
    assert_eq!(cluster.state(), (Some(3), vec![3]));
    assert_eq!(cluster.first().forced, cluster.first().epoch);
}

#[test]
fn a_proposal_counts_neither_for_another_run_of_a_follower_nor_after_its_refusal() {
    let mut cluster = TestCluster::new(&[None; 3], 1);
    cluster.propose(&[1, 2]);
    let (before_restart, version) = (cluster.proposal(&[1, 2, 3]), cluster.first().version);
    cluster.start(3, None, true).unwrap();
    cluster.ask(before_restart).unwrap();
    assert_eq!((cluster.state().1, cluster.first().version), (vec![1, 2], version + 1));

    cluster.kill(&[3]);
    let while_fenced = cluster.proposal(&[1, 2, 3]);
    cluster.ask(while_fenced.clone()).unwrap();
    cluster.running.push(3);
    cluster.pass(SESSION);
    cluster.ask(while_fenced).unwrap();
    assert_eq!(cluster.state().1, [1, 2]);
}

#[test]
fn an_old_replica_stays_until_the_new_one_is_in_sync() {
    let mut cluster = TestCluster::new(&[None; 4], 1);
    cluster.ask(Request::Reassign(vec![(FIRST, Some(nodes(&[4, 2, 3])))])).unwrap();
    assert_eq!(cluster.state(), (Some(1), vec![1, 2, 3]));
    assert_eq!(cluster.first().replicas, nodes(&[4, 2, 3, 1]));
    cluster.propose(&[1, 2, 3, 4]);
    assert_eq!(cluster.state(), (Some(4), vec![4, 2, 3]));
    assert_eq!(cluster.first().replicas, nodes(&[4, 2, 3]));
}

#[test]
fn an_epoch_ends_when_a_replica_is_removed() {
    let mut cluster = TestCluster::new(&[None; 4], 1);
    cluster.ask(Request::Reassign(vec![(FIRST, Some(nodes(&[1, 2, 4])))])).unwrap();
    let epoch = cluster.first().epoch.0;
    cluster.ask(Request::Reassign(vec![(FIRST, None)])).unwrap();
    assert_eq!((cluster.state().0, cluster.first().epoch.0), (Some(1), epoch + 1));
}

#[test]
fn a_new_node_gets_its_share_and_nothing_else_is_copied() {
    let mut cluster = TestCluster::new(&[None; 3], 24);
    cluster.join(4, None);

    assert_eq!(cluster.rebalance(None), 18);

    assert_eq!((cluster.shares(3), cluster.shares(1)), (vec![18; 4], vec![6; 4]));
    assert_eq!(cluster.image.plan_rebalance(None), Ok(vec![]));
}

#[test]
fn a_grown_cluster_gets_more_copies_each_in_another_rack() {
    let mut cluster = TestCluster::new(&[Some("a")], 12);
    [(2, "a"), (3, "b"), (4, "b")].into_iter().for_each(|(id, rack)| cluster.join(id, Some(rack)));
    assert!(cluster.image.plan_rebalance(Some(5)).is_err());

    cluster.rebalance(Some(2));

    assert_eq!(cluster.shares(2), [6; 4]);
    let racks = |it: &Assignment| [0, 1].map(|place| cluster.image.rack(it.replicas[place]));
    assert!(cluster.image.assignments().all(|(_, it)| racks(it)[0] != racks(it)[1]));
    cluster.rebalance(Some(1));
    assert_eq!(cluster.shares(9), [3; 4]);
}

#[test]
fn a_dead_node_is_drained_of_replicas_and_vote_before_it_is_removed() {
    let mut cluster = TestCluster::new(&[None; 3], 6);
    let drain = Request::Drain { node: NodeId(1), draining: true };
    let remove = Request::Remove(NodeId(1));
    assert_eq!(cluster.ask(drain.clone()).unwrap_err().kind, Refusal::InvalidReplicationFactor);
    cluster.join(4, None);
    cluster.kill(&[1]);
    assert!(cluster.ask(remove.clone()).is_err());

    cluster.ask(drain).unwrap();

    assert_eq!(Vec::from_iter(cluster.image.voters.clone()), nodes(&[2, 3, 4]));
    assert!(cluster.ask(remove.clone()).is_err());
    cluster.finish_moves();
    assert_eq!((cluster.shares(3), cluster.shares(1)), (vec![0, 6, 6, 6], vec![0, 2, 2, 2]));
    cluster.ask(remove).unwrap();
    assert_eq!(cluster.shares(3), [6, 6, 6]);
    assert_eq!(cluster.start(1, None, true).unwrap_err().kind, Refusal::Removed);
    cluster.start(1, None, false).unwrap();
}

#[test]
fn voters_need_a_running_majority() {
    let mut cluster = TestCluster::new(&[None; 5], 1);
    cluster.kill(&[3, 5]);
    let mut set =
        |ids: &[i32]| cluster.ask(Request::SetVoters(nodes(ids).into_iter().collect())).is_ok();

    let accepted = [&[][..], &[1, 3], &[1, 2, 5], &[1, 2, 9], &[1, 3, 4]].map(&mut set);

    assert_eq!(accepted, [false, false, false, false, true]);
}

#[test]
fn a_node_whose_address_refuses_calls_is_fenced_at_once_unless_it_has_been_heard_since() {
    let mut cluster = TestCluster::new(&[None; 3], 1);
    let (step, called) = (Duration::from_millis(100), cluster.now);
    cluster.pass(step);
    cluster.sessions.on_refused(NodeId(1), called);
    cluster.running.retain(|id| *id != 1);
    cluster.pass(4 * step);
    assert!(cluster.image.is_live(NodeId(1)) && cluster.sessions.is_late(NodeId(1), cluster.now));

    cluster.sessions.on_refused(NodeId(1), cluster.now);
    cluster.pass(2 * step);
    assert_eq!(cluster.state(), (Some(2), vec![2, 3]));

    cluster.running.push(1);
    cluster.pass(step);
    assert!(cluster.image.is_live(NodeId(1)));
}

#[test]
fn nodes_that_end_together_stay_in_sync_together_though_one_is_found_first() {
    let mut cluster = TestCluster::new(&[None; 3], 1);
    cluster.kill(&[3]);
    cluster.running.clear();
    for id in [1, 2] {
        cluster.pass(Duration::from_millis(100));
        cluster.sessions.on_refused(NodeId(id), cluster.now);
    }
    cluster.pass(Duration::from_millis(100));

    assert_eq!(cluster.state(), (None, vec![1, 2]));
}
