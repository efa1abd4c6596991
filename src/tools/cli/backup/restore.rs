//! `corelog restore`: makes a data directory from an object store alone.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use serde::Serialize;

use super::copy::{Summary, copy_all};
use super::stored::Stored;
use crate::base::types::Timestamp;
use crate::base::types::units::{format_duration, format_size};
use crate::broker::tier::bucket::{Bucket, Manifest};
use crate::broker::tier::store::{Cause, Client};
use crate::broker::tier::{Binding, Role};
use crate::settings::TierUrl;
use crate::storage::engine::Wait;
use crate::storage::engine::files::TIER;
use crate::tools::cli::output::{print_json_or, shown, word};
use crate::tools::offline::Backup;
use crate::tools::queries::start::Start;

/// Rebuild a lost broker or cluster from its object store, in a new data directory
#[derive(clap::Args)]
#[command(after_help = "\
Compacted topics and tables are downloaded. The broker reads all other records from the store as
they are asked for. It writes to a folder of its own there and deletes nothing of the original's,
unless --take-over is given.

Examples:
  corelog restore s3://logs/prod --data-dir /mnt/nvme0 --take-over
  corelog restore file:///mnt/tier --data-dir ./drill --as-of 30m")]
pub struct RestoreCommand {
    /// The lost cluster's --tier: s3://BUCKET/PREFIX or file:///PATH
    url: String,
    /// A directory that is missing or empty
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// Restore the last point up to a time (2026-01-31T09:00:00Z or @MILLISECONDS) or an age (15m)
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    as_of: Option<Timestamp>,
    /// Restore all that was uploaded, even if that has only parts of some transactions
    #[arg(long, conflicts_with = "as_of")]
    latest: bool,
    /// Download every topic, so that the result needs none of the original's objects
    #[arg(long)]
    download: bool,
    /// Replace the original cluster, which can then upload no more
    #[arg(long)]
    take_over: bool,
    /// Without AWS_ACCESS_KEY_ID, ask the machine's metadata service for credentials
    #[arg(long)]
    instance_credentials: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    summary: Summary,
    as_of_ms: Timestamp,
    /// Where the restored cluster's own uploads go.
    tier: String,
    /// The topics whose latest records the store lacks, as they were not being uploaded.
    incomplete_topics: Vec<String>,
}

fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    /// A smaller number is more likely seconds, or an offset.
    const LEAST_MILLIS: i64 = 1 << 39;
    match text.trim().trim_start_matches('@').parse() {
        Ok(Start::Time(time)) => Ok(time),
        Ok(Start::Offset(number)) if number.0 >= LEAST_MILLIS => Ok(Timestamp(number.0)),
        _ => Err("write a time such as 2026-01-31T09:00:00Z, milliseconds since 1970, or an age \
             such as 15m"),
    }
}

fn written(time: Timestamp) -> String {
    format!("{:.3}", jiff::Timestamp::from_millisecond(time.0).unwrap_or_default())
}

impl RestoreCommand {
    pub fn run(self) -> Result<()> {
        let url: TierUrl = self
            .url
            .parse()
            .map_err(|problem| anyhow!("the store's address is wrong; {problem}"))?;
        Backup::check_empty(&self.data_dir)?;
        let client = Client::open(&url, self.instance_credentials, Vec::new(), Arc::default())?;
        let bucket = Bucket { store: Arc::new(client), url };
        let (number, latest) = read_latest(&bucket)?;
        let source = self.choose(&bucket, &latest)?;
        let dir = shown(&self.data_dir);
        let (summary, own) = self
            .restore(&bucket, &source, Manifest { number, ..latest })
            .with_context(|| format!("{dir} is incomplete; delete it, and restore again"))?;
        let topics = source.contents.topics.values();
        let incomplete_topics =
            Vec::from_iter(topics.filter(|it| !it.is_copied).map(|it| it.name.clone()));
        for name in &incomplete_topics {
            tracing::warn!(
                "topic {} was not being uploaded, so it lacks some or all of its records",
                word(name)
            );
        }
        let age = Timestamp::now().since(source.time).max(0) as u64 / 1000;
        let text = format!(
            "Restored {}, as of {}, which is {} ago.\nStart it with `corelog serve --data-dir \
             {dir}`. It uploads to {}.",
            summary.describe(format!("{} downloaded", format_size(summary.bytes))),
            written(source.time),
            format_duration(std::time::Duration::from_secs(age)),
            own.url,
        );
        let report =
            Report { summary, as_of_ms: source.time, tier: own.url.to_string(), incomplete_topics };
        print_json_or(self.json, &report, text)
    }

    fn choose(&self, bucket: &Bucket, latest: &Manifest) -> Result<Manifest> {
        let (url, wanted) = (&bucket.url, self.as_of.unwrap_or(Timestamp(i64::MAX)));
        let point = match (
            latest.points.iter().rfind(|it| it.time <= wanted),
            latest.points.first(),
        ) {
            _ if self.latest => return Ok(latest.clone()),
            (Some(point), _) => point,
            (None, Some(first)) => bail!(
                "{url} does not hold all that the cluster had at {}; the earliest time that \
                 works is {}",
                written(wanted),
                written(first.time)
            ),
            (None, None) => bail!(
                "{url} has never held all of its cluster's records at one time; let the cluster \
                 finish its uploads, or restore what is there with --latest"
            ),
        };
        if self.as_of.is_none() && point.number < latest.number {
            let time = written(latest.time);
            tracing::warn!(
                "some partitions have later records, up to {time}; --latest restores those too, \
                 without regard to transactions"
            );
        }
        if point.outdated.is_some() && !(self.take_over || self.download) {
            tracing::warn!(
                "the original has removed some of these records since, and will delete them \
                 from the store; --download keeps them"
            );
        }
        Ok(bucket.manifest(point.number).wait()?)
    }

    /// Also returns the restored cluster's own folder.
    fn restore(
        &self,
        bucket: &Bucket,
        source: &Manifest,
        latest: Manifest,
    ) -> Result<(Summary, Bucket)> {
        let (mut backup, mut stored) =
            (Backup::create(&self.data_dir)?, Stored::new(bucket, &source.contents));
        // The original is about to delete the objects of the topics that it no longer has.
        let is_wanted =
            |id: &_| self.download || !(self.take_over || latest.contents.topics.contains_key(id));
        stored.wanted = source.contents.topics.keys().copied().filter(is_wanted).collect();
        stored.is_whole = source.is_restore_point();
        let (number, snapshot) = (latest.number + 1, stored.snapshot());
        let (summary, new_ids) = copy_all(&mut stored, snapshot, &mut backup)?;
        let own = if self.take_over { bucket.clone() } else { bucket.of_restored(backup.cluster) };
        own.prepare().wait()?;
        if !self.take_over {
            stored.copy_pages(&own, number)?;
        }
        let mut first = Manifest {
            number,
            chain: latest.chain,
            inherited: latest.number,
            points: if self.take_over { latest.points } else { Vec::new() },
            contents: stored.into_contents(&new_ids).into(),
            ..Manifest::first(backup.cluster, (fastrand::u64(..), 0), source.time)
        };
        first.on_removal(Timestamp::now());
        match own.publish(&first).wait() {
            Err(fault) if fault.cause == Cause::Exists => {
                bail!("a cluster still uploads to {}; stop it first", bucket.url)
            }
            published => published?,
        }
        let binding = Binding {
            url: bucket.url.to_string(),
            role: Role::Restored,
            chain: latest.chain,
            seen: number,
        };
        backup.write(TIER, &binding.to_bytes())?;
        backup.finish()?;
        Ok((summary, own))
    }
}

/// The highest number, and the latest manifest that is whole.
fn read_latest(bucket: &Bucket) -> Result<(u64, Manifest)> {
    let numbers = bucket.numbers().wait()?;
    for &number in numbers.iter().rev() {
        match bucket.manifest(number).wait() {
            Err(fault) if fault.cause == Cause::Damaged => tracing::warn!("{fault}"),
            read => return Ok((numbers.last().copied().unwrap_or(number), read?)),
        }
    }
    bail!("{} holds no topics; give the address that the cluster had in --tier", bucket.url)
}
