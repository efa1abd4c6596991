//! Reports on cores and partitions, and changes of placement.

use std::collections::{BTreeSet, HashMap};

use crate::base::types::units::format_cpu_list;
use crate::base::types::{PartitionId, ShardId};
use crate::broker::state::Broker;
use crate::storage::engine::Order;
use crate::wire::protocol::Api;
use crate::wire::protocol::admin::{
    Action, CoreReport, Instruction, Layout, Outcome, PartitionReport, Placed, ShardCpu, Target,
};

fn shard_cpu(broker: &Broker, shard: ShardId) -> ShardCpu {
    ShardCpu { shard: shard.0, core: broker.cpu(shard) }
}

pub fn cores(broker: &Broker) -> Vec<CoreReport> {
    let report = |(shard, metrics): (ShardId, _)| {
        let by_api = &broker.node.ports[shard.0].metrics.requests;
        let requests = Api::standard().map(|api| by_api.of(api as usize).get()).sum();
        CoreReport { cpu: shard_cpu(broker, shard), requests, metrics }
    };
    broker.node.shards().zip(broker.samples()).map(report).collect()
}

pub async fn layout(broker: &Broker) -> Outcome<Layout> {
    let drives =
        broker.node.volumes().iter().map(|volume| volume.path.display().to_string()).collect();
    let loads = broker.node.loads().await.map_err(|error| error.to_string())?;
    let loads: HashMap<_, _> = loads.into_iter().map(|load| (load.partition, load)).collect();
    let mut partitions = Vec::new();
    for route in broker.node.routes.load().sorted() {
        for (index, placement) in (0..).zip(&route.partitions).filter(|(_, it)| it.placed) {
            let load = loads.get(&PartitionId { topic: route.id, index });
            partitions.push(PartitionReport {
                topic: route.name.clone(),
                partition: index,
                cpu: shard_cpu(broker, placement.shard),
                drive: placement.drive,
                pinned: placement.pinned,
                appended_bytes: load.map_or(0, |load| load.appended_bytes),
                read_bytes: load.map_or(0, |load| load.read_bytes),
                operations: load.map_or(0, |load| load.operations),
            });
        }
    }
    Ok(Layout { cores: cores(broker), drives, partitions })
}

pub async fn place(broker: &Broker, instructions: Vec<Instruction>) -> Outcome<Vec<Placed>> {
    let _placing = broker.placing.lock().await;
    let owned: Vec<_> = broker.samples().iter().map(|sample| sample.partitions as usize).collect();
    let (orders, placed) = (instructions.into_iter())
        .map(|instruction| resolve(broker, &owned, instruction))
        .collect::<Outcome<(Vec<_>, Vec<_>)>>()?;
    broker.node.place(orders).await.map_err(|error| error.to_string())?;
    Ok(placed)
}

/// `owned` is the number of partitions on each shard.
fn resolve(broker: &Broker, owned: &[usize], instruction: Instruction) -> Outcome<(Order, Placed)> {
    let Instruction { topic, partition: index, action } = instruction;
    let routes = broker.node.routes.load();
    let route = (routes.by_name(&topic))
        .ok_or_else(|| format!("there is no topic {topic:?}; see `corelog topic list`"))?;
    let present = route.partitions.get(index as usize).ok_or_else(|| {
        let last = route.partitions.len() - 1;
        format!("topic {topic:?} has no partition {index}; choose one from 0 to {last}")
    })?;
    let find = |target| choose_shard(broker, owned, present.shard, target);
    let (shard, pinned) = match action {
        Action::Move(target) => (find(target)?, present.pinned),
        Action::Pin(target) => (target.map_or(Ok(present.shard), find)?, true),
        Action::Unpin => (present.shard, false),
    };
    let (from, to) = (shard_cpu(broker, present.shard), shard_cpu(broker, shard));
    if matches!(action, Action::Move(_)) && pinned && from != to {
        return Err(format!(
            "partition {index} of {topic:?} is pinned to core {}; move it with `corelog placement \
             pin`, or free it with `corelog placement unpin`",
            from.core
        ));
    }
    let order = Order { partition: PartitionId { topic: route.id, index }, shard, pinned };
    Ok((order, Placed { topic, partition: index, from, to, pinned }))
}

/// Of a core's shards, the partition's present one is best, and then the emptiest.
fn choose_shard(
    broker: &Broker,
    owned: &[usize],
    present: ShardId,
    target: Target,
) -> Outcome<ShardId> {
    match target {
        Target::Shard(shard) if shard < owned.len() => Ok(ShardId(shard)),
        Target::Shard(shard) => {
            Err(format!("there is no shard {shard}; choose one from 0 to {}", owned.len() - 1))
        }
        Target::Core(cpu) => (broker.node.shards())
            .filter(|&shard| broker.cpu(shard) == cpu)
            .min_by_key(|&shard| (shard != present, owned[shard.0]))
            .ok_or_else(|| {
                let cpus = BTreeSet::from_iter(broker.node.shards().map(|shard| broker.cpu(shard)));
                let cpus = format_cpu_list(&Vec::from_iter(cpus));
                format!("the broker does not run on core {cpu}; choose from {cpus}")
            }),
    }
}
