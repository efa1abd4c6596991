//! What retention and compaction should do to a log now. Decisions only, without I/O.

use std::ops::Range;

use bytes::BufMut;

use super::{Fields, LogState, Segment};
use crate::base::types::{Offset, Timestamp, TopicConfig};

/// Past this many, the two closest in time become one, and some tombstones stay a little longer.
const MAX_PASSES: usize = 32;

/// How far compaction has come.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Compacted {
    /// No key occurs twice before this offset.
    pub until: Offset,
    /// Where and when each pass that met a tombstone ended, oldest first.
    passes: Vec<(Offset, Timestamp)>,
    /// How far passes have come that left a damaged segment as it was. That may hold older values
    /// of their keys, so `until` stays, and with it their tombstones. It is not saved.
    skipped_until: Option<Offset>,
}

impl Compacted {
    /// Tombstones before this offset have been kept for long enough, and every replica has them.
    pub fn tombstone_horizon(
        &self,
        config: &TopicConfig,
        settled: Offset,
        now: Timestamp,
    ) -> Offset {
        let expired = |(end, time): &&(Offset, Timestamp)| {
            *end <= settled && now.since(*time) >= config.delete_retention_ms
        };
        self.passes.iter().take_while(expired).last().map_or(Offset(0), |(end, _)| *end)
    }

    /// The state after a pass that ended at `until`, and dropped the tombstones before `horizon`.
    pub fn after(
        &self,
        until: Offset,
        horizon: Offset,
        met_tombstone: Option<Timestamp>,
    ) -> Compacted {
        let mut passes: Vec<_> =
            self.passes.iter().filter(|(end, _)| *end > horizon).copied().collect();
        passes.extend(met_tombstone.map(|time| (until, time)));
        if passes.len() > MAX_PASSES {
            let closest = (1..passes.len()).min_by_key(|at| passes[*at].1.since(passes[at - 1].1));
            passes.remove(closest.expect("there are several") - 1);
        }
        Compacted { until, passes, skipped_until: None }
    }

    /// As [`Compacted::after`], for a pass that met damage or went on from one that did. Once the
    /// damage has gone, the next pass starts over from where the first of them did.
    pub fn after_skipping(&self, until: Offset, horizon: Offset, met_damage: bool) -> Compacted {
        Compacted {
            skipped_until: met_damage.then_some(until),
            ..self.after(self.until, horizon, None)
        }
    }

    pub fn has_skipped_damage(&self) -> bool {
        self.skipped_until.is_some()
    }

    pub fn truncate(&mut self, end: Offset) {
        (self.until, self.skipped_until) = (self.until.min(end), None);
        self.passes.iter_mut().for_each(|(until, _)| *until = end.min(*until));
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_i64(self.until.0);
        out.put_u32(self.passes.len() as u32);
        for (end, time) in &self.passes {
            out.put_i64(end.0);
            out.put_i64(time.0);
        }
    }

    pub fn decode(fields: &mut Fields) -> Option<Compacted> {
        let until = fields.offset()?;
        let passes = fields.list(|f| Some((f.offset()?, f.timestamp()?)))?;
        Some(Compacted { until, passes, skipped_until: None })
    }
}

/// One pass of compaction.
#[derive(Clone, Debug, PartialEq)]
pub struct Pass {
    /// The offsets whose keys replace earlier ones. It ends where a segment does.
    pub dirty: Range<Offset>,
    pub tombstone_horizon: Offset,
}

impl Segment {
    /// How old its newest record is, by the records' own times if they have any.
    fn age(&self, now: Timestamp) -> i64 {
        let newest = if self.max_timestamp.0 > 0 { self.max_timestamp } else { self.last_append };
        now.since(newest)
    }
}

impl LogState {
    /// Each segment, with the offset after it.
    pub fn spans(&self) -> impl Iterator<Item = (&Segment, Offset)> {
        let all = self.sealed.iter().chain([&self.active]);
        all.clone().zip(all.skip(1).map(|next| next.base).chain([self.next]))
    }

    pub fn stored_bytes(&self) -> u64 {
        self.spans().map(|(segment, _)| segment.end.0).sum()
    }

    /// About how many bytes the drive has from `offset` on.
    #[cfg(feature = "broker")]
    pub fn bytes_from(&self, offset: Offset) -> u64 {
        let part = |(segment, after): (&Segment, Offset)| {
            let (all, later) = (after - segment.base, after - offset.max(segment.base));
            (u128::from(segment.end.0) * later.max(0) as u128 / all.max(1) as u128) as u64
        };
        self.spans().map(part).sum()
    }

    /// Whether the active segment is old enough to be closed.
    pub fn is_due_to_roll(&self, config: &TopicConfig, now: Timestamp) -> bool {
        let lag = if config.compact { config.max_compaction_lag_ms } else { i64::MAX };
        !self.active.is_empty() && now.since(self.active.first_append) >= config.segment_ms.min(lag)
    }

    /// Where the log should start, if retention moves that.
    pub fn retained_from(&self, config: &TopicConfig, now: Timestamp) -> Option<Offset> {
        // The object tier knows the age and the size of what is only there.
        let applies = config.delete && !self.is_offloaded();
        self.kept_from(config.retention_ms, config.retention_bytes, now).filter(|_| applies)
    }

    /// The end of the segments that are older or more than these limits, unless those are negative.
    pub fn kept_from(&self, max_age: i64, max_bytes: i64, now: Timestamp) -> Option<Offset> {
        let mut bytes = self.stored_bytes();
        let expired = |(segment, _): &(&Segment, Offset)| {
            bytes -= segment.end.0;
            let too_old = max_age >= 0 && segment.age(now) > max_age;
            let too_much = u64::try_from(max_bytes).is_ok_and(|limit| bytes >= limit);
            too_old || too_much
        };
        self.spans()
            .take_while(expired)
            .last()
            .map(|(_, end)| end)
            .filter(|end| *end > self.local_start())
    }

    /// Only committed records replace earlier ones.
    pub fn due_pass(
        &self,
        config: &TopicConfig,
        committed: Offset,
        settled: Offset,
        now: Timestamp,
    ) -> Option<Pass> {
        let reached = self.compacted.skipped_until.unwrap_or(self.compacted.until);
        let from = reached.max(self.local_start());
        let (mut clean, mut dirty, mut end, mut overdue) = (0, 0, from, false);
        for (segment, after) in self.spans().take(self.sealed.len()).filter(|_| config.compact) {
            if after <= from {
                clean += segment.end.0;
                continue;
            }
            let young =
                config.min_compaction_lag_ms > 0 && segment.age(now) < config.min_compaction_lag_ms;
            if young || after > committed {
                break;
            }
            // A pass that ran out of memory for keys in this segment is carried on.
            overdue |= segment.base < reached;
            overdue |= now.since(segment.first_append) >= config.max_compaction_lag_ms;
            (dirty, end) = (dirty + segment.end.0, after);
        }
        let tombstone_horizon = self.compacted.tombstone_horizon(config, settled, now);
        let worthwhile =
            dirty > 0 && dirty as f64 >= config.min_dirty_ratio * (clean + dirty) as f64;
        let sweep = clean + dirty > 0 && tombstone_horizon > Offset(0) && from <= self.active.base;
        (worthwhile || overdue || sweep).then_some(Pass { dirty: from..end, tombstone_horizon })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::types::FilePosition;

    /// Segments of 100 bytes and 10 offsets, with these times. The last is active.
    fn log(times: &[i64]) -> LogState {
        let segment = |(number, &time): (i64, _)| Segment {
            end: FilePosition(100),
            max_timestamp: Timestamp(time),
            first_append: Timestamp(time),
            ..Segment::empty(Offset(10 * number))
        };
        let mut sealed: Vec<_> = (0_i64..).zip(times).map(segment).collect();
        let (next, active) = (Offset(10 * times.len() as i64), sealed.pop().unwrap());
        LogState { sealed, active, next, ..LogState::default() }
    }

    fn config(settings: &[(&str, &str)]) -> TopicConfig {
        let owned: Vec<_> = settings.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect();
        TopicConfig::with(owned.iter().map(|(key, value)| (key, value))).unwrap()
    }

    #[test]
    fn retention_drops_a_prefix_by_age_or_size_and_reaches_the_active_segment() {
        let (log, by_age) = (log(&[10, 50, 20]), config(&[("retention.ms", "5")]));
        let starts = [15, 30, 56].map(|now| log.retained_from(&by_age, Timestamp(now)));
        assert_eq!(starts, [None, Some(Offset(10)), Some(Offset(30))]);
        let by_size =
            |bytes| log.retained_from(&config(&[("retention.bytes", bytes)]), Timestamp(0));
        assert_eq!(["201", "200"].map(by_size), [None, Some(Offset(10))]);
        let kept = config(&[("retention.ms", "5"), ("cleanup.policy", "compact")]);
        assert_eq!(log.retained_from(&kept, Timestamp(99)), None);
    }

    #[test]
    fn compaction_waits_for_its_ratio_and_its_lag() {
        let mut log = log(&[10, 20, 30, 40]);
        let dirty = |log: &LogState, setting| {
            let config = config(&[("cleanup.policy", "compact"), setting]);
            log.due_pass(&config, log.next, log.next, Timestamp(50))
                .map(|pass| pass.dirty.start.0..pass.dirty.end.0)
        };
        assert_eq!(dirty(&log, ("min.compaction.lag.ms", "25")), Some(0..20));
        log.compacted = log.compacted.after(Offset(20), Offset(0), Some(Timestamp(45)));
        assert_eq!(dirty(&log, ("max.compaction.lag.ms", "21")), None);
        assert_eq!(dirty(&log, ("max.compaction.lag.ms", "20")), Some(20..30));
        assert_eq!(dirty(&log, ("delete.retention.ms", "5")), Some(20..30));
    }
}
