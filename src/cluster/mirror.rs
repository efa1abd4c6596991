//! Keeping the engine's topics as the image has them.
//!
//! The engine knows every topic, and gives a drive and a shard only to the partitions that this
//! node holds. Its files go only for a deletion that the image records.

use std::rc::Rc;
use std::time::Duration;

use super::Agent;
use crate::controller::{Image, Incarnation};
use crate::io;
use crate::metadata::{Mirror, MirroredTopic};
use crate::types::{NodeId, Result};

impl Agent {
    pub(super) async fn mirror(self: Rc<Self>, incarnation: Incarnation) {
        let (cluster, mut views, mut last) = (&self.cluster, self.cluster.views(), None);
        loop {
            let image = views.borrow_and_update().image.clone();
            if image.revision >= incarnation.0 {
                if let Err(error) = self.mirror_once(&image, &mut last).await {
                    tracing::error!("this node cannot follow the cluster's topics: {error}");
                    io::sleep(Duration::from_secs(1)).await;
                    continue;
                }
                cluster.mirrored.send_replace(image.revision);
            }
            if views.changed().await.is_err() {
                return;
            }
        }
    }

    async fn mirror_once(&self, image: &Image, last: &mut Option<Mirror>) -> Result<()> {
        let (node, wanted) = (&self.cluster.node, wanted(image, self.cluster.config.node));
        let known: Vec<_> = node.routes.load().sorted().iter().map(|it| it.id).collect();
        let deleted: Vec<_> =
            known.into_iter().filter(|id| image.deleted.contains_key(id)).collect();
        if deleted.is_empty() && last.as_ref() == Some(&wanted) {
            return Ok(());
        }
        if !deleted.is_empty() {
            node.delete_topics(deleted).await?;
        }
        node.mirror(wanted.clone()).await?;
        *last = Some(wanted);
        Ok(())
    }
}

fn wanted(image: &Image, me: NodeId) -> Mirror {
    let topics = image.topics.values().map(|topic| {
        let held = (0..).zip(&topic.partitions).filter(|(_, it)| it.replicas.contains(&me));
        // Those that it is to lead are placed first, so that they too are spread over the cores.
        let (first, rest): (Vec<_>, Vec<_>) = held.partition(|(_, it)| it.replicas[0] == me);
        MirroredTopic {
            id: topic.id,
            name: topic.name.clone(),
            settings: topic.settings.clone(),
            partitions: topic.partitions.len() as u32,
            held: first.into_iter().chain(rest).map(|(index, _)| index).collect(),
        }
    });
    let own = image.members.get(&me).map(|member| member.settings.clone());
    Mirror {
        topics: topics.collect(),
        defaults: [image.defaults.clone(), own.unwrap_or_default()],
        access: image.access.clone(),
    }
}
