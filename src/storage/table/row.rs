//! The public types of a read: its point in time, and the rows that it returns.

use bytes::Bytes;

use crate::base::record::Header;
use crate::base::types::{Offset, Timestamp};

/// The point at which a table is read.
///
/// ```
/// # use corelog::{AsOf, Engine, Record, Timestamp, Wait};
/// # let dir = tempfile::tempdir_in(".")?;
/// # let engine = Engine::open(&dir).wait()?;
/// # engine.create_topic_with("stock", 1, &[("corelog.table", "true")]).wait()?;
/// # let (log, table) = (engine.log("stock", 0)?, engine.table("stock")?);
/// let stock = |count, time| Record::new(count).with_key("pens").with_timestamp(Timestamp(time));
/// log.append(&[stock("5", 1000), stock("4", 2000)]).wait()?;
///
/// let earlier = table.as_of(AsOf::Time(Timestamp(1500)));
/// assert_eq!(earlier.get("pens").wait()?.unwrap().value.unwrap(), "5");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AsOf {
    /// With every write that has been acknowledged.
    #[default]
    Now,
    /// With the record at this offset, and no later one. It needs one partition.
    Offset(Offset),
    /// With the records before the first whose timestamp is later than this.
    Time(Timestamp),
}

/// One version of a key.
///
/// ```
/// # use corelog::{Engine, Offset, Record, Row, Wait};
/// # let dir = tempfile::tempdir_in(".")?;
/// # let engine = Engine::open(&dir).wait()?;
/// # engine.create_topic_with("stock", 1, &[("corelog.table", "true")]).wait()?;
/// # let (log, table) = (engine.log("stock", 0)?, engine.table("stock")?);
/// log.append(&[Record::new("5").with_key("pens")]).wait()?;
/// let Row { offset, value, .. } = table.get("pens").wait()?.unwrap();
/// assert_eq!((offset, value), (Offset(0), Some("5".into())));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// The partition that has the record.
    pub partition: u32,
    /// Its place there.
    pub offset: Offset,
    /// The record's time.
    pub timestamp: Timestamp,
    /// The record's key.
    pub key: Bytes,
    /// `None` only in a key's history, where it is a deletion.
    pub value: Option<Bytes>,
    /// The record's headers.
    pub headers: Vec<Header>,
}

impl Row {
    pub(super) fn bytes(&self) -> usize {
        let len = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
        size_of::<Row>()
            + self.key.len()
            + len(&self.value)
            + self.headers.iter().map(|it| it.name.len() + len(&it.value)).sum::<usize>()
    }
}
