//! The number of keys in each Redis database, for a part of the log.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::version::Version;
use crate::base::record::reserved::{DATABASES, Kind, Space};
use crate::base::types::{Offset, Timestamp};

/// Of more keys that expire, the later ones count until they have their tombstones.
const MOST_EXPIRIES: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Tally {
    /// The part of the log that has been counted.
    pub offsets: Range<Offset>,
    keys: [i64; DATABASES as usize],
    /// The offset of each database's last flush. Earlier records do not count.
    flushed: [Offset; DATABASES as usize],
    /// The time, the offset and the database of the counted keys that expire first.
    expiries: BTreeSet<(Timestamp, Offset, usize)>,
}

/// The database that the key counts in.
pub(super) fn counted_in(key: &[u8]) -> Option<usize> {
    let Space { database, kind } = Space::holding(key);
    matches!(kind, Kind::String | Kind::Head).then_some(database.into())
}

impl Tally {
    pub fn new(offsets: Range<Offset>) -> Tally {
        Tally { offsets, ..Tally::default() }
    }

    pub fn keys_at(&self, database: usize, now: Timestamp) -> i64 {
        let expired = self.expiries.iter().take_while(|it| it.0 <= now);
        self.keys[database] - expired.filter(|it| it.2 == database).count() as i64
    }

    /// Whether [`Tally::keys_at`] includes a key of which this is the latest version.
    pub fn includes(&self, database: usize, version: &Version, now: Timestamp) -> bool {
        let is_known = |time| self.expiries.contains(&(time, version.offset, database));
        self.counts(database, version)
            && !version.expires.is_some_and(|it| it <= now && is_known(it))
    }

    fn counts(&self, database: usize, version: &Version) -> bool {
        !version.is_tombstone && version.offset >= self.flushed[database]
    }

    pub fn replace(&mut self, database: usize, old: Option<Version>, new: Option<Version>) {
        let [old, new] = [old, new].map(|it| it.filter(|it| self.counts(database, it)));
        let expiry = |it: Option<Version>| Some((it?.expires?, it?.offset, database));
        self.keys[database] += i64::from(new.is_some()) - i64::from(old.is_some());
        expiry(old).inspect(|it| _ = self.expiries.remove(it));
        self.expiries.extend(expiry(new));
        if self.expiries.len() > MOST_EXPIRIES {
            self.expiries.pop_last();
        }
    }

    pub fn on_flush(&mut self, database: usize, offset: Offset) {
        if offset > self.flushed[database] {
            (self.keys[database], self.flushed[database]) = (0, offset);
            self.expiries.retain(|it| it.2 != database);
        }
    }
}
