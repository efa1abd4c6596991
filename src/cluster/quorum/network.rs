//! The quorum's messages between nodes. Each is for a seat, and no other may answer it.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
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
use tokio::sync::{SetOnce, oneshot};

use super::Types;
use super::age::Stamp;
use super::guard::{Acknowledged, Guard, Introduction, Proofs};
use super::machine::{Applied, Contents};
use super::timeouts::Timeouts;
use crate::base::types::NodeId;
use crate::cluster::controller::{GUARDED, Seat, is_default};
use crate::cluster::peer::Caller;
use crate::runtime::io;

const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub struct Envelope {
    pub(super) to: Seat,
    pub(super) message: Message,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) proofs: Proofs,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Message {
    Vote(VoteRequest<Seat>),
    Append(AppendEntriesRequest<Types>),
    Snapshot(Vote<Seat>, Box<Applied>),
    Introduce(Introduction),
}

/// What this node has learnt from its calls to one other.
#[derive(Clone, Copy, Default)]
struct Contact {
    /// The vote under which the other has accepted this node's history, since the last failure.
    accepted: Option<Vote<Seat>>,
    /// The stamp that it has taken, since the last failure.
    introduced: Option<Stamp>,
    acknowledged: Option<Acknowledged>,
    /// Whether the next call goes to its address in `--peers`, and not to the registered one.
    is_moved: bool,
}

pub(super) struct Network {
    caller: Caller,
    listed: BTreeMap<NodeId, String>,
    contacts: RefCell<BTreeMap<Seat, Contact>>,
    pub guard: Rc<Guard>,
    pub timeouts: Timeouts,
    /// While this is set, nothing is sent as a leader.
    pub quiet: Cell<bool>,
    /// When a leader was last heard from, or a vote granted.
    pub heard: Cell<Instant>,
    pub has_seen_longer_log: Cell<bool>,
    /// When it last lost a term to a candidate that cannot win, since its log is shorter.
    pub outbid: Cell<Option<Instant>>,
    /// Set once the voters that can be reached have had their say on this node's files.
    pub checked: SetOnce<()>,
    /// Set once it exists, as it is made from this network.
    pub raft: OnceCell<Weak<Raft<Types>>>,
}

impl Network {
    pub fn new(
        caller: Caller,
        listed: BTreeMap<NodeId, String>,
        guard: Guard,
        timeouts: Timeouts,
    ) -> Rc<Network> {
        let (contacts, quiet, has_seen_longer_log, outbid, checked, raft) = Default::default();
        let (guard, heard) = (Rc::new(guard), Cell::new(io::now()));
        Rc::new(Network {
            caller,
            listed,
            contacts,
            guard,
            timeouts,
            quiet,
            heard,
            has_seen_longer_log,
            outbid,
            checked,
            raft,
        })
    }

    pub fn target(self: &Rc<Self>, seat: Seat, address: String) -> Target {
        Target { network: self.clone(), seat, address }
    }

    pub fn on_checked(&self) {
        let _ = self.checked.set(());
    }

    fn contact(&self, seat: Seat) -> Contact {
        self.contacts.borrow().get(&seat).copied().unwrap_or_default()
    }

    fn update(&self, seat: Seat, change: impl FnOnce(&mut Contact)) {
        change(self.contacts.borrow_mut().entry(seat).or_default())
    }

    pub fn introduced(&self, seat: Seat) -> Option<Stamp> {
        self.contact(seat).introduced
    }

    /// `None` unless this node leads.
    pub fn acknowledged(&self, seat: Seat) -> Option<Acknowledged> {
        let vote = self.raft.get()?.upgrade()?.metrics().borrow().vote;
        self.contact(seat).acknowledged.filter(|(led, _)| *led == vote)
    }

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

pub(super) struct Factory(pub Rc<Network>);

impl RaftNetworkFactory<Types> for Factory {
    type Network = Client;

    async fn new_client(&mut self, seat: Seat, node: &BasicNode) -> Client {
        Client { target: Rc::new(self.0.target(seat, node.addr.clone())), appending: None }
    }
}

pub(super) struct Target {
    pub network: Rc<Network>,
    pub seat: Seat,
    address: String,
}

impl Target {
    fn check_may_lead(&self) -> Result<(), Unreachable> {
        match self.network.quiet.get() {
            true => Err(Unreachable::new(&AnyError::error("the leader keeps quiet"))),
            false => Ok(()),
        }
    }

    pub fn on_introduced(&self, stamp: Stamp) {
        self.network.update(self.seat, |it| it.introduced = Some(stamp));
    }

    pub async fn call<A: DeserializeOwned>(
        &self,
        message: Message,
        patience: Duration,
    ) -> Result<A, Unreachable> {
        let (network, to, contact) = (&self.network, self.seat, self.network.contact(self.seat));
        let (vote, acknowledged) = match &message {
            Message::Vote(request) => (Some(request.vote), None),
            Message::Append(AppendEntriesRequest { vote, .. }) | Message::Snapshot(vote, _) => {
                (Some(*vote), network.acknowledged(to))
            }
            Message::Introduce(_) => (None, None),
        };
        let in_full = vote.is_some() && contact.accepted != vote;
        let envelope =
            Envelope { to, message, proofs: network.guard.proofs(to, acknowledged, in_full) };
        if network.guard.is_on() {
            network.caller.require(GUARDED);
        }
        let listed = network.listed.get(&to.node()).filter(|_| contact.is_moved);
        let answer: Result<Result<serde_json::Value, String>, _> =
            network.caller.call(listed.unwrap_or(&self.address), &envelope, patience).await;
        // After a failure, the other node may have restarted with any files, or at another address.
        network.update(to, |it| match answer {
            Ok(Ok(_)) if envelope.proofs.history.is_some() => it.accepted = vote,
            Ok(Ok(_)) => {}
            _ => (it.accepted, it.introduced, it.is_moved) = (None, None, !contact.is_moved),
        });
        let value = answer
            .map_err(|failure| Unreachable::new(&failure))?
            .map_err(|reason| Unreachable::new(&AnyError::error(reason)))?;
        serde_json::from_value(value).map_err(|error| Unreachable::new(&error))
    }

    /// The call goes on if openraft stops waiting for it, so that its connection is not lost.
    fn start<A: DeserializeOwned + 'static>(
        self: &Rc<Self>,
        message: Message,
    ) -> oneshot::Receiver<Result<A, Unreachable>> {
        let (target, (reply, answer)) = (self.clone(), oneshot::channel());
        io::spawn(async move {
            drop(reply.send(target.call(message, target.network.timeouts.call).await))
        });
        answer
    }

    fn last_acknowledged(&self, vote: Vote<Seat>) -> Option<LogId<Seat>> {
        let known = self.network.contact(self.seat).acknowledged;
        known.filter(|(led, _)| *led == vote).map(|(_, last)| last)
    }

    fn on_acknowledged(&self, vote: Vote<Seat>, last: Option<LogId<Seat>>) {
        let last = last.max(self.last_acknowledged(vote));
        self.network.update(self.seat, |it| it.acknowledged = last.map(|last| (vote, last)));
    }

    /// openraft is never told that a follower has lost entries, which it takes for a bug.
    fn take_answer(
        &self,
        (vote, before, last): AppendKey,
        answer: &AppendEntriesResponse<Seat>,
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
        self.appending.take_if(|kept| io::now() - kept.sent > self.target.network.timeouts.call);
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
                        Err(self.target.network.give_way(higher).await.into())
                    }
                    answer => Ok(self.target.take_answer(key, &answer).map(|()| answer)?),
                };
            }
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Seat>,
        _: RPCOption,
    ) -> Result<VoteResponse<Seat>, Failed> {
        let (own, vote) = (request.last_log_id, request.vote);
        let answer = self.target.start(Message::Vote(request));
        let answer: VoteResponse<Seat> =
            answer.await.map_err(|closed| Unreachable::new(&closed))??;
        if answer.last_log_id > own {
            self.target.network.has_seen_longer_log.set(true);
        }
        let is_rival = !answer.vote.committed && answer.vote.leader_id.node_id == self.target.seat;
        if is_rival && answer.vote > vote && answer.last_log_id < own {
            self.target.network.outbid.set(Some(io::now()));
        }
        Ok(answer)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote<Seat>,
        Snapshot { meta, snapshot }: Snapshot<Types>,
        cancel: impl Future<Output = ReplicationClosed> + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Seat>, StreamingError<Types, Fatal<Seat>>> {
        self.target.check_may_lead()?;
        let (last, Contents { image, history }) = (meta.last_log_id, *snapshot);
        let message = Message::Snapshot(vote, Applied { meta, image, history }.into());
        let send = async {
            let answer: SnapshotResponse<Seat> =
                self.target.call(message, SNAPSHOT_PATIENCE).await?;
            if answer.vote > vote {
                return Err(self.target.network.give_way(answer.vote).await.into());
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
