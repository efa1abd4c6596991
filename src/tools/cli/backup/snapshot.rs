//! The snapshot point of a backup: the end of every partition at one moment, on all nodes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};

use crate::base::access::Access;
use crate::base::types::{Offset, TopicId};
use crate::storage::engine::LEASE;
use crate::tools::client::{AdminClient, ClientError, Cluster, Topic};
use crate::wire::protocol::backup::{BackupStep, NodeSnapshot, TopicSnapshot};

const RETRY: Duration = Duration::from_millis(200);

pub struct Snapshot {
    /// Each topic's name and ends.
    pub topics: BTreeMap<TopicId, (String, Vec<Offset>)>,
    pub access: Access,
}

/// The leases that keep the nodes from compacting during the backup. Dropping this releases them.
pub struct Leases {
    number: u64,
    nodes: BTreeMap<i32, AdminClient>,
    renewed: Instant,
}

impl Snapshot {
    /// Tries again while a node is slow or a partition has no leader, up to the client's time-out.
    pub fn take(cluster: &mut Cluster) -> Result<(Snapshot, Leases)> {
        let deadline = Instant::now() + cluster.timeout();
        loop {
            let (number, nodes) = (fastrand::u64(..), AdminClient::for_each_broker(cluster)?);
            let mut leases = Leases { number, nodes, renewed: Instant::now() };
            let held = leases.ask_all::<bool>(BackupStep::Hold(number));
            let snapshot = match (held, leases.ask_all(BackupStep::Cut(number))) {
                (Err(error @ ClientError::Declined(_)), _) => bail!(error),
                (Ok(held), _) if held.contains(&false) => {
                    Err(anyhow!("a node has not joined its cluster; try again"))
                }
                (held, answers) => held.and(answers).map_err(Into::into).and_then(Snapshot::join),
            };
            match snapshot {
                Ok(snapshot) => return Ok((snapshot, leases)),
                Err(error) if Instant::now() + RETRY >= deadline => return Err(error),
                Err(_) => drop(leases),
            }
            std::thread::sleep(RETRY);
        }
    }

    fn join(nodes: Vec<NodeSnapshot>) -> Result<Snapshot> {
        let (mut joined, mut access) = (BTreeMap::<_, (_, Vec<_>)>::new(), None);
        for node in nodes {
            let first = access.get_or_insert_with(|| node.access.clone());
            ensure!(*first == node.access, "the users, ACLs or quotas keep changing; try again");
            for TopicSnapshot { id, name, ends } in node.topics {
                let (_, known) = joined.entry(id).or_insert((name, Vec::new()));
                known.resize(ends.len().max(known.len()), None);
                // A leader that has been replaced may not know it yet.
                known.iter_mut().zip(ends).for_each(|(known, end)| *known = end.max(*known));
            }
        }
        let mut topics = BTreeMap::new();
        for (id, (name, ends)) in joined {
            let end = |(index, end): (usize, Option<(_, Offset)>)| match end {
                Some((_, end)) => Ok(end),
                None => bail!("partition {index} of {name:?} has no leader; start its nodes"),
            };
            let ends = ends.into_iter().enumerate().map(end).collect::<Result<_>>()?;
            topics.insert(id, (name, ends));
        }
        Ok(Snapshot { topics, access: access.unwrap_or_default() })
    }
}

impl Leases {
    /// Sends the step to every node before it waits, so that they carry it out concurrently.
    fn ask_all<T: serde::de::DeserializeOwned>(
        &mut self,
        step: BackupStep,
    ) -> Result<Vec<T>, ClientError> {
        let sent: Vec<_> =
            self.nodes.values_mut().map(|node| node.begin_backup_step(step)).collect();
        let answers = self.nodes.values_mut().zip(sent).map(|(node, sent)| node.outcome(sent?));
        Vec::from_iter(answers).into_iter().collect()
    }

    pub fn renew_if_due(&mut self) {
        if self.renewed.elapsed() > LEASE / 20 {
            self.renew();
        }
    }

    fn renew(&mut self) {
        let step = BackupStep::Renew(self.number);
        self.nodes.retain(|_, node| {
            node.begin_backup_step(step).and_then(|sent| node.outcome(sent)).unwrap_or(false)
        });
        self.renewed = Instant::now();
    }

    /// Fails if a leader of this topic lost its lease, and so may have compacted what was read.
    pub fn check_not_compacted(&mut self, topic: &Topic) -> Result<()> {
        self.renew();
        let mut leaders = topic.partitions.iter().filter_map(|partition| partition.leader);
        match leaders.find(|node| !self.nodes.contains_key(node)) {
            None => Ok(()),
            Some(node) => bail!(
                "node {node} has restarted or been out of reach, and may have compacted {:?} \
                 meanwhile",
                topic.name
            ),
        }
    }
}

impl Drop for Leases {
    fn drop(&mut self) {
        // A lease also ends by itself.
        let _ = self.ask_all::<()>(BackupStep::Release(self.number));
    }
}
