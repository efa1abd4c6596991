//! Asking the controller whether the cluster can do without what a damaged node has.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::formation::Standing;
use crate::base::types::{Error, LeaderEpoch, NodeId, TopicId};
use crate::cluster::controller::{Image, is_default};
use crate::cluster::peer::{Caller, Dialer, Lineage, Purpose};
use crate::cluster::quorum::Timeouts;

/// How long a damaged node waits for a controller that it can rely on.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);
pub(super) const RETRY: Duration = Duration::from_millis(250);

/// What a controller that is in touch with a majority says of the nodes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Testimony {
    pub members: BTreeSet<NodeId>,
    pub live: BTreeSet<NodeId>,
    /// For each node whose records may be needed, one such partition.
    pub needed: BTreeMap<NodeId, String>,
    /// All topics, if any node is fenced. A controller of release 0.1.0 never lists them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topics: Option<Vec<TopicTestimony>>,
    /// The deleted ones, whenever it lists the others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deleted: BTreeSet<TopicId>,
    /// As [`Image::leaving`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub leaving: BTreeSet<NodeId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopicTestimony {
    pub id: TopicId,
    pub name: String,
    pub partitions: u32,
    /// For each fenced node, all the partitions whose records may be needed from it.
    pub needed: BTreeMap<NodeId, Vec<u32>>,
    /// For some partitions, the epoch before which a replica may have records that no other has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forgotten: BTreeMap<u32, LeaderEpoch>,
}

impl Testimony {
    /// A node is needed until it has been taken out of its in-sync sets, which happens only in
    /// favour of a live replica. So two damaged nodes never rely on each other.
    pub fn of(image: &Image) -> Testimony {
        let members: BTreeSet<_> = image.members.keys().copied().collect();
        let live: BTreeSet<_> = members.iter().copied().filter(|it| image.is_live(*it)).collect();
        let (mut needed, mut topics) = (BTreeMap::new(), (live != members).then(Vec::new));
        for topic in image.topics.values() {
            let mut of_fenced: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for (index, it) in (0..).zip(&topic.partitions) {
                for node in if it.in_sync.is_empty() { &it.replicas } else { &it.in_sync } {
                    needed.entry(*node).or_insert_with(|| format!("{}-{index}", topic.name));
                    if !live.contains(node) {
                        of_fenced.entry(*node).or_default().push(index);
                    }
                }
            }
            if let Some(topics) = &mut topics {
                let (name, partitions) = (topic.name.clone(), topic.partitions.len() as u32);
                let forgetful =
                    (0..).zip(&topic.partitions).filter(|(_, it)| !it.forgotten.is_empty());
                let forgotten = forgetful.map(|(index, it)| (index, it.forgotten.end)).collect();
                topics.push(TopicTestimony {
                    id: topic.id,
                    name,
                    partitions,
                    needed: of_fenced,
                    forgotten,
                });
            }
        }
        let deleted = image.deleted.keys().copied().filter(|_| topics.is_some()).collect();
        let leaving = image.leaving().collect();
        Testimony { members, live, needed, topics, deleted, leaving }
    }
}

/// Damage, without the remedies of a broker on its own.
pub fn describe(error: &Error) -> String {
    match error {
        Error::Damaged { path, detail } => format!("{} is damaged: {detail}", path.display()),
        other => other.to_string(),
    }
}

/// The controller's testimony, if it is one of `peers` or they know where it is.
pub(super) async fn hear(
    dialer: Dialer,
    peers: BTreeMap<NodeId, String>,
    session: Duration,
) -> Option<(Lineage, Testimony)> {
    let (me, caller) = (dialer.node, Caller::new(dialer, Purpose::Survey));
    let patience = Timeouts::new(session).call;
    let ask = async |addresses: &BTreeSet<String>| -> Vec<Standing> {
        let calls = addresses.iter().map(|address| caller.call(address, &(), patience));
        join_all(calls).await.into_iter().flatten().collect()
    };
    let listed = peers.into_iter().filter(|(node, _)| *node != me).map(|(_, it)| it).collect();
    let mut answers = ask(&listed).await;
    let named = answers.iter().filter_map(|it| it.controller.clone());
    let unlisted = named.filter(|(node, it)| *node != me && !listed.contains(it));
    let unlisted = unlisted.map(|(_, address)| address).collect();
    answers.extend(ask(&unlisted).await);
    answers.into_iter().find_map(|it| it.lineage.zip(it.testimony))
}
