//! The object tier, on a store that is slow and fails. Clients read offloaded records like any
//! others, so the histories check those. This checks the bucket itself.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::history::Tag;
use super::world::World;
use crate::base::record::StoredRecord;
use crate::base::types::{Offset, PartitionId};
use crate::broker::tier::Config;
use crate::broker::tier::bucket::{Bucket, Contents, Manifest, Object, RemoteLog};
use crate::broker::tier::store::simulated::SimulatedStore;
use crate::runtime::io;
use crate::storage::log::Partition;

const INTERVAL: Duration = Duration::from_millis(900);
const DELETION_DELAY: Duration = Duration::from_secs(3);

fn bucket_on(store: SimulatedStore) -> Bucket {
    Bucket { store: Arc::new(store), url: "s3://simulated/logs".parse().unwrap() }
}

async fn objects(bucket: &Bucket, log: &RemoteLog) -> Vec<Object> {
    let mut all = Vec::new();
    for page in &log.pages {
        all.extend(bucket.page(page.name).await.unwrap());
    }
    [all, log.recent.clone()].concat()
}

/// It fails if an object is missing or damaged, or if the offsets have a hole.
async fn records(bucket: &Bucket, log: &RemoteLog) -> Vec<StoredRecord> {
    let (mut all, mut next) = (Vec::new(), log.offsets.start);
    for object in objects(bucket, log).await {
        for block in bucket.blocks(&object, 0..object.blocks.len()).await.unwrap() {
            for batch in
                block.unwrap().batches().filter(|it| it.header.base_offset() < object.offsets.end)
            {
                assert!(batch.header.base_offset() <= next, "the bucket has a hole at {next}");
                all.extend(batch.records().unwrap().into_iter().filter(|it| it.offset >= next));
                next = next.max(batch.header.next_offset());
            }
        }
    }
    assert_eq!(next, log.offsets.end);
    all
}

impl World {
    pub fn tier_config(&self) -> Option<Config> {
        Some(Config {
            bucket: bucket_on(self.store.get()?.clone()),
            binding: None,
            is_read_only: false,
            upload_interval: INTERVAL,
            deletion_delay: DELETION_DELAY,
            memory: self.choose([40_000, 200_000]),
            own_cluster: Default::default(),
            metrics: Arc::default(),
        })
    }

    /// The bucket as it is now, on a store without faults, and its latest manifest.
    async fn frozen_bucket(&self) -> Option<(Bucket, Manifest)> {
        let copy = SimulatedStore::default();
        copy.state().objects = self.store.get()?.state().objects.clone();
        let bucket = bucket_on(copy);
        let latest = bucket.manifest(bucket.latest_number().await.unwrap()?).await.unwrap();
        Some((bucket, latest))
    }

    /// Makes the store slow or unreliable now and then, and checks its restore points.
    pub async fn run_store(&self) {
        let Some(store) = self.store.get() else { return };
        while !self.closing.get() {
            store.state().failure_rate = self.choose([0, 0, 0, 5, 30, 100]);
            store.state().max_delay = Duration::from_millis(self.choose([2, 20, 20, 300, 2500]));
            self.idle(4000).await;
            let Some((bucket, latest)) = self.frozen_bucket().await else { continue };
            if let Some(point) = latest.points.get(self.below(latest.points.len().max(1))) {
                self.check_point(&bucket, &bucket.manifest(point.number).await.unwrap().contents)
                    .await;
            }
        }
        let state = &mut *store.state();
        (state.failure_rate, state.max_delay) = (0, Duration::from_millis(2));
        (0..state.late.len()).for_each(|_| state.complete_late_write(0));
        self.count("writes that a store reported as failed, and completed", state.late_writes);
    }

    async fn check_point(&self, bucket: &Bucket, contents: &Contents) {
        for (&topic, described) in &contents.topics {
            for (index, log) in (0..).zip(&described.logs) {
                let (id, records) = (PartitionId { topic, index }, records(bucket, log).await);
                if self.image().topics.contains_key(&topic) && self.has_history(id) {
                    let tags = Vec::from_iter(records.iter().map(|it| (it.offset, Tag::of(it))));
                    self.history(id).check_prefix(log.offsets.clone(), &tags);
                }
            }
        }
        self.count("checked restore points", 1);
    }

    /// The bucket must come to have every log as its leader does, and nothing else.
    pub async fn audit_store(&self) {
        let Some(store) = self.store.get() else { return };
        let (bucket, latest) = self.until(async || self.settled_bucket().await).await;
        self.check_point(&bucket, &latest.contents).await;
        for (id, assignment) in self.image().assignments() {
            for node in &assignment.replicas {
                let is_offloaded = |it: &Partition| it.segments.state().is_offloaded();
                self.count(
                    "offloaded replicas",
                    self.look(self.node(*node), id, is_offloaded).await.into(),
                );
            }
        }
        self.count("requests to a store", store.state().requests);
    }

    async fn settled_bucket(&self) -> Result<(Bucket, Manifest), String> {
        io::sleep(INTERVAL).await;
        let (bucket, latest) = self.frozen_bucket().await.ok_or("the bucket is empty")?;
        let image = self.image();
        if !latest.contents.topics.keys().eq(image
            .topics
            .values()
            .map(|it| &it.id)
            .collect::<BTreeSet<_>>())
        {
            return Err("the bucket has other topics than the cluster".into());
        }
        for (id, assignment) in image.assignments() {
            let look = |it: &Partition| (it.bounds(), it.segments.state().compacted.until);
            let (bounds, until) =
                self.look(self.node(assignment.leader.ok_or("no leader")?), id, look).await;
            let log = latest.contents.log(id).ok_or("a partition is missing")?;
            let is_compacted = log.compaction.until >= until || until <= Offset(0);
            if log.offsets != bounds || !is_compacted {
                return Err(format!("{id:?} has {bounds:?} and {until}, and the bucket {log:?}"));
            }
        }
        let mut named = BTreeSet::from([format!("{:012}", latest.number)]);
        for point in &latest.points {
            named.insert(format!("{:012}", point.number));
            for log in bucket.manifest(point.number).await.unwrap().contents.logs() {
                named.extend(log.pages.iter().map(|it| it.name.file_name()));
                named.extend(objects(&bucket, log).await.iter().map(|it| it.name.file_name()));
            }
        }
        let mut left_over =
            Vec::from_iter(self.store.get().unwrap().state().objects.keys().cloned());
        left_over.retain(|key| !named.contains(key.rsplit('/').next().unwrap()));
        match left_over.is_empty()
            && latest.points.iter().all(|it| it.outdated.is_none())
            && latest.is_restore_point()
        {
            true => Ok((bucket, latest)),
            false => Err(format!(
                "{left_over:?} are left over in {}, with {:?}",
                latest.number, latest.points
            )),
        }
    }
}
