//! Keeps the engine's topics as the image has them.
//!
//! The engine knows every topic, and gives a drive and a shard only to the partitions that this
//! node holds. Its files go only for a deletion that the image records. The records of a partition
//! that the image merely lacks, as after a rebuilt quorum, are set aside first.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::state::NodeState;
use crate::base::types::{NodeId, PartitionId, Result};
use crate::cluster::controller::{Image, Incarnation, Topic};
use crate::runtime::io;
use crate::runtime::shard::Route;
use crate::storage::engine::{Node, Shard};
use crate::storage::log::{self, LostTopic};
use crate::storage::metadata::{NewTopic, TopicUpdate, Update};

pub async fn run(state: Arc<NodeState>, incarnation: Incarnation) {
    let (mut views, mut last) = (state.views(), None);
    loop {
        let image = views.borrow_and_update().image.clone();
        if image.revision >= incarnation.0 {
            if let Err(error) = follow(&state, &image, &mut last).await {
                tracing::error!("this node cannot follow the cluster's topics: {error}");
                io::sleep(Duration::from_secs(1)).await;
                continue;
            }
            state.applied_revision.send_replace(image.revision);
        }
        if views.changed().await.is_err() {
            return;
        }
    }
}

async fn follow(state: &NodeState, image: &Image, last: &mut Option<Update>) -> Result<()> {
    let (node, wanted) = (&state.node, update_for(state.config.node, image, image.topics.values()));
    let (routes, mut deleted) = (node.routes.load_full(), Vec::new());
    let known: Vec<_> = routes.sorted().into_iter().cloned().collect();
    drop(routes);
    for route in known {
        let count = image.topics.get(&route.id).map(|topic| topic.partitions.len());
        if image.deleted.contains_key(&route.id) {
            deleted.push(route.id);
        } else if count.is_none_or(|count| count < route.partitions.len()) {
            match set_aside(node, &route, count).await {
                Ok(()) => deleted.extend(count.is_none().then_some(route.id)),
                Err(error) => tracing::error!(
                    "the cluster lacks records of topic {:?}, which stay where they are, as \
                     they cannot be set aside: {error}",
                    route.name
                ),
            }
        }
    }
    if deleted.is_empty() && last.as_ref() == Some(&wanted) {
        return Ok(());
    }
    let deletion = (!deleted.is_empty()).then(|| Update { deleted, ..Update::default() });
    for update in deletion.into_iter().chain([wanted.clone()]) {
        node.update(|metadata, failed| metadata.update(update, failed)).await?;
    }
    *last = Some(wanted);
    Ok(())
}

/// Empties the partitions beyond the `count` that the image has, or all if it lacks the topic.
async fn set_aside(node: &Node, route: &Route, count: Option<usize>) -> Result<()> {
    let (partitions, settings) = (route.partitions.len() as u32, route.settings.clone());
    let topic = count.is_none().then_some(LostTopic { partitions, settings });
    let beyond = (0..).zip(&route.partitions).skip(count.unwrap_or(0));
    for (index, placement) in beyond.filter(|(_, placement)| placement.placed) {
        let (id, topic) = (PartitionId { topic: route.id, index }, topic.clone());
        let orphan = async move |shard: Rc<Shard>| {
            let (done, emptied) = log::awaited();
            shard.partition(id)?.orphan(topic, done);
            emptied.await
        };
        node.mailbox(placement.shard).call(orphan).await?;
    }
    Ok(())
}

/// What the engine of node `me` keeps of `image`, with only these of its topics.
pub fn update_for<'a>(
    me: NodeId,
    image: &Image,
    topics: impl Iterator<Item = &'a Arc<Topic>>,
) -> Update {
    let topics = topics.map(|topic| {
        let held = (0..).zip(&topic.partitions).filter(|(_, it)| it.replicas.contains(&me));
        // Those that it is to lead are placed first, so that they too are spread over the cores.
        let (first, rest): (Vec<_>, Vec<_>) = held.partition(|(_, it)| it.replicas[0] == me);
        let (name, settings) = (topic.name.clone(), topic.settings.clone());
        TopicUpdate {
            id: topic.id,
            topic: NewTopic { name, partitions: topic.partitions.len() as u32, settings },
            held: first.into_iter().chain(rest).map(|(index, _)| index).collect(),
        }
    });
    let own = image.members.get(&me).map(|member| member.settings.clone());
    Update {
        topics: topics.collect(),
        defaults: Some([image.defaults.clone(), own.unwrap_or_default()]),
        access: Some(image.access.clone()),
        ..Update::default()
    }
}
