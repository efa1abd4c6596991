//! Giving up the replicas that this node cannot keep up, and telling whether it is ready.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::Agent;
use crate::base::types::{PartitionId, ShardId};
use crate::cluster::controller::{Assignment, Report};
use crate::cluster::replication::View;
use crate::runtime::io;
use crate::storage::engine::Shard;

const INTERVAL: Duration = Duration::from_millis(200);

/// A shard's last answer: when it came, and whether each of its lanes works.
type Pulse = RefCell<(Instant, Vec<bool>)>;

impl Agent {
    pub(super) async fn watch_health(self: Rc<Self>, reports: mpsc::Sender<Report>) {
        let (node, me) = (&self.cluster.node, self.cluster.config.node);
        let pulses: Vec<_> = node.shards().map(|shard| self.take_pulse(shard)).collect();
        let (mut caught_up, mut checked, mut awake) = (false, 0, io::now());
        loop {
            io::sleep(if caught_up { INTERVAL } else { INTERVAL / 8 }).await;
            // After a pause of the whole process, the shards have had no chance to answer.
            if io::now() - std::mem::replace(&mut awake, io::now()) > 5 * INTERVAL {
                pulses.iter().for_each(|pulse| pulse.borrow_mut().0 = awake);
            }
            let (view, routes) = (self.cluster.view.borrow().clone(), node.routes.load_full());
            let mirrored = *self.cluster.mirrored.borrow() >= view.image.revision;
            let works = |shard: ShardId, drive: usize| {
                let (answered, lanes) = &*pulses[shard.0].borrow();
                awake - *answered < node.options.stall_deadline && lanes.get(drive) != Some(&false)
            };
            let all_work = node
                .shards()
                .all(|shard| (0..node.volumes().len()).all(|drive| works(shard, drive)));
            if !all_work || checked != view.image.revision {
                let is_unfit = |(id, it): &(PartitionId, &Assignment)| {
                    let placement =
                        || routes.placement(*id).ok().filter(|placement| placement.placed);
                    it.in_sync.len() > 1
                        && it.in_sync.contains(&me)
                        && placement().map_or(mirrored, |at| !works(at.shard, at.drive))
                };
                let unfit = view.image.assignments().filter(is_unfit);
                let mut count = 0;
                for (id, it) in unfit {
                    // One that is dropped is made again at the next check.
                    let _ = reports.try_send(Report::Unfit(id, it.version));
                    count += 1;
                }
                checked = if mirrored && count == 0 { view.image.revision } else { checked };
            }
            let behind = |it: &Assignment| {
                let is_out = it.leader.is_some() && !it.in_sync.contains(&me);
                (is_out && it.origin().contains(&me)) || it.unproven.contains(&me)
            };
            let seated = !view.image.voters.contains(&me) || self.quorum().has_vote();
            caught_up = caught_up
                || (mirrored
                    && seated
                    && view.image.is_live(me)
                    && !view.image.assignments().any(|(_, it)| behind(it)));
            self.set_problem(self.problem(&view, caught_up));
        }
    }

    fn take_pulse(&self, shard: ShardId) -> Rc<Pulse> {
        let (node, pulse) =
            (self.cluster.node.clone(), Rc::new(RefCell::new((io::now(), Vec::new()))));
        let shared = pulse.clone();
        io::spawn(async move {
            let ask = async |shard: Rc<Shard>| {
                Ok(shard.lane_health().map(|health| health.is_ok()).collect())
            };
            while let Ok(lanes) = node.mailbox(shard).call(ask).await {
                shared.replace((io::now(), lanes));
                io::sleep(INTERVAL).await;
            }
        });
        pulse
    }

    fn problem(&self, view: &View, caught_up: bool) -> Option<String> {
        Some(match self.quorum().check() {
            Err(error) => format!("{error}; check the first data directory's drive, and restart"),
            Ok(()) if self.cluster.surplus().diverged => super::session::DIVERGED.into(),
            Ok(()) if view.adrift => {
                "it has lost touch with the controller, and takes no records".into()
            }
            Ok(()) if !caught_up => "it is catching up with the cluster".into(),
            Ok(()) if !view.image.is_live(self.cluster.config.node) => "it is fenced".into(),
            Ok(()) => return None,
        })
    }
}
