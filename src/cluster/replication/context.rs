//! What replication takes from the control plane.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};

use super::throttle::Throttle;
use crate::cluster::controller::{Image, Incarnation, Report};
use crate::cluster::peer::Dialer;

/// What this node knows of the cluster, and of its own place in it.
#[derive(Clone, Default)]
pub struct View {
    pub image: Arc<Image>,
    /// `None` while it may take no role.
    pub incarnation: Option<Incarnation>,
    /// Whether it has had no controller for so long that other nodes probably lead in its place.
    pub isolated: bool,
}

/// What the shards of one node have in common.
#[derive(Clone)]
pub struct Context {
    pub dialer: Dialer,
    pub view: watch::Receiver<View>,
    /// To the controller. A report that has had no effect is made again, so any may be dropped.
    pub reports: mpsc::Sender<Report>,
    /// A follower that is behind for this long is no longer waited for.
    pub max_lag: Duration,
    pub throttle: Arc<Throttle>,
}
