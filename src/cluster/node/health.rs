//! Reports the replicas that this node cannot keep up to date, and decides whether it is ready.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::session::DIVERGED;
use super::state::NodeState;
use crate::base::types::{PartitionId, ShardId};
use crate::cluster::controller::{Assignment, Report};
use crate::cluster::quorum::Quorum;
use crate::cluster::replication::View;
use crate::runtime::io;
use crate::storage::engine::{Node, Shard};

const INTERVAL: Duration = Duration::from_millis(200);

/// A shard's last answer: when it came, and whether each of its journal writers works.
type Probe = RefCell<(Instant, Vec<bool>)>;

pub async fn watch(state: Arc<NodeState>, quorum: Rc<Quorum>, reports: mpsc::Sender<Report>) {
    let (node, me) = (&state.node, state.config.node);
    let probes: Vec<_> = node.shards().map(|shard| start_probe(node.clone(), shard)).collect();
    let (mut caught_up, mut checked, mut last_check) = (false, 0, io::now());
    loop {
        io::sleep(if caught_up { INTERVAL } else { INTERVAL / 8 }).await;
        // After a pause of the whole process, the shards have had no chance to answer.
        if io::now() - std::mem::replace(&mut last_check, io::now()) > 5 * INTERVAL {
            probes.iter().for_each(|probe| probe.borrow_mut().0 = last_check);
        }
        let (view, routes) = (state.view.borrow().clone(), node.routes.load_full());
        let is_applied = *state.applied_revision.borrow() >= view.image.revision;
        let works = |shard: ShardId, drive: usize| {
            let (answered, writers) = &*probes[shard.0].borrow();
            last_check - *answered < node.options.stall_deadline
                && writers.get(drive) != Some(&false)
        };
        let all_work =
            node.shards().all(|shard| (0..node.volumes().len()).all(|drive| works(shard, drive)));
        if !all_work || checked != view.image.revision {
            let is_unfit = |(id, it): &(PartitionId, &Assignment)| {
                let placement = || routes.placement(*id).ok().filter(|placement| placement.placed);
                it.in_sync.len() > 1
                    && it.in_sync.contains(&me)
                    && placement().map_or(is_applied, |at| !works(at.shard, at.drive))
            };
            let mut count = 0;
            for (id, it) in view.image.assignments().filter(is_unfit) {
                // A report that is dropped is made again at the next check.
                let _ = reports.try_send(Report::Unfit(id, it.version));
                count += 1;
            }
            checked = if is_applied && count == 0 { view.image.revision } else { checked };
        }
        let behind = |it: &Assignment| {
            let is_out = it.leader.is_some() && !it.in_sync.contains(&me);
            (is_out && it.origin().contains(&me)) || it.unproven.contains(&me)
        };
        let votes_if_due = !view.image.voters.contains(&me) || quorum.has_vote();
        caught_up = caught_up
            || (is_applied
                && votes_if_due
                && view.image.is_live(me)
                && !view.image.assignments().any(|(_, it)| behind(it)));
        state.set_problem(problem(&state, &quorum, &view, caught_up));
    }
}

fn start_probe(node: Arc<Node>, shard: ShardId) -> Rc<Probe> {
    let probe = Rc::new(RefCell::new((io::now(), Vec::new())));
    let shared = probe.clone();
    io::spawn(async move {
        let ask =
            async |shard: Rc<Shard>| Ok(shard.journal_health().map(|it| it.is_ok()).collect());
        while let Ok(writers) = node.mailbox(shard).call(ask).await {
            shared.replace((io::now(), writers));
            io::sleep(INTERVAL).await;
        }
    });
    probe
}

fn problem(state: &NodeState, quorum: &Quorum, view: &View, caught_up: bool) -> Option<String> {
    Some(match quorum.check() {
        Err(error) => format!("{error}; check the first data directory's drive, and restart"),
        Ok(()) if state.surplus().diverged => DIVERGED.into(),
        Ok(()) if view.isolated => {
            "it has lost touch with the controller, and takes no records".into()
        }
        Ok(()) if !caught_up => "it is catching up with the cluster".into(),
        Ok(()) if !view.image.is_live(state.config.node) => "it is fenced".into(),
        Ok(()) => return None,
    })
}
