//! The image from which a cluster goes on when its quorum is lost.
//!
//! The lost quorum may have gone further than this image, so every counter jumps past all that it
//! can plausibly have used.

use std::sync::Arc;

use super::{GUARDED, Image, Incarnation, Run};
use crate::base::types::{LeaderEpoch, NodeId};

const EPOCHS: i32 = 1_000_000;
const VERSIONS: u32 = 10_000_000;
const PRODUCER_IDS: i64 = 1 << 40;
const REVISIONS: u64 = 1 << 40;

impl Image {
    /// The epoch of a new partition. Epoch 0 is that of a node without a cluster, and a lost quorum
    /// may have had the same partition.
    pub(super) fn first_epoch(&self) -> LeaderEpoch {
        if self.voters.is_empty() {
            return LeaderEpoch(0);
        }
        LeaderEpoch(EPOCHS.saturating_mul((self.revision / REVISIONS) as i32).saturating_add(1))
    }

    /// With every node fenced and no leaders. The first nodes to register get the other votes.
    /// If the survivor `has_diverged`, the others' epochs may name other records than its own do.
    pub fn rebuilt_on(&self, survivor: NodeId, has_diverged: bool) -> Image {
        let mut image = self.clone();
        image.revision += REVISIONS;
        image.next_producer_id = image.next_producer_id.saturating_add(PRODUCER_IDS);
        (image.voters, image.version) = ([survivor].into(), image.version.max(GUARDED));
        for member in image.members.values_mut() {
            (member.live, member.incarnation) = (false, Incarnation(0));
            member.registration.iter_mut().for_each(|it| it.run = Run::NONE);
        }
        for (id, _) in self.assignments() {
            let it = Arc::make_mut(&mut image.topics.partitions_mut(id.topic)[id.index as usize]);
            let known = if it.forgotten.is_empty() { it.epoch } else { it.forgotten.start };
            it.epoch.0 = it.epoch.0.saturating_add(EPOCHS);
            it.forgotten = known..it.epoch;
            if has_diverged && it.in_sync.contains(&survivor) {
                let others = it.replicas.iter().filter(|node| **node != survivor);
                it.joined = others.map(|node| (*node, it.epoch)).collect();
                (it.in_sync, it.forgotten.start) = (vec![survivor], LeaderEpoch(0));
            }
            (it.leader, it.unproven) = (None, it.in_sync.clone());
            it.compared = it.epoch;
            it.version = it.version.wrapping_add(VERSIONS);
        }
        image
    }
}
