//! The connections of a `corelog cluster` command.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::base::types::NodeId;
use crate::tools::cli::connect::Connect;
use crate::tools::cli::output::print_json_or;
use crate::tools::client::{AdminClient, ClientError, Cluster};
use crate::wire::protocol::cluster_admin::{
    ClusterCommand as Command, PartitionStatus, ReplicaEnd, Status,
};

/// Commands go to one node, and questions about replicas go to the nodes that have them.
pub struct Session {
    pub admin: AdminClient,
    pub cluster: Cluster,
    pub json: bool,
    /// A connection to each replica's node that has been asked, or `None` if there could be none.
    replicas: BTreeMap<NodeId, Option<AdminClient>>,
}

impl Session {
    pub fn open(connect: &Connect, json: bool) -> Result<Session> {
        let admin = AdminClient::new(connect.cluster()?)?;
        Ok(Session { admin, cluster: connect.cluster()?, json, replicas: BTreeMap::new() })
    }

    /// Where a node's replica of a partition ends, or `None` if the node does not tell.
    pub fn replica_end(&mut self, node: NodeId, it: &PartitionStatus) -> Option<ReplicaEnd> {
        let connect = || AdminClient::for_broker(&mut self.cluster, node.0).ok();
        let admin = self.replicas.entry(node).or_insert_with(connect);
        let question = Command::ReplicaEnd { topic: it.topic.clone(), partition: it.partition };
        match admin.as_mut()?.cluster(question) {
            Ok(end) => Some(end),
            Err(ClientError::Declined(_)) => None,
            // After any other error the connection cannot be used again.
            Err(_) => admin.take().and(None),
        }
    }

    pub fn execute(&mut self, command: Command) -> Result<()> {
        Ok(self.admin.cluster(command)?)
    }

    pub fn status(&mut self) -> Result<Status> {
        Ok(self.admin.cluster(Command::Status)?)
    }

    pub fn report(&self, json: serde_json::Value, text: String) -> Result<()> {
        print_json_or(self.json, &json, text)
    }
}
