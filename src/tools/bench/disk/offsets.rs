//! The order in which a job visits blocks. Each pass visits every block once, as fio's does, so a
//! random job neither hits a cache by chance nor rewrites a block that it should find fresh.

/// One pass over the block numbers below a count.
pub struct Pass {
    blocks: u64,
    /// Counts through the next power of two, of which `scramble` is a permutation.
    next: u64,
    seed: Option<u64>,
}

impl Pass {
    pub fn new(blocks: u64, is_random: bool) -> Pass {
        Pass { blocks, next: 0, seed: is_random.then(|| fastrand::u64(..)) }
    }
}

impl Iterator for Pass {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        let span = self.blocks.next_power_of_two();
        while self.next < span {
            let block = self.seed.map_or(self.next, |seed| scramble(self.next, seed, span));
            self.next += 1;
            if block < self.blocks {
                return Some(block);
            }
        }
        None
    }
}

/// Adding, multiplying by an odd number and folding the high bits down can each be undone.
fn scramble(index: u64, seed: u64, span: u64) -> u64 {
    let round = |value: u64, key: u64| {
        let value = value.wrapping_add(key).wrapping_mul(0x9e37_79b9_7f4a_7c15) & (span - 1);
        value ^ (value >> (span.trailing_zeros() / 2 + 1))
    };
    round(round(round(index, seed), seed >> 21), seed >> 42)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_random_pass_visits_every_block_once_and_seldom_a_neighbour() {
        for blocks in [1, 2, 3, 1024, 5000] {
            let mut visited: Vec<_> = Pass { blocks, next: 0, seed: Some(blocks << 20) }.collect();

            assert!(visited.windows(2).filter(|pair| pair[0] + 1 == pair[1]).count() < 10);
            visited.sort_unstable();
            assert_eq!(visited, Pass::new(blocks, false).collect::<Vec<_>>());
            assert_eq!(visited.len() as u64, blocks);
        }
    }
}
