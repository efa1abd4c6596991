//! The limits on the number of connections, in total and from one address.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use crate::runtime::io::system;
use crate::settings::Settings;
use crate::storage::engine::Options;

/// The `--memory` that allows one connection. An idle one takes a small part of this.
const MEMORY_PER_CONNECTION: u64 = 32 << 10;

pub struct ConnectionLimits {
    /// The tightest bound, and what sets it.
    most: (usize, &'static str),
    most_per_address: usize,
    overrides: HashMap<IpAddr, usize>,
    taken: Mutex<Taken>,
}

#[derive(Default)]
struct Taken {
    total: usize,
    by_address: HashMap<IpAddr, usize>,
}

/// Counts one connection, on whichever core, until it is dropped.
pub struct ConnectionPermit {
    limits: Arc<ConnectionLimits>,
    address: IpAddr,
}

impl ConnectionLimits {
    pub fn new(settings: &Settings, options: &Options) -> Arc<ConnectionLimits> {
        // Connections may not take the descriptors that the engine needs.
        let fixed = 32 + options.cpus.len() * (2 + 4 * options.data_dirs.len());
        let free = (system::open_file_limit() as usize).saturating_sub(options.descriptors + fixed);
        let bounds = [
            (settings.max_connections, "max.connections"),
            (free.max(1), "`ulimit -n`"),
            ((options.memory / MEMORY_PER_CONNECTION) as usize, "--memory"),
        ];
        Arc::new(ConnectionLimits {
            most: bounds.into_iter().min_by_key(|(most, _)| *most).expect("there are three"),
            most_per_address: settings.max_connections_per_ip,
            overrides: settings.max_connections_overrides.iter().copied().collect(),
            taken: Mutex::default(),
        })
    }

    /// The error names the limit that has been reached.
    pub fn take(self: &Arc<Self>, address: IpAddr) -> Result<ConnectionPermit, String> {
        let (address, mut taken) = (address.to_canonical(), self.taken.lock().expect("no panic"));
        let (most, key) = match self.overrides.get(&address) {
            Some(most) => (*most, "max.connections.per.ip.overrides"),
            None => (self.most_per_address, "max.connections.per.ip"),
        };
        if taken.by_address.get(&address).copied().unwrap_or(0) >= most {
            return Err(format!("{most} connections are open from its address; raise {key}"));
        }
        let (most, key) = self.most;
        if taken.total >= most {
            return Err(format!("{most} connections are open; raise {key}"));
        }
        taken.total += 1;
        *taken.by_address.entry(address).or_default() += 1;
        Ok(ConnectionPermit { limits: self.clone(), address })
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        let mut taken = self.limits.taken.lock().expect("no panic");
        taken.total -= 1;
        let count = taken.by_address.get_mut(&self.address).expect("it was counted");
        *count -= 1;
        if *count == 0 {
            taken.by_address.remove(&self.address);
        }
    }
}
