//! Which of Kafka's listeners corelog opens: those for clients, and only if they are plain text.

use super::items;

const CONTROLLERS: &str = "controller.listener.names";
const PROTOCOLS: &str = "listener.security.protocol.map";
const PLAINTEXT: &str = "PLAINTEXT";

/// What the file says about its listeners' names.
pub struct Roles<'a> {
    controllers: &'a str,
    protocols: &'a str,
}

/// Whether [`Roles`] reads this key.
pub fn is_about_roles(key: &str) -> bool {
    [CONTROLLERS, PROTOCOLS].contains(&key)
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
                self.check_plain(name)?;
                kept.push(address);
            }
        }
        Ok(kept.join(","))
    }

    fn check_plain(&self, name: &str) -> Result<(), String> {
        let mut mapped = items(self.protocols).filter_map(|pair| pair.split_once(':'));
        let protocol = mapped.rfind(|(known, _)| known.trim().eq_ignore_ascii_case(name));
        match protocol.map_or(name, |(_, protocol)| protocol.trim()).to_ascii_uppercase().as_str() {
            PLAINTEXT => Ok(()),
            protocol @ ("SSL" | "SASL_SSL" | "SASL_PLAINTEXT") => Err(format!(
                "listener {name} uses {protocol}, and corelog serves only plain text; remove the \
                 listener"
            )),
            _ => Err(format!(
                "listener {name} has no known security protocol; add {name}:{PLAINTEXT} to \
                 {PROTOCOLS}"
            )),
        }
    }
}
