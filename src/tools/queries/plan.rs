//! Choosing the moves that even out the shards' loads.
//!
//! Each shard, busiest first, gives partitions to the least loaded shard. A move pauses its
//! partition and empties its cache. A shard's moves are therefore made only if together they gain
//! more than noise, and those that add little are left out. No partition moves twice, nor a pinned
//! one at all.

/// Relieving a shard by less than this part of its load is noise.
const LEAST_GAIN: f64 = 0.1;
/// The last moves are dropped if together they gain less than this part of the shard's load.
const NEGLIGIBLE: f64 = 0.02;
/// A shard with less load than this, in bytes per second, needs no relief.
const IDLE: f64 = 64.0 * 1024.0;
const MAX_MOVES: usize = 1000;

/// A partition.
#[derive(Clone, Copy)]
pub struct Item {
    pub shard: usize,
    pub load: f64,
    pub pinned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Move {
    /// An index into the planner's items.
    pub item: usize,
    pub to: usize,
}

pub struct Plan {
    pub moves: Vec<Move>,
    /// Each shard's load without the moves, and with them.
    pub before: Vec<f64>,
    pub after: Vec<f64>,
}

pub fn plan(shards: usize, items: &[Item]) -> Plan {
    let mut before = vec![0.0; shards];
    items.iter().for_each(|item| before[item.shard] += item.load);
    let mut sources: Vec<_> = (0..shards).filter(|&shard| before[shard] >= IDLE).collect();
    sources.sort_by(|&a, &b| before[b].total_cmp(&before[a]));

    let (mut moves, mut after) = (Vec::new(), before.clone());
    for source in sources {
        for step in relieve(source, items, after.clone(), MAX_MOVES - moves.len()) {
            step.apply(items, &mut after);
            moves.push(step);
        }
    }
    Plan { moves, before, after }
}

impl Move {
    fn apply(self, items: &[Item], loads: &mut [f64]) {
        let Item { shard, load, .. } = items[self.item];
        loads[shard] -= load;
        loads[self.to] += load;
    }
}

/// Up to `limit` moves from `source`, or none if they are not worth making.
fn relieve(source: usize, items: &[Item], mut loads: Vec<f64>, limit: usize) -> Vec<Move> {
    let (initial, mean) = (loads[source], loads.iter().sum::<f64>() / loads.len() as f64);
    let can_leave = |item: &Item| item.shard == source && !item.pinned;
    let mut movable: Vec<_> = (0..items.len()).filter(|&item| can_leave(&items[item])).collect();
    // Of two moves that gain the same, the lighter comes first and disturbs less.
    movable.sort_by(|&a, &b| items[a].load.total_cmp(&items[b].load));

    // `peaks[n]` is the highest load among the source and the receivers, after `n` moves.
    let (mut moves, mut peaks, mut received) = (Vec::new(), vec![initial], 0.0_f64);
    while moves.len() < limit && loads[source] > mean {
        let to = (0..loads.len()).min_by(|&a, &b| loads[a].total_cmp(&loads[b])).unwrap_or(source);
        let gap = loads[source] - loads[to];
        let gain = |place: usize| items[movable[place]].load.min(gap - items[movable[place]].load);
        let best = (0..movable.len()).min_by(|&a, &b| gain(b).total_cmp(&gain(a)));
        let Some(best) = best.filter(|&best| gain(best) > 0.0) else { break };
        let step = Move { item: movable.remove(best), to };
        step.apply(items, &mut loads);
        moves.push(step);
        received = received.max(loads[to]);
        peaks.push(received.max(loads[source]));
    }

    let lowest = peaks.iter().copied().fold(initial, f64::min);
    if initial - lowest < LEAST_GAIN * initial {
        return Vec::new();
    }
    moves.truncate(peaks.iter().take_while(|&&peak| peak - lowest > NEGLIGIBLE * initial).count());
    moves
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: f64 = 1e6;

    /// Plans for each shard's loads, in MB/s. A negative load is that of a pinned partition.
    fn moves(shards: &[&[f64]]) -> Vec<(usize, usize)> {
        let item = |shard, load: f64| Item { shard, load: load.abs() * MB, pinned: load < 0.0 };
        let mut items = Vec::new();
        for (shard, loads) in shards.iter().enumerate() {
            items.extend(loads.iter().map(|&load| item(shard, load)));
        }
        plan(shards.len(), &items).moves.iter().map(|it| (it.item, it.to)).collect()
    }

    #[test]
    fn the_fewest_moves_that_help_are_chosen() {
        // Hot partitions on one shard are spread.
        assert_eq!(moves(&[&[10.0, 10.0, 10.0], &[], &[0.0]]), [(0, 1), (1, 2)]);
        // One large move is preferred to many small ones.
        assert_eq!(moves(&[&[1.0, 1.0, 1.0, 1.0, 4.0], &[]]), [(4, 1)]);
        // The neighbours of a pinned partition move instead.
        assert_eq!(moves(&[&[-4.0, 2.0, 2.0], &[]]), [(1, 1), (2, 1)]);
        assert_eq!(moves(&[&[-4.0, -4.0], &[]]), []);
        // A shard that cannot be helped does not stop the next.
        assert_eq!(moves(&[&[100.0], &[30.0, 30.0], &[]]), [(1, 2)]);
    }

    #[test]
    fn nothing_moves_for_a_gain_that_is_noise() {
        assert_eq!(moves(&[&[5.0, 5.0, 0.5, 0.5], &[5.0, 5.0]]), []);
        assert_eq!(moves(&[&[100.0, 1.0, 1.0], &[]]), []);
        assert_eq!(moves(&[&[0.01, 0.01], &[]]), []);
        assert_eq!(moves(&[&[10.0, 10.0]]), []);
    }

    #[test]
    fn many_small_partitions_move_until_the_rest_is_negligible() {
        assert_eq!(moves(&[&[1.0; 1000], &[]]).len(), 480);
        assert_eq!(moves(&[&[1.0; 3000], &[]]).len(), 940);
    }

    #[test]
    fn no_plan_raises_the_peak_or_moves_a_partition_twice() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let shards = random.usize(1..8);
            let items: Vec<_> = (0..random.usize(0..40))
                .map(|_| Item {
                    shard: random.usize(..shards).min(random.usize(..shards)),
                    load: f64::from(random.u32(..30).pow(3)) * MB,
                    pinned: random.u8(..5) == 0,
                })
                .collect();

            let Plan { moves, before, after } = plan(shards, &items);

            let peak = |loads: &[f64]| loads.iter().copied().fold(0.0, f64::max);
            assert!(peak(&after) <= peak(&before), "seed {seed}");
            let mut moved = std::collections::HashSet::new();
            for Move { item, to } in moves {
                assert!(moved.insert(item) && !items[item].pinned, "seed {seed}");
                assert_ne!(items[item].shard, to, "seed {seed}");
            }
        }
    }
}
