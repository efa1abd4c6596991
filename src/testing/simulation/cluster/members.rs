//! Changing who is in the cluster: growing it from a lone broker, and voters, drains and removals.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::clients::build_batch;
use super::history::{History, Tag};
use super::node::Node;
use super::world::{TOPICS, World};
use crate::base::types::{NodeId, Offset, PartitionId, TopicId};
use crate::cluster::controller::Request;
use crate::runtime::io;
use crate::storage::engine::{Shard, random_uuid};
use crate::storage::log;
use crate::storage::metadata::NewTopic;
use crate::{Engine, Options};

/// For this long after a request, it may still take effect.
const LATE: Duration = Duration::from_secs(15);

type Stored = Rc<RefCell<Option<Vec<(&'static str, PartitionId, Offset, Tag)>>>>;

impl World {
    /// Gives a node topics and records as a broker on its own, before the cluster is founded.
    pub async fn run_alone(&self, node: &Node) {
        let (stored, options) =
            (Stored::default(), Options { replicated: false, ..self.options(node) });
        let work = fill_alone(options, self.new_producer(), self.below(2) == 0, stored.clone());
        let process = self.hosts.start(&node.host(), work);
        let records = self.until(async || stored.take().ok_or("the lone broker is stuck")).await;
        drop(process);
        for (topic, id, offset, tag) in records {
            let new = || History::new(topic, id.index);
            self.histories.borrow_mut().entry(id).or_insert_with(new).on_committed(offset, tag);
        }
        self.back_up(node);
        self.count("clusters that grew from a lone broker", 1);
    }

    async fn ask_for_votes(&self, what: &'static str, request: Request) {
        self.voters_settle.set(Some(io::now() + LATE));
        self.ask(what, request).await;
    }

    pub async fn change_voters(&self) {
        let mut nodes = self.shuffled_ids();
        nodes.truncate(self.choose([3, 3, 5]));
        let request = Request::SetVoters(nodes.into_iter().collect());
        self.ask_for_votes("changes of the voters", request).await;
    }

    /// One node at a time, so that three replicas still fit.
    pub async fn drain_or_undrain(&self, node: &Node) {
        if self.undrain().await.is_none() && self.nodes.len() > 3 {
            self.drain(node.id).await;
        }
    }

    async fn drain(&self, node: NodeId) {
        self.ask_for_votes("drains", Request::Drain { node, draining: true }).await;
    }

    /// Asks to undo the drain of a node, if any is draining, and returns that node.
    async fn undrain(&self) -> Option<NodeId> {
        let node = *self.image().members.iter().find(|(_, member)| member.draining)?.0;
        self.ask("undone drains", Request::Drain { node, draining: false }).await;
        Some(node)
    }

    pub async fn undrain_all(&self) {
        let pending = |node| Err(format!("node {node} is still draining"));
        self.until(async || self.undrain().await.map_or(Ok(()), pending)).await
    }

    /// The node must stop, stay out when it is started again, and join once it is empty.
    pub async fn remove_and_replace(&self, node: &Node) {
        if self.nodes.len() == 3 {
            return;
        }
        self.heal_all();
        self.undrain_all().await;
        self.until_healthy().await;
        if !self.remove(node).await {
            return;
        }
        let mut exits = self.counted("exits of removed nodes");
        for is_again in [false, true] {
            if is_again || !node.is_running() {
                exits = self.counted("exits of removed nodes");
                self.start(node);
            }
            let has_ended = || self.counted("exits of removed nodes") > exits;
            self.until_true("the removed node exits", has_ended).await;
        }
        assert!(!self.image().members.contains_key(&node.id), "node {} has rejoined", node.id);
        node.backups.take();
        self.wipe(node);
        self.start(node);
        self.until_healthy().await;
        self.count("removals", 1);
    }

    /// It gives up if other requests keep giving the node replicas or a vote.
    async fn remove(&self, node: &Node) -> bool {
        for _ in 0..40 {
            let image = self.image();
            if !image.members.contains_key(&node.id) {
                return true;
            }
            let others = self.nodes.iter().filter(|it| it.id != node.id);
            let mut is_voting = false;
            for cluster in others.clone().filter_map(Node::cluster) {
                let voters = cluster.inspect(|quorum| quorum.voters()).await;
                is_voting |= voters.is_none_or(|voters| voters.contains(&node.id));
            }
            if image.check_drained(node.id).is_err() {
                self.drain(node.id).await;
            } else if image.voters.contains(&node.id) {
                let voters = Request::SetVoters(others.map(|it| it.id).collect());
                self.ask_for_votes("changes of the voters", voters).await;
            } else if !is_voting {
                self.ask("requests for removal", Request::Remove(node.id)).await;
            }
            self.idle(400).await;
        }
        io::sleep(LATE).await;
        !self.image().members.contains_key(&node.id)
    }
}

async fn fill_alone(options: Options, producer: u32, closes: bool, stored: Stored) {
    let engine = Engine::simulate(options).await.unwrap();
    let (mut records, mut sequences) = (Vec::new(), 0..);
    for (name, partitions, settings) in &TOPICS[..3] {
        let settings = settings.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let topic = NewTopic { name: (*name).into(), partitions: *partitions, settings };
        let topic = [(topic, TopicId(random_uuid()))];
        let created = engine.node.record(|it, failed| it.create_topics(topic, failed), || ());
        let topic = created.await.unwrap().remove(0);
        let id = PartitionId { topic: topic.id, index: 0 };
        for tag in sequences.by_ref().take(20).map(|sequence| Tag { producer, sequence }) {
            let batch = build_batch(&[tag.record()], None);
            let append = async move |shard: Rc<Shard>| {
                let (done, appended) = log::awaited();
                shard.partition(id)?.append(batch, done);
                appended.await
            };
            let appended = engine.node.mailbox(topic.shards[0]).call(append).await.unwrap();
            records.push((*name, id, appended.first, tag));
        }
    }
    if closes {
        engine.close().await.unwrap();
    }
    stored.replace(Some(records));
    std::future::pending().await
}
