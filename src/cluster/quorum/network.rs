//! The quorum's messages between nodes. Each is for one Raft id, and no other may answer it.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use futures_lite::future;
use openraft::AsyncRuntime as _;
use openraft::error::{Fatal, RPCError, RaftError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::{AnyError, BasicNode, LogId, Raft, RaftNetwork, RaftNetworkFactory, Snapshot, Vote};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::election::ElectionTimer;
use super::guard::{Acknowledged, Guard, Introduction, Proofs};
use super::runtime::Runtime;
use super::staleness::Generation;
use super::state_machine::Applied;
use super::timeouts::Timeouts;
use super::types::{Contents, Types};
use crate::base::types::NodeId;
use crate::cluster::controller::{GUARDED, RaftId, is_default};
use crate::cluster::peer::Caller;
use crate::runtime::io;

const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub struct Envelope {
    pub(super) to: RaftId,
    pub(super) message: Message,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) proofs: Proofs,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Message {
    Vote(VoteRequest<RaftId>),
    Append(AppendEntriesRequest<Types>),
    Snapshot(Vote<RaftId>, Box<Applied>),
    Introduce(Introduction),
}

/// What this node has learnt from its calls to one other.
#[derive(Clone, Copy, Default)]
struct Contact {
    /// The vote under which the other has accepted this node's history, since the last failure.
    accepted: Option<Vote<RaftId>>,
    /// The generation that it has accepted, since the last failure.
    introduced: Option<Generation>,
    acknowledged: Option<Acknowledged>,
    /// Whether the next call goes to its address in `--peers`, and not to the registered one.
    is_moved: bool,
}

pub(super) struct Network {
    caller: Caller,
    /// The addresses in `--peers`.
    listed: BTreeMap<NodeId, String>,
    contacts: RefCell<BTreeMap<RaftId, Contact>>,
    /// While this is set, nothing is sent as a leader.
    pub muted: Cell<bool>,
    /// Raft is made from this network, so it is attached afterwards.
    raft: OnceCell<Weak<Raft<Types>>>,
    pub guard: Rc<Guard>,
    pub election: ElectionTimer,
    pub timeouts: Timeouts,
}

impl Network {
    pub fn new(
        caller: Caller,
        listed: BTreeMap<NodeId, String>,
        guard: Rc<Guard>,
        timeouts: Timeouts,
    ) -> Rc<Network> {
        let ((contacts, muted, raft), election) = (Default::default(), ElectionTimer::new());
        Rc::new(Network { caller, listed, contacts, muted, raft, guard, election, timeouts })
    }

    pub fn attach(&self, raft: &Rc<Raft<Types>>) {
        self.raft.get_or_init(|| Rc::downgrade(raft));
    }

    pub fn target(self: &Rc<Self>, raft_id: RaftId, address: String) -> Target {
        Target { network: self.clone(), raft_id, address }
    }

    fn contact(&self, raft_id: RaftId) -> Contact {
        self.contacts.borrow().get(&raft_id).copied().unwrap_or_default()
    }

    fn update(&self, raft_id: RaftId, change: impl FnOnce(&mut Contact)) {
        change(self.contacts.borrow_mut().entry(raft_id).or_default())
    }

    pub fn introduced(&self, raft_id: RaftId) -> Option<Generation> {
        self.contact(raft_id).introduced
    }

    /// `None` unless this node leads.
    pub fn acknowledged(&self, raft_id: RaftId) -> Option<Acknowledged> {
        let vote = self.raft.get()?.upgrade()?.metrics().borrow().vote;
        self.contact(raft_id).acknowledged.filter(|(led, _)| *led == vote)
    }

    /// Deposes this leader for a higher vote that an answer has shown, and returns the failure to
    /// report in place of that answer.
    ///
    /// Given such an answer, openraft ends the follower's stream before it steps down, and stops
    /// for good if it has a snapshot for that stream meanwhile. So it is given a vote request
    /// instead. It refuses that just after an election, and the next answer then tries again.
    async fn step_down_for(&self, higher: Vote<RaftId>) -> Unreachable {
        if let Some(raft) = self.raft.get().and_then(Weak::upgrade) {
            // A node from a backup may be shown an election of its own that it has forgotten. It
            // would lead that term again without its entries, so it votes for nobody in the next.
            let higher = match higher.leader_id.node_id == raft.metrics().borrow().id {
                true => Vote::new(higher.leader_id.term + 1, RaftId::default()),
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

impl RaftNetworkFactory<Types> for Rc<Network> {
    type Network = Client;

    async fn new_client(&mut self, raft_id: RaftId, node: &BasicNode) -> Client {
        Client { target: Rc::new(self.target(raft_id, node.addr.clone())), appending: None }
    }
}

pub(super) struct Target {
    pub network: Rc<Network>,
    pub raft_id: RaftId,
    address: String,
}

impl Target {
    fn check_may_lead(&self) -> Result<(), Unreachable> {
        match self.network.muted.get() {
            true => Err(Unreachable::new(&AnyError::error("the leader is muted"))),
            false => Ok(()),
        }
    }

    pub fn on_introduced(&self, generation: Generation) {
        self.network.update(self.raft_id, |it| it.introduced = Some(generation));
    }

    pub async fn call<A: DeserializeOwned>(
        &self,
        message: Message,
        timeout: Duration,
    ) -> Result<A, Unreachable> {
        let (network, to) = (&self.network, self.raft_id);
        let contact = network.contact(to);
        let (vote, acknowledged) = match &message {
            Message::Vote(request) => (Some(request.vote), None),
            Message::Append(AppendEntriesRequest { vote, .. }) | Message::Snapshot(vote, _) => {
                (Some(*vote), network.acknowledged(to))
            }
            Message::Introduce(_) => (None, None),
        };
        let in_full = vote.is_some() && contact.accepted != vote;
        let proofs = network.guard.proofs(to, acknowledged, in_full);
        let envelope = Envelope { to, message, proofs };
        if network.guard.is_on() {
            network.caller.require(GUARDED);
        }
        let listed = network.listed.get(&to.node()).filter(|_| contact.is_moved);
        let answer: Result<Result<serde_json::Value, String>, _> =
            network.caller.call(listed.unwrap_or(&self.address), &envelope, timeout).await;
        // After a failure, the other node may have restarted with any files, or at another address.
        network.update(to, |it| match answer {
            Ok(Ok(_)) if envelope.proofs.history.is_some() => it.accepted = vote,
            Ok(Ok(_)) => {}
            _ => (it.accepted, it.introduced, it.is_moved) = (None, None, !contact.is_moved),
        });
        let answer = answer.map_err(|failure| Unreachable::new(&failure))?;
        let value = answer.map_err(|reason| Unreachable::new(&AnyError::error(reason)))?;
        serde_json::from_value(value).map_err(|error| Unreachable::new(&error))
    }

    /// The call goes on if openraft stops waiting for it, so that its connection is not lost.
    fn start<A: DeserializeOwned + 'static>(
        self: &Rc<Self>,
        message: Message,
    ) -> oneshot::Receiver<Result<A, Unreachable>> {
        let target = self.clone();
        Runtime::spawn(async move { target.call(message, target.network.timeouts.call).await })
    }

    fn last_acknowledged(&self, vote: Vote<RaftId>) -> Option<LogId<RaftId>> {
        let known = self.network.contact(self.raft_id).acknowledged;
        known.filter(|(led, _)| *led == vote).map(|(_, last)| last)
    }

    fn on_acknowledged(&self, vote: Vote<RaftId>, last: Option<LogId<RaftId>>) {
        let last = last.max(self.last_acknowledged(vote));
        self.network.update(self.raft_id, |it| it.acknowledged = last.map(|last| (vote, last)));
    }

    /// Reports a follower that has lost entries as unreachable, as openraft takes that for a bug.
    fn take_answer(
        &self,
        (vote, before, last): AppendKey,
        answer: &AppendEntriesResponse<RaftId>,
    ) -> Result<(), Unreachable> {
        let known = self.last_acknowledged(vote);
        match answer {
            AppendEntriesResponse::Success => self.on_acknowledged(vote, last.or(before)),
            AppendEntriesResponse::Conflict if known.is_some() && before <= known => {
                return Err(Unreachable::new(&AnyError::error("it has lost entries")));
            }
            _ => {}
        }
        Ok(())
    }
}

/// What decides the answer to an append: the vote, the entry before it, and its last entry.
type AppendKey = (Vote<RaftId>, Option<LogId<RaftId>>, Option<LogId<RaftId>>);
type Appended = Result<AppendEntriesResponse<RaftId>, Unreachable>;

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

type Failed = RPCError<RaftId, BasicNode, RaftError<RaftId>>;

impl RaftNetwork<Types> for Client {
    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<RaftId>, Failed> {
        self.target.check_may_lead()?;
        // openraft dates an answer from this attempt, so an old one would pass for a sign of life.
        self.appending.take_if(|it| io::now() - it.sent > self.target.network.timeouts.call);
        let key =
            (request.vote, request.prev_log_id, request.entries.last().map(|last| last.log_id));
        let mut request = Some(request);
        loop {
            let call = self.appending.get_or_insert_with(|| {
                let message = Message::Append(request.take().expect("it is sent once"));
                Appending { key, sent: io::now(), answer: self.target.start(message) }
            });
            let (same, answer) = (call.key == key, (&mut call.answer).await);
            self.appending = None;
            if same {
                return match answer.map_err(|closed| Unreachable::new(&closed))?? {
                    AppendEntriesResponse::HigherVote(higher) => {
                        Err(self.target.network.step_down_for(higher).await.into())
                    }
                    answer => Ok(self.target.take_answer(key, &answer).map(|()| answer)?),
                };
            }
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<RaftId>,
        _: RPCOption,
    ) -> Result<VoteResponse<RaftId>, Failed> {
        let (own, vote) = (request.last_log_id, request.vote);
        let answer = self.target.start(Message::Vote(request));
        let answer: VoteResponse<RaftId> = answer.await.map_err(|it| Unreachable::new(&it))??;
        if answer.last_log_id > own {
            self.target.network.election.on_longer_log();
        }
        let is_rival =
            !answer.vote.committed && answer.vote.leader_id.node_id == self.target.raft_id;
        if is_rival && answer.vote > vote && answer.last_log_id < own {
            self.target.network.election.on_preempted();
        }
        Ok(answer)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote<RaftId>,
        Snapshot { meta, snapshot }: Snapshot<Types>,
        cancel: impl Future<Output = ReplicationClosed> + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<RaftId>, StreamingError<Types, Fatal<RaftId>>> {
        self.target.check_may_lead()?;
        let (last, Contents { image, history }) = (meta.last_log_id, *snapshot);
        let message = Message::Snapshot(vote, Applied { meta, image, history }.into());
        let send = async {
            let answer: SnapshotResponse<RaftId> =
                self.target.call(message, SNAPSHOT_TIMEOUT).await?;
            if answer.vote > vote {
                return Err(self.target.network.step_down_for(answer.vote).await.into());
            }
            self.target.on_acknowledged(vote, last);
            Ok(answer)
        };
        future::or(send, async { Err(cancel.await.into()) }).await
    }

    fn backoff(&self) -> Backoff {
        Backoff::new(std::iter::repeat(Duration::from_millis(100)))
    }
}
