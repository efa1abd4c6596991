//! Records that share groups get only from a given time on.
//!
//! Validation marks the header of a batch that has any, so that no other batch has to be opened to
//! look for them.

use super::error::{BadRecords, Fault};
use super::walk::DELIVER_AT;
use super::{Batch, BatchError, Keyed};
use crate::base::types::Timestamp;

pub const MAX_DELAY_MS: i64 = 366 * 24 * 60 * 60 * 1000;

impl Keyed<'_> {
    /// When the record is due, if it is delayed.
    pub fn due(&self) -> Option<Timestamp> {
        let millis = str::from_utf8(self.header(DELIVER_AT)?.trim_ascii()).ok()?.parse().ok()?;
        (millis >= 0).then_some(Timestamp(millis))
    }
}

impl Batch {
    /// When the last of its delayed records is due.
    pub fn latest_due(&self) -> Result<Option<Timestamp>, BatchError> {
        let mut latest = None;
        if self.header.has_delays() {
            self.each_key(|record| latest = latest.max(record.due()))?;
        }
        Ok(latest)
    }

    /// Checks the times of a new batch with delayed records, and marks it.
    #[cold]
    pub(super) fn with_delays_checked(mut self, now: Timestamp) -> Result<Batch, BatchError> {
        let mut bad = BadRecords::default();
        self.each_key(|record| match record.due() {
            None if record.has_due_header() => bad.add(record.offset.0 as i32, Fault::BadDelay),
            Some(due) if due.since(now) > MAX_DELAY_MS => {
                bad.add(record.offset.0 as i32, Fault::LongDelay)
            }
            _ => {}
        })?;
        if !bad.listed.is_empty() {
            return Err(BatchError::BadRecords(bad.into()));
        }
        self.header.mark_delays(&self.body);
        Ok(self)
    }
}

#[test]
fn a_time_is_checked_and_its_batch_is_marked_in_every_codec() {
    use super::{Header, Record, Rules};
    use crate::base::types::TopicConfig;
    let rules = Rules::of(&TopicConfig::with([]).unwrap(), Timestamp(1000));
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let check = |name: &str, value: Option<&'static str>| {
            // It is long enough to span the pieces in which a batch is expanded.
            let mut long = Record::new(vec![7; 600_000]);
            long.headers.push(Header::new(name, value.map(Into::into)));
            let records = [Record::new("plain"), long];
            let batch = Batch::build(&records, codec.parse().unwrap(), rules.now, None).unwrap();
            match Batch::validate(batch.to_bytes(), &rules) {
                Ok(batch) => Ok(batch.latest_due().unwrap().map(|due| due.0)),
                Err(BatchError::BadRecords(bad)) => Err(bad.listed),
                Err(other) => panic!("{other}"),
            }
        };
        assert_eq!(check(DELIVER_AT, Some(" 5000\n")), Ok(Some(5000)));
        assert_eq!(check(DELIVER_AT, Some("31622401000")), Ok(Some(1000 + MAX_DELAY_MS)));
        assert_eq!(check(DELIVER_AT, Some("31622401001")), Err(vec![(1, Fault::LongDelay)]));
        for malformed in [None, Some(""), Some("-1"), Some("10m"), Some("1.5")] {
            assert_eq!(check(DELIVER_AT, malformed), Err(vec![(1, Fault::BadDelay)]));
        }
        assert_eq!(check("corelog.deliver.as", Some("soon")), Ok(None));
    }
}
