//! Asking single brokers about their own replicas.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use kafka_protocol::messages::DescribeLogDirsRequest;

use super::error::Result;
use super::{AdminClient, Cluster};

/// Sizes only show progress, which is not worth a long wait for a hung node.
const SIZES_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

impl Cluster {
    /// The bytes of each replica on `nodes`, by node, topic and index. A node that does not answer
    /// is left out.
    pub fn replica_sizes(&mut self, nodes: BTreeSet<i32>) -> HashMap<(i32, String, i32), u64> {
        let (mut sizes, all) =
            (HashMap::new(), DescribeLogDirsRequest::default().with_topics(None));
        if nodes.is_empty() || self.nodes().is_err() {
            return sizes;
        }
        for node in nodes {
            if self.connection(node, SIZES_CONNECT_TIMEOUT).is_err() {
                continue;
            }
            let dirs = self.call(node, &all).map(|response| response.results).unwrap_or_default();
            for topic in dirs.iter().flat_map(|dir| &dir.topics) {
                sizes.extend(topic.partitions.iter().map(|it| {
                    let key = (node, topic.name.to_string(), it.partition_index);
                    (key, it.partition_size.max(0) as u64)
                }));
            }
        }
        sizes
    }

    /// A connection for corelog's own commands, to a broker that the last metadata listed.
    pub fn admin(&mut self, node: i32) -> Result<AdminClient> {
        let connection = self.open(node, Duration::MAX)?;
        let bootstrap = vec![connection.address.clone()];
        AdminClient::new(Cluster::over(
            connection,
            bootstrap,
            self.timeout(),
            self.security.clone(),
        ))
    }
}
