//! Finding the cluster that this node belongs to, or founding one.
//!
//! | this node | the peers | what happens |
//! |---|---|---|
//! | is new | one is in a cluster | it joins that, unless it has topics of its own |
//! | is new | all answer, are new and list the same nodes | the one with topics, or else the lowest id, founds a cluster |
//! | is a member | most are in another cluster | it stops |
//! | is a member | one is in a rebuilt quorum | it drops its part of the old one, and keeps its records |
//! | has damaged or stale files of the quorum | one is the controller | the same |
//! | has been removed | | it stops |
//!
//! Founding needs every peer. A majority of wiped nodes would otherwise start a second cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_lite::future;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use uuid::Uuid;

use super::Agent;
use super::membership::{MemberFile, Membership};
use super::vacating::OLD_COPY;
use super::witness::Testimony;
use crate::base::types::{Error, NodeId, Refusal, Result};
use crate::cluster::controller::{Position, is_default};
use crate::cluster::peer::{Caller, Failure, Lineage, Purpose};
use crate::cluster::quorum::{REACHED, Shelf, Stamp};
use crate::runtime::io;
use crate::storage::engine::MEMBERSHIP;

/// How long the other peers are waited for, once most have answered.
const GRACE: Duration = Duration::from_millis(250);

/// A node's answer to a survey.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standing {
    node: NodeId,
    pub(super) lineage: Option<Lineage>,
    peers: BTreeSet<NodeId>,
    has_topics: bool,
    /// The node that it takes for the controller, and its address.
    pub(super) controller: Option<(NodeId, String)>,
    /// Only from the controller.
    pub(super) testimony: Option<Testimony>,
    /// The stamp that it remembers of the node that asks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) remembered: Option<Stamp>,
    /// The last entry that it has applied of those that the asking node wrote as the leader.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) written: Option<Position>,
    /// Whether it has yet to open its files of the quorum, which hold those two.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) is_opening: bool,
}

type Survey = Vec<(NodeId, String, Result<Standing, Failure>)>;

fn rejected(message: String) -> Error {
    Refusal::Invalid.because(message).into()
}

impl Agent {
    pub(super) fn standing(&self, caller: NodeId) -> Standing {
        let (config, routes) = (&self.cluster.config, self.cluster.node.routes.load());
        Standing {
            node: config.node,
            remembered: self.quorum.get().and_then(|quorum| quorum.remembered(caller)),
            written: self.quorum.get().and_then(|quorum| quorum.written_by(caller)),
            is_opening: self.quorum.get().is_none(),
            lineage: self.cluster.lineage(),
            peers: config.peers.keys().copied().collect(),
            has_topics: routes.partition_count() > 0,
            controller: self.quorum.get().and_then(|quorum| quorum.leader()),
            testimony: (self.quorum.get())
                .filter(|quorum| quorum.term_in_control().is_some())
                .map(|quorum| Testimony::of(&quorum.image.borrow())),
        }
    }

    async fn survey(&self, needs_all: bool) -> Survey {
        self.survey_of(&self.cluster.config.peers, needs_all).await
    }

    /// With `needs_all`, it waits for each peer however many have answered.
    pub(super) async fn survey_of(
        &self,
        peers: &BTreeMap<NodeId, String>,
        needs_all: bool,
    ) -> Survey {
        let (config, caller) =
            (&self.cluster.config, Caller::new(self.dialer.borrow().clone(), Purpose::Survey));
        let others = || peers.iter().filter(|(node, _)| **node != config.node);
        let (answered, most) = (watch::Sender::new(0), others().count().div_ceil(2));
        let ask = async |(node, address): (&NodeId, &String)| {
            let late = async {
                let _ = answered.subscribe().wait_for(|count| !needs_all && *count >= most).await;
                io::sleep(GRACE).await;
                Err(Failure::Unreachable(std::io::ErrorKind::TimedOut.into()))
            };
            let answer = future::or(caller.call(address, &(), config.call_timeout()), late).await;
            answered.send_modify(|count| *count += usize::from(answer.is_ok()));
            (*node, address.clone(), answer)
        };
        join_all(others().map(ask)).await
    }

    /// The node's identity, with this run durably added to it.
    pub(super) async fn find_cluster(&self, own_cluster: Uuid) -> Result<MemberFile> {
        let (home, me) = (self.cluster.node.home(), self.cluster.config.node);
        let found = if self.cluster.node.was_member() {
            None
        } else {
            Some(self.find_first_cluster(own_cluster).await?)
        };
        let shelf = Shelf::open(home.clone()).await?;
        let mut identity: Membership = match found {
            Some(identity) => identity,
            None => match shelf.get(MEMBERSHIP).await?.ok_or(Error::Closed)? {
                Some(identity) => identity,
                None => self.find_first_cluster(own_cluster).await?,
            },
        };
        if identity.node != me {
            let (dir, node) = (home.path.display(), identity.node);
            return Err(rejected(format!(
                "{dir} is node {node}'s; start with --node-id {node}, or with an empty directory"
            )));
        }
        if identity.removed {
            return Err(self.removal());
        }
        let survey = self.survey(false).await;
        identity.begin_run();
        // These files may know none of today's voters.
        let answers = survey.iter().filter_map(|(.., answer)| answer.as_ref().ok());
        let mut witnesses = answers.filter(|it| it.lineage == Some(identity.lineage));
        let age = identity.age();

        if let Some(it) = witnesses.find(|it| it.remembered.is_some_and(|it| age.is_stale(it))) {
            tracing::warn!("{OLD_COPY}: node {} has seen this node with later files", it.node);
            identity.stale = true;
        }
        self.check_peers(identity.lineage, &survey)?;
        if let Some(rebuilt) = rebuilt(identity.lineage, &survey) {
            tracing::warn!("the quorum has been rebuilt, and this node joins the new one");
            (identity.lineage, identity.vacating) = (rebuilt, true);
            if !identity.diverged {
                shelf.remove([REACHED.into()]).await?;
            }
        }
        identity.vacating = identity.vacating || self.must_vacate(&shelf, &identity).await?;
        let file = MemberFile::new(shelf, identity);
        match file.get().vacating {
            true => file.vacate().await?,
            false => drop(file.change(|_| {}).await?),
        }
        Ok(file)
    }

    pub(super) fn removal(&self) -> Error {
        let message = format!(
            "node {} has been removed from the cluster; to let it join again, empty its data \
             directories",
            self.cluster.config.node
        );
        Refusal::Removed.because(message).into()
    }

    async fn find_first_cluster(&self, own_cluster: Uuid) -> Result<Membership> {
        let me = self.standing(self.cluster.config.node);
        let identity = |lineage, founders| Membership::new(me.node, lineage, founders);
        let mut needs_all = false;
        loop {
            let survey = self.survey(std::mem::replace(&mut needs_all, true)).await;
            let answers = || survey.iter().filter_map(|(.., answer)| answer.as_ref().ok());
            let count = |lineage: &Lineage| {
                answers()
                    .filter(|it| it.lineage.is_some_and(|it| it.cluster == lineage.cluster))
                    .count()
            };
            if let Some(lineage) =
                answers().filter_map(|it| it.lineage).max_by_key(|it| (count(it), it.rebuilds))
            {
                return match me.has_topics && !self.cluster.node.was_member() {
                    false => Ok(identity(lineage, BTreeSet::new())),
                    true => Err(rejected(format!(
                        "{} holds the topics of another cluster, or of a node on its own; a node \
                         joins a running cluster with an empty directory",
                        self.cluster.node.home().path.display()
                    ))),
                };
            }
            self.check_refusals(&survey)?;
            match founder(&me, &survey) {
                Ok(node) if node == me.node => {
                    return Ok(identity(
                        Lineage { cluster: own_cluster, rebuilds: 0 },
                        me.peers.clone(),
                    ));
                }
                Ok(node) => self.set_problem(Some(format!("node {node} is founding the cluster"))),
                Err(problem) => self.set_problem(Some(problem)),
            }
            io::sleep(Duration::from_millis(50)).await;
        }
    }

    /// A survey is refused only for its version.
    fn check_refusals(&self, survey: &Survey) -> Result<()> {
        let refusal = |(.., answer): &(_, _, _)| match answer {
            Err(Failure::Refused(reason)) => Some(reason.clone()),
            _ => None,
        };
        let refusals: Vec<_> = survey.iter().filter_map(refusal).collect();
        if refusals.len() * 2 > survey.len() { Err(rejected(refusals[0].clone())) } else { Ok(()) }
    }

    fn check_peers(&self, own: Lineage, survey: &Survey) -> Result<()> {
        self.check_refusals(survey)?;
        let foreign: Vec<_> =
            lineages(survey).filter(|(_, it)| it.cluster != own.cluster).collect();
        if foreign.len() * 2 > survey.len() {
            return Err(rejected(format!(
                "{} belongs to another cluster than node {}; correct --peers, or start with an \
                 empty directory",
                self.cluster.node.home().path.display(),
                foreign[0].0
            )));
        }
        Ok(())
    }

    /// While the node has no controller, looks for a reason that will not pass.
    pub(super) async fn watch_for_rebuilds(&self) -> Result<()> {
        loop {
            io::sleep(self.cluster.config.timing.session).await;
            let lost = |view: &crate::cluster::replication::View| {
                view.adrift || view.incarnation.is_none()
            };
            if lost(&self.cluster.view.borrow()) {
                let survey = self.survey(false).await;
                self.check_peers(self.own_lineage(), &survey)?;
                self.check_not_rebuilt(&survey)?;
            }
        }
    }

    pub(super) fn check_not_rebuilt(&self, survey: &Survey) -> Result<()> {
        match rebuilt(self.own_lineage(), survey) {
            None => Ok(()),
            Some(_) => Err(rejected(
                "the quorum has been rebuilt; start this node again to join it".into(),
            )),
        }
    }

    fn own_lineage(&self) -> Lineage {
        self.cluster.lineage().expect("the node has found its cluster")
    }
}

fn lineages(survey: &Survey) -> impl Iterator<Item = (NodeId, Lineage)> {
    survey.iter().filter_map(|(node, _, answer)| Some((*node, answer.as_ref().ok()?.lineage?)))
}

/// The quorum that has replaced the node's `own`, if one has.
fn rebuilt(own: Lineage, survey: &Survey) -> Option<Lineage> {
    let ours = lineages(survey).map(|(_, it)| it).filter(|it| it.cluster == own.cluster);
    ours.filter(|it| it.rebuilds > own.rebuilds).max_by_key(|it| it.rebuilds)
}

/// The node that founds the cluster, or why none can yet.
fn founder(me: &Standing, survey: &Survey) -> Result<NodeId, String> {
    if !me.peers.contains(&me.node) {
        return Err(
            "no peer is in a cluster yet; to found one, list this node in --peers too".into()
        );
    }
    let mut all = vec![me];
    for (node, address, answer) in survey {
        all.push(match answer {
            Err(_) => Err(format!(
                "a new cluster needs all of --peers, and node {node} does not answer at {address}"
            )),
            Ok(it) if it.node != *node => Err(format!(
                "node {} is at {address}, where --peers has node {node}; correct one of them",
                it.node
            )),
            Ok(it) if it.peers != me.peers => {
                Err(format!("node {node} lists other --peers; give all founders the same"))
            }
            Ok(it) => Ok(it),
        }?);
    }
    match all.iter().filter(|it| it.has_topics).collect::<Vec<_>>()[..] {
        [] => Ok(*me.peers.first().expect("it lists itself")),
        [only] => Ok(only.node),
        [a, b, ..] => Err(format!(
            "nodes {} and {} both have topics; give all but one an empty directory",
            a.node, b.node
        )),
    }
}
