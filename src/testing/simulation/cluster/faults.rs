//! What goes wrong. Faults pile up until their node, the network or everything is healed.

use std::time::Duration;

use super::node::{DRIVES, Node, SESSION};
use super::world::{World, new_host};
use crate::base::types::NodeId;
use crate::cluster::controller::{Assignment, Image};
use crate::cluster::peer::simulated::FaultRates;
use crate::runtime::io;

impl World {
    /// Ends with everything healed.
    pub async fn inject_faults(&self, length: Duration) {
        let (end, pace) = (io::now() + length, self.choose([600, 2000, 4000]));
        while io::now() < end {
            self.idle(self.choose([30, pace, pace])).await;
            let node = self.any_node();
            if self.below(2) == 0 {
                self.back_up(self.any_node());
            }
            match self.below(48) {
                0..8 => self.heal(node),
                8..15 => self.heal_all(),
                15..17 => self.wipe_some().await,
                17..22 => self.restore_some().await,
                22 => self.change_voters().await,
                23 => self.drain_or_undrain(node).await,
                24 => self.remove_and_replace(node).await,
                _ => {
                    let what = self.inject_fault(node);
                    tracing::info!("FAULT: {what}, at node {}", node.id);
                    self.count(what, 1);
                }
            }
        }
        self.heal_all();
        self.undrain_all().await;
    }

    fn inject_fault(&self, node: &Node) -> &'static str {
        let (host, drive) = (node.host(), DRIVES[self.below(node.drives)]);
        let others = || (0..self.nodes.len()).filter(|other| *other != node.index());
        match self.below(19) {
            0 => {
                node.kill();
                "kills"
            }
            1 | 2 => {
                match self.below(2) {
                    0 => node.kill(),
                    _ => self.cut_power(node),
                }
                self.start(node);
                "quick restarts"
            }
            3 => {
                self.cut_power(node);
                "power cuts of one node"
            }
            4 => {
                self.nodes.iter().for_each(|node| self.cut_power(node));
                self.nodes.iter().filter(|_| self.below(4) > 0).for_each(|node| self.start(node));
                "power cuts of all nodes"
            }
            5 => {
                node.terminate();
                "graceful stops"
            }
            6 => {
                node.with_process(|process| process.paused.set(true));
                "pauses"
            }
            7 => {
                let shard = node.cluster().map(|cluster| self.below(cluster.node.ports.len()));
                node.with_process(|process| process.stick(shard));
                "stuck cores"
            }
            8 => {
                host.slowness.set(Duration::from_millis(self.choose([10, 100, 1000])));
                "slow drives"
            }
            9 => {
                host.hang(Some(drive));
                "hung drives"
            }
            10 => {
                node.broken.set(true);
                match self.below(2) {
                    0 => host.machine.fail_drive(drive),
                    _ => host.machine.fail_write_after(self.below(20) as u64),
                }
                "failed drives"
            }
            11 => {
                host.skew.set(host.skew.get() + self.choose([-600_000, -3000, 3000, 600_000]));
                "jumps of a clock"
            }
            12 => {
                self.isolate(node);
                "isolated nodes"
            }
            13 | 14 => {
                let (inward, all) = (self.below(2) == 0, self.below(2) == 0);
                let pair =
                    |other| if inward { (other, node.index()) } else { (node.index(), other) };
                let pairs = others().filter(|_| all || self.below(2) == 0).map(pair);
                self.switch.state().cut.extend(pairs);
                "one-way partitions"
            }
            15 => {
                self.switch.state().firewalled.insert(node.index());
                "blocked ports"
            }
            16 => {
                node.was_full.set(true);
                host.machine.leave_free(Some(self.choose([0, 20_000, 300_000])));
                "full disks"
            }
            _ => {
                let [delayed, repeated, lost, reset] = [0; 4].map(|_| self.choose([0, 3, 30]));
                self.switch.state().fault_rates =
                    FaultRates { delayed, repeated: 5 * repeated, lost, reset };
                "periods of lost, late and repeated frames"
            }
        }
    }

    pub fn isolate(&self, node: &Node) {
        let others = (0..self.nodes.len()).filter(|other| *other != node.index());
        let pairs = others.flat_map(|other| [(other, node.index()), (node.index(), other)]);
        self.switch.state().cut.extend(pairs);
    }

    pub fn kill_all(&self) {
        self.nodes.iter().for_each(Node::kill);
    }

    pub fn cut_power(&self, node: &Node) {
        node.kill();
        node.host().machine.cut_power();
        self.switch.state().powered_off.insert(node.index());
    }

    pub fn heal(&self, node: &Node) {
        tracing::info!("HEALED: node {}", node.id);
        let host = node.host();
        host.slowness.take();
        host.machine.leave_free(None);
        host.hang(None);
        self.switch.state().cut.retain(|pair| pair.0 != node.index() && pair.1 != node.index());
        self.switch.state().firewalled.remove(&node.index());
        if node.broken.get() {
            // A fault that waits for the next process ends with it.
            self.start(node);
            node.kill();
        }
        node.with_process(|process| {
            process.paused.set(false);
            process.stick(None);
        });
        self.start(node);
    }

    pub fn heal_all(&self) {
        self.switch.state().fault_rates = FaultRates::default();
        self.nodes.iter().for_each(|node| self.heal(node));
    }

    /// A majority of the voters and one replica of each partition must be left.
    pub fn most_wiped(&self) -> usize {
        (self.nodes.len() - 1) / 2
    }

    /// Only a cluster that has recovered can spare a node's files.
    pub async fn recover(&self) {
        self.heal_all();
        self.until_healthy().await;
        io::sleep(SESSION).await;
        self.until(async || self.check_votes().await).await;
        self.until_healthy().await;
    }

    /// The image names a voter before the quorum has given it the vote.
    async fn check_votes(&self) -> Result<(), String> {
        let voters = self.image().voters.clone();
        for node in &self.nodes {
            if node.inspect(|quorum| quorum.has_vote()).await != Some(voters.contains(&node.id)) {
                return Err(format!("the vote of node {} is not settled", node.id));
            }
        }
        Ok(())
    }

    /// Whether the other nodes have every record, and a majority of the votes.
    pub fn can_spare(&self, nodes: &[NodeId]) -> bool {
        let (image, is_kept) = (self.image(), |node: &NodeId| !nodes.contains(node));
        let is_changing = self.voters_settle.get().is_some_and(|until| io::now() < until);
        let has_votes =
            2 * image.voters.iter().filter(|it| is_kept(it)).count() > image.voters.len();
        let has_records = image.assignments().all(|(_, it)| it.in_sync.iter().any(is_kept));
        has_records && has_votes && (nodes.len() == 1 || !is_changing)
    }

    /// Until the loss is noticed, a further fault could leave the node as the last in sync, which
    /// is past the guarantee.
    pub async fn until_noticed(&self, node: &Node, before: &Image) {
        self.until(async || {
            let image = self.image();
            let (then, now) = (&before.members[&node.id], &image.members[&node.id]);
            let is_trusted = |it: &Assignment| match now.incarnation == then.incarnation {
                true => it.in_sync.contains(&node.id),
                false => it.unproven.contains(&node.id),
            };
            let is_fenced_or_new = !now.live || now.incarnation != then.incarnation;
            let is_noticed = is_fenced_or_new && !image.assignments().any(|(_, it)| is_trusted(it));
            is_noticed.then_some(()).ok_or(format!("node {} still counts as in sync", node.id))
        })
        .await
    }

    async fn wipe_some(&self) {
        self.recover().await;
        let before = self.image();
        let wiped: Vec<_> = (0..self.most_wiped()).map(|_| self.any_node()).collect();
        if !self.can_spare(&Vec::from_iter(wiped.iter().map(|node| node.id))) {
            return;
        }
        for node in &wiped {
            self.wipe(node);
            if self.below(2) == 0 {
                self.start(node);
            }
        }
        for node in wiped {
            self.until_noticed(node, &before).await;
        }
    }

    pub fn wipe(&self, node: &Node) {
        tracing::info!("FAULT: node {} is wiped", node.id);
        self.cut_power(node);
        node.host.replace(new_host(&self.hosts, node.index(), &mut self.random.borrow_mut()));
        self.count("wiped nodes", 1);
    }
}
