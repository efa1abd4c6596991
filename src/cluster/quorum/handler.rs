//! Answers the quorum's messages from other nodes. Raft sees only those that the guard accepts.

use openraft::Raft;
use openraft::raft::AppendEntriesResponse::HigherVote;
use serde::Serialize;
use serde_json::Value;

use super::guard::IntroductionReply;
use super::network::{Envelope, Message, Network};
use super::types::{Types, is_only_voter};

fn encode(outcome: Result<impl Serialize, impl ToString>) -> Result<Value, String> {
    serde_json::to_value(outcome.map_err(|error| error.to_string())?).map_err(|e| e.to_string())
}

pub(super) async fn answer(
    raft: &Raft<Types>,
    network: &Network,
    Envelope { to, message, mut proofs }: Envelope,
) -> Result<Value, String> {
    let (Network { guard, election, .. }, metrics) = (network, raft.metrics());
    // The only voter registers with itself, so nothing else can show that it is an old copy.
    if let Some(sender) = proofs.sender.filter(|_| is_only_voter(&metrics.borrow())) {
        guard.check_own_entry(sender.raft_id.node(), proofs.written)?;
    }
    if to != metrics.borrow().id {
        return Err("the node has another Raft id now".into());
    }
    match message {
        Message::Introduce(introduction) => {
            let remembered = guard.remember(introduction).await.map_err(|it| it.to_string())?;
            let acknowledged = network.acknowledged(remembered.raft_id);
            encode(Ok::<_, String>(IntroductionReply { remembered, acknowledged }))
        }
        Message::Vote(request) => {
            // Raft refuses a shorter log by itself, and tells the candidate why.
            proofs.history.take_if(|_| request.last_log_id < guard.last_entry());
            guard.check(request.vote.leader_id.node_id, &proofs)?;
            let answer = raft.vote(request).await;
            if answer.as_ref().is_ok_and(|it| it.vote_granted) {
                election.reset();
            }
            encode(answer)
        }
        Message::Append(request) => {
            guard.check(request.vote.leader_id.node_id, &proofs)?;
            if request.vote >= metrics.borrow().vote {
                election.reset();
            }
            let answer = raft.append_entries(request).await;
            if answer.as_ref().is_ok_and(|it| !matches!(it, HigherVote(_))) {
                election.reset();
                guard.on_checked();
            }
            encode(answer)
        }
        Message::Snapshot(vote, applied) => {
            guard.check(vote.leader_id.node_id, &proofs)?;
            let answer = raft.install_full_snapshot(vote, applied.into_snapshot()).await;
            if answer.as_ref().is_ok_and(|it| it.vote == vote) {
                election.reset();
            }
            encode(answer)
        }
    }
}
