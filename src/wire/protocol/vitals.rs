//! What the console shows of a node, which it asks for in [corelog's own request](super::admin).

use serde::{Deserialize, Serialize};

use super::admin::CoreReport;

#[derive(Serialize, Deserialize)]
pub struct Vitals {
    pub cores: Vec<CoreReport>,
    pub drives: Vec<DriveVitals>,
    pub tier: Option<TierVitals>,
    /// Why the node is not ready.
    pub problems: Vec<String>,
    pub under_min_in_sync: u64,
    pub produce: Latencies,
    pub fetch: Latencies,
}

/// Rising bounds in seconds, each with the number of requests that have taken at most that long.
/// The last has no bound.
pub type Latencies = Vec<(Option<f64>, u64)>;

#[derive(Serialize, Deserialize)]
pub struct DriveVitals {
    pub dir: String,
    pub used_bytes: u64,
    pub free_bytes: u64,
    /// Why it takes no appends, with the remedy.
    pub problem: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct TierVitals {
    pub url: String,
    pub is_read_only: bool,
    pub stored_bytes: u64,
    pub lag_seconds: f64,
    pub upload_interval_seconds: f64,
}
