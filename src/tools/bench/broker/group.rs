//! A consumer group under load: its coordinator, and the check of what it has committed.
//!
//! A group has no members. Its consumer chooses its own partitions, as with `assign()` in Kafka's
//! clients, so there are no heartbeats or rebalances.

use anyhow::{Result, ensure};
use kafka_protocol::messages::FindCoordinatorRequest;

use super::link::Link;
use super::target::Target;
use crate::base::types::Offset;
use crate::settings::HostPort;
use crate::tools::client::{Cluster, Positions, Rejection};

pub struct Group {
    pub name: String,
    node: i32,
    address: HostPort,
    /// The highest offset that the group had committed in the topic before the run, or 0.
    pub highest_before: Offset,
}

impl Group {
    /// Finds the coordinators of `count` groups, which are named after the topic.
    pub fn prepare(cluster: &mut Cluster, target: &Target, count: usize) -> Result<Vec<Group>> {
        let mut broker = target.connect_blocking()?;
        let prepare = |index| {
            let name = format!("{}-group-{index}", target.topic);
            // This waits until the coordinator is ready.
            let before = committed(cluster, target, &name)?;
            let request = FindCoordinatorRequest::default().with_key(name.clone().into());
            let found = broker.call(&request)?;
            Rejection::check(found.error_code, found.error_message.as_ref())
                .map_err(|it| it.of(format!("find the coordinator of group {name:?}")))?;
            let address = HostPort { host: found.host.to_string(), port: found.port as u16 };
            let highest_before = before.into_values().max().unwrap_or(Offset(0));
            Ok(Group { name, node: found.node_id.0, address, highest_before })
        };
        (0..count).map(prepare).collect()
    }

    pub fn connect(&self, target: &Target) -> Result<Link> {
        Link::open(self.node, &self.address, target.timeout, &target.security)
    }

    /// Fails unless the coordinator has the `expected` offsets, which start with partition 0's.
    pub fn verify(
        &self,
        cluster: &mut Cluster,
        target: &Target,
        expected: impl Iterator<Item = Offset>,
    ) -> Result<()> {
        let stored = committed(cluster, target, &self.name)?;
        for (partition, expected) in (0..).zip(expected) {
            let stored = stored.get(&partition);
            ensure!(
                stored == Some(&expected),
                "verification failed: group {:?} has {} for partition {partition}, and should have \
                 {expected}; the broker lost a commit, unless another client uses the group",
                self.name,
                stored.map_or("no offset".to_owned(), |it| format!("offset {it}"))
            );
        }
        Ok(())
    }
}

fn committed(cluster: &mut Cluster, target: &Target, group: &str) -> Result<Positions> {
    Ok(cluster.committed(group)?.remove(&target.topic).unwrap_or_default())
}
