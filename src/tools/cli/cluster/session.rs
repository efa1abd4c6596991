//! The connections of a `corelog cluster` command.

use anyhow::Result;
use serde::de::DeserializeOwned;

use crate::tools::cli::output::print_json_or;
use crate::tools::client::{Cluster, Operator};
use crate::wire::protocol::cluster_admin::{ClusterCommand as Order, Status};

/// One node for orders, and all of them for their replicas.
pub struct Session {
    pub operator: Operator,
    pub cluster: Cluster,
    pub json: bool,
}

impl Session {
    pub fn ask<T: DeserializeOwned>(&mut self, order: Order) -> Result<T> {
        Ok(self.operator.cluster(order)?)
    }

    pub fn tell(&mut self, order: Order) -> Result<()> {
        self.ask(order)
    }

    pub fn status(&mut self) -> Result<Status> {
        self.ask(Order::Status)
    }

    pub fn report(&self, json: serde_json::Value, text: String) -> Result<()> {
        print_json_or(self.json, &json, text)
    }
}
