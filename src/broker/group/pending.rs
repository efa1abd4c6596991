//! Offsets that are committed in a transaction. They wait, out of sight, for its marker.
//!
//! A commit comes after a word from the transaction's coordinator, and the marker may overtake it.
//! So the table remembers for a while which transactions have ended, and refuses a commit that
//! set out before what it remembers.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

use super::{Answer, Committed, Context, GroupId, Groups, Record, TopicPartition};
use crate::base::record::{Outcome, Serial};
use crate::base::types::ProducerId;

/// How long an ended transaction is remembered, at least, unless there are this many.
const MEMORY: Duration = Duration::from_secs(10);
const MAX_ENDED: usize = 4096;

/// The transaction that a commit is a part of.
#[derive(Clone, Copy, Debug)]
pub struct Vouched {
    pub producer: ProducerId,
    pub serial: Serial,
    /// A time before the coordinator was asked.
    pub asked: Instant,
}

type Place = (GroupId, TopicPartition);

#[derive(Default)]
pub(super) struct Pending {
    by_producer: BTreeMap<ProducerId, BTreeMap<Place, (Serial, Committed)>>,
    /// In the order of their commits, of which the later wins.
    by_place: BTreeMap<Place, Vec<ProducerId>>,
    /// The latest ends, and those before them, each with the time from which it has all.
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

    pub fn admit(&self, Vouched { producer, serial, asked }: Vouched) -> Answer<()> {
        let mut ends = self.ended.iter().filter_map(|(_, ended)| ended.get(&producer));
        if ends.any(|last| serial.is_over_by(*last)) {
            return Err(ResponseError::InvalidTxnState);
        }
        match Some(asked) >= self.ended[1].0 {
            true => Ok(()),
            false => Err(ResponseError::CoordinatorLoadInProgress),
        }
    }

    fn on_end(&mut self, producer: ProducerId, serial: Serial, now: Instant) {
        let (since, latest) = &self.ended[0];
        if latest.len() >= MAX_ENDED || since.is_some_and(|since| now - since > MEMORY) {
            self.ended.swap(0, 1);
            self.ended[0] = (Some(now + Duration::from_nanos(1)), HashMap::new());
        }
        let last = self.ended[0].1.entry(producer).or_insert(serial);
        if last.is_over_by(serial) {
            *last = serial;
        }
    }
}

impl Groups {
    /// Takes in a transaction's marker. One without a `serial` ends whatever the producer has.
    pub fn end_transaction(
        &mut self,
        producer: ProducerId,
        outcome: Outcome,
        serial: Option<Serial>,
        context: &mut Context,
    ) {
        serial.inspect(|serial| self.pending.on_end(producer, *serial, context.now));
        let offsets = self.pending.by_producer.get(&producer).cloned().unwrap_or_default();
        for ((group, partition), (own, committed)) in offsets {
            if serial.is_some_and(|serial| !own.is_over_by(serial)) {
                continue;
            }
            if outcome == Outcome::Commit && serial.is_none_or(|serial| serial == own) {
                let (group, partition, committed) =
                    (group.clone(), partition.clone(), Some(committed));
                self.forget_pending(&group, &partition, Some(producer), context);
                self.apply(Record::Offset { group, partition, committed }, context);
            }
            self.apply(
                Record::Pending { group: group.clone(), partition, producer, offset: None },
                context,
            );
            self.update(&group, |_, _| ());
        }
    }

    /// Drops what transactions would commit for a partition, as something later has replaced it:
    /// that of all, or of those that came `before` one.
    pub(super) fn forget_pending(
        &mut self,
        group: &GroupId,
        partition: &TopicPartition,
        before: Option<ProducerId>,
        context: &mut Context,
    ) {
        let producers = self.pending.by_place.get(&(group.clone(), partition.clone())).cloned();
        for producer in producers.into_iter().flatten().take_while(|it| Some(*it) != before) {
            let (group, partition) = (group.clone(), partition.clone());
            self.apply(Record::Pending { group, partition, producer, offset: None }, context);
        }
    }

    /// The partitions whose offsets a transaction may yet change.
    pub fn unstable(&self, id: &str) -> BTreeSet<TopicPartition> {
        self.pending.of_group(&self.intern(id)).cloned().collect()
    }
}
