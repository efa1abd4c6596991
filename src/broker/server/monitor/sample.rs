//! Reading every shard's numbers, without its help.

use crate::base::metrics::Sample;
use crate::base::types::ShardId;
use crate::broker::server::broker::Broker;

impl Broker {
    /// One for each shard.
    pub fn samples(&self) -> Vec<Sample> {
        let mut samples: Vec<_> = (self.node.shards().zip(&self.node.ports))
            .map(|(shard, port)| {
                let cpu_time = self.cpu_clocks[shard.0].get().and_then(|clock| clock.read());
                Sample {
                    connections: self.connections(shard) as f64,
                    cpu_seconds: cpu_time.unwrap_or_default().as_secs_f64(),
                    mailbox_depth: port.mailbox.depth() as f64,
                    ..port.metrics.sample()
                }
            })
            .collect();
        for route in self.node.routes.load().sorted() {
            route
                .partitions
                .iter()
                .filter(|place| place.placed)
                .for_each(|place| samples[place.shard.0].partitions += 1.0);
        }
        samples
    }

    pub fn cpu(&self, shard: ShardId) -> usize {
        self.node.options.cpus[shard.0].expect("the broker pins every shard")
    }
}
