//! What all pages share.

use std::sync::Mutex;
use std::time::Instant;

use super::browse::Searches;
use super::clients::Clients;
use super::inventory::Inventory;
use super::pulse::Pulse;
use crate::tools::queries::record_times::RecordTimes;
use crate::wire::protocol::admin::Layout;

pub struct Console {
    pub clients: Clients,
    pub pulse: Pulse,
    pub inventory: Inventory,
    /// Held while records are read, so that the memory for large ones is needed only once.
    pub searches: Mutex<Searches>,
    pub record_times: Mutex<RecordTimes>,
    /// The node whose cores were last shown, and its counts then.
    pub last_layout: Mutex<Option<(i32, Layout, Instant)>>,
    /// What every path starts with.
    pub base: String,
    pub is_read_only: bool,
}

impl Console {
    pub fn new(clients: Clients, base: String, is_read_only: bool) -> Console {
        let (pulse, inventory, searches, record_times, last_layout) = Default::default();
        Console {
            clients,
            pulse,
            inventory,
            searches,
            record_times,
            last_layout,
            base,
            is_read_only,
        }
    }

    /// For the pages that only lead to a change.
    pub fn check_writable(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            !self.is_read_only,
            "this console changes nothing; start it without --read-only"
        );
        Ok(())
    }
}
