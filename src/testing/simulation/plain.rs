//! A plain partition: random appends, reads, trims, truncations and moves, checked against a model.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;

use super::world::World;
use crate::base::types::{PartitionId, ShardId};
use crate::runtime::io;
use crate::storage::engine::Order;
use crate::testing::seeds::pick;
use crate::{Engine, Error, Log, Offset, PendingAppend, Record, Result, StoredRecord, Timestamp};

const MOST_IN_A_BATCH: usize = 3;
/// More than a record and its batch take beyond the value.
const OVERHEAD: usize = 100;

/// A compact description of a record.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Expected {
    id: u64,
    len: usize,
    /// Whether an append may end with this record.
    ends_append: bool,
}

impl Expected {
    /// Out of order on purpose.
    fn timestamp(&self) -> Timestamp {
        Timestamp((self.id * 10 + self.id * 7919 % 200) as i64)
    }

    fn value(&self) -> Bytes {
        let mut value = self.id.to_be_bytes().repeat(self.len.div_ceil(8));
        value.truncate(self.len);
        value.into()
    }

    fn record(&self) -> Record {
        Record::new(self.value()).with_timestamp(self.timestamp())
    }
}

/// What one partition may hold, given what was asked of it and what was acknowledged.
#[derive(Default)]
pub struct Model {
    /// By offset, acknowledged or not.
    records: Vec<Expected>,
    start: i64,
    /// Records before this were acknowledged or shown to a reader, and must never be lost.
    durable: i64,
    /// A change that was asked for and not acknowledged.
    trimming: Option<i64>,
    truncating: Option<i64>,
    /// Retention may have dropped the records before this, and no others.
    expirable: i64,
}

impl Model {
    fn end(&self) -> i64 {
        self.records.len() as i64
    }

    /// Notes how far a limit of `bytes` lets retention go, now that the log has grown.
    fn allow_retention(&mut self, bytes: usize) {
        let mut kept = 0;
        let enough = self.records.iter().rposition(|record| {
            kept += record.len + OVERHEAD;
            kept >= bytes
        });
        self.expirable = self.expirable.max(enough.unwrap_or(0) as i64);
    }

    fn check_start(&self, start: i64) {
        let expired = (self.start..=self.expirable).contains(&start);
        let trimmed = start == self.start || Some(start) == self.trimming;
        assert!(expired || trimmed, "the start moved from {} to {start}", self.start);
    }

    fn truncate(&mut self, end: i64) {
        self.records.truncate(end as usize);
        self.records.last_mut().into_iter().for_each(|last| last.ends_append = true);
        (self.durable, self.expirable) = (end, self.expirable.min(end));
    }

    fn check_read(&mut self, from: i64, found: &[StoredRecord]) {
        for (offset, record) in (from..).zip(found) {
            let expected = self.records[offset as usize];
            assert_eq!((record.offset, record.timestamp), (Offset(offset), expected.timestamp()));
            assert!(record.value == Some(expected.value()), "the value at {offset} differs");
        }
        self.durable = self.durable.max(from + found.len() as i64);
    }

    fn first_at(&self, start: i64, time: Timestamp) -> Option<Offset> {
        (start..self.end()).find(|at| self.records[*at as usize].timestamp() >= time).map(Offset)
    }

    /// Checks the bounds that recovery found, and takes them as the truth from now on.
    pub fn reconcile(&mut self, start: i64, end: i64) {
        self.check_start(start);
        if Some(end) != self.truncating {
            assert!(end >= self.durable, "records {end} to {} were lost", self.durable);
            assert!(end <= self.end(), "records {} to {end} were revived", self.end());
            assert!(end == 0 || self.records[end as usize - 1].ends_append, "an append was split");
        }
        self.truncate(end);
        (self.start, self.trimming, self.truncating) = (start, None, None);
    }
}

pub struct Client<'a> {
    pub world: &'a World,
    pub engine: &'a Engine,
    pub topic: &'a str,
    pub index: u32,
    pub model: &'a RefCell<Model>,
    pub retention_bytes: Option<usize>,
    pub random: Rng,
    /// Each with the offset that must follow it.
    pub pending: VecDeque<(PendingAppend, i64)>,
}

impl Client<'_> {
    fn log(&self) -> Log {
        self.engine.log(self.topic, self.index).expect("the topic exists")
    }

    pub async fn run(mut self, steps: usize) -> Result<()> {
        // With a refusal unseen at a power cut, the model could not tell which appends are stored.
        let depth = if self.world.may_fill_disk { 0 } else { pick(&mut self.random, [0, 3, 30]) };
        for _ in 0..steps {
            let outcome = match self.random.u8(..100) {
                0..15 if self.world.brief => self.trim().await,
                15..30 if self.world.brief => self.truncate().await,
                0..77 => self.append().await,
                77..87 => self.read().await,
                87..90 => self.find_time().await,
                90..92 => self.trim().await,
                92..95 => self.truncate().await,
                95..97 => self.move_shard().await,
                97 if self.random.bool() => pause(Duration::from_secs(12)).await,
                _ => pause(Duration::from_micros(self.random.u64(..2000))).await,
            };
            match outcome {
                Err(Error::OffsetOutOfRange { offset, start, .. }) if offset < start => {
                    self.model.borrow().check_start(start.0)
                }
                outcome => outcome?,
            }
            self.acknowledge(depth).await?;
        }
        Ok(())
    }

    async fn append(&mut self) -> Result<()> {
        let largest = pick(&mut self.random, [20, 300, 300, 3000, 3000, 9000, 60_000]);
        let count = self.random.usize(1..=MOST_IN_A_BATCH);
        let expected: Vec<_> = (1..=count)
            .map(|number| Expected {
                id: self.world.next_id.replace(self.world.next_id.get() + 1),
                len: self.random.usize(..largest),
                ends_append: number == count,
            })
            .collect();
        let records: Vec<_> = expected.iter().map(Expected::record).collect();
        let next = {
            let model = &mut *self.model.borrow_mut();
            model.records.extend(expected);
            self.retention_bytes.inspect(|bytes| model.allow_retention(*bytes));
            model.end()
        };
        self.pending.push_back((self.log().submit(&records).await?, next));
        Ok(())
    }

    async fn acknowledge(&mut self, leave: usize) -> Result<()> {
        while self.pending.len() > leave {
            let (append, next) = self.pending.pop_front().unwrap();
            match append.await {
                Ok(appended) => assert_eq!(appended.next, Offset(next)),
                Err(Error::Full { .. }) if self.world.may_fill_disk => {
                    self.world.count("appends refused for lack of space", 1);
                    let durable = self.model.borrow().durable;
                    self.model.borrow_mut().truncate(durable);
                    io::sleep(Duration::from_millis(20)).await;
                    continue;
                }
                Err(error) => {
                    for (later, _) in self.pending.drain(..) {
                        assert!(later.await.is_err(), "an append succeeded after a failed one");
                    }
                    return Err(error);
                }
            }
            self.world.count("acknowledged appends", 1);
            let model = &mut *self.model.borrow_mut();
            model.durable = model.durable.max(next);
        }
        Ok(())
    }

    /// An offset from the start to the durable end, and more often than not near that end.
    fn offset(&mut self) -> i64 {
        let Model { start, durable, .. } = *self.model.borrow();
        self.random.i64(start..=durable).max(durable - pick(&mut self.random, [3, 20, i64::MAX]))
    }

    async fn read(&mut self) -> Result<()> {
        let (from, durable) = (self.offset(), self.model.borrow().durable);
        let found =
            self.log().read(Offset(from), pick(&mut self.random, [1, 5000, 500_000])).await?;
        assert!(from == durable || !found.is_empty(), "nothing was read at {from}");
        self.model.borrow_mut().check_read(from, &found);
        Ok(())
    }

    async fn find_time(&mut self) -> Result<()> {
        self.acknowledge(0).await?;
        let time = Timestamp(self.random.i64(0..=self.world.next_id.get() as i64 * 10 + 200));
        let (start, found) = (self.log().bounds().await?.start, self.log().offset_at(time).await?);
        self.model.borrow().check_start(start.0);
        if start == self.log().bounds().await?.start {
            assert_eq!(found, self.model.borrow().first_at(start.0, time));
        }
        Ok(())
    }

    async fn trim(&mut self) -> Result<()> {
        let start = self.offset().min(self.offset());
        self.model.borrow_mut().trimming = Some(start);
        self.log().trim(Offset(start)).await?;
        let model = &mut *self.model.borrow_mut();
        (model.start, model.trimming) = (start, None);
        Ok(())
    }

    /// The appends in flight stay in flight.
    async fn move_shard(&mut self) -> Result<()> {
        let node = &self.engine.node;
        let topic = node.routes.load().by_name(self.topic).unwrap().id;
        let shard = ShardId(self.random.usize(..node.ports.len()));
        let partition = PartitionId { topic, index: self.index };
        node.place(vec![Order { partition, shard, pinned: self.random.bool() }]).await
    }

    async fn truncate(&mut self) -> Result<()> {
        self.acknowledge(0).await?;
        let end = self.offset();
        self.model.borrow_mut().truncating = Some(end);
        let result = self.log().truncate(Offset(end)).await;
        let model = &mut *self.model.borrow_mut();
        let is_decided = matches!(result, Ok(()) | Err(Error::OffsetOutOfRange { .. }));
        model.truncating.take_if(|_| is_decided);
        result.map(|()| model.truncate(end))
    }
}

async fn pause(duration: Duration) -> Result<()> {
    io::sleep(duration).await;
    Ok(())
}

/// Reads a whole log, and checks it against the model. A flipped bit may cost one batch.
pub async fn audit(world: &World, log: &Log, model: &RefCell<Model>) -> Result<()> {
    let (mut next, end, mut unreadable) = (model.borrow().start, model.borrow().durable, 0);
    while next < end {
        match log.read(Offset(next), 100_000).await {
            Err(error) if world.is_corruption(&error) => {
                (next, unreadable) = (next + 1, unreadable + 1)
            }
            found => {
                let found = found?;
                assert!(!found.is_empty(), "the log ends at {next}, before {end}");
                model.borrow_mut().check_read(next, &found);
                next += found.len() as i64;
            }
        }
    }
    assert!(unreadable <= MOST_IN_A_BATCH, "one flipped bit cost {unreadable} records");
    Ok(())
}
