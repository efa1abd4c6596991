//! Following the tail of a log.

use futures_lite::future;

use super::Log;
use crate::base::record::StoredRecord;
use crate::base::types::{Offset, Result};
use crate::storage::log::Watch;

const READ_BYTES: usize = 1 << 20;

/// Reads a log in order, and waits at its end. Made by [`Log::follow`].
///
/// ```
/// use corelog::{Engine, Offset, Record, Wait};
/// # let dir = tempfile::tempdir_in(".")?;
/// # let engine = Engine::open(&dir).wait()?;
/// # engine.create_topic("events", 1).wait()?;
///
/// let log = engine.log("events", 0)?;
/// let mut follower = log.follow(Offset(0));
/// let reader = std::thread::spawn(move || follower.next().wait());
/// log.append(&[Record::new("hello")]).wait()?;
/// assert_eq!(reader.join().unwrap()?.value.as_deref(), Some(&b"hello"[..]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Follower {
    log: Log,
    position: Offset,
    read: std::vec::IntoIter<StoredRecord>,
}

impl Follower {
    pub(super) fn new(log: Log, position: Offset) -> Follower {
        Follower { log, position, read: Vec::new().into_iter() }
    }

    /// The next durable record. Dropping the call loses no record.
    ///
    /// It is an error if the log no longer has the follower's position. A follower does not notice
    /// a [`Log::truncate`] of records that it has already fetched, if appends have replaced them.
    pub async fn next(&mut self) -> Result<StoredRecord> {
        loop {
            if let Some(record) = self.read.next() {
                self.position = record.offset + 1;
                return Ok(record);
            }
            let watch = Watch::new(1);
            let records =
                self.log.read_or_watch(self.position, READ_BYTES, Some(watch.clone())).await?;
            if records.is_empty() {
                future::or(watch.fired(), async { drop(self.log.mailbox().stopped().await) }).await;
            }
            self.read = records.into_iter();
        }
    }
}
