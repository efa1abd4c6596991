//! Giving each of a shard's partitions the role that the image has for it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future;

use super::leader::{Leader, Standing};
use super::sender::{Sender, Ticket};
use super::{Replicator, View};
use crate::base::types::{NodeId, PartitionId, TopicId};
use crate::cluster::controller::{Assignment, Image, Report, Topic};
use crate::runtime::io;
use crate::runtime::shard::Route;
use crate::storage::log::{Partition, Terms};

/// A partition that this shard leads, in one epoch.
pub(super) struct Led {
    pub id: PartitionId,
    pub partition: Rc<Partition>,
    pub leader: RefCell<Leader>,
    /// One for each follower.
    pub tickets: RefCell<Vec<Rc<Ticket>>>,
    active: Cell<bool>,
    /// Whether it is catching up with a follower's start.
    trimming: Cell<bool>,
    replicator: Weak<Replicator>,
}

impl Led {
    /// Has the next tick look at it. The partition calls this, so it must not call the partition.
    pub fn activate(self: &Rc<Self>) {
        if !self.active.replace(true)
            && let Some(replicator) = self.replicator.upgrade()
        {
            replicator.active.borrow_mut().push(self.clone());
            replicator.activated.notify();
        }
    }

    /// Tells the partition what its followers have, or that it can lead no longer.
    pub fn publish(&self) {
        let (standing, epoch, copies) = {
            let leader = self.leader.borrow();
            (leader.standing, leader.assignment.epoch, leader.copies())
        };
        match standing {
            Standing::Leading => self.partition.set_copies(epoch, copies),
            Standing::Deposed | Standing::Behind(_) => self.partition.resign(epoch),
        }
    }
}

/// The topics that have their roles, as they were then.
type Seen = BTreeMap<TopicId, (Arc<Topic>, Arc<Route>)>;

impl Replicator {
    pub(super) async fn take_roles(self: Rc<Self>) {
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
            self.senders.borrow().values().for_each(|sender| sender.on_view(&view));
            drop(view);
            let changed = future::or(views.changed(), routes.changed());
            let pause = if complete { Duration::from_secs(3600) } else { Duration::from_millis(2) };
            if let Some(Err(_)) = io::timeout_at(io::now() + pause, changed).await {
                return;
            }
        }
    }

    /// A partition that is leaving the shard is led here until it has gone.
    fn update_led(self: &Rc<Self>, view: &View) {
        let all: Vec<_> = self.led.borrow().values().cloned().collect();
        for led in all {
            let (epoch, version) =
                (led.leader.borrow().assignment.epoch, led.leader.borrow().assignment.version);
            let assignment = view.image.assignment(led.id).ok().filter(|it| it.epoch == epoch);
            match assignment.filter(|_| view.incarnation.is_some() && !led.partition.is_retired()) {
                None => self.drop_led(&led),
                Some(assignment) => {
                    led.partition.set_adrift(view.adrift);
                    if assignment.version != version {
                        led.leader.borrow_mut().on_assignment(assignment, io::now());
                        self.connect(&led);
                    }
                }
            }
        }
    }

    fn drop_led(&self, led: &Rc<Led>) {
        let epoch = led.leader.borrow().assignment.epoch;
        led.partition.resign(epoch);
        led.leader.borrow_mut().standing = Standing::Deposed;
        led.tickets.take();
        let mut all = self.led.borrow_mut();
        if all.get(&led.id).is_some_and(|current| Rc::ptr_eq(current, led)) {
            all.remove(&led.id);
        }
    }

    /// Returns whether every partition could be given its role.
    fn assign(self: &Rc<Self>, view: &View, seen: &mut Seen) -> bool {
        let (routes, mut complete) = (self.shard.node.routes.load_full(), true);
        seen.retain(|id, _| view.image.topics.contains_key(id));
        for topic in view.image.topics.values() {
            let Some(route) = routes.by_id(topic.id) else { continue };
            if seen
                .get(&topic.id)
                .is_some_and(|old| Arc::ptr_eq(&old.0, topic) && Arc::ptr_eq(&old.1, route))
            {
                continue;
            }
            let mut busy = false;
            for (index, (assignment, placement)) in
                (0..).zip(topic.partitions.iter().zip(&route.partitions))
            {
                let id = PartitionId { topic: topic.id, index };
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
        self: &Rc<Self>,
        id: PartitionId,
        partition: Rc<Partition>,
        assignment: &Assignment,
        view: &View,
    ) {
        let me = self.context.dialer.node;
        if view.incarnation.is_none() {
            partition.stand_by();
        } else if !assignment.replicas.contains(&me) {
            partition.give_up_replica(terms(assignment, me, &view.image));
        } else if assignment.leader != Some(me) {
            partition.follow(assignment.epoch, terms(assignment, me, &view.image));
            if assignment.leader.is_none() && assignment.in_sync.contains(&me) {
                self.candidacies.add(id, assignment.epoch, partition);
            }
        } else if !self
            .led
            .borrow()
            .get(&id)
            .is_some_and(|led| Rc::ptr_eq(&led.partition, &partition))
        {
            let leader = RefCell::new(Leader::new(me, assignment, partition.marks().1));
            if partition.leader_epoch() == Some(assignment.epoch) {
                leader.borrow_mut().inherit();
            }
            let ((tickets, active, trimming), replicator) =
                (Default::default(), Rc::downgrade(self));
            let led = Rc::new(Led { id, partition, leader, tickets, active, trimming, replicator });
            let watched = Rc::downgrade(&led);
            let on_change = move || {
                let Some(led) = watched.upgrade() else { return };
                led.tickets.borrow().iter().for_each(|ticket| ticket.queue(false));
                led.activate();
            };
            led.partition.lead(assignment.epoch, Rc::new(on_change));
            led.partition.set_adrift(view.adrift);
            self.connect(&led);
            self.led.borrow_mut().insert(id, led);
        }
    }

    /// Gives each follower of the partition a place with its node's sender.
    fn connect(self: &Rc<Self>, led: &Rc<Led>) {
        {
            let (leader, tickets) = (&mut *led.leader.borrow_mut(), &mut *led.tickets.borrow_mut());
            tickets.retain(|ticket| leader.follower(ticket.node()).is_some());
            for follower in &mut leader.followers {
                if !tickets.iter().any(|ticket| ticket.node() == follower.node) {
                    let sender = self.sender(follower.node);
                    follower.on_link(sender.connected_to(), io::now());
                    tickets.push(Ticket::new(sender, led));
                }
            }
            tickets.iter().for_each(|ticket| ticket.queue(true));
        }
        led.publish();
        led.activate();
    }

    fn sender(self: &Rc<Self>, node: NodeId) -> Rc<Sender> {
        self.senders
            .borrow_mut()
            .entry(node)
            .or_insert_with(|| Sender::start(self.clone(), node))
            .clone()
    }

    pub(super) fn review(&self, led: &Rc<Led>) {
        led.active.set(false);
        if led.partition.is_retired() {
            return self.drop_led(led);
        }
        let (marks, end) = led.partition.marks();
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
        let (marks, end) = led.partition.marks();
        if !led.leader.borrow().is_at_rest(marks, end) {
            led.tickets.borrow().iter().for_each(|ticket| ticket.queue(true));
            led.activate();
        }
    }
}

fn terms(assignment: &Assignment, me: NodeId, image: &Image) -> Terms {
    Terms {
        is_in_sync: assignment.in_sync.contains(&me),
        can_appeal: image.is_guarded(),
        joined: assignment.joined.get(&me).copied().unwrap_or_default(),
        compared: assignment.compared,
        forgotten: assignment.forgotten.clone(),
    }
}
