//! Gives each of a shard's partitions the role that the image has for it, and reviews the led ones.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future;

use super::candidacy::Candidacies;
use super::context::{Context, View};
use super::leader::Leader;
use super::led::{LedPartition, LedPartitions, SendSlot};
use super::sender::Senders;
use crate::base::types::{PartitionId, TopicId};
use crate::cluster::controller::{Assignment, Report, Topic};
use crate::runtime::io;
use crate::runtime::shard::Route;
use crate::storage::engine::Shard;
use crate::storage::log::{AssignmentEpochs, Partition};

/// The topics that have their roles, as they were then.
type Seen = BTreeMap<TopicId, (Arc<Topic>, Arc<Route>)>;

pub struct Roles {
    shard: Rc<Shard>,
    context: Context,
    led: Rc<LedPartitions>,
    senders: Senders,
    candidacies: Candidacies,
}

impl Roles {
    pub fn start(shard: Rc<Shard>, context: Context) {
        let (led, candidacies) = (Rc::<LedPartitions>::default(), Candidacies::default());
        let senders = Senders::new(shard.clone(), context.clone(), led.clone());
        let roles = Rc::new(Roles { shard, context, led, senders, candidacies });
        let candidate = roles.clone();
        io::spawn(async move { candidate.candidacies.report_forever(&candidate.context).await });
        io::spawn(roles.clone().follow_views());
        io::spawn(async move { roles.led.review_forever(|led| roles.review(led)).await });
    }

    async fn follow_views(self: Rc<Self>) {
        let (mut views, mut routes) =
            (self.context.view.clone(), self.shard.node.routed.subscribe());
        let (mut seen, mut incarnation) = (Seen::new(), None);
        loop {
            let view = views.borrow_and_update().clone();
            routes.mark_unchanged();
            if std::mem::replace(&mut incarnation, view.incarnation) != view.incarnation {
                seen.clear();
            }
            self.update_led(&view);
            let complete = self.assign(&view, &mut seen);
            self.senders.on_view(&view);
            drop(view);
            let changed = future::or(views.changed(), routes.changed());
            let pause = if complete { Duration::from_secs(3600) } else { Duration::from_millis(2) };
            if let Some(Err(_)) = io::timeout_at(io::now() + pause, changed).await {
                return;
            }
        }
    }

    /// A partition that is leaving the shard is led here until it has gone.
    fn update_led(&self, view: &View) {
        let all: Vec<_> = self.led.all().values().cloned().collect();
        for led in all {
            let Assignment { epoch, version, .. } = led.leader.borrow().assignment;
            let assignment = view.image.assignment(led.id).ok().filter(|it| it.epoch == epoch);
            let may_lead = view.incarnation.is_some() && !led.partition.context.is_retired();
            let Some(assignment) = assignment.filter(|_| may_lead) else {
                self.led.resign(&led);
                continue;
            };
            led.partition.replica.set_isolated(view.isolated);
            if assignment.version != version {
                led.leader.borrow_mut().on_assignment(assignment, io::now());
                self.connect(&led);
            }
        }
    }

    /// Returns whether every partition could be given its role.
    fn assign(&self, view: &View, seen: &mut Seen) -> bool {
        let (routes, mut complete) = (self.shard.node.routes.load_full(), true);
        seen.retain(|id, _| view.image.topics.contains_key(id));
        for topic in view.image.topics.values() {
            let Some(route) = routes.by_id(topic.id) else { continue };
            let old = seen.get(&topic.id);
            if old.is_some_and(|old| Arc::ptr_eq(&old.0, topic) && Arc::ptr_eq(&old.1, route)) {
                continue;
            }
            let mut busy = false;
            for ((id, assignment), placement) in topic.assignments().zip(&route.partitions) {
                let here = placement.placed && placement.shard == self.shard.id;
                match here.then(|| self.shard.partition(id).ok()).flatten() {
                    Some(partition) if partition.is_busy() => busy = true,
                    Some(partition) => self.give_role(id, partition, assignment, view),
                    None => {}
                }
            }
            complete &= !busy;
            seen.extend((!busy).then(|| (topic.id, (topic.clone(), route.clone()))));
        }
        complete
    }

    fn give_role(
        &self,
        id: PartitionId,
        partition: Rc<Partition>,
        assignment: &Assignment,
        view: &View,
    ) {
        let me = self.context.dialer.node;
        let epochs = || AssignmentEpochs {
            is_in_sync: assignment.in_sync.contains(&me),
            can_report_ahead: view.image.is_guarded(),
            joined: assignment.joined.get(&me).copied().unwrap_or_default(),
            compared: assignment.compared,
            forgotten: assignment.forgotten.clone(),
        };
        if view.incarnation.is_none() {
            partition.replica.stand_by();
        } else if !assignment.replicas.contains(&me) {
            partition.give_up_replica(epochs());
        } else if assignment.leader != Some(me) {
            partition.replica.follow(assignment.epoch, epochs());
            if assignment.leader.is_none() && assignment.in_sync.contains(&me) {
                self.candidacies.add(id, assignment.epoch, partition);
            }
        } else if !self.led.all().get(&id).is_some_and(|it| Rc::ptr_eq(&it.partition, &partition)) {
            let mut leader = Leader::new(me, assignment, partition.replica.marks().1);
            if partition.replica.leader_epoch() == Some(assignment.epoch) {
                leader.inherit();
            }
            let led = self.led.add(id, partition, leader);
            led.partition.replica.set_isolated(view.isolated);
            self.connect(&led);
        }
    }

    /// Gives each follower of the partition a slot in its node's send queue.
    fn connect(&self, led: &Rc<LedPartition>) {
        {
            let (leader, slots) = (&mut *led.leader.borrow_mut(), &mut *led.slots.borrow_mut());
            slots.retain(|slot| leader.follower(slot.node).is_some());
            for follower in &mut leader.followers {
                if !slots.iter().any(|slot| slot.node == follower.node) {
                    let queue = self.senders.queue(follower.node);
                    follower.on_link(queue.connected_to(), io::now());
                    slots.push(SendSlot::new(follower.node, queue, led));
                }
            }
            slots.iter().for_each(|slot| slot.enqueue(true));
        }
        led.publish();
        led.schedule_review();
    }

    fn review(&self, led: &Rc<LedPartition>) {
        if led.partition.context.is_retired() {
            return self.led.resign(led);
        }
        let (marks, end) = led.partition.replica.marks();
        let report =
            led.leader.borrow_mut().on_tick(led.id, marks, end, self.context.max_lag, io::now());
        led.publish();
        let report = report.map(|report| match report {
            Report::Behind(id, version, _) if !self.context.view.borrow().image.is_guarded() => {
                Report::Unfit(id, version)
            }
            report => report,
        });
        let missed = led.leader.borrow().missed_trim(marks);
        if let Some(start) = missed.filter(|_| !led.trimming.replace(true)) {
            let trimmed = led.clone();
            led.partition.trim(start, Box::new(move |_| trimmed.trimming.set(false)));
        }
        report.into_iter().for_each(|report| _ = self.context.reports.try_send(report));
        let (marks, end) = led.partition.replica.marks();
        if !led.leader.borrow().is_idle(marks, end) {
            led.slots.borrow().iter().for_each(|slot| slot.enqueue(true));
            led.schedule_review();
        }
    }
}
