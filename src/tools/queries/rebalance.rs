//! The moves between cores that would even out a measured load.

use anyhow::{Result, ensure};

use super::load::{LoadSample, Measured};
use super::plan::{self, Item, Move};
use crate::wire::protocol::admin::{Action, Instruction, ShardCpu, Target};

/// An append or a read is taken to cost as much as this many bytes, whatever its size.
const OPERATION_BYTES: f64 = 2048.0;

pub struct Proposal<'a> {
    pub moves: Vec<(&'a Measured, ShardCpu)>,
    /// The busiest core's share of the load, without the moves and with them.
    pub before: Option<f64>,
    pub after: Option<f64>,
}

pub fn propose(LoadSample { activity, partitions }: &LoadSample) -> Result<Proposal<'_>> {
    let items: Vec<_> = partitions.iter().map(item).collect();
    ensure!(
        items.iter().all(|item| item.shard < activity.cores.len()),
        "the broker reports a partition on a shard that it lacks; please report this as a bug"
    );
    let plan = plan::plan(activity.cores.len(), &items);
    let moves =
        plan.moves.iter().map(|&Move { item, to }| (&partitions[item], activity.cores[to].cpu));
    let (before, after) = (busiest_share(&plan.before), busiest_share(&plan.after));
    Ok(Proposal { moves: moves.collect(), before, after })
}

impl Proposal<'_> {
    pub fn instructions(&self) -> Vec<Instruction> {
        let instructions = self.moves.iter().map(|(it, to)| Instruction {
            topic: it.topic.to_string(),
            partition: it.partition,
            action: Action::Move(Target::Shard(to.shard)),
        });
        instructions.collect()
    }
}

pub fn load_of(partition: &Measured) -> f64 {
    let bytes = partition.in_bytes_per_second + partition.out_bytes_per_second;
    bytes + partition.operations_per_second * OPERATION_BYTES
}

fn item(partition: &Measured) -> Item {
    Item { shard: partition.cpu.shard, load: load_of(partition), pinned: partition.pinned }
}

/// `None` if there is no load at all.
fn busiest_share(loads: &[f64]) -> Option<f64> {
    let total: f64 = loads.iter().sum();
    (total > 0.0).then(|| loads.iter().copied().fold(0.0, f64::max) / total)
}
