//! Whether replacing a drive would set aside records that the cluster may lack.
//!
//! `corelog cluster recover` reads the copy of a whole node, and not the files of a single drive.

use std::collections::BTreeMap;

use super::inventory::{NodeInventory, partitions_on};
use crate::base::types::PartitionId;
use crate::cluster::node::ClusterSummary;

pub fn would_be_hidden(inventory: &NodeInventory, summary: &ClusterSummary) -> bool {
    let topics: BTreeMap<_, _> = summary.topics.iter().flatten().map(|it| (it.id, it)).collect();
    let is_unknown =
        |id: &PartitionId| !topics.contains_key(&id.topic) && !summary.deleted.contains(&id.topic);
    inventory.drives.iter().enumerate().any(|(place, drive)| {
        let logs = &drive.journals.logs;
        let filled = logs.iter().filter(|(_, log)| log.state.start < log.state.next);
        let mut held: Vec<_> = filled.map(|(id, _)| *id).collect();
        if !inventory.is_damaged(place) {
            // Rebuilt metadata has no place for a topic that the controller does not name.
            return inventory.metadata.is_none() && held.iter().any(is_unknown);
        }
        // The damage may hide logs, and how far they have agreed with their leaders.
        let others = inventory.drives.iter().filter(|other| other.path != drive.path);
        let others: Vec<_> = others.filter_map(|it| Some(it.identity.as_ref()?.id)).collect();
        if let Some(metadata) = &inventory.metadata {
            held.extend(partitions_on(metadata, |id| !others.contains(&id)));
        }
        held.iter().any(|id| {
            let agreed = logs.get(id).map(|log| log.state.watermark.agreed);
            let known_from = topics.get(&id.topic).and_then(|it| it.forgotten.get(&id.index));
            is_unknown(id) || agreed < known_from.copied()
        })
    })
}
