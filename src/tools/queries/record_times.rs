//! The times of the records that groups will read next.
//!
//! Finding one takes a fetch of its whole batch, so a group that stands still causes only one.

use std::collections::{BTreeMap, HashMap};

use uuid::Uuid;

use crate::base::types::{Offset, Timestamp};
use crate::tools::client::{ClientError, Cluster, Consumer, Cursor, Topic};

/// All are forgotten when there are more.
const MOST_KNOWN: usize = 100_000;

#[derive(Default)]
pub struct RecordTimes(HashMap<(Uuid, i32, Offset), Timestamp>);

impl RecordTimes {
    /// The time of the first record that each cursor would read, where there is one.
    pub fn first(
        &mut self,
        cluster: &mut Cluster,
        topic: Topic,
        mut cursors: Vec<Cursor>,
    ) -> Result<BTreeMap<i32, Timestamp>, ClientError> {
        let id = topic.id;
        let key = |it: &Cursor| Some((id?, it.partition, it.next));
        let known = |it: &Cursor| Some((it.partition, *self.0.get(&key(it)?)?));
        let mut times = BTreeMap::from_iter(cursors.iter().filter_map(known));
        cursors.retain(|it| !times.contains_key(&it.partition));
        times.extend(Consumer::first_times(cluster, topic, &cursors)?);
        if self.0.len() > MOST_KNOWN {
            self.0.clear();
        }
        self.0.extend(cursors.iter().filter_map(|it| Some((key(it)?, *times.get(&it.partition)?))));
        Ok(times)
    }
}
