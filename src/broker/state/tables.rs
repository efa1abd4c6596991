//! Routing calls to a partition's table, on the node that leads it and the core that owns it.

use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};

use crate::base::record::Record;
use crate::base::types::{Error, NodeId, Offset, PartitionId, Refusal, Refused, Result};
use crate::cluster::node::{Answers, Catalog, Service};
use crate::cluster::peer::Lost;
use crate::runtime::io;
use crate::storage::engine::{Shard, SiblingRouter};
use crate::storage::table::{
    AsOf, Deletion, Page, PartitionTable, Query, SiblingRequest, wire_form,
};
use crate::wire::redis::{self, Reply, Step};

/// Long enough for an election.
const TIMEOUT: Duration = Duration::from_secs(10);
pub const MAX_REDIS_BYTES: usize = 64 << 20;
const RETRY: Duration = Duration::from_millis(20);

/// Append only: nodes send these by position.
#[derive(Clone, Serialize, Deserialize)]
pub enum Call {
    Query(Query, #[serde(with = "wire_form")] AsOf),
    /// A key, the offset that its value must have if that matters, and its new value.
    Put(Bytes, Option<Option<Offset>>, Option<Bytes>),
    Redis(Vec<Step>),
    Delete(Vec<Deletion>),
}

/// Append only: nodes send these by position.
#[derive(Serialize, Deserialize)]
pub enum Answer {
    Page(Page),
    Put(Offset),
    Redis(Vec<Reply>),
}

impl Answer {
    pub fn into_page(self) -> Page {
        let Answer::Page(page) = self else { unreachable!("a query or a deletion has a page") };
        page
    }
}

pub struct Tables {
    catalog: Catalog,
}

impl Call {
    fn only_reads(&self) -> bool {
        match self {
            Call::Query(..) => true,
            Call::Put(..) | Call::Delete(_) => false,
            Call::Redis(steps) => steps.iter().all(|(_, action)| action.only_reads()),
        }
    }

    async fn run(&self, table: &PartitionTable, max_bytes: usize) -> Result<Answer> {
        match self {
            Call::Redis(steps) => redis::run(table, steps, max_bytes).await.map(Answer::Redis),
            Call::Delete(deletions) => {
                let request = SiblingRequest::Delete(deletions.clone());
                Box::pin(table.answer_sibling(&request)).await.map(Answer::Page)
            }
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
            catalog.cluster().iter().for_each(|it| it.offer(Service::Tables, this.clone()));
            let _ = catalog.node.sibling_router.set(this.clone());
            Tables { catalog }
        })
    }

    pub async fn call(&self, here: &Rc<Shard>, id: PartitionId, call: &Call) -> Result<Answer> {
        self.call_within(Some(here), id, call, MAX_REDIS_BYTES).await
    }

    /// Retries only while it is certain that nothing has been written. `here` is the caller's
    /// shard, and `max_bytes` bounds the values of Redis commands.
    pub async fn call_within(
        &self,
        here: Option<&Rc<Shard>>,
        id: PartitionId,
        call: &Call,
        max_bytes: usize,
    ) -> Result<Answer> {
        let deadline = io::now() + TIMEOUT;
        loop {
            let attempt = async {
                let leader = self.catalog.leader_of(id).ok_or_else(Error::not_leader)?;
                match here.filter(|here| here.owns(id)) {
                    _ if leader != self.catalog.id => {
                        Box::pin(self.relay(leader, id, call, max_bytes)).await
                    }
                    Some(here) => call.run(&*here.table(id)?, max_bytes).await,
                    None => Box::pin(self.on_owner(id, call.clone(), max_bytes)).await,
                }
            };
            match io::timeout_at(deadline, attempt).await.unwrap_or_else(|| Err(call.unanswered()))
            {
                Err(error) if is_transient(&error) && io::now() + RETRY < deadline => {
                    io::sleep(RETRY).await
                }
                outcome => return outcome,
            }
        }
    }

    async fn on_owner(&self, id: PartitionId, call: Call, max_bytes: usize) -> Result<Answer> {
        self.catalog.node.on_table(id, async move |table| call.run(&table, max_bytes).await).await
    }

    async fn relay(
        &self,
        leader: NodeId,
        id: PartitionId,
        call: &Call,
        max_bytes: usize,
    ) -> Result<Answer> {
        let cluster = self.catalog.cluster().expect("it has other nodes");
        let request = postcard::to_allocvec(&(id, call, max_bytes)).expect("a call is plain data");
        let answer = async {
            let answer = cluster.relay((leader, Service::Tables), &request, TIMEOUT).await?;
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
fn is_transient(error: &Error) -> bool {
    use Refusal::*;
    matches!(error, Error::Closed | Error::UnknownTopic { .. } | Error::UnknownPartition { .. })
        || matches!(
            error.refusal(),
            Some(NotLeader | EndUnknown | Repairing | Overtaken | TooFewReplicas)
        )
}

impl SiblingRouter for Tables {
    fn deliver(
        self: Arc<Self>,
        id: PartitionId,
        request: SiblingRequest,
    ) -> LocalBoxFuture<'static, Result<Page>> {
        let call = match request {
            SiblingRequest::Query(query) => Call::Query(query, AsOf::Now),
            SiblingRequest::Delete(deletions) => Call::Delete(deletions),
        };
        Box::pin(async move { self.call_within(None, id, &call, 0).await.map(Answer::into_page) })
    }
}

impl Answers for Tables {
    fn answer(self: Arc<Self>, request: Bytes) -> LocalBoxFuture<'static, Bytes> {
        let answer = async move {
            let ((id, call), rest) = postcard::take_from_bytes::<(PartitionId, Call)>(&request)?;
            // A node of release 0.1.0 sends no limit, and ignores one.
            let max_bytes = postcard::from_bytes(rest).unwrap_or(MAX_REDIS_BYTES);
            let (unanswered, only_reads) = (call.unanswered(), call.only_reads());
            let outcome =
                io::timeout_at(io::now() + TIMEOUT, self.on_owner(id, call, max_bytes)).await;
            let outcome = match outcome {
                // The shard has stopped, perhaps after the write.
                None | Some(Err(Error::Closed)) if !only_reads => Err(Refused::from(unanswered)),
                Some(Err(error)) if is_transient(&error) => {
                    Err(Refusal::NotLeader.because(error.to_string()))
                }
                outcome => outcome.unwrap_or(Err(unanswered)).map_err(Refused::from),
            };
            let len =
                postcard::serialize_with_flavor(&outcome, postcard::ser_flavors::Size::default())?;
            postcard::to_extend(&outcome, Vec::with_capacity(len))
        };
        answer.map(|answer| answer.unwrap_or_default().into()).boxed_local()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::base::types::pinned::{ID, positional};
    use crate::wire::redis::Action;

    #[test]
    fn calls_keep_their_bytes() {
        positional::<PartitionId>(json!([
            [{"topic": ID, "index": 2}, "10 00000000000000000000000000000001 02"],
        ]));
        let scan = json!({"prefix": "p", "after": "a", "limit": 3, "values": true});
        positional::<Call>(json!([
            [{"Query": [{"Get": ["k"]}, "Now"]}, "00 00 01016b 00"],
            [{"Query": [{"Scan": scan}, {"Offset": 1}]}, "00 01 0170 010161 03 01 0102"],
            [{"Query": [{"History": {"key": "k", "before": 2}}, "Now"]}, "00 02 016b 0104 00"],
            [{"Query": [{"Get": []}, {"Time": 3}]}, "00 0000 0206"],
            [{"Put": ["k", 1, "v"]}, "01 016b 010102 010176"],
            [{"Redis": [["k", "Exists"]]}, "02 01 016b 04"],
            [{"Delete": [{"key": "k", "offset": 1, "timestamp": 2}]}, "03 01 016b 02 04"],
        ]));
    }

    #[test]
    fn answers_keep_their_bytes() {
        let row = json!({
            "partition": 1, "offset": 2, "timestamp": 3, "key": "k", "value": "v",
            "headers": [["h", null]],
        });
        let page = json!({"rows": [row], "rest": {"Get": []}, "count": 7});
        positional::<Answer>(json!([
            [{"Page": page}, "00 01 01 04 06 016b 010176 01016800 010000 07"],
            [{"Put": 1}, "01 02"],
            [{"Redis": ["Null"]}, "02 01 00"],
        ]));
    }

    #[test]
    fn redis_actions_keep_their_bytes() {
        let only = |which: &str| {
            json!({
                "absent": which == "absent", "present": which == "present",
                "later": which == "later", "sooner": which == "sooner",
            })
        };
        let set = json!({
            "value": "v", "expiry": "Keep", "only": only("absent"),
            "returns_old": true, "counts": false,
        });
        positional::<Action>(json!([
            [{"Get": "Never"}, "00 00"],
            [{"Set": set}, "01 0176 01 01000000 01 00"],
            [{"Delete": {"returns_old": true}}, "02 01"],
            [{"Refuse": "Null"}, "03 00"],
            ["Exists", "04"],
            ["Type", "05"],
            ["Length", "06"],
            [{"Add": -1}, "07 01"],
            [{"AddFloat": 1.5}, "08 000000000000f83f"],
            [{"Append": "v"}, "09 0176"],
            [{"Expire": [{"In": 1}, only("present")]}, "0a 0202 00010000"],
            [{"Expire": [{"At": 2}, only("later")]}, "0a 0304 00000100"],
            [{"TimeToLive": {"unit": 1, "is_absolute": true}}, "0b 02 01"],
        ]));
    }

    #[test]
    fn redis_replies_keep_their_bytes() {
        positional::<Reply>(json!([
            ["Null", "00"],
            [{"Status": "s"}, "01 0173"],
            [{"Error": "e"}, "02 0165"],
            [{"Integer": 1}, "03 02"],
            [{"Bulk": "b"}, "04 0162"],
            [{"Array": ["Null"]}, "05 01 00"],
            [{"Map": [[{"Integer": 1}, "Null"]]}, "06 01 0302 00"],
        ]));
    }
}
