//! The fetches of one step of a search.

use std::time::{Duration, Instant};

use anyhow::Result;
use maud::Markup;

use crate::base::record::StoredRecord;
use crate::base::types::Offset;
use crate::tools::client::{Cluster, Consumer, Cursor, Topic};

pub const PARTITIONS_PER_FETCH: usize = 64;
const STEP_TIME: Duration = Duration::from_millis(400);

/// Makes a row of a partition's record if it is wanted. The row must not keep the batch alive.
pub type Sieve<'a> = &'a dyn Fn(i32, &StoredRecord) -> Option<Markup>;

pub struct Reader<'a> {
    cluster: &'a mut Cluster,
    consumer: Consumer,
    pub(super) sieve: Sieve<'a>,
    began: Instant,
}

impl<'a> Reader<'a> {
    pub fn new(cluster: &'a mut Cluster, topic: Topic, sieve: Sieve<'a>) -> Reader<'a> {
        Reader { cluster, consumer: Consumer::new(topic, Vec::new()), sieve, began: Instant::now() }
    }

    pub(super) fn has_time(&self) -> bool {
        self.began.elapsed() < STEP_TIME
    }

    /// Fetches once, and returns how far each of the partitions has been read.
    pub(super) fn fetch(
        &mut self,
        cursors: Vec<Cursor>,
        mut take: impl FnMut(i32, &StoredRecord),
    ) -> Result<Vec<(i32, Offset)>> {
        self.consumer.assign(cursors);
        self.consumer.fetch(self.cluster)?;
        while let Some((partition, records)) = self.consumer.next_batch()? {
            records.iter().for_each(|it| take(partition, it));
            if self.began.elapsed() > 2 * STEP_TIME {
                break;
            }
        }
        Ok(self.consumer.cursors().map(|it| (it.partition, it.next)).collect())
    }
}
