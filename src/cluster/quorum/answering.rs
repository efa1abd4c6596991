//! Answering the quorum's messages from other nodes.

use openraft::raft::AppendEntriesResponse;
use serde::Serialize;
use serde_json::Value;

use super::Quorum;
use super::guard::Recollection;
use super::network::{Envelope, Message};
use crate::runtime::io;

fn encode(outcome: Result<impl Serialize, impl ToString>) -> Result<Value, String> {
    serde_json::to_value(outcome.map_err(|error| error.to_string())?).map_err(|e| e.to_string())
}

impl Quorum {
    pub async fn answer(&self, envelope: Envelope) -> Result<Value, String> {
        let (Envelope { to, message, mut proofs }, network) = (envelope, &self.network);
        // Having admitted itself, the only voter has nothing else to show that it is an old copy.
        if let Some(sender) = proofs.sender.filter(|_| self.is_only_voter()) {
            network.guard.check_own_entry(sender.seat.node(), proofs.written)?;
        }
        match message {
            _ if to != self.seat => Err("the node has another seat now".into()),
            Message::Introduce(introduction) => {
                let remembered = network.guard.remember(introduction).await;
                encode(remembered.map(|remembered| {
                    let acknowledged = network.acknowledged(remembered.seat);
                    Recollection { remembered, acknowledged }
                }))
            }
            Message::Vote(request) => {
                // Raft refuses a shorter log by itself, and tells the candidate why.
                proofs.history.take_if(|_| request.last_log_id < network.guard.log.last());
                network.guard.check(request.vote.leader_id.node_id, &proofs)?;
                let answer = self.raft.vote(request).await;
                if answer.as_ref().is_ok_and(|it| it.vote_granted) {
                    network.heard.set(io::now());
                }
                encode(answer)
            }
            Message::Append(request) => {
                network.guard.check(request.vote.leader_id.node_id, &proofs)?;
                if request.vote >= self.metrics.borrow().vote {
                    network.heard.set(io::now());
                }
                let answer = self.raft.append_entries(request).await;
                if answer
                    .as_ref()
                    .is_ok_and(|it| !matches!(it, AppendEntriesResponse::HigherVote(_)))
                {
                    network.heard.set(io::now());
                    network.on_checked();
                }
                encode(answer)
            }
            Message::Snapshot(vote, applied) => {
                network.guard.check(vote.leader_id.node_id, &proofs)?;
                let answer = self.raft.install_full_snapshot(vote, applied.into_snapshot()).await;
                if answer.as_ref().is_ok_and(|it| it.vote == vote) {
                    network.heard.set(io::now());
                }
                encode(answer)
            }
        }
    }
}
