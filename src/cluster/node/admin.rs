//! Changing the cluster from any thread. A change is visible on this node when its call returns.

use std::rc::Rc;
use std::time::Duration;

use super::{Agent, Cluster};
use crate::base::access::Edit;
use crate::base::types::{Error, Refusal, Refused, Result, TopicSettings};
use crate::cluster::controller::{Reply, Request, Target};
use crate::runtime::io;

/// Long enough for an election, and for nodes that were started together to find each other.
const PATIENCE: Duration = Duration::from_secs(10);

impl Cluster {
    pub async fn request(&self, request: Request) -> Result<Reply> {
        let ask = async move |agent: Rc<Agent>| {
            let deadline = io::now() + PATIENCE;
            let (revision, reply) = agent.ask(&request, PATIENCE / 2, deadline).await?;
            let mut mirrored = agent.cluster.mirrored.subscribe();
            io::timeout_at(deadline, mirrored.wait_for(|mirrored| *mirrored >= revision)).await;
            Ok(reply)
        };
        self.agent.call(ask).await
    }

    /// For a request that has `count` items, each of which succeeds or fails by itself.
    pub async fn request_each(
        &self,
        request: Request,
        count: usize,
    ) -> Result<Vec<Result<(), Refused>>> {
        match self.request(request).await? {
            Reply::Each(outcomes) if outcomes.len() == count => Ok(outcomes),
            reply => Err(unexpected(reply)),
        }
    }

    /// Whether this node has caught up with all that the controller had when it was called.
    pub async fn catch_up(&self) -> bool {
        let ask = async |agent: Rc<Agent>| {
            Ok(agent.ask(&Request::Revision, PATIENCE / 10, io::now() + PATIENCE / 5).await?.0)
        };
        self.agent.call(ask).await.is_ok_and(|revision| self.image().revision >= revision)
    }

    pub async fn reserve_producer_ids(&self) -> Result<std::ops::Range<i64>> {
        match self.request(Request::ReserveProducerIds).await? {
            Reply::ProducerIds(ids) => Ok(ids),
            reply => Err(unexpected(reply)),
        }
    }

    pub async fn edit_access(&self, edits: Vec<Edit>) -> Result<()> {
        let request =
            || Request::EditAccess { after: self.image().access_revision, edits: edits.clone() };
        while self.request(request()).await? == Reply::Conflict {}
        Ok(())
    }

    /// Applies `change` to the settings as they are, again if someone else changes them meanwhile.
    pub async fn configure(
        &self,
        target: Target,
        change: impl Fn(&mut TopicSettings) -> Result<()>,
        dry_run: bool,
    ) -> Result<()> {
        loop {
            let before = self.image().settings(target)?.clone();
            let mut after = before.clone();
            change(&mut after)?;
            target.check(&after)?;
            if dry_run
                || self.request(Request::Configure { target, before, after }).await?
                    != Reply::Conflict
            {
                return Ok(());
            }
        }
    }
}

fn unexpected(reply: Reply) -> Error {
    Refusal::Invalid.because(format!("the controller answered {reply:?}")).into()
}
