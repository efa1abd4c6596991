//! How a table's partition reaches the others: on this node, unless a broker offers a better way.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;

use super::Node;
use crate::base::types::{PartitionId, Result, TopicId};
use crate::storage::table::{Errand, Page, PartitionTable, Siblings};

/// Takes an errand to a partition's leader, on whichever node that is.
pub trait Courier: Send + Sync {
    fn deliver(
        self: Arc<Self>,
        id: PartitionId,
        errand: Errand,
    ) -> LocalBoxFuture<'static, Result<Page>>;
}

impl Siblings for Node {
    fn count(&self, topic: TopicId) -> u32 {
        self.routes.load().by_id(topic).map_or(0, |route| route.partitions.len() as u32)
    }

    fn ask(&self, id: PartitionId, errand: Errand) -> LocalBoxFuture<'_, Result<Page>> {
        match self.courier.get().and_then(|courier| courier.upgrade()) {
            Some(courier) => courier.deliver(id, errand),
            None => {
                let run = async move |table: Rc<PartitionTable>| table.run_errand(&errand).await;
                Box::pin(self.on_table(id, run))
            }
        }
    }
}
