//! The image from which a cluster goes on when its quorum is lost.
//!
//! The lost quorum may have gone further than this image, so every counter jumps past all that it
//! can plausibly have used.

use std::sync::Arc;

use super::{Image, Incarnation, Run};
use crate::types::NodeId;

const EPOCHS: i32 = 1_000_000;
const VERSIONS: u32 = 10_000_000;
const PRODUCER_IDS: i64 = 1 << 40;
const REVISIONS: u64 = 1 << 40;

impl Image {
    /// With every node fenced and no leaders. The first nodes to register get the other votes.
    pub fn rebuilt_on(&self, survivor: NodeId) -> Image {
        let mut image = self.clone();
        image.revision += REVISIONS;
        image.next_producer_id = image.next_producer_id.saturating_add(PRODUCER_IDS);
        image.voters = [survivor].into();
        for member in image.members.values_mut() {
            (member.live, member.incarnation) = (false, Incarnation(0));
            member.registration.iter_mut().for_each(|it| it.run = Run::NONE);
        }
        for it in image.topics.values_mut().flat_map(|topic| &mut Arc::make_mut(topic).partitions) {
            it.leader = None;
            it.epoch.0 = it.epoch.0.saturating_add(EPOCHS);
            it.version = it.version.wrapping_add(VERSIONS);
        }
        image
    }
}
