//! An account of one partition's batches, in constant space.
//!
//! Producers keep one of what was acknowledged, and each consumer one of what it read. Equal
//! accounts mean the same batches at the same offsets.

use super::template::Stamp;
use crate::base::types::Offset;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Account {
    pub start: Offset,
    pub records: u64,
    /// A sum of hashes, so the order in which connections hear of their batches does not matter.
    digest: u64,
}

impl Account {
    pub fn starting_at(start: Offset) -> Account {
        Account { start, records: 0, digest: 0 }
    }

    pub fn end(&self) -> Offset {
        self.start + self.records as i64
    }

    /// Takes in the account that ends where this one starts.
    pub fn prepend(&mut self, earlier: Account) {
        self.start = earlier.start;
        self.records += earlier.records;
        self.digest = self.digest.wrapping_add(earlier.digest);
    }

    /// Adds a batch. Without acknowledgements, nobody has promised it an offset.
    pub fn add(&mut self, stamp: Stamp, offset: Option<Offset>, records: u64) {
        let words = [stamp.due_nanos, stamp.serial, offset.map_or(u64::MAX, |it| it.0 as u64)];
        let hash = words.into_iter().fold(0, |hash: u64, word| {
            let mixed = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            mixed ^ (mixed >> 29)
        });
        self.digest = self.digest.wrapping_add(hash);
        self.records += records;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn account(batches: &[(u64, i64)]) -> Account {
        let mut account = Account::starting_at(Offset(0));
        for &(serial, offset) in batches {
            account.add(Stamp { due_nanos: 7, serial }, Some(Offset(offset)), 1);
        }
        account
    }

    #[test]
    fn accounts_agree_only_on_the_same_batches_at_the_same_offsets() {
        let acknowledged = account(&[(1, 0), (2, 1)]);

        assert_eq!(account(&[(2, 1), (1, 0)]), acknowledged);
        assert_ne!(account(&[(2, 0), (1, 1)]), acknowledged);
        assert_ne!(account(&[(1, 0), (1, 1)]), acknowledged);
    }
}
