//! A read replica: a broker on its own whose topics show what the latest manifest has.
//!
//! Their logs are offloaded whole. The broker's own topics, which hold its groups, are not touched.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::bucket::{Manifest, RemoteLog, Topic};
use super::partitions::visit;
use super::session::Session;
use super::store::Fault;
use crate::base::types::{
    COPY_DISABLED, Error, PartitionId, RESTORED_REPLICAS, Result, TAKES_DEAD_LETTERS, TIERED,
    TopicId, TopicSettings, is_internal,
};
use crate::cluster::controller::{Request, Target, TopicRequest};
use crate::runtime::io;
use crate::storage::log::Partition;

/// How often it looks for a new manifest, at least.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const CONCURRENCY: usize = 256;

pub struct Mirror {
    pub session: Rc<Session>,
}

/// Without the settings that would have this broker write to the topic, or index it.
fn settings_of(topic: &Topic) -> TopicSettings {
    let mut settings = topic.settings.clone();
    settings.retain(|key, _| {
        !["corelog.table", TAKES_DEAD_LETTERS, RESTORED_REPLICAS].contains(&&**key)
    });
    settings.extend([TIERED, COPY_DISABLED].map(|key| (key.into(), "true".into())));
    settings
}

impl Mirror {
    /// `shown` is the number of the manifest that the topics show.
    pub async fn follow(&self, mut shown: u64) {
        let session = &self.session;
        loop {
            io::sleep(session.config.upload_interval.min(LONGEST_PAUSE)).await;
            let followed = async {
                let manifest = session.refresh().await?;
                if manifest.number > shown {
                    self.show(&manifest).await?;
                }
                Ok::<_, Fault>(manifest.number)
            };
            match followed.await {
                Ok(number) => {
                    shown = number;
                    session.on_complete(io::now());
                }
                Err(fault) => session.report("the read replica is falling behind", &fault),
            }
        }
    }

    pub async fn show(&self, manifest: &Manifest) -> Result<()> {
        let is_shown = |(_, it): &(&TopicId, &Topic)| {
            !is_internal(&it.name)
                && (it.is_copied || it.logs.iter().any(|log| !log.offsets.is_empty()))
        };
        let topics =
            manifest.contents.topics.iter().filter(is_shown).map(|(id, it)| (*id, it)).collect();
        self.follow_topics(&topics).await?;
        let node = &self.session.catalog.node;
        let logs = topics.iter().filter(|(id, _)| node.routes.load().by_id(**id).is_some());
        let logs = logs.flat_map(|(&topic, it)| {
            (0..).zip(&it.logs).map(move |(index, log)| (PartitionId { topic, index }, log.clone()))
        });
        let show = |(id, log): (_, Arc<RemoteLog>)| {
            visit(node, id, async move |it: Rc<Partition>| {
                let is_shown = it.bounds() == log.offsets
                    && it.replica.stable_end() == log.stable_end().max(log.offsets.start);
                if is_shown {
                    Ok(())
                } else {
                    it.mirror(log.offsets.clone(), log.open.clone()).await
                }
            })
        };
        stream::iter(logs).map(show).buffer_unordered(CONCURRENCY).try_collect().await
    }

    async fn follow_topics(&self, topics: &BTreeMap<TopicId, &Topic>) -> Result<()> {
        let (catalog, image) = (&self.session.catalog, self.session.catalog.image());

        let mirrored = image.topics.values().filter(|it| it.settings.contains_key(COPY_DISABLED));
        let gone = Vec::from_iter(mirrored.map(|it| it.id).filter(|id| !topics.contains_key(id)));
        if !gone.is_empty() {
            catalog.request(Request::DeleteTopics(gone)).await?;
        }
        let mut new = Vec::new();
        for (&id, topic) in topics {
            let (total, after) = (topic.logs.len() as u32, settings_of(topic));
            let Some(known) = image.topics.get(&id) else {
                new.push(TopicRequest::new(id, &topic.name, total, after));
                continue;
            };
            if known.partitions.len() < topic.logs.len() {
                catalog
                    .request(Request::AddPartitions {
                        topic: id,
                        total,
                        assignments: None,
                        dry_run: false,
                    })
                    .await?;
            }
            if known.settings != after {
                let before = known.settings.clone();
                catalog
                    .request(Request::Configure { target: Target::Topic(id), before, after })
                    .await?;
            }
        }
        let count = new.len();
        let created = catalog
            .request_each(Request::CreateTopics { topics: new, dry_run: false }, count)
            .await?;
        for refused in created.into_iter().filter_map(Result::err) {
            self.session.report("a topic of the store is not served", &Error::from(refused).into());
        }
        Ok(())
    }
}
