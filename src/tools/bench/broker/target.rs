//! A topic under load: its batch, and the brokers that lead its partitions.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::digest::Digest;
use super::link::Link;
use super::template::Template;
use crate::settings::HostPort;
use crate::tools::client::{ClientError, Cluster, Connection, NewTopic, OffsetSpec, Rejection};
use crate::wire::security::client::Security;

pub struct Target {
    pub topic: String,
    pub template: Template,
    pub partitions: usize,
    pub leaders: Vec<Leader>,
    pub timeout: Duration,
    pub security: Security,
}

pub struct Leader {
    node: i32,
    address: HostPort,
    pub partitions: Vec<i32>,
}

impl Target {
    /// Uses the first partitions of the topic, and creates it if there is none.
    pub fn prepare(cluster: &mut Cluster, new: &NewTopic, template: Template) -> Result<Target> {
        let topic = match cluster.topic(&new.name) {
            Err(ClientError::UnknownTopic(_)) => cluster.create_topic(new)?,
            found => found?,
        };
        let (name, present) = (&new.name, topic.partitions.len());
        let partitions = new.partitions.map_or(present, |wanted| wanted as usize);
        ensure!(
            partitions <= present,
            "topic {name:?} has {present} partitions, not {partitions}; choose another --topic"
        );
        let (timeout, security) = (cluster.timeout(), cluster.security.clone());
        let (topic, leaders) = (name.clone(), Vec::new());
        let mut target = Target { topic, template, partitions, leaders, timeout, security };
        // A new partition answers this only when its leader is ready for records.
        target.empty_digests(cluster)?;

        let mut led = BTreeMap::<i32, Vec<i32>>::new();
        let topic = cluster.topic(name)?;
        for index in 0..partitions as i32 {
            led.entry(topic.leader(index)?).or_default().push(index);
        }
        for (node, partitions) in led {
            let address = cluster.address(node)?.clone();
            target.leaders.push(Leader { node, address, partitions });
        }
        Ok(target)
    }

    pub fn connect(&self, leader: &Leader) -> Result<Link> {
        Link::open(leader.node, &leader.address, self.timeout, &self.security)
    }

    /// A connection for the requests that prepare a load, which any broker can answer.
    pub fn connect_blocking(&self) -> Result<Connection> {
        let Leader { node, address, .. } = &self.leaders[0];
        let unreachable =
            |cause| ClientError::Unreachable { node: *node, address: address.clone(), cause };
        Ok(Connection::open(address, self.timeout, &self.security, unreachable)?)
    }

    /// An empty digest for each partition, at its present end.
    pub fn empty_digests(&self, cluster: &mut Cluster) -> Result<Vec<Digest>> {
        let indexes: Vec<_> = (0..self.partitions as i32).collect();
        (cluster.offsets(&self.topic, &indexes, OffsetSpec::End)?.into_iter())
            .map(|end| end.map(Digest::starting_at))
            .collect::<Option<_>>()
            .context("the broker gave no end offset for a partition; see its log")
    }

    /// Checks that each partition ends where its digest does. Records that were sent without
    /// acknowledgement get until the time-out to arrive.
    pub fn check_ends(&self, cluster: &mut Cluster, sent: &[Digest], acked: bool) -> Result<()> {
        let deadline = Instant::now() + self.timeout;
        loop {
            let ends = self.empty_digests(cluster)?;
            let Some(index) = (0..sent.len()).find(|&at| ends[at].start != sent[at].end()) else {
                return Ok(());
            };
            let (end, expected) = (ends[index].start, sent[index].end());
            if acked || end > expected || Instant::now() > deadline {
                let problem = format!("ends at offset {end}, and should end at {expected}");
                bail!(self.mismatch(index as i32, &problem));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Fails unless `code` is Kafka's code for success.
    pub fn check_code(&self, verb: &str, partition: i32, code: i16) -> Result<(), ClientError> {
        Rejection::check(code, None)
            .map_err(|it| it.of(format!("{verb} partition {partition} of {:?}", self.topic)))
    }

    pub fn mismatch(&self, partition: i32, problem: &str) -> String {
        format!(
            "verification failed: partition {partition} of {:?} {problem}; the broker lost or \
             changed records, unless the topic has another writer, or settings that rewrite or \
             delete batches",
            self.topic
        )
    }
}
