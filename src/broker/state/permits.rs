//! The limits on the number of connections, in total and from one address.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use crate::base::types::{
    ADDRESS_OVERRIDES, MAX_CONNECTIONS, MAX_PER_ADDRESS, parse_address_count,
};
use crate::runtime::io::system;
use crate::runtime::shard::Routes;
use crate::settings::Settings;
use crate::storage::engine::Options;

/// The `--memory` that allows one connection. An idle one takes a small part of this.
const MEMORY_PER_CONNECTION: u64 = 32 << 10;

pub struct ConnectionLimits {
    most_configured: usize,
    /// The tightest bound that the machine gives, and what sets it.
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
            (free.max(1), "`ulimit -n`"),
            ((options.memory / MEMORY_PER_CONNECTION) as usize, "--memory"),
        ];
        Arc::new(ConnectionLimits {
            most: bounds.into_iter().min_by_key(|(most, _)| *most).expect("there are two"),
            most_configured: settings.max_connections,
            most_per_address: settings.max_connections_per_ip,
            overrides: settings.max_connections_overrides.iter().copied().collect(),
            taken: Mutex::default(),
        })
    }

    /// The error names the limit that has been reached.
    pub fn take(
        self: &Arc<Self>,
        address: IpAddr,
        routes: &Routes,
    ) -> Result<ConnectionPermit, String> {
        let (address, mut taken) = (address.to_canonical(), self.taken.lock().expect("no panic"));
        let overridden = match routes.dynamic::<String>(ADDRESS_OVERRIDES) {
            Some(list) => list
                .split(',')
                .filter_map(parse_address_count)
                .find(|it| it.0 == address)
                .map(|it| it.1),
            None => self.overrides.get(&address).copied(),
        };
        let (most, key) = match overridden {
            Some(most) => (most, ADDRESS_OVERRIDES),
            None => {
                (routes.dynamic(MAX_PER_ADDRESS).unwrap_or(self.most_per_address), MAX_PER_ADDRESS)
            }
        };
        if taken.by_address.get(&address).copied().unwrap_or(0) >= most {
            return Err(format!("{most} connections are open from its address; raise {key}"));
        }
        let configured = routes.dynamic(MAX_CONNECTIONS).unwrap_or(self.most_configured);
        let (most, key) =
            if configured <= self.most.0 { (configured, MAX_CONNECTIONS) } else { self.most };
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
