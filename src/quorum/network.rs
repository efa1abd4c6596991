//! The quorum's messages between nodes. Each is for a seat, and no other may answer it.

use std::cell::{Cell, OnceCell};
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use futures_lite::future;
use openraft::error::{Fatal, RPCError, RaftError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::{AnyError, BasicNode, LogId, Raft, RaftNetwork, RaftNetworkFactory, Snapshot, Vote};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::machine::Applied;
use super::{Quorum, Types};
use crate::controller::Seat;
use crate::io;
use crate::peer::Caller;

const PATIENCE: Duration = Duration::from_secs(3);
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub struct Envelope {
    to: Seat,
    message: Message,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Message {
    Vote(VoteRequest<Seat>),
    Append(AppendEntriesRequest<Types>),
    Snapshot(Vote<Seat>, Box<Applied>),
}

impl Quorum {
    pub async fn answer(
        &self,
        Envelope { to, message }: Envelope,
    ) -> Result<serde_json::Value, String> {
        fn encode(
            outcome: Result<impl Serialize, impl ToString>,
        ) -> Result<serde_json::Value, String> {
            serde_json::to_value(outcome.map_err(|error| error.to_string())?)
                .map_err(|error| error.to_string())
        }
        match message {
            _ if to != self.seat => Err("the node has another seat now".into()),
            Message::Vote(request) => encode(self.raft.vote(request).await),
            Message::Append(request) => encode(self.raft.append_entries(request).await),
            Message::Snapshot(vote, applied) => {
                encode(self.raft.install_full_snapshot(vote, applied.into_snapshot()).await)
            }
        }
    }
}

#[derive(Clone)]
pub(super) struct Network {
    pub caller: Rc<Caller>,
    pub quiet: Rc<Cell<bool>>,
    /// Set once it exists, as it is made from this network.
    pub raft: Rc<OnceCell<Weak<Raft<Types>>>>,
}

impl Network {
    /// Deposes this leader for a higher vote that an answer has shown, and returns the failure to
    /// report in place of that answer.
    ///
    /// openraft ends a follower's stream on such an answer before it steps down, and stops for good
    /// if it has a snapshot for that stream meanwhile. A request for the vote ends no stream early.
    /// It is refused just after an election, and the next answer then repeats it.
    async fn give_way(&self, higher: Vote<Seat>) -> Unreachable {
        if let Some(raft) = self.raft.get().and_then(Weak::upgrade) {
            // A node from a backup may be shown an election of its own that it has forgotten. It
            // would lead that term again without its entries, so it votes for nobody in the next.
            let higher = match higher.leader_id.node_id == raft.metrics().borrow().id {
                true => Vote::new(higher.leader_id.term + 1, Seat::default()),
                false => higher,
            };
            // Later than every entry of a lower vote. The candidate never hears of this grant, and
            // its own request is still judged by its real log.
            let last = LogId::new(higher.leader_id, 0);
            drop(raft.vote(VoteRequest::new(higher, Some(last))).await);
        }
        Unreachable::new(&AnyError::error(format!("it has a higher vote, {higher}")))
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, seat: Seat, node: &BasicNode) -> Client {
        let target = Target { network: self.clone(), seat, address: node.addr.clone() };
        Client { target: Rc::new(target), appending: None }
    }
}

struct Target {
    network: Network,
    seat: Seat,
    address: String,
}

impl Target {
    fn check_may_lead(&self) -> Result<(), Unreachable> {
        match self.network.quiet.get() {
            true => Err(Unreachable::new(&AnyError::error("the leader keeps quiet"))),
            false => Ok(()),
        }
    }

    async fn call<A: DeserializeOwned>(
        &self,
        message: Message,
        patience: Duration,
    ) -> Result<A, Unreachable> {
        let envelope = Envelope { to: self.seat, message };
        let answer: Result<Result<serde_json::Value, String>, _> =
            self.network.caller.call(&self.address, &envelope, patience).await;
        let value = answer
            .map_err(|failure| Unreachable::new(&failure))?
            .map_err(|reason| Unreachable::new(&AnyError::error(reason)))?;
        serde_json::from_value(value).map_err(|error| Unreachable::new(&error))
    }
}

/// What decides the answer to an append: the vote, the entry before it, and its last entry.
type AppendKey = (Vote<Seat>, Option<LogId<Seat>>, Option<LogId<Seat>>);
type Appended = Result<AppendEntriesResponse<Seat>, Unreachable>;

pub(super) struct Client {
    target: Rc<Target>,
    /// openraft gives an append one heartbeat's time, which a busy disk can exceed. The call goes
    /// on, and the next attempt takes its answer.
    appending: Option<Appending>,
}

struct Appending {
    key: AppendKey,
    sent: Instant,
    answer: oneshot::Receiver<Appended>,
}

type Failed = RPCError<Seat, BasicNode, RaftError<Seat>>;

impl RaftNetwork<Types> for Client {
    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Seat>, Failed> {
        self.target.check_may_lead()?;
        // openraft dates an answer from this attempt, so an old one would pass for a sign of life.
        self.appending.take_if(|kept| io::now() - kept.sent > PATIENCE);
        let key =
            (request.vote, request.prev_log_id, request.entries.last().map(|last| last.log_id));
        let mut request = Some(request);
        loop {
            let call = self.appending.get_or_insert_with(|| {
                let (target, (reply, answer)) = (self.target.clone(), oneshot::channel());
                let message = Message::Append(request.take().expect("it is sent once"));
                io::spawn(async move { drop(reply.send(target.call(message, PATIENCE).await)) });
                Appending { key, sent: io::now(), answer }
            });
            let (same, answer) = (call.key == key, (&mut call.answer).await);
            self.appending = None;
            if same {
                return match answer.map_err(|closed| Unreachable::new(&closed))?? {
                    AppendEntriesResponse::HigherVote(higher) => {
                        Err(self.target.network.give_way(higher).await.into())
                    }
                    answer => Ok(answer),
                };
            }
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Seat>,
        _: RPCOption,
    ) -> Result<VoteResponse<Seat>, Failed> {
        Ok(self.target.call(Message::Vote(request), PATIENCE).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote<Seat>,
        Snapshot { meta, snapshot }: Snapshot<Types>,
        cancel: impl Future<Output = ReplicationClosed> + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Seat>, StreamingError<Types, Fatal<Seat>>> {
        self.target.check_may_lead()?;
        let message = Message::Snapshot(vote, Applied { meta, image: *snapshot }.into());
        let send = async {
            let answer: SnapshotResponse<Seat> =
                self.target.call(message, SNAPSHOT_PATIENCE).await?;
            if answer.vote > vote {
                return Err(self.target.network.give_way(answer.vote).await.into());
            }
            Ok(answer)
        };
        future::or(send, async { Err(cancel.await.into()) }).await
    }

    fn backoff(&self) -> Backoff {
        Backoff::new(std::iter::repeat(Duration::from_millis(100)))
    }
}
