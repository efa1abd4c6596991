//! Every topic and every group, sampled as often as the cluster's size allows.
//!
//! It uses only Kafka's standard requests. A rate is how fast the end offsets grow.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Condvar, Mutex, RwLock, RwLockReadGuard};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::clients::Clients;
use super::series::{self, Series};
use crate::tools::client::{Cluster, OffsetSpec, Positions, Topic};
use crate::tools::queries::{groups, topics};

const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
/// A sample is followed by a pause this many times as long, up to the longest.
const PAUSE_FACTOR: u32 = 9;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Further groups have no plot of their lag.
const MOST_HISTORIES: usize = 10_000;

#[derive(Default)]
pub struct Inventory {
    lists: RwLock<Lists>,
    is_outdated: Mutex<bool>,
    changed: Condvar,
}

/// `None` until it has been sampled. The error says why the last sample failed.
pub type Sampled<T> = Option<Result<T, String>>;

#[derive(Default)]
pub struct Lists {
    pub topics: Sampled<Vec<TopicRow>>,
    pub tables: Sampled<BTreeSet<String>>,
    pub groups: Sampled<Vec<groups::Summary>>,
    pub lags: HashMap<String, Series>,
    /// For each second, over all topics but the broker's own.
    pub records: Series,
}

pub struct TopicRow {
    pub summary: topics::Summary,
    pub records_per_second: Option<f64>,
    pub offline: usize,
    pub under_replicated: usize,
}

/// The end offsets of the last sample, and its time.
type Ends = Option<(HashMap<String, Positions>, Instant)>;

fn text<T, E: Into<anyhow::Error>>(outcome: Result<T, E>) -> Sampled<T> {
    Some(outcome.map_err(|error| format!("{:#}", error.into())))
}

impl Inventory {
    pub fn read(&self) -> RwLockReadGuard<'_, Lists> {
        self.lists.read().expect("no writer panics")
    }

    fn write(&self, change: impl FnOnce(&mut Lists)) {
        change(&mut self.lists.write().expect("no writer panics"));
    }

    /// Has the next sample taken at once.
    pub fn refresh(&self) {
        *self.is_outdated.lock().expect("no holder panics") = true;
        self.changed.notify_one();
    }

    pub fn forget_topic(&self, name: &str) {
        self.write(|lists| {
            lists
                .topics
                .iter_mut()
                .flatten()
                .for_each(|all| all.retain(|it| it.summary.topic != name))
        });
    }

    pub fn keep_sampling(&self, clients: &Clients) {
        let mut ends = None;
        loop {
            let began = Instant::now();
            let sampled =
                clients.with(|cluster| self.sample(cluster, clients.is_corelog, &mut ends));
            let pause = match sampled.map_err(|error| format!("{error:#}")) {
                Ok(()) => (began.elapsed() * PAUSE_FACTOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
                Err(cause) => {
                    self.write(|lists| {
                        (lists.topics, lists.tables) =
                            (Some(Err(cause.clone())), Some(Err(cause.clone())));
                        lists.groups = Some(Err(cause));
                    });
                    SHORTEST_PAUSE
                }
            };
            let is_outdated = self.is_outdated.lock().expect("no holder panics");
            let waited = self.changed.wait_timeout_while(is_outdated, pause, |it| !*it);
            *waited.expect("no holder panics").0 = false;
        }
    }

    fn sample(&self, cluster: &mut Cluster, has_tables: bool, ends: &mut Ends) -> Result<()> {
        let topics = cluster.topics()?;
        let rows = topic_rows(cluster, &topics, ends);
        self.write(|lists| {
            let rates =
                rows.iter().filter(|it| !it.summary.internal).flat_map(|it| it.records_per_second);
            if rows.iter().any(|it| it.records_per_second.is_some()) {
                lists.records.push(series::now(), rates.sum::<f64>().max(0.0));
            }
            lists.topics = Some(Ok(rows));
        });
        let groups = text(groups::list(cluster, &topics));
        self.write(|lists| {
            if let Some(Ok(groups)) = &groups {
                let mut known = std::mem::take(&mut lists.lags);
                for it in groups.iter().take(MOST_HISTORIES) {
                    let mut series = known.remove(&it.listed.group).unwrap_or_default();
                    it.lag.inspect(|lag| series.push(series::now(), *lag as f64));
                    lists.lags.insert(it.listed.group.clone(), series);
                }
            }
            lists.groups = groups;
        });
        if has_tables {
            let tables = text(cluster.topics_with("corelog.table", &topics));
            self.write(|lists| lists.tables = tables);
        }
        Ok(())
    }
}

fn topic_rows(cluster: &mut Cluster, topics: &[Topic], ends: &mut Ends) -> Vec<TopicRow> {
    let time = Instant::now();
    let now = cluster.all_offsets(&Vec::from_iter(topics), OffsetSpec::End);
    let rate = |name: &String| {
        let (last, then) = ends.as_ref()?;
        let (before, after) = (last.get(name)?, now.get(name)?);
        let gains =
            after.iter().filter_map(|(index, end)| Some((*end - *before.get(index)?).max(0)));
        Some(gains.sum::<i64>() as f64 / (time - *then).as_secs_f64())
    };
    let rows = topics.iter().zip(topics::summarize(cluster, topics)).map(|(topic, summary)| {
        let led = || topic.partitions.iter().filter(|it| it.leader.is_some());
        TopicRow {
            summary,
            records_per_second: rate(&topic.name),
            offline: topic.partitions.len() - led().count(),
            under_replicated: led().filter(|it| it.in_sync.len() < it.replicas.len()).count(),
        }
    });
    let rows = rows.collect();
    *ends = Some((now, time));
    rows
}
