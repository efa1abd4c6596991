//! Offsets that are committed in a transaction. They are hidden until its marker arrives.
//!
//! The transaction's coordinator verifies a commit first, so the marker may arrive before the
//! commit. The table therefore remembers for a while which transactions have ended. It refuses a
//! commit of such a transaction, and any commit that was verified before that period.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

use super::{Answer, Committed, GroupId, TopicPartition, VerifiedTransaction};
use crate::base::record::Serial;
use crate::base::types::ProducerId;

/// How long an ended transaction is remembered, at least, unless there are this many.
const RETENTION: Duration = Duration::from_secs(10);
const MAX_ENDED: usize = 4096;

type Place = (GroupId, TopicPartition);

#[derive(Default)]
pub(super) struct Pending {
    by_producer: BTreeMap<ProducerId, BTreeMap<Place, (Serial, Committed)>>,
    /// In the order of their commits, of which the later wins.
    by_place: BTreeMap<Place, Vec<ProducerId>>,
    /// Two generations of ended transactions, newest first, each with the time when it began.
    ended: [(Option<Instant>, HashMap<ProducerId, Serial>); 2],
}

impl Pending {
    /// Returns the offset that was there.
    pub fn set(
        &mut self,
        producer: ProducerId,
        place: Place,
        offset: Option<(Serial, Committed)>,
    ) -> Option<Committed> {
        let offsets = self.by_producer.entry(producer).or_default();
        let producers = self.by_place.entry(place.clone()).or_default();
        producers.retain(|other| *other != producer);
        producers.extend(offset.is_some().then_some(producer));
        let replaced = match offset {
            Some(offset) => offsets.insert(place.clone(), offset),
            None => offsets.remove(&place),
        };
        if offsets.is_empty() {
            self.by_producer.remove(&producer);
        }
        if producers.is_empty() {
            self.by_place.remove(&place);
        }
        replaced.map(|(_, committed)| committed)
    }

    /// The partitions for which the group has offsets that wait.
    pub fn of_group(&self, group: &GroupId) -> impl Iterator<Item = &TopicPartition> {
        let first = || (group.clone(), TopicPartition { topic: "".into(), index: i32::MIN });
        let later = (!self.by_place.is_empty()).then(|| self.by_place.range(first()..));
        later.into_iter().flatten().map_while(move |((id, it), _)| (id == group).then_some(it))
    }

    pub fn begin(&mut self, now: Instant) {
        self.ended.iter_mut().for_each(|(since, _)| *since = Some(now));
    }

    pub fn admit(&self, transaction: VerifiedTransaction) -> Answer<()> {
        let VerifiedTransaction { producer, serial, asked } = transaction;
        let mut ends = self.ended.iter().filter_map(|(_, ended)| ended.get(&producer));
        if ends.any(|last| serial.is_over_by(*last)) {
            return Err(ResponseError::InvalidTxnState);
        }
        match Some(asked) >= self.ended[1].0 {
            true => Ok(()),
            false => Err(ResponseError::CoordinatorLoadInProgress),
        }
    }

    pub fn on_end(&mut self, producer: ProducerId, serial: Serial, now: Instant) {
        let (since, latest) = &self.ended[0];
        if latest.len() >= MAX_ENDED || since.is_some_and(|since| now - since > RETENTION) {
            self.ended.swap(0, 1);
            self.ended[0] = (Some(now + Duration::from_nanos(1)), HashMap::new());
        }
        let last = self.ended[0].1.entry(producer).or_insert(serial);
        if last.is_over_by(serial) {
            *last = serial;
        }
    }

    pub fn of_producer(&self, producer: ProducerId) -> BTreeMap<Place, (Serial, Committed)> {
        self.by_producer.get(&producer).cloned().unwrap_or_default()
    }

    /// The producers with a pending offset for a partition, in the order of their commits.
    pub fn producers_at(&self, group: &GroupId, partition: &TopicPartition) -> Vec<ProducerId> {
        if self.by_place.is_empty() {
            return Vec::new();
        }
        self.by_place.get(&(group.clone(), partition.clone())).cloned().unwrap_or_default()
    }
}
