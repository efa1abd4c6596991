//! Registering nodes, fencing and unfencing them, and letting them leave.

use std::collections::BTreeSet;
use std::time::Instant;

use super::{
    Application, GUARDED, Genesis, Image, Incarnation, LATEST, Member, PendingChange, Record,
    Reply, Run, Sessions,
};
use crate::base::access::Edit;
use crate::base::types::{NodeId, Refusal, Refused};
use crate::storage::metadata::Metadata;

const MAX_NODES: usize = 1000;
/// New nodes get a vote until there are this many, and at most this many founders get one.
const USUAL_VOTERS: usize = 3;
const FOUNDING_VOTERS: usize = 5;

impl Image {
    /// The image of a broker that is in no cluster. It has no voters, since there is no quorum.
    pub fn alone(node: NodeId, metadata: &Metadata) -> Image {
        let genesis = Genesis::of(metadata, BTreeSet::new());
        let mut pending = PendingChange::new(&Image::default());
        let member =
            Member { live: true, settings: genesis.own_settings.clone(), ..Member::default() };
        pending.record(Record::Member(node, member.into()));
        pending.record(Record::Version(LATEST));
        pending.import_all(node, genesis);
        Image { access: metadata.access().clone(), ..pending.image }
    }
}

impl PendingChange {
    pub(super) fn register(
        &mut self,
        application: Application,
        sessions: &mut Sessions,
        now: Instant,
    ) -> Result<Reply, Refused> {
        let Application {
            node, registration, replaces, earlier_runs, genesis, access, lost, ..
        } = application;
        if registration.protocol < self.image.version {
            return Err(Refusal::Invalid.because(format!(
                "the cluster has been upgraded to version {} of the peer protocol, and node {node} \
                 speaks only version {}; install the release that the other nodes run",
                self.image.version, registration.protocol
            )));
        }
        if application.was_member && self.image.removed.contains(&node) {
            return Err(self.image.removal_of(node));
        }
        if self.image.members.is_empty() {
            let forming = || Refusal::NoQuorum.because("the cluster is being formed");
            self.found(node, genesis.ok_or_else(forming)?);
        }
        let known = self.image.members.get(&node).cloned();
        sessions.registering.extend(known.is_some().then_some((node, now)));
        if known.is_none() && self.image.members.len() >= MAX_NODES {
            return Err(Refusal::Invalid
                .because(format!("a cluster has at most {MAX_NODES} nodes; remove one")));
        }
        if known.as_ref().is_some_and(|founder| founder.registration.is_none()) {
            self.import_access(access);
        }
        let known = known.unwrap_or_default();
        let mut lost_data = false;
        if let Some(old) = &known.registration {
            if old.run == registration.run {
                return Ok(Reply::Registered(known.incarnation));
            }
            if known.incarnation != replaces {
                return Ok(Reply::Replace(known.incarnation));
            }
            lost_data = match old.run {
                // A rebuilt quorum knows no runs. A node that is new or repaired starts with NONE.
                Run::NONE => earlier_runs.first().is_none_or(|first| *first == Run::NONE),
                run => !earlier_runs.contains(&run),
            };
            if known.live && (lost_data || old.address != registration.address) {
                return Err(Refusal::DuplicateNode.because(format!(
                    "node {node} is running already, at {}; give each node its own --node-id",
                    old.address
                )));
            }
        }
        let incarnation = Incarnation(self.image.revision + 1);
        let mut member =
            Member { registration: Some(registration), incarnation, left: false, ..known };
        member.surplus.diverged = false;
        self.record(Record::Member(node, member.into()));
        sessions.hear(&self.image, node, incarnation, 0, now)?;
        self.raise_version();
        let lost = BTreeSet::from_iter(lost);
        self.disqualify(node, |id| lost_data || lost.contains(&id));
        self.on_restart(node);
        if self.image.voters.len() < USUAL_VOTERS && known.incarnation == Incarnation(0) {
            self.record(Record::Voters(self.image.voters.iter().copied().chain([node]).collect()));
        }
        Ok(Reply::Registered(incarnation))
    }

    /// Founders that have never started are not counted. One with an older release is refused.
    pub(super) fn raise_version(&mut self) {
        let nodes = self.image.members.values().filter_map(|it| it.registration.as_ref());
        let version = nodes.map(|it| it.protocol).min().unwrap_or(0).min(LATEST);
        if version >= GUARDED && version > self.image.version {
            self.record(Record::Version(version));
        }
    }

    pub(super) fn record_surpluses(&mut self, sessions: &mut Sessions) {
        for (node, surplus) in std::mem::take(&mut sessions.surpluses) {
            if self.image.is_guarded() && self.image.members.contains_key(&node) {
                self.change_member(node, |member| member.surplus = surplus);
            }
        }
    }

    fn found(&mut self, first: NodeId, genesis: Genesis) {
        for &node in genesis.founders.iter().chain([&first]) {
            let settings =
                if node == first { genesis.own_settings.clone() } else { Default::default() };
            self.record(Record::Member(node, Member { settings, ..Member::default() }.into()));
        }
        let others = genesis.founders.iter().copied().filter(|node| *node != first);
        let voters = [first].into_iter().chain(others).take(FOUNDING_VOTERS).collect();
        self.record(Record::Voters(voters));
        self.import_all(first, genesis);
    }

    fn import_all(&mut self, first: NodeId, genesis: Genesis) {
        self.record(Record::Defaults(genesis.defaults));
        self.record(Record::ProducerIds(genesis.next_producer_id));
        genesis.topics.into_iter().for_each(|topic| self.import(topic, first));
    }

    /// Imports a founder's users, ACLs and quotas. It replaces no password that the cluster has.
    fn import_access(&mut self, mut edits: Vec<Edit>) {
        let known = &self.image.access;
        edits.retain(|edit| match edit {
            Edit::Credential(user, scram, _) => known.credential(user, *scram).is_none(),
            _ => true,
        });
        if !edits.is_empty() {
            self.record(Record::Access(edits));
        }
    }

    pub(super) fn leave(
        &mut self,
        node: NodeId,
        incarnation: Incarnation,
        sessions: &mut Sessions,
        now: Instant,
    ) -> Result<(), Refused> {
        self.image.check_run(node, incarnation)?;
        self.change_member(node, |member| (member.live, member.left) = (false, true));
        self.follow_liveness(sessions, now);
        Ok(())
    }

    pub(super) fn fence_and_unfence(&mut self, sessions: &mut Sessions, now: Instant) {
        let flips = |&(&node, member): &(&NodeId, &Member)| match member.live {
            true => sessions.is_silent(node, now),
            false => {
                let heard = sessions.heard_for(node, member.incarnation, now).is_some();
                heard && !member.left && sessions.applied(node) >= member.incarnation.0
            }
        };
        let changed: Vec<_> = self.image.members.iter().filter(flips).map(|it| *it.0).collect();
        for &node in &changed {
            self.change_member(node, |member| member.live = !member.live);
        }
        if !changed.is_empty() || sessions.is_shrink_due {
            self.follow_liveness(sessions, now);
        }
    }

    pub(super) fn change_member(&mut self, node: NodeId, change: impl FnOnce(&mut Member)) {
        let mut member = self.image.members[&node].clone();
        change(&mut member);
        if member != self.image.members[&node] {
            self.record(Record::Member(node, member.into()));
        }
    }
}
