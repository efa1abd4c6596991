//! Getting a request to the controller, wherever that is now.

use std::time::{Duration, Instant};

use futures_lite::future;

use super::Agent;
use super::desk::Answer;
use crate::base::types::{Refusal, Refused};
use crate::cluster::controller::{Reply, Request};
use crate::runtime::io;

const RETRY: Duration = Duration::from_millis(30);

impl Agent {
    /// Tries until `deadline`, giving each node that may be the controller `patience`. Returns the
    /// reply with the revision in which it holds. After `NoQuorum`,
    /// the request may still take effect.
    pub(super) async fn ask(
        &self,
        request: &Request,
        patience: Duration,
        deadline: Instant,
    ) -> Result<(u64, Reply), Refused> {
        let mut cause = "no majority of the voters is running and in touch".into();
        let tries = async {
            let mut asks_around = false;
            loop {
                match self.try_once(request, patience, asks_around).await {
                    Some(Answer::Reply(revision, reply)) => return Ok((revision, reply)),
                    Some(Answer::Refused(refused)) if refused.kind != Refusal::NoQuorum => {
                        return Err(refused);
                    }
                    Some(Answer::Refused(refused)) => cause = refused.message,
                    Some(Answer::Elsewhere(address)) => drop(self.hint.replace(address)),
                    None => drop(self.hint.take()),
                }
                // A node that the quorum does not write to any more knows an old leader.
                asks_around = io::random().is_multiple_of(2);
                io::sleep(RETRY).await;
            }
        };
        let outcome = io::timeout_at(deadline, tries).await;
        outcome.unwrap_or_else(|| {
            Err(Refusal::NoQuorum
                .because(format!("the cluster has no controller: {cause}; try again")))
        })
    }

    async fn try_once(
        &self,
        request: &Request,
        patience: Duration,
        asks_around: bool,
    ) -> Option<Answer> {
        let (quorum, caller, config) =
            (self.quorum.get()?, self.controller.get()?, &self.cluster.config);
        let leader = quorum.leader();
        if quorum.term_in_control().is_some() {
            return Some(self.serve_request(request.clone()).await);
        }
        let known = leader.clone().filter(|(node, _)| *node != config.node && !asks_around);
        let address = self
            .hint
            .borrow()
            .clone()
            .or(known.map(|(_, address)| address))
            .or_else(|| self.any_peer())?;
        let replaced = async {
            while quorum
                .leader()
                .is_none_or(|now| Some(&now) == leader.as_ref() || now.1 == address)
            {
                io::sleep(RETRY).await;
            }
            None
        };
        let answer =
            future::or(async { caller.call(&address, request, patience).await.ok() }, replaced)
                .await;
        if matches!(answer, Some(Answer::Reply(..))) {
            self.hint.replace(Some(address));
        }
        answer
    }

    fn any_peer(&self) -> Option<String> {
        let (config, image) = (&self.cluster.config, self.quorum().image.borrow().clone());
        let voters =
            image.voters.iter().filter_map(|node| Some(&image.registration(*node)?.address));
        let all: Vec<_> =
            config.peers.values().chain(voters).filter(|it| **it != config.address).collect();
        all.get(io::random() as usize % all.len().max(1)).map(|address| address.to_string())
    }
}
