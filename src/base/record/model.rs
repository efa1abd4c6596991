//! Records as an application writes and reads them.

use bytes::Bytes;

use crate::base::types::{Offset, Timestamp};

/// A record to append. A missing key or value differs from an empty one.
///
/// ```
/// use corelog::Record;
///
/// let update = Record::new("21.5").with_key("kitchen").with_header("unit", "celsius");
/// let tombstone = Record::default().with_key("kitchen");
///
/// assert_eq!(update.key, tombstone.key);
/// assert_eq!(tombstone.value, None);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// What the record is about.
    pub key: Option<Bytes>,
    /// The payload.
    pub value: Option<Bytes>,
    /// Their order is kept, and a name may repeat.
    pub headers: Vec<Header>,
    /// When it happened. Without one, the record gets the time of the append.
    pub timestamp: Option<Timestamp>,
}

impl Record {
    /// A record with a value and nothing else.
    pub fn new(value: impl Into<Bytes>) -> Record {
        Record { value: Some(value.into()), ..Record::default() }
    }

    /// Sets the key.
    #[must_use]
    pub fn with_key(mut self, key: impl Into<Bytes>) -> Record {
        self.key = Some(key.into());
        self
    }

    /// Adds a header after those already there.
    #[must_use]
    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<Bytes>) -> Record {
        self.headers.push(Header::new(name, Some(value.into())));
        self
    }

    /// Sets the timestamp.
    #[must_use]
    pub fn with_timestamp(mut self, timestamp: Timestamp) -> Record {
        self.timestamp = Some(timestamp);
        self
    }
}

/// A named value that travels with a record.
///
/// ```
/// use corelog::{Header, Record};
///
/// let mut record = Record::new("hello");
/// record.headers.push(Header::new("replayed", None));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// Bytes of a stored name that are not UTF-8 are read as U+FFFD.
    pub name: String,
    /// A missing value differs from an empty one.
    pub value: Option<Bytes>,
}

impl Header {
    /// A header with or without a value.
    pub fn new(name: impl Into<String>, value: Option<Bytes>) -> Header {
        Header { name: name.into(), value }
    }
}

/// A record read from a log. Its bytes share one buffer with the rest of its batch.
///
/// ```
/// fn print(record: &corelog::StoredRecord) {
///     let value = record.value.as_deref().unwrap_or_default();
///     println!("{}: {}", record.offset, String::from_utf8_lossy(value));
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredRecord {
    /// Its place in the partition.
    pub offset: Offset,
    /// The producer's time, or the broker's if the topic uses `LogAppendTime`.
    pub timestamp: Timestamp,
    /// What the record is about.
    pub key: Option<Bytes>,
    /// The payload.
    pub value: Option<Bytes>,
    /// In the order in which they were added.
    pub headers: Vec<Header>,
}
