//! Which of Kafka's listeners corelog opens: those for clients.

use crate::runtime::io::system::host_name;
use crate::settings::Protocol;
use crate::settings::text::items;

pub const CONTROLLERS: &str = "controller.listener.names";
pub const PROTOCOLS: &str = "listener.security.protocol.map";

/// Kafka advertises the host's name for an address that has no host.
pub fn with_host_name(addresses: &str) -> String {
    addresses.replace("://:", &format!("://{}:", host_name()))
}

/// A list of addresses without the controller's, for which a single node has no use.
/// `controllers` and `protocols` are the file's values of the two keys above.
pub fn for_clients(addresses: &str, controllers: &str, protocols: &str) -> Result<String, String> {
    let mut kept = Vec::new();
    for address in items(addresses) {
        let name = address.split_once("://").map_or("PLAINTEXT", |(name, _)| name);
        let is_same = |other: &str| other.trim().eq_ignore_ascii_case(name);
        if items(controllers).any(is_same) {
            continue;
        }
        let mut mapped = items(protocols).filter_map(|pair| pair.split_once(':'));
        if !mapped.any(|(known, _)| is_same(known)) && name.parse::<Protocol>().is_err() {
            return Err(format!("listener {name} has no security protocol; add it to {PROTOCOLS}"));
        }
        kept.push(address);
    }
    Ok(kept.join(","))
}
