//! Deleting what no kept manifest names: removed records, replaced pages, and uploads that never
//! counted.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};

use super::bucket::{Bucket, FOLDERS, Manifest, number_of};
use super::store::Fault;

const CONCURRENCY: usize = 8;
/// As many as one request to S3 takes.
const DELETIONS: usize = 1000;
/// Even if nothing is removed, old manifests and pages are deleted after this many manifests.
const MOST_UNSWEPT: u64 = if cfg!(test) { 16 } else { 256 };

/// The ids of all objects and pages that the kept manifests name, in order.
pub async fn mark(bucket: &Bucket, latest: &Manifest) -> Result<Vec<u64>, Fault> {
    let (mut ids, mut pages) = (Vec::new(), BTreeSet::new());
    let earlier = latest.points.iter().map(|it| it.number).filter(|it| *it != latest.number);
    for number in earlier.chain([latest.number]) {
        let contents = match number == latest.number {
            true => latest.contents.clone(),
            false => bucket.manifest(number).await?.contents,
        };
        ids.extend(contents.logs().flat_map(|it| &it.recent).map(|it| it.name.id));
        let new = contents.logs().flat_map(|it| &it.pages).filter(|it| pages.insert(it.name.id));
        let mut read = stream::iter(new).map(|it| bucket.page(it.name)).buffered(CONCURRENCY);
        while let Some(objects) = read.try_next().await? {
            ids.extend(objects.iter().map(|it| it.name.id));
        }
        ids.sort_unstable();
        ids.dedup();
    }
    ids.extend(pages);
    ids.sort_unstable();
    Ok(ids)
}

/// `latest` is part of the chain, which may have gone on since.
pub async fn sweep(bucket: &Bucket, latest: &Manifest) -> Result<(), Fault> {
    let ids = mark(bucket, latest).await?;
    let is_kept = |name: &str, number| {
        let numbers = latest.points.iter().map(|it| it.number).chain([latest.number]);
        name.len() == 12 && numbers.into_iter().any(|it| it == number)
    };
    sweep_folder(bucket, bucket.manifest_folder(), latest, is_kept).await?;
    let is_named = |name: &str, _| {
        let id = name.get(13..).and_then(|it| u64::from_str_radix(it, 16).ok());
        id.is_some_and(|id| ids.binary_search(&id).is_ok())
    };
    for digit in 0..FOLDERS {
        sweep_folder(bucket, bucket.data_folder(digit), latest, is_named).await?;
    }
    Ok(())
}

async fn sweep_folder(
    bucket: &Bucket,
    folder: String,
    latest: &Manifest,
    is_needed: impl Fn(&str, u64) -> bool,
) -> Result<(), Fault> {
    let mut names = bucket.store.list(folder.clone()).await?;
    names.retain(|name| {
        number_of(name).is_some_and(|it| it <= latest.number && !is_needed(name, it))
    });
    for names in names.chunks(DELETIONS) {
        bucket.store.delete(names.iter().map(|name| format!("{folder}/{name}")).collect()).await?;
    }
    Ok(())
}

/// When the next sweep is due. A sweep reads every page, so they are `delay` apart at least.
pub struct Schedule {
    delay: Duration,
    earliest: Instant,
    /// The number of the manifest that the last sweep started from.
    swept: u64,
    has_garbage: bool,
    /// Writes may have failed for the manifest after this one, and may arrive until then.
    doubtful: Option<(u64, Instant)>,
}

impl Schedule {
    pub fn new(delay: Duration, latest: u64, now: Instant) -> Schedule {
        Schedule { delay, earliest: now, swept: latest, has_garbage: false, doubtful: None }
    }

    pub fn on_garbage(&mut self) {
        self.has_garbage = true;
    }

    /// Notes that objects for the manifest after `base` may be left over.
    pub fn on_doubt(&mut self, base: u64, now: Instant) {
        self.has_garbage |= self.doubtful.is_some();
        self.doubtful = Some((base, now + self.delay));
    }

    /// Whether left-over objects cannot be told from needed ones until there is another manifest.
    pub fn needs_manifest(&self, latest: u64, now: Instant) -> bool {
        self.doubtful.is_some_and(|(base, until)| base >= latest && now >= until)
    }

    /// Whether a sweep is to start now.
    pub fn start(&mut self, latest: u64, now: Instant) -> bool {
        let is_settled = self.doubtful.take_if(|(base, until)| *base < latest && now >= *until);
        self.has_garbage |= is_settled.is_some() || latest >= self.swept + MOST_UNSWEPT;
        let starts = self.has_garbage && now >= self.earliest;
        if starts {
            (self.earliest, self.swept, self.has_garbage) = (now + self.delay, latest, false);
        }
        starts
    }
}
