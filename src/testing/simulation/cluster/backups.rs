//! Copying nodes' files at any moment, and restoring any of those copies later.
//!
//! A restore loses files as a wipe does, so the other nodes must have everything. The scenarios in
//! `stale` go beyond that.

use std::rc::Rc;
use std::time::Duration;

use super::node::{Node, NodeBackup, SESSION};
use super::world::World;
use crate::runtime::io;

impl World {
    pub fn back_up(&self, node: &Node) -> Rc<NodeBackup> {
        let backup = Rc::new(NodeBackup { files: node.host().back_up(), start: node.starts.get() });
        node.backups.borrow_mut().push(backup.clone());
        backup
    }

    pub fn restore(&self, node: &Node, backup: &NodeBackup) {
        tracing::info!("FAULT: node {} is restored to its run {}", node.id, backup.start);
        let is_same_run = backup.start == node.starts.get();
        node.kill();
        node.host().restore(&backup.files);
        let what =
            if is_same_run { "restores of the latest run" } else { "restores of an earlier run" };
        self.count(what, 1);
    }

    pub fn restart_from(&self, node: &Node, backup: &NodeBackup) {
        self.restore(node, backup);
        self.start(node);
    }

    pub async fn restore_some(&self) {
        self.heal_all();
        let node = self.any_node();
        self.back_up(node);
        self.recover().await;
        let backup = node.backups.borrow()[self.below(node.backups.borrow().len())].clone();
        // A copy from just now, which no other node can tell from the original.
        let backup = match self.below(4) {
            0 => {
                let backup = self.back_up(node);
                self.idle(self.choose([100, 1500])).await;
                self.until_healthy().await;
                backup
            }
            _ => backup,
        };
        match self.below(3) {
            0 => self.restore_in_outage(node, &backup).await,
            1 => self.restore_beside_laggard(node, &backup).await,
            _ if self.can_spare(&[node.id]) => {
                let before = self.image();
                self.restore(node, &backup);
                self.idle(self.choose([1, 3000])).await;
                self.start(node);
                self.until_noticed(node, &before).await;
            }
            _ => {}
        }
    }

    /// All nodes fail, and start again one by one, the restored one first.
    async fn restore_in_outage(&self, node: &Node, backup: &NodeBackup) {
        if !self.can_spare(&[node.id]) {
            return;
        }
        self.nodes.iter().for_each(|node| self.cut_power(node));
        self.restart_from(node, backup);
        let mut others: Vec<_> = self.nodes.iter().filter(|it| it.id != node.id).collect();
        self.random.borrow_mut().shuffle(&mut others);
        // All are back before a lone replica is elected.
        let pause = 7000 / others.len();
        for other in others {
            self.idle(pause).await;
            self.start(other);
        }
        self.count("restores in an outage", 1);
        self.until_healthy().await;
    }

    /// Another node misses what comes next, and is the first to meet the restored one.
    async fn restore_beside_laggard(&self, node: &Node, backup: &NodeBackup) {
        let laggard = self.any_node();
        let voters = self.image().voters.clone();
        let is_settled = self.voters_settle.get().is_none_or(|until| io::now() > until);
        if laggard.id == node.id || !voters.contains(&laggard.id) || !is_settled {
            return;
        }
        // By then the voters have stored a later generation than the copy's.
        io::sleep(2 * SESSION + Duration::from_millis(500)).await;
        laggard.kill();
        io::sleep(3 * SESSION).await;
        self.restore_in_outage(node, backup).await;
        self.count("restores beside a node that lags", (node.starts.get() > backup.start).into());
    }
}
