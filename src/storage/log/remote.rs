//! The way to the records that are only in the object tier. The broker supplies it.

use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;

use super::state::Span;
use crate::base::types::{Error, Offset, PartitionId, Result, Timestamp};

/// Whole batches, and the aborted transactions that overlap them.
#[derive(Default)]
pub struct RemoteBatches {
    pub pieces: Vec<Bytes>,
    pub next: Offset,
    pub aborted: Vec<Span>,
    /// Whether any of the batches is empty.
    pub has_gaps: bool,
}

/// The `offsets` of each call end where a batch does.
pub trait RemoteReader: Send + Sync {
    /// Up to `limit` bytes from the batch that holds the first offset, and that batch in any case.
    fn read(
        &self,
        id: PartitionId,
        offsets: Range<Offset>,
        limit: usize,
    ) -> LocalBoxFuture<'_, Result<RemoteBatches>>;

    /// The first record whose timestamp is `time` or later.
    fn find_time(
        &self,
        id: PartitionId,
        offsets: Range<Offset>,
        time: Timestamp,
    ) -> LocalBoxFuture<'_, Result<Option<(Offset, Timestamp)>>>;

    #[cfg(feature = "broker")]
    fn latest_time(
        &self,
        id: PartitionId,
        offsets: Range<Offset>,
    ) -> LocalBoxFuture<'_, Result<Timestamp>>;
}

/// All shards of an engine share one.
#[derive(Clone, Default)]
pub struct Remote(Arc<OnceLock<Weak<dyn RemoteReader>>>);

impl Remote {
    #[cfg(feature = "broker")]
    pub fn attach(&self, reader: Weak<dyn RemoteReader>) {
        self.0.get_or_init(|| reader);
    }

    /// A node without the tier must not become a replica that cannot read its own log.
    #[cfg(feature = "broker")]
    pub(super) fn check_attached(&self) -> Result<()> {
        static WARNED: std::sync::Once = std::sync::Once::new();
        self.reader().map(drop).inspect_err(|_| {
            let problem = "the cluster keeps records in an object store, so this node cannot \
                           copy their partitions";
            WARNED.call_once(|| {
                tracing::error!("{problem}; restart it with the other nodes' --tier")
            });
        })
    }

    pub(super) fn reader(&self) -> Result<Arc<dyn RemoteReader>> {
        let problem =
            "the records are in an object store; read them through `corelog serve --tier`";
        self.0.get().ok_or_else(|| Error::unsupported(problem))?.upgrade().ok_or(Error::Closed)
    }
}
