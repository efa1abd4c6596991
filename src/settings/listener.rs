//! Listeners: the addresses to bind, each paired by name with the address to advertise.

use super::{HostPort, Protocol};

/// The name of the first address that is given none. Later ones are `PLAINTEXT_2` and so on.
pub const DEFAULT_NAME: &str = "PLAINTEXT";

/// One socket that accepts clients.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    /// Port 0 asks for any free port.
    pub bind: HostPort,
    /// Never a wildcard host or port 0.
    pub advertise: Option<HostPort>,
    pub protocol: Protocol,
}

/// One entry of `listeners` or of `advertised.listeners`.
pub struct Endpoint {
    pub name: String,
    pub is_named: bool,
    address: HostPort,
}

pub fn parse_bound(items: &[&str]) -> Result<Vec<Endpoint>, String> {
    let endpoints = parse(items)?;
    if endpoints.is_empty() {
        return Err("there is no address; write one such as 127.0.0.1:9092".to_owned());
    }
    for (index, Endpoint { address, .. }) in endpoints.iter().enumerate() {
        if address.port != 0 && endpoints[..index].iter().any(|other| other.address == *address) {
            return Err(format!("{address} is listed twice; give each listener its own port"));
        }
    }
    Ok(endpoints)
}

pub fn parse_advertised(items: &[&str]) -> Result<Vec<Endpoint>, String> {
    let endpoints = parse(items)?;
    match endpoints.iter().map(|e| &e.address).find(|a| a.is_wildcard() || a.port == 0) {
        Some(address) => Err(format!(
            "clients cannot connect to {address}; write the host and the port that they reach \
             this broker at"
        )),
        None => Ok(endpoints),
    }
}

/// The error is about `advertised`.
pub fn pair(bound: &[Endpoint], advertised: Vec<Endpoint>) -> Result<Vec<Listener>, String> {
    let listener = |it: &Endpoint| Listener {
        name: it.name.clone(),
        bind: it.address.clone(),
        advertise: None,
        protocol: Protocol::default(),
    };
    let mut listeners: Vec<_> = bound.iter().map(listener).collect();
    for Endpoint { name, address, .. } in advertised {
        let Some(listener) = listeners.iter_mut().find(|listener| listener.name == name) else {
            let names: Vec<_> = listeners.iter().map(|listener| listener.name.as_str()).collect();
            return Err(format!(
                "no listener is named {name}; write NAME://{address} with one of {}",
                names.join(", ")
            ));
        };
        listener.advertise = Some(address);
    }
    Ok(listeners)
}

fn parse(items: &[&str]) -> Result<Vec<Endpoint>, String> {
    let mut endpoints: Vec<Endpoint> = Vec::new();
    let mut unnamed = 0;
    for &item in items {
        let (name, address) = match item.split_once("://") {
            Some((name, address)) => (parse_name(name)?, address),
            None => {
                unnamed += 1;
                let suffix = if unnamed == 1 { String::new() } else { format!("_{unnamed}") };
                (format!("{DEFAULT_NAME}{suffix}"), item)
            }
        };
        if endpoints.iter().any(|other| other.name == name) {
            return Err(format!("two addresses are named {name}; give each its own NAME://"));
        }
        let is_named = item.contains("://");
        endpoints.push(Endpoint { name, is_named, address: address.parse()? });
    }
    Ok(endpoints)
}

fn parse_name(text: &str) -> Result<String, String> {
    let name = text.to_ascii_uppercase();
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)) {
        return Err(format!("{text:?} is not a listener's name; use letters, digits, _ and -"));
    }
    Ok(name)
}
