//! All that transactional producers have been told, which every committed read must agree with.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::record::{Outcome, Record, StoredRecord};
use crate::base::types::{Offset, PartitionId};

pub const GROUP: &str = "copiers";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Write {
    pub transaction: usize,
    pub key: u32,
    /// No two have the same.
    pub serial: u32,
}

impl Write {
    pub fn record(self) -> Record {
        Record::new(format!("{} {} {:300}", self.transaction, self.serial, ""))
            .with_key(self.key.to_string())
    }

    pub fn of(record: &StoredRecord) -> Write {
        let text =
            [record.key.clone().unwrap(), " ".into(), record.value.clone().unwrap()].concat();
        let mut numbers =
            str::from_utf8(&text).unwrap().split(' ').map(|it| it.parse::<u32>().unwrap());
        let [key, transaction, serial] = std::array::from_fn(|_| numbers.next().unwrap());
        Write { transaction: transaction as usize, key, serial }
    }
}

#[derive(Debug, Default)]
struct Transaction {
    slot: usize,
    asked_to_commit: bool,
    /// Once its producer has been told, or any of it has been read.
    outcome: Option<Outcome>,
    has_offset: bool,
}

#[derive(Default)]
pub struct TransactionHistory {
    transactions: Vec<Transaction>,
    writes: BTreeMap<PartitionId, Writes>,
}

pub type Writes = BTreeMap<Offset, Write>;

impl TransactionHistory {
    pub fn begin(&mut self, slot: usize) -> usize {
        self.transactions.push(Transaction { slot, ..Transaction::default() });
        self.transactions.len() - 1
    }

    pub fn on_written(&mut self, partition: PartitionId, offset: Offset, write: Write) {
        assert_eq!(self.writes.entry(partition).or_default().insert(offset, write), None);
    }

    pub fn on_offset(&mut self, number: usize) {
        self.transactions[number].has_offset = true;
    }

    pub fn on_asked(&mut self, number: usize, outcome: Outcome) {
        self.transactions[number].asked_to_commit = outcome == Outcome::Commit;
    }

    pub fn on_ended(&mut self, number: usize, outcome: Outcome) {
        let transaction = &mut self.transactions[number];
        let is_possible = transaction.asked_to_commit || outcome == Outcome::Abort;
        assert!(is_possible, "{number} is visible: {transaction:?}");
        assert_eq!(*transaction.outcome.get_or_insert(outcome), outcome, "of transaction {number}");
    }

    pub fn on_read(&mut self, partition: PartitionId, read: &Writes) {
        for (offset, write) in read {
            self.on_ended(write.transaction, Outcome::Commit);
            assert_eq!(self.writes[&partition].get(offset), Some(write), "at {offset}");
        }
    }

    fn is_committed(&self, number: usize) -> bool {
        self.transactions[number].outcome == Some(Outcome::Commit)
    }

    /// All must have been read before, so that every visible commit is known.
    pub fn check_whole(&self, partition: PartitionId, read: &Writes, is_compacted: bool) {
        let mut replaced = BTreeSet::new();
        for (offset, write) in self.writes.get(&partition).into_iter().flatten().rev() {
            if self.is_committed(write.transaction) && (replaced.insert(write.key) || !is_compacted)
            {
                assert_eq!(read.get(offset), Some(write), "{partition:?} has lost offset {offset}");
            }
        }
    }

    /// A fenced instance may have begun a later transaction, but cannot have committed it.
    pub fn check_offsets(&self, found: &BTreeMap<usize, usize>) {
        let all = self.transactions.iter().enumerate();
        let committed = all.filter(|(number, it)| it.has_offset && self.is_committed(*number));
        assert_eq!(*found, committed.map(|(number, it)| (it.slot, number)).collect());
    }
}
