//! A node's state in words.

use crate::tools::text::counted;
use crate::wire::protocol::cluster_admin::NodeStatus;

pub fn state(node: &NodeStatus) -> String {
    let state = match (node.diverged, node.live) {
        (true, _) => "diverged",
        (false, true) => "live",
        (false, false) => "down",
    };
    let purpose = match (node.draining, node.replicas) {
        (false, _) => "",
        (true, 0) => ",drained",
        (true, _) => ",draining",
    };
    format!("{state}{purpose}")
}

/// What the node holds and the cluster lacks, if anything.
pub fn unrecovered(node: &NodeStatus) -> Option<String> {
    let records = |count| counted(count, "record");
    let held = match (node.diverged, node.set_aside_committed, node.set_aside_uncertain) {
        (true, ..) => "has diverged: it holds changes that the cluster has lost".to_owned(),
        (_, 0, 0) => return None,
        (_, 0, doubtful) => {
            format!("has set aside {} that may have been acknowledged", records(doubtful))
        }
        (_, committed, doubtful) => format!(
            "has set aside {} that the cluster has lost, at least {committed} of them acknowledged",
            records(committed + doubtful)
        ),
    };
    Some(format!("Node {} {held}. Run `corelog cluster recover` on its machine.", node.node))
}
