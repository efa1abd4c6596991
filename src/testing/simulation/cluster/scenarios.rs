//! Single faults that a real machine does not give on demand.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{join, join_all};

use super::history::Tag;
use super::node::{DRIVES, MAX_LAG, Node, SESSION, STALL};
use super::setup::with_clients;
use super::world::World;
use crate::base::types::{Error, PartitionId, Refusal, ShardId};
use crate::cluster::controller::Request;
use crate::runtime::io;
use crate::storage::engine::Shard;

impl World {
    /// A partition that the node leads, with its shard and its drive there.
    fn led_by(&self, node: &Node) -> (PartitionId, ShardId, usize) {
        let image = self.image();
        let (id, _) = image.assignments().find(|(_, it)| it.leader == Some(node.id)).unwrap();
        let placement = node.cluster().unwrap().node.routes.load().placement(id).unwrap();
        (id, placement.shard, placement.drive)
    }

    /// Waits until the partition takes records without the node, which must not take long.
    async fn until_given_up(&self, node: &Node, id: PartitionId) {
        let began = io::now();
        self.until(async || {
            self.append_one(id).await?;
            let it = self.assignment(id);
            let is_out = it.leader != Some(node.id) && !it.in_sync.contains(&node.id);
            is_out.then_some(()).ok_or(format!("node {} has not given up", node.id))
        })
        .await;
        assert!(io::now() - began < STALL + 3 * SESSION, "it took {:?}", io::now() - began);
    }
}

#[test]
fn without_faults_there_is_no_election() {
    with_clients(async |world| {
        let (image, controller) = (world.image(), world.controller().await.unwrap());
        io::sleep(Duration::from_secs(10)).await;
        assert_eq!(world.image(), image);
        assert_eq!(world.controller().await, Some(controller));
    });
}

#[test]
fn a_hung_drive_fails_its_health_check_and_gives_up_its_partitions() {
    with_clients(async |world| {
        let node = world.any_node();
        let (id, shard, drive) = world.led_by(node);
        node.host().hang(Some(DRIVES[drive]));
        world.until_given_up(node, id).await;
        let ask = async move |shard: Rc<Shard>| shard.journal_health().nth(drive).unwrap();
        let health = node.cluster().unwrap().node.mailbox(shard).call(ask).await;
        assert!(matches!(health, Err(Error::Stalled { .. })), "{health:?}");
    });
}

#[test]
fn a_controller_with_a_hung_drive_is_replaced_and_takes_no_other_node_with_it() {
    with_clients(async |world| {
        let (hung, _) = world.controller().await.unwrap();
        world.node(hung).host().hang(Some(DRIVES[0]));
        world.ask("reservations", Request::ReserveProducerIds).await;
        for _ in 0..40 {
            io::sleep(Duration::from_millis(200)).await;
            assert!(world.nodes.iter().all(|it| it.id == hung || world.image().is_live(it.id)));
        }
        assert!(world.controller().await.is_some_and(|(node, _)| node != hung));
        assert!(!world.image().is_live(hung));
    });
}

#[test]
fn a_controller_whose_commit_hangs_answers_no_heartbeat_once_it_has_lost_control() {
    with_clients(async |world| {
        let (node, _) = world.controller().await.unwrap();
        let cluster = world.node(node).cluster().unwrap();
        let (incarnation, applied, position, surplus) = Default::default();
        let heartbeat = Request::Heartbeat { node, incarnation, applied, position, surplus };
        assert!(cluster.serves(heartbeat.clone()).await);
        world.node(node).host().hang(Some(DRIVES[0]));

        let check = async {
            let term = async || cluster.inspect(|quorum| quorum.term_in_control()).await.flatten();
            world.until(async || term().await.map_or(Ok(()), |_| Err("it is in control"))).await;
            assert!(!cluster.serves(heartbeat).await);
        };
        join(cluster.serves(Request::ReserveProducerIds), check).await;
    });
}

#[test]
fn a_controller_that_no_node_can_reach_steps_down_and_fences_none_of_them() {
    with_clients(async |world| {
        let (firewalled, began) = (world.node(world.controller().await.unwrap().0), io::now());
        let (own, ..) = world.led_by(firewalled);
        world.switch.state().firewalled.insert(firewalled.index());

        let others = || world.nodes.iter().filter(|it| it.id != firewalled.id);
        let resumes = others().map(|node| world.led_by(node).0).map(|id| {
            world.until(async move || {
                assert!(others().all(|it| world.image().is_live(it.id)));
                world.append_one(id).await
            })
        });
        join_all(resumes).await;
        assert!(io::now() - began < MAX_LAG + 2 * SESSION, "it took {:?}", io::now() - began);
        assert!(world.controller().await.is_some_and(|(node, _)| node != firewalled.id));
        world.until_given_up(firewalled, own).await;
    });
}

#[test]
fn a_controller_whose_entries_arrive_and_are_never_acknowledged_is_replaced() {
    with_clients(async |world| {
        let ((deaf, _), began) = (world.controller().await.unwrap(), io::now());
        world.switch.state().reset_on = Some((world.node(deaf).index(), "\"Success\""));
        // With an entry to send, openraft calls again after each reset, heartbeats or not.
        world.ask("reservations", Request::ReserveProducerIds).await;

        world.until_controller(|node, _| node != deaf).await;

        assert!(io::now() - began < Duration::from_secs(15), "it took {:?}", io::now() - began);
        world.switch.state().reset_on = None;
    });
}

#[test]
fn a_controller_yields_to_a_higher_vote_that_only_answers_show() {
    with_clients(async |world| {
        let (controller, term) = world.controller().await.unwrap();
        let voter = world.nodes.iter().find(|it| it.id != controller).unwrap();
        let (id, ..) = world.led_by(voter);
        // It loses its elections, and misses entries, so that its requests for votes depose nobody.
        world.isolate(voter);
        world.until_given_up(voter, id).await;

        world.heal(voter);
        world.until_healthy().await;

        world.until_controller(|_, now| now > term).await;
    });
}

#[test]
fn a_controller_does_not_resume_a_term_that_it_has_forgotten() {
    with_clients(async |world| {
        let (controller, _) = world.controller().await.unwrap();
        let voter = world.nodes.iter().find(|it| it.id != controller).unwrap().cluster().unwrap();
        // Past the time after its election in which it refuses every vote.
        io::sleep(Duration::from_secs(1)).await;
        let forgotten = voter.inspect(|quorum| quorum.recall_later_election()).await.unwrap();

        let term = world.until_controller(|_, term| term >= forgotten).await;

        assert!(term > forgotten);
    });
}

#[test]
fn a_new_leader_takes_no_batch_ahead_of_one_that_it_has_refused() {
    with_clients(async |world| {
        let old = world.any_node();
        let (id, ..) = world.led_by(old);
        let send = async |node, producer, sequence| {
            let mut batches = vec![vec![Tag { producer, sequence }]];
            world.append(node, id, &mut batches, true).await.map_err(|error| error.refusal())
        };
        let (new, known) = (world.new_producer(), world.new_producer());
        let not_leader = Err(Some(Refusal::NotLeader));
        world.until(async || send(old, known, 0).await.map_err(|it| format!("{it:?}"))).await;
        for follower in world.nodes.iter().filter(|node| node.id != old.id) {
            assert_eq!(send(follower, new, 0).await, not_leader);
            assert_eq!(send(follower, known, 1).await, not_leader);
        }
        old.terminate();
        let successor = async || {
            let leader = world.assignment(id).leader.filter(|it| *it != old.id);
            let node = world.node(leader.ok_or("there is no new leader")?);
            let reading = world.read(node, id, |bounds| bounds.end, 1).await;
            reading.ok().and_then(|it| it.leads).map(|_| node).ok_or("it does not lead yet")
        };
        let leader = world.until(successor).await;
        io::sleep(SESSION).await;

        for (producer, refused) in [(new, 0), (known, 1)] {
            assert_eq!(send(leader, producer, refused + 1).await, not_leader);
            for sequence in [refused, refused + 1] {
                assert_eq!(send(leader, producer, sequence).await, Ok(()));
            }
            // No refusal explains this gap.
            assert_eq!(send(leader, producer, refused + 5).await, Err(None));
        }
        // A producer that the log has forgotten goes on where it was.
        assert_eq!(send(leader, world.new_producer(), 7).await, Ok(()));
    });
}

#[test]
fn a_stuck_core_gives_up_its_partitions() {
    with_clients(async |world| {
        let node = world.any_node();
        let (id, shard, _) = world.led_by(node);
        node.with_process(|process| process.stick(Some(shard.0)));
        world.until_given_up(node, id).await;
    });
}

#[test]
fn a_wiped_node_neither_votes_nor_leads_before_it_has_caught_up() {
    with_clients(async |world| {
        let [holder, stale, wiped] = [0, 1, 2].map(|index| &world.nodes[index]);
        let (id, ..) = world.led_by(wiped);
        stale.kill();
        world.until_given_up(stale, id).await;

        // The two that run are a majority, and neither has what was committed last.
        let revision = world.image().revision;
        holder.kill();
        world.wipe(wiped);
        [stale, wiped].into_iter().for_each(|node| world.start(node));
        for _ in 0..40 {
            io::sleep(Duration::from_millis(200)).await;
            assert_eq!(world.controller().await, None);
            assert!(world.append_one(id).await.is_err());
        }
        assert_eq!(world.image().revision, revision);

        world.start(holder);
        world.until_healthy().await;
        assert_eq!(wiped.inspect(|quorum| quorum.has_vote()).await, Some(true));
    });
}
