//! The console's connections to the cluster.

use std::sync::Mutex;

use anyhow::Result;

use crate::tools::client::{AdminClient, ClientError, Cluster};

const MOST_IDLE: usize = 4;

pub type Dial = Box<dyn Fn() -> Result<Cluster> + Send + Sync>;

pub struct Clients {
    dial: Dial,
    idle: Mutex<Vec<Cluster>>,
    /// Apache Kafka logs each of corelog's own requests as an error, so it is asked only once.
    pub is_corelog: bool,
}

impl Clients {
    pub fn connect(dial: Dial) -> Result<Clients> {
        let is_corelog = match AdminClient::new(dial()?) {
            Err(ClientError::NotCorelog { .. }) => false,
            admin => admin.map(|_| true)?,
        };
        Ok(Clients { dial, idle: Mutex::default(), is_corelog })
    }

    /// A client that has failed is dropped, as it may have responses left to read.
    pub fn with<T>(&self, ask: impl FnOnce(&mut Cluster) -> Result<T>) -> Result<T> {
        let idle = self.idle.lock().expect("no holder panics").pop();
        // This finds connections that a restart has closed, and refreshes the brokers' addresses.
        let alive = idle.and_then(|mut it| it.addresses().is_ok().then_some(it));
        let mut cluster = alive.map_or_else(|| self.own(), Ok)?;
        let answer = ask(&mut cluster)?;
        cluster.committed_only = false;
        let mut idle = self.idle.lock().expect("no holder panics");
        if idle.len() < MOST_IDLE {
            idle.push(cluster);
        }
        Ok(answer)
    }

    pub fn own(&self) -> Result<Cluster> {
        (self.dial)()
    }

    /// For one node, or else for any.
    pub fn admin(&self, node: Option<i32>) -> Result<AdminClient> {
        let Some(node) = node else { return Ok(AdminClient::new(self.own()?)?) };
        self.with(|cluster| {
            cluster.addresses()?;
            Ok(AdminClient::for_broker(cluster, node)?)
        })
    }
}
