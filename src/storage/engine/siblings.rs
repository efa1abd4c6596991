//! How a table's partition reaches the others: on this node, unless a broker offers a better way.

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;

use super::Node;
use crate::base::types::{PartitionId, Result, TopicId};
use crate::storage::table::{Page, PartitionTable, SiblingRequest, Siblings};

/// Takes a request to a partition's leader, on whichever node that is.
#[cfg(feature = "broker")]
pub trait SiblingRouter: Send + Sync {
    fn deliver(
        self: std::sync::Arc<Self>,
        id: PartitionId,
        request: SiblingRequest,
    ) -> LocalBoxFuture<'static, Result<Page>>;
}

impl Siblings for Node {
    fn count(&self, topic: TopicId) -> u32 {
        self.routes.load().by_id(topic).map_or(0, |route| route.partitions.len() as u32)
    }

    fn ask(&self, id: PartitionId, request: SiblingRequest) -> LocalBoxFuture<'_, Result<Page>> {
        #[cfg(feature = "broker")]
        if let Some(router) = self.sibling_router.get().and_then(|router| router.upgrade()) {
            return router.deliver(id, request);
        }
        let run = async move |table: Rc<PartitionTable>| table.answer_sibling(&request).await;
        Box::pin(self.on_table(id, run))
    }
}
