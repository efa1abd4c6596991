//! A node's load, drives and object tier, and what is wrong with it.

use std::sync::atomic::Ordering::Relaxed;

use crate::base::metrics::{Histogram, Metrics};
use crate::broker::readiness;
use crate::broker::state::Broker;
use crate::runtime::io;
use crate::wire::protocol::vitals::{DriveVitals, Latencies, TierVitals, Vitals};

fn latencies(broker: &Broker, of: fn(&Metrics) -> &Histogram) -> Latencies {
    let all = Histogram::merged(broker.node.ports.iter().map(|it| of(&it.metrics)));
    all.cumulative().map(|(bound, count)| (bound.map(|it| it.as_secs_f64()), count)).collect()
}

pub async fn vitals(broker: &Broker) -> Vitals {
    let problems = readiness::problems(broker, io::sleep).await;
    let drives = broker.node.volumes().iter().map(|it| DriveVitals {
        dir: it.path.display().to_string(),
        used_bytes: it.used_bytes(),
        free_bytes: it.free_bytes(),
        problem: it.check_healthy().and(it.check_space(false)).err().map(|it| it.to_string()),
    });
    let settings = &broker.settings.tier;
    let tier = broker.tier.as_ref().zip(settings.url.as_ref()).map(|(tier, url)| TierVitals {
        url: url.to_string(),
        is_read_only: settings.is_read_only,
        stored_bytes: tier.metrics.stored_bytes.load(Relaxed),
        lag_seconds: tier.metrics.lag_seconds(),
        upload_interval_seconds: settings.upload_interval.as_secs_f64(),
    });
    Vitals {
        cores: super::placement::cores(broker),
        drives: drives.collect(),
        tier,
        problems,
        under_min_in_sync: readiness::under_min_in_sync(broker),
        produce: latencies(broker, |it| &it.produce_seconds),
        fetch: latencies(broker, |it| &it.fetch_seconds),
    }
}
