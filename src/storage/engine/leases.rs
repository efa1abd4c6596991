//! The leases of running backups. No compaction begins while one is held, as that could drop a
//! record in favour of one that is past the backup's end.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::base::types::{Refusal, Result};
use crate::runtime::io;

pub const LEASE: Duration = Duration::from_secs(120);
const MAX_BACKUPS: usize = 16;

/// When each backup's lease ends, by the number that the backup has chosen.
#[derive(Default)]
pub struct Leases(Mutex<BTreeMap<u64, Instant>>);

impl Leases {
    fn with<T>(&self, change: impl FnOnce(&mut BTreeMap<u64, Instant>) -> T) -> T {
        let leases = &mut *self.0.lock().expect("no holder panics");
        leases.retain(|_, end| *end > io::now());
        change(leases)
    }

    pub(super) fn grant(&self, backup: u64) -> Result<()> {
        let grant = |leases: &mut BTreeMap<_, _>| {
            (leases.len() < MAX_BACKUPS).then(|| _ = leases.insert(backup, io::now() + LEASE))
        };
        let crowded =
            || Refusal::Invalid.because("16 backups are running; wait for one to end").into();
        self.with(grant).ok_or_else(crowded)
    }

    pub(super) fn is_any_held(&self) -> bool {
        self.with(|leases| !leases.is_empty())
    }

    /// Returns whether the backup has had its lease without a break.
    pub fn renew(&self, backup: u64) -> bool {
        self.with(|leases| leases.get_mut(&backup).map(|end| *end = io::now() + LEASE).is_some())
    }

    pub fn release(&self, backup: u64) {
        self.with(|leases| leases.remove(&backup));
    }
}
