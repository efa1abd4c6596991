//! Stories of a controller and its nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use uuid::Uuid;

use super::*;
use crate::base::types::{LeaderEpoch, NodeId, Offset, PartitionId, TopicId};

const SESSION: Duration = Duration::from_secs(2);
const FIRST: PartitionId = PartitionId { topic: TopicId(Uuid::from_u128(1)), index: 0 };

struct Story {
    image: Image,
    sessions: Sessions,
    now: Instant,
    /// The nodes that send heartbeats.
    running: Vec<i32>,
}

fn nodes(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

impl Story {
    /// A node for each rack given, with ids from 1, and a topic with three replicas.
    fn new(racks: &[Option<&str>], partitions: u32) -> Story {
        let (now, timing) = (
            Instant::now(),
            Timing { session: SESSION, preferred_after: Some(SESSION), unclean_by_default: false },
        );
        let mut story = Story {
            image: Image::default(),
            sessions: Sessions::new(timing, None, now),
            now,
            running: Vec::new(),
        };
        (1..).zip(racks).for_each(|(id, rack)| story.start(id, *rack, true).unwrap());
        story.pass(Duration::from_millis(100));
        let (name, settings) = ("t".into(), Default::default());
        let topic = TopicRequest {
            id: FIRST.topic,
            name,
            partitions,
            replicas: None,
            assignments: None,
            settings,
        };
        assert_eq!(
            story.ask(Request::CreateTopics { topics: vec![topic], dry_run: false }),
            Ok(Reply::Each(vec![Ok(())]))
        );
        story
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
        let earlier_runs = self
            .image
            .registration(node)
            .filter(|_| has_data)
            .map(|it| it.run)
            .into_iter()
            .collect();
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
            earlier_runs,
            genesis: Some(Genesis::default()),
            access: Vec::new(),
            position: None,
            was_member: has_data,
            lost: Vec::new(),
        };
        self.ask(Request::Register(application.into())).map(|_| self.running.push(id))
    }

    fn kill(&mut self, ids: &[i32]) {
        self.running.retain(|id| !ids.contains(id));
        self.pass(SESSION + SESSION / 4);
    }

    fn pass(&mut self, time: Duration) {
        for _ in 0..time.as_millis() / 100 {
            self.now += Duration::from_millis(100);
            for id in self.running.clone() {
                self.ask(Request::Heartbeat {
                    node: NodeId(id),
                    incarnation: self.run_of(id),
                    applied: self.image.revision,
                    position: None,
                    surplus: Surplus::default(),
                })
                .unwrap();
            }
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
        (
            self.first().leader.map(|node| node.0),
            self.first().in_sync.iter().map(|node| node.0).collect(),
        )
    }

    fn proposal(&self, in_sync: &[i32]) -> Request {
        let joining = in_sync.iter().map(|id| (NodeId(*id), self.run_of(*id))).collect();
        let (node, proposal) = (
            self.first().leader.unwrap(),
            Proposal { version: self.first().version, in_sync: nodes(in_sync), joining },
        );
        Request::Report {
            node,
            incarnation: self.run_of(node.0),
            reports: vec![Report::InSync(FIRST, proposal)],
        }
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
}

#[test]
fn replicas_and_leaders_spread_over_nodes_and_no_rack_has_two_copies() {
    let story = Story::new(&["a", "a", "b", "b", "c", "c"].map(Some), 60);
    let (mut leaders, mut replicas) = (BTreeMap::new(), BTreeMap::new());
    for (_, it) in story.image.assignments() {
        *leaders.entry(it.leader).or_insert(0) += 1;
        it.replicas.iter().for_each(|node| *replicas.entry(*node).or_insert(0) += 1);
        assert_eq!(
            std::collections::BTreeSet::from_iter(
                it.replicas.iter().map(|node| story.image.rack(*node))
            )
            .len(),
            3
        );
    }
    assert!(leaders.values().all(|count| *count == 10), "{leaders:?}");
    assert!(replicas.values().all(|count| (29..=31).contains(count)), "{replicas:?}");
}

#[test]
fn leadership_leaves_a_silent_node_and_returns_once_it_is_in_sync() {
    let mut story = Story::new(&[None; 3], 1);
    story.kill(&[1]);
    assert_eq!(story.state(), (Some(2), vec![2, 3]));
    story.start(1, None, true).unwrap();
    story.pass(3 * SESSION);
    assert_eq!(story.state(), (Some(2), vec![2, 3]));
    story.propose(&[1, 2, 3]);
    story.pass(SESSION);
    assert_eq!((story.state(), story.first().epoch.0), ((Some(1), vec![1, 2, 3]), 3));
}

#[test]
fn after_all_nodes_fall_together_the_latest_of_two_logs_leads() {
    for (first, second, leader) in [((1, 5), (1, 9), 3), ((2, 5), (1, 9), 1), ((1, 5), (1, 5), 1)] {
        let mut story = Story::new(&[None; 3], 1);
        story.kill(&[1, 2, 3]);
        story.start(1, None, true).and(story.start(3, None, true)).unwrap();
        story.pass(SESSION);
        story.report_end(1, first);
        assert_eq!(story.state(), (None, vec![1, 2, 3]));
        story.report_end(3, second);
        assert_eq!(story.state(), (Some(leader), vec![1, 3]));
        assert_eq!(story.first().compared, story.first().epoch);
    }
}

#[test]
fn a_lone_replica_leads_after_five_sessions() {
    let mut story = Story::new(&[None; 3], 1);
    story.kill(&[1, 2, 3]);
    story.start(3, None, true).unwrap();
    for _ in 0..5 {
        story.report_end(3, (1, 5));
        assert_eq!(story.state(), (None, vec![1, 2, 3]));
        story.pass(SESSION);
    }
    story.report_end(3, (1, 5));
    assert_eq!(story.state(), (Some(3), vec![3]));
}

#[test]
fn nodes_that_fall_a_moment_apart_stay_in_sync_together() {
    let mut story = Story::new(&[None; 4], 1);
    story.running.retain(|id| *id != 1);
    story.pass(SESSION / 4);
    story.kill(&[2, 3]);
    assert_eq!(story.state(), (None, vec![1, 2, 3]));
}

#[test]
fn a_restarted_follower_leads_only_once_a_leader_has_seen_its_log() {
    let mut story = Story::new(&[None; 3], 1);
    story.start(2, None, true).unwrap();
    story.kill(&[1]);
    assert_eq!((story.state(), &story.first().unproven), ((Some(3), vec![2, 3]), &nodes(&[2])));
    story.propose(&[2, 3]);
    story.kill(&[3]);
    assert_eq!(story.state(), (Some(2), vec![2]));
}

#[test]
fn the_version_rises_with_the_last_old_node_and_no_old_one_gets_in_after_that() {
    let mut story = Story::new(&[None; 3], 1);
    story.image.version = 0;
    story.image.members.get_mut(&NodeId(3)).unwrap().registration.as_mut().unwrap().protocol = 1;
    story.start(1, None, true).unwrap();
    story.pass(SESSION);
    assert_eq!((story.image.version, &story.first().unproven), (0, &vec![]));

    story.start(3, None, true).unwrap();
    assert_eq!(story.image.version, GUARDED);
    story.image.version += 1;
    assert!(story.start(4, None, false).unwrap_err().message.contains("install the release"));
}

#[test]
fn a_fenced_node_is_leaving_its_in_sync_set_only_while_another_member_is_live() {
    let mut story = Story::new(&[None; 3], 1);
    for (fenced, leaving) in [(1, &[1][..]), (2, &[1, 2]), (3, &[])] {
        story.image.members.get_mut(&NodeId(fenced)).unwrap().live = false;
        assert_eq!(Vec::from_iter(story.image.leaving().map(|it| it.0)), leaving);
    }
}

#[test]
fn a_quick_restart_ends_the_epoch_and_keeps_the_node_in_sync() {
    let mut story = Story::new(&[None; 3], 1);
    story.start(1, None, true).unwrap();
    assert_eq!(story.state(), (Some(2), vec![1, 2, 3]));
}

#[test]
fn a_wiped_node_is_never_elected_and_a_stale_one_only_by_force() {
    let mut story = Story::new(&[None; 3], 1);
    assert_eq!(story.start(1, None, false).unwrap_err().kind, Refusal::DuplicateNode);
    story.kill(&[2, 3]);
    story.kill(&[1]);
    story.start(1, None, false).and(story.start(3, None, true)).unwrap();
    story.pass(SESSION);
    assert_eq!(story.state(), (None, vec![]));
    story.ask(Request::ForceLeaders(vec![(FIRST, Some(NodeId(3)))])).unwrap();
    assert_eq!((story.state(), story.first().forced), ((Some(3), vec![3]), story.first().epoch));
}

#[test]
fn a_proposal_counts_neither_for_another_run_of_a_follower_nor_after_its_refusal() {
    let mut story = Story::new(&[None; 3], 1);
    story.propose(&[1, 2]);
    let (before_restart, version) = (story.proposal(&[1, 2, 3]), story.first().version);
    story.start(3, None, true).unwrap();
    story.ask(before_restart).unwrap();
    assert_eq!((story.state().1, story.first().version), (vec![1, 2], version + 1));

    story.kill(&[3]);
    let while_fenced = story.proposal(&[1, 2, 3]);
    story.ask(while_fenced.clone()).unwrap();
    story.running.push(3);
    story.pass(SESSION);
    story.ask(while_fenced).unwrap();
    assert_eq!(story.state().1, [1, 2]);
}

#[test]
fn an_old_replica_stays_until_the_new_one_is_in_sync() {
    let mut story = Story::new(&[None; 4], 1);
    story.ask(Request::Reassign(vec![(FIRST, Some(nodes(&[4, 2, 3])))])).unwrap();
    assert_eq!(
        (story.state(), &story.first().replicas),
        ((Some(1), vec![1, 2, 3]), &nodes(&[4, 2, 3, 1]))
    );
    story.propose(&[1, 2, 3, 4]);
    assert_eq!(
        (story.state(), &story.first().replicas),
        ((Some(4), vec![4, 2, 3]), &nodes(&[4, 2, 3]))
    );
}

#[test]
fn an_epoch_ends_when_a_replica_is_given_up() {
    let mut story = Story::new(&[None; 4], 1);
    story.ask(Request::Reassign(vec![(FIRST, Some(nodes(&[1, 2, 4])))])).unwrap();
    let epoch = story.first().epoch.0;
    story.ask(Request::Reassign(vec![(FIRST, None)])).unwrap();
    assert_eq!((story.state().0, story.first().epoch.0), (Some(1), epoch + 1));
}

impl Story {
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
        let orders = moves.into_iter().map(|(id, to)| (id, Some(to))).collect();
        self.ask(Request::Reassign(orders)).unwrap();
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
fn a_new_node_gets_its_share_and_nothing_else_is_copied() {
    let mut story = Story::new(&[None; 3], 24);
    story.join(4, None);

    assert_eq!(story.rebalance(None), 18);

    assert_eq!((story.shares(3), story.shares(1)), (vec![18; 4], vec![6; 4]));
    assert_eq!(story.image.plan_rebalance(None), Ok(vec![]));
}

#[test]
fn a_grown_cluster_gets_more_copies_each_in_another_rack() {
    let mut story = Story::new(&[Some("a")], 12);
    [(2, "a"), (3, "b"), (4, "b")].into_iter().for_each(|(id, rack)| story.join(id, Some(rack)));
    assert!(story.image.plan_rebalance(Some(5)).is_err());

    story.rebalance(Some(2));

    assert_eq!(story.shares(2), [6; 4]);
    let racks = |it: &Assignment| [0, 1].map(|place| story.image.rack(it.replicas[place]));
    assert!(story.image.assignments().all(|(_, it)| racks(it)[0] != racks(it)[1]));
    story.rebalance(Some(1));
    assert_eq!(story.shares(9), [3; 4]);
}

#[test]
fn a_dead_node_is_drained_of_replicas_and_vote_before_it_is_removed() {
    let mut story = Story::new(&[None; 3], 6);
    let (drain, remove) =
        (Request::Drain { node: NodeId(1), draining: true }, Request::Remove(NodeId(1)));
    assert_eq!(story.ask(drain.clone()).unwrap_err().kind, Refusal::InvalidReplicationFactor);
    story.join(4, None);
    story.kill(&[1]);
    assert!(story.ask(remove.clone()).is_err());

    story.ask(drain).unwrap();

    assert_eq!(Vec::from_iter(story.image.voters.clone()), nodes(&[2, 3, 4]));
    assert!(story.ask(remove.clone()).is_err());
    story.finish_moves();
    assert_eq!((story.shares(3), story.shares(1)), (vec![0, 6, 6, 6], vec![0, 2, 2, 2]));
    story.ask(remove).unwrap();
    assert_eq!(story.shares(3), [6, 6, 6]);
    assert_eq!(story.start(1, None, true).unwrap_err().kind, Refusal::Removed);
    story.start(1, None, false).unwrap();
}

#[test]
fn voters_need_a_running_majority() {
    let mut story = Story::new(&[None; 5], 1);
    story.kill(&[3, 5]);
    let mut set =
        |ids: &[i32]| story.ask(Request::SetVoters(nodes(ids).into_iter().collect())).is_ok();

    let accepted = [&[][..], &[1, 3], &[1, 2, 5], &[1, 2, 9], &[1, 3, 4]].map(&mut set);

    assert_eq!(accepted, [false, false, false, false, true]);
}
