//! The connections of a `corelog cluster` command.

use anyhow::Result;
use serde::de::DeserializeOwned;

use crate::tools::cli::output::print_json_or;
use crate::tools::client::{AdminClient, Cluster};
use crate::wire::protocol::cluster_admin::{ClusterCommand as Command, Status};

/// Commands go to one node, and questions about replicas go to the nodes that have them.
pub struct Session {
    pub admin: AdminClient,
    pub cluster: Cluster,
    pub json: bool,
}

impl Session {
    pub fn call<T: DeserializeOwned>(&mut self, command: Command) -> Result<T> {
        Ok(self.admin.cluster(command)?)
    }

    pub fn execute(&mut self, command: Command) -> Result<()> {
        self.call(command)
    }

    pub fn status(&mut self) -> Result<Status> {
        self.call(Command::Status)
    }

    pub fn report(&self, json: serde_json::Value, text: String) -> Result<()> {
        print_json_or(self.json, &json, text)
    }
}
