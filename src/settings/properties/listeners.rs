//! Which of Kafka's listeners corelog opens: those for clients.

use crate::settings::Protocol;
use crate::settings::text::items;

const CONTROLLERS: &str = "controller.listener.names";
const PROTOCOLS: &str = "listener.security.protocol.map";
const PLAINTEXT: &str = "PLAINTEXT";

/// What the file says about its listeners' names.
pub struct Roles<'a> {
    controllers: &'a str,
    protocols: &'a str,
}

/// Whether only [`Roles`] reads this key.
pub fn is_about_roles(key: &str) -> bool {
    key == CONTROLLERS
}

impl<'a> Roles<'a> {
    pub fn new(value_of: impl Fn(&str) -> Option<&'a str>) -> Roles<'a> {
        let [controllers, protocols] = [CONTROLLERS, PROTOCOLS].map(value_of);
        Roles { controllers: controllers.unwrap_or(""), protocols: protocols.unwrap_or("") }
    }

    /// A list of addresses without the controller's, for which a single node has no use.
    pub fn for_clients(&self, addresses: &str) -> Result<String, String> {
        let mut kept = Vec::new();
        for address in items(addresses) {
            let name = address.split_once("://").map_or(PLAINTEXT, |(name, _)| name);
            if !items(self.controllers).any(|controller| controller.eq_ignore_ascii_case(name)) {
                self.check_known(name)?;
                kept.push(address);
            }
        }
        Ok(kept.join(","))
    }

    fn check_known(&self, name: &str) -> Result<(), String> {
        let mut mapped = items(self.protocols).filter_map(|pair| pair.split_once(':'));
        match mapped.any(|(known, _)| known.trim().eq_ignore_ascii_case(name))
            || name.parse::<Protocol>().is_ok()
        {
            true => Ok(()),
            false => {
                Err(format!("listener {name} has no security protocol; add it to {PROTOCOLS}"))
            }
        }
    }
}
