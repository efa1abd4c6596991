//! The state and the load of every node, sampled every two seconds.

use std::collections::BTreeMap;
use std::sync::{RwLock, RwLockReadGuard};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::clients::Clients;
use super::series::{self, Series};
use crate::settings::HostPort;
use crate::tools::client::{AdminClient, ClientError};
use crate::tools::queries::rates::{Activity, Rates};
use crate::wire::protocol::cluster_admin::{ClusterCommand, Status};
use crate::wire::protocol::vitals::{Latencies, Vitals};

const INTERVAL: Duration = Duration::from_secs(2);
const FIRST_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Pulse(RwLock<Readings>);

#[derive(Default)]
pub struct Readings {
    pub is_taken: bool,
    /// Why the last sample failed. The nodes are then as they were before.
    pub failure: Option<String>,
    /// `None` for a broker on its own, for Apache Kafka, and without leave to describe the cluster.
    pub status: Option<Status>,
    /// The live ones.
    pub nodes: BTreeMap<i32, Node>,
    /// For each second, over all nodes.
    pub written_bytes: Series,
    pub read_bytes: Series,
    pub requests: Series,
    /// In seconds, at p99.
    pub produce_latency: Series,
    pub fetch_latency: Series,
}

#[derive(Default)]
pub struct Node {
    pub address: String,
    pub vitals: Option<(Vitals, Instant)>,
    /// Why there are no vitals.
    pub failure: Option<ClientError>,
    pub activity: Option<Activity>,
    /// Each shard's share of a CPU.
    pub loads: Vec<Series>,
}

/// The requests that all nodes have answered since the last sample.
#[derive(Default)]
struct Recent(Latencies);

impl Recent {
    fn add(&mut self, before: &Latencies, after: &Latencies) {
        self.0.resize(after.len().max(self.0.len()), (None, 0));
        for (sum, (before, after)) in self.0.iter_mut().zip(before.iter().zip(after)) {
            *sum = (after.0, sum.1 + after.1.saturating_sub(before.1));
        }
    }

    /// The bound that 99 in 100 have stayed within, or the highest one. 0 if there were none.
    fn p99(&self) -> f64 {
        let all = self.0.last().map_or(0, |it| it.1);
        let place = self.0.iter().position(|it| 100 * it.1 >= 99 * all).filter(|_| all > 0);
        place.and_then(|at| self.0[..=at].iter().rev().find_map(|it| it.0)).unwrap_or(0.0)
    }
}

type Sample = BTreeMap<i32, (HostPort, Option<Result<(Vitals, Instant), ClientError>>)>;

/// The connections that stay open from one sample to the next.
#[derive(Default)]
struct Admins {
    any: Option<AdminClient>,
    by_node: BTreeMap<i32, AdminClient>,
}

impl Admins {
    /// A node answers this even without a controller, when it answers little else.
    fn status(&mut self, clients: &Clients) -> Option<Status> {
        let mut admin = self.any.take().or_else(|| clients.admin(None).ok())?;
        let status = admin.cluster(ClusterCommand::Status);
        self.any = matches!(status, Ok(_) | Err(ClientError::Declined(_))).then_some(admin);
        status.ok()
    }

    fn nodes(&mut self, clients: &Clients) -> Result<Sample> {
        clients.with(|cluster| {
            let (mut open, mut sample) = (std::mem::take(&mut self.by_node), Sample::new());
            for (id, address) in cluster.addresses()? {
                let ask = || {
                    let mut admin = open
                        .remove(&id)
                        .map_or_else(|| AdminClient::for_broker(cluster, id), Ok)?;
                    let vitals = admin.vitals();
                    let is_usable = matches!(vitals, Ok(_) | Err(ClientError::Declined(_)));
                    self.by_node.extend(is_usable.then_some((id, admin)));
                    Ok((vitals?, Instant::now()))
                };
                sample.insert(id, (address, clients.is_corelog.then(ask)));
            }
            Ok(sample)
        })
    }
}

impl Pulse {
    pub fn read(&self) -> RwLockReadGuard<'_, Readings> {
        self.0.read().expect("no writer panics")
    }

    pub fn keep_sampling(&self, clients: &Clients) {
        let mut admins = Admins::default();
        for pause in [FIRST_INTERVAL].into_iter().chain(std::iter::repeat(INTERVAL)) {
            let status = clients.is_corelog.then(|| admins.status(clients)).flatten();
            let sample = admins.nodes(clients);
            let mut readings = self.0.write().expect("no writer panics");
            (readings.is_taken, readings.status) = (true, status);
            readings.failure =
                sample.map(|it| readings.take_in(it)).err().map(|it| format!("{it:#}"));
            drop(readings);
            std::thread::sleep(pause);
        }
    }
}

impl Readings {
    fn take_in(&mut self, sample: Sample) {
        let (mut known, now) = (std::mem::take(&mut self.nodes), series::now());
        let (mut produce, mut fetch) = (Recent::default(), Recent::default());
        for (id, (address, answer)) in sample {
            let Node { vitals: last, mut loads, .. } = known.remove(&id).unwrap_or_default();
            let (vitals, failure) =
                answer.transpose().map_or_else(|it| (None, Some(it)), |it| (it, None));
            let activity = last.zip(vitals.as_ref()).map(|((before, then), (after, time))| {
                produce.add(&before.produce, &after.produce);
                fetch.add(&before.fetch, &after.fetch);
                let activity = Activity::between(&before.cores, &after.cores, *time - then);
                loads.resize(activity.cores.len(), Series::default());
                loads
                    .iter_mut()
                    .zip(&activity.cores)
                    .for_each(|(load, it)| load.push(now, it.rates.cpu_share));
                activity
            });
            self.nodes.insert(
                id,
                Node { address: address.to_string(), vitals, failure, activity, loads },
            );
        }
        let totals =
            Vec::from_iter(self.nodes.values().flat_map(|it| &it.activity).map(|it| &it.total));
        let sum = |read: fn(&Rates) -> f64| totals.iter().map(|it| read(it)).sum();
        if !totals.is_empty() {
            self.written_bytes.push(now, sum(|it| it.in_bytes_per_second));
            self.read_bytes.push(now, sum(|it| it.out_bytes_per_second));
            self.requests.push(now, sum(|it| it.requests_per_second));
            self.produce_latency.push(now, produce.p99());
            self.fetch_latency.push(now, fetch.p99());
        }
    }
}

#[test]
fn the_latency_is_that_of_the_requests_since_the_last_sample() {
    let p99 = |after: [u64; 3]| {
        let (mut recent, bounds) = (Recent::default(), [Some(1.0), Some(2.0), None].into_iter());
        recent.add(&bounds.clone().zip([0, 0, 500]).collect(), &bounds.zip(after).collect());
        recent.p99()
    };
    assert_eq!(
        [[0, 0, 500], [99, 99, 600], [98, 100, 600], [0, 0, 501]].map(p99),
        [0.0, 1.0, 2.0, 2.0]
    );
}
