//! The service through which any core of any node calls the transaction coordinators.

use std::sync::{Arc, Weak};
use std::time::Duration;

use kafka_protocol::ResponseError;

use super::ids::MarkerSender;
use super::{AddPartitions, Answer, Config, Context, End, Ids, Init};
use crate::base::record::Serial;
use crate::base::types::{Producer, TRANSACTIONS_TOPIC};
use crate::broker::coordinator::{Budget, Coordinator, topic};
use crate::broker::group::Groups;
use crate::cluster::node::{Catalog, Service};
use crate::runtime::io;
use crate::storage::metadata::NewTopic;

/// How long a request waits for the markers of the transaction before it.
pub(super) const TIMEOUT: Duration = Duration::from_secs(2);

pub struct Transactions {
    pub(super) catalog: Catalog,
    pub(super) groups: Arc<Coordinator<Groups>>,
    pub coordinator: Coordinator<Ids>,
}

pub fn transactions_topic(config: &Config) -> NewTopic {
    topic(TRANSACTIONS_TOPIC, config.topic_partitions, config.topic_segment_bytes)
}

impl Transactions {
    /// All transactional ids together take at most about `max_bytes` of memory.
    pub fn new(
        catalog: Catalog,
        groups: Arc<Coordinator<Groups>>,
        config: &Config,
        max_bytes: usize,
    ) -> Arc<Transactions> {
        let (topic, config, budget) =
            (transactions_topic(config), Arc::new(config.clone()), Budget::new(max_bytes));
        Arc::new_cyclic(|this: &Weak<Transactions>| {
            catalog.cluster().iter().for_each(|it| it.offer(Service::Transactions, this.clone()));
            let this = this.clone();
            let send_markers: MarkerSender = Arc::new(move |ending| {
                if let Some(transactions) = this.upgrade() {
                    io::spawn(transactions.deliver(ending));
                }
            });
            let factory = move || Ids::new(config.clone(), budget.part(), send_markers.clone());
            let coordinator = Coordinator::new(catalog.clone(), topic, factory);
            Transactions { catalog, groups, coordinator }
        })
    }

    pub async fn init(&self, id: &str, init: Init) -> Answer<Producer> {
        let ask = || self.ask(id, move |ids, id, context| ids.init(id, init, context));
        match ask().await {
            // It may have begun to abort the last instance's transaction.
            Err(ResponseError::ConcurrentTransactions) => ask().await,
            answer => answer,
        }
    }

    /// For a request that was sent to the coordinator. A leader uses [`Transactions::verify`].
    pub async fn add_partitions(&self, id: &str, add_partitions: AddPartitions) -> Answer<Serial> {
        self.ask(id, |ids, id, context| ids.add_partitions(id, add_partitions, context)).await
    }

    pub async fn end(&self, id: &str, end: End) -> Answer<Producer> {
        let ended = self.ask(id, move |ids, id, context| {
            let producer = ids.end(id, end, context)?;
            let partitions = &ids.get(id).expect("it has just ended").partitions;
            Ok((producer, partitions.iter().any(|it| context.topics.is_table(it.topic))))
        });
        let (producer, writes_table) = ended.await?;
        if writes_table {
            // A table must show every acknowledged commit, and shows one only after its marker.
            self.ask(id, |ids, id, _| ids.check_marked(id)).await?;
        }
        Ok(producer)
    }

    async fn ask<T: Send + 'static>(
        &self,
        id: &str,
        step: impl FnOnce(&mut Ids, &str, &mut Context) -> Answer<T> + Send + 'static,
    ) -> Answer<T> {
        if id.is_empty() || id.len() > i16::MAX as usize {
            return Err(ResponseError::InvalidRequest);
        }
        let own = id.to_owned();
        // The topic is not left half made by a time-out.
        self.coordinator.open().await.map_err(|cause| cause.code())?;
        let asked = self.coordinator.ask(id, move |ids, reply, context| {
            ids.after_markers(&own.clone(), reply, context, move |ids, context| {
                step(ids, &own, context)
            })
        });
        match io::timeout_at(io::now() + TIMEOUT, asked).await {
            Some(answer) => answer.map_err(|cause| cause.code())?,
            None => Err(ResponseError::ConcurrentTransactions),
        }
    }
}
