//! The topic that the Redis port serves.
//!
//! Whoever made it, it becomes a table that keeps each key until that is deleted, and whose
//! partitions cannot grow. A setting that the topic itself has stays as it is.

use std::sync::Arc;
use std::time::Duration;

use crate::base::types::{Error, FIXED_PARTITIONS, Result, TopicSettings};
use crate::broker::state::Core;
use crate::cluster::controller::Target;
use crate::cluster::node::Replicas;
use crate::runtime::io;
use crate::runtime::shard::Route;
use crate::storage::metadata::NewTopic;

const RETRY: Duration = Duration::from_secs(1);

/// A node of release 0.1.0 does not know the last.
const SETTINGS: [(&str, &str); 3] =
    [("corelog.table", "true"), ("cleanup.policy", "compact"), (FIXED_PARTITIONS, "true")];

fn wanted(core: &Core) -> &'static [(&'static str, &'static str)] {
    &SETTINGS[..if core.broker.catalog.image().is_guarded() { 3 } else { 2 }]
}

fn is_ready(core: &Core, route: &Route) -> bool {
    let config = &route.config;
    (config.table && config.fixed_partitions && config.compact && !config.delete)
        || wanted(core).iter().all(|(key, _)| route.settings.contains_key(*key))
}

fn find(core: &Core) -> Option<Arc<Route>> {
    core.node().routes.load().by_name(&core.broker.settings.redis_topic).cloned()
}

/// The topic, which is made or given its settings if need be.
pub async fn topic(core: &Core) -> Result<Arc<Route>> {
    let route = match find(core).filter(|route| is_ready(core, route)) {
        Some(route) => route,
        None => Box::pin(prepare(core)).await?,
    };
    route.check_table().map(|()| route)
}

async fn prepare(core: &Core) -> Result<Arc<Route>> {
    let (name, catalog) = (&core.broker.settings.redis_topic, &core.broker.catalog);
    let _growing = core.broker.growing.lock().await;
    catalog.is_current().await;
    let wanted = wanted(core);
    let complete = move |settings: &mut TopicSettings| {
        for (key, value) in wanted {
            settings.entry(key.to_string()).or_insert(value.to_string());
        }
        Ok(())
    };
    let mut made = Ok(());
    if find(core).is_none() {
        // Only one partition is as atomic as Redis.
        let mut topic =
            NewTopic { name: name.clone(), partitions: 1, settings: TopicSettings::new() };
        complete(&mut topic.settings)?;
        let created = catalog.create_topics(vec![(topic, Replicas::default())], false).await?;
        made = created.into_iter().try_for_each(|outcome| outcome.map(drop));
    }
    // Another node, or a Kafka client, may have come first.
    if let Some(route) = find(core).filter(|route| !is_ready(core, route)) {
        catalog.configure(Target::Topic(route.id), complete, false).await?;
    }
    find(core).ok_or_else(|| made.err().unwrap_or(Error::UnknownTopic { topic: name.clone() }))
}

/// Gives the topic its settings whenever it lacks them, so that retention finds none to delete.
/// A cluster may still be short of nodes, so there only a command makes the topic.
pub async fn keep_prepared(core: &Core) {
    let mut routed = core.node().routed.subscribe();
    loop {
        let is_due = find(core).is_some_and(|route| !is_ready(core, &route));
        if is_due && let Err(error) = prepare(core).await {
            tracing::debug!("the Redis port's topic lacks its settings for now: {error}");
        }
        // The cluster's version can rise without a change of the routes.
        let lacks_some =
            find(core).is_some_and(|route| !route.settings.contains_key(FIXED_PARTITIONS));
        match is_due || lacks_some {
            true => io::sleep(RETRY).await,
            false if routed.changed().await.is_ok() => {}
            false => return,
        }
    }
}
