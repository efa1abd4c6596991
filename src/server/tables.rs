//! The way to a partition's table, on whichever core of whichever node leads it.

use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};

use crate::cluster::{Answers, Catalog, Service};
use crate::engine::Shard;
use crate::io;
use crate::peer::Lost;
use crate::record::Record;
use crate::redis::{self, Reply, Step};
use crate::table::{AsOf, Page, PartitionTable, Query, twin};
use crate::types::{Error, Offset, PartitionId, Refusal, Refused, Result};

/// Long enough for an election.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(20);

#[derive(Clone, Serialize, Deserialize)]
pub enum Call {
    Query(Query, #[serde(with = "twin")] AsOf),
    /// A key, the offset that its value must have if that matters, and its new value.
    Put(Bytes, Option<Option<Offset>>, Option<Bytes>),
    Redis(Vec<Step>),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Page(Page),
    Put(Offset),
    Redis(Vec<Reply>),
}

pub struct Tables {
    catalog: Catalog,
}

impl Call {
    fn only_reads(&self) -> bool {
        match self {
            Call::Query(..) => true,
            Call::Put(..) => false,
            Call::Redis(steps) => steps.iter().all(|(_, action)| action.only_reads()),
        }
    }

    async fn run(&self, table: &PartitionTable) -> Result<Answer> {
        match self {
            Call::Redis(steps) => redis::run(table, steps).await.map(Answer::Redis),
            Call::Query(query, point) => {
                Box::pin(table.query(query, *point)).await.map(Answer::Page)
            }
            Call::Put(key, expected, value) => {
                let record =
                    Record { value: value.clone(), ..Record::default().with_key(key.clone()) };
                let expected = Vec::from_iter(expected.map(|offset| (key.clone(), offset)));
                Box::pin(table.append_if(&expected, &[record])).await.map(Answer::Put)
            }
        }
    }

    fn unanswered(&self) -> Error {
        let outcome =
            if self.only_reads() { "try again" } else { "the write may or may not be stored" };
        let message = format!(
            "the partition has no leader that answers, or its index is being built; {outcome}"
        );
        Refusal::TimedOut.because(message).into()
    }
}

impl Tables {
    pub fn new(catalog: Catalog) -> Arc<Tables> {
        Arc::new_cyclic(|this: &Weak<Tables>| {
            catalog.cluster.iter().for_each(|it| it.offer(Service::Tables, this.clone()));
            Tables { catalog }
        })
    }

    /// Tries for as long as it is certain that nothing has been written. `here` is the caller's shard.
    pub async fn call(&self, here: &Rc<Shard>, id: PartitionId, call: &Call) -> Result<Answer> {
        let deadline = io::now() + PATIENCE;
        loop {
            let attempt = async {
                match self.catalog.leader_of(id).ok_or_else(Error::not_leader)? {
                    leader if leader != self.catalog.id => {
                        Box::pin(self.relay(leader, id, call)).await
                    }
                    _ if here.owns(id) => call.run(&*here.table(id)?).await,
                    _ => Box::pin(self.on_owner(id, call.clone())).await,
                }
            };
            match io::timeout_at(deadline, attempt).await.unwrap_or_else(|| Err(call.unanswered()))
            {
                Err(error) if is_passing(&error) && io::now() + RETRY < deadline => {
                    io::sleep(RETRY).await
                }
                outcome => return outcome,
            }
        }
    }

    async fn on_owner(&self, id: PartitionId, call: Call) -> Result<Answer> {
        self.catalog.node.on_table(id, async move |table| call.run(&table).await).await
    }

    async fn relay(
        &self,
        leader: crate::types::NodeId,
        id: PartitionId,
        call: &Call,
    ) -> Result<Answer> {
        let cluster = self.catalog.cluster.as_ref().expect("it has other nodes");
        let request = postcard::to_allocvec(&(id, call)).expect("a call is plain data");
        let answer = async {
            let answer = cluster.relay((leader, Service::Tables), &request, PATIENCE).await?;
            postcard::from_bytes::<Result<Answer, Refused>>(&answer).or(Err(Lost::Unanswered))
        };
        let replaced = async {
            let mut views = cluster.views();
            let _ = views.wait_for(|view| !view.image.is_live(leader)).await;
            Err(Lost::Unanswered)
        };
        match futures_lite::future::or(answer, replaced).await {
            Ok(answer) => Ok(answer?),
            Err(Lost::Unanswered) if !call.only_reads() => Err(call.unanswered()),
            Err(_) => Err(Error::not_leader()),
        }
    }
}

/// Whether nothing was done, for a reason that may not last.
fn is_passing(error: &Error) -> bool {
    use Refusal::*;
    matches!(error, Error::Closed | Error::UnknownTopic { .. } | Error::UnknownPartition { .. })
        || matches!(
            error.refusal(),
            Some(NotLeader | EndUnknown | Mending | Overtaken | TooFewReplicas)
        )
}

impl Answers for Tables {
    fn answer(self: Arc<Self>, request: Bytes) -> LocalBoxFuture<'static, Bytes> {
        let answer = async move {
            let (id, call): (PartitionId, Call) = postcard::from_bytes(&request)?;
            let (unanswered, only_reads) = (call.unanswered(), call.only_reads());
            let outcome = io::timeout_at(io::now() + PATIENCE, self.on_owner(id, call)).await;
            postcard::to_allocvec(&match outcome {
                // The shard has stopped, perhaps after the write.
                None | Some(Err(Error::Closed)) if !only_reads => Err(Refused::from(unanswered)),
                Some(Err(error)) if is_passing(&error) => {
                    Err(Refusal::NotLeader.because(error.to_string()))
                }
                outcome => outcome.unwrap_or(Err(unanswered)).map_err(Refused::from),
            })
        };
        answer.map(|answer| answer.unwrap_or_default().into()).boxed_local()
    }
}
