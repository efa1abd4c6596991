//! A backlog: records that are written before the window, to be read within it.

use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use futures_util::future::try_join_all;

use super::consumer::Consumer;
use super::digest::Digest;
use super::payload::Payload;
use super::phase::{Load, Outcome, Phase, Window, block_on};
use super::producer::{Limit, Sending};
use super::target::Target;
use super::template::{Fill, Shape, Template};
use crate::base::record::Compression;
use crate::runtime::io::system::process_cpu_time;
use crate::tools::bench::Interrupt;
use crate::tools::client::{Cluster, NewTopic};

pub const PARTITIONS: usize = 16;
const SHAPE: Shape = Shape {
    record_size: 1 << 10,
    fill: Fill::Bytes(256 << 10),
    keyed: false,
    payload: Payload::Random,
    compression: Compression::None,
};

#[derive(Clone)]
pub struct Backlog {
    pub target: Rc<Target>,
    pub digests: Vec<Digest>,
}

impl Backlog {
    /// It has a topic of its own, so that it is written quickly whatever the load's batches.
    pub fn write(load: &Load, cluster: &mut Cluster, interrupt: &Interrupt) -> Result<Backlog> {
        let (name, partitions) = (format!("{}-backlog", load.topic.name), Some(PARTITIONS as i32));
        let topic = NewTopic { name, partitions, ..load.topic.clone() };
        let template = Template::new(SHAPE)?;
        let target = Rc::new(Target::prepare(cluster, &topic, template)?);
        let filling = Phase {
            target: target.clone(),
            digests: target.empty_digests(cluster)?,
            sending: Sending {
                producers: 1,
                partitions_per_request: 4,
                in_flight: 8,
                acks: -1,
                rate: None,
                wants_idempotence: false,
            },
            limit: Limit { duration: Duration::MAX, bytes: load.backlog_bytes },
            consumers: 0,
            commits: None,
            replay: None,
        };
        let Outcome { digests, .. } = filling.run(interrupt)?;
        target.check_ends(cluster, &digests, true)?;
        Ok(Backlog { target, digests })
    }

    /// Reads and checks every record once. The consumers share the partitions, as a group would.
    pub fn drain(&self, consumers: usize, interrupt: &Interrupt) -> Result<Window> {
        let Backlog { target, digests } = self.clone();
        block_on(interrupt, async move {
            let mut group = Vec::new();
            for leader in &target.leaders {
                for member in 0..consumers {
                    let mut own = leader.partitions.clone();
                    own.retain(|&index| index as usize % consumers == member);
                    if !own.is_empty() {
                        group.push(Consumer::connect(&target, leader, &own, &digests, true)?);
                    }
                }
            }
            let (began, started) = (SystemTime::now(), Instant::now());
            let cpu_before = process_cpu_time();
            let counts = try_join_all(group.iter_mut().map(async |consumer| {
                let mut batches = 0_u64;
                consumer.finish(&digests, |_| batches += 1).await.map(|()| batches)
            }))
            .await?;
            Ok(Window {
                began,
                elapsed: started.elapsed(),
                cpu: process_cpu_time() - cpu_before,
                batches: counts.into_iter().sum(),
            })
        })
    }
}
