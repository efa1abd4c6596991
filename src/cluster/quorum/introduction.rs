//! Tells each voter this node's generation, whenever that changes.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;

use super::guard::IntroductionReply;
use super::network::{Message, Network, Target};
use super::types::{Metrics, is_leading};
use crate::cluster::controller::RaftId;
use crate::runtime::io;

const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Introductions {
    calling: BTreeSet<RaftId>,
    /// The voters that have answered, or failed to, at least once.
    tried: BTreeSet<RaftId>,
}

pub(super) async fn introduce_forever(network: &Rc<Network>, metrics: &watch::Receiver<Metrics>) {
    let (guard, state) = (&network.guard, Rc::new(RefCell::new(Introductions::default())));
    let mut next_save = io::now();
    loop {
        let others: BTreeMap<_, _> = {
            let metrics = metrics.borrow();
            let membership = metrics.membership_config.membership();
            let voters = membership.voter_ids().filter(|it| it.node() != metrics.id.node());
            let others = voters.filter(|_| guard.is_on());
            others.filter_map(|it| Some((it, membership.get_node(&it)?.addr.clone()))).collect()
        };
        let has_tried_all = others.keys().all(|it| state.borrow().tried.contains(it));
        if is_leading(&metrics.borrow()) || has_tried_all {
            guard.on_checked();
        }
        for (voter, address) in others {
            let is_due = network.introduced(voter) != Some(guard.generation());
            if is_due && state.borrow_mut().calling.insert(voter) {
                let (target, state) = (network.target(voter, address), state.clone());
                io::spawn(async move {
                    introduce(&target).await;
                    state.borrow_mut().calling.remove(&voter);
                    state.borrow_mut().tried.insert(voter);
                });
            }
        }
        if io::now() >= next_save {
            next_save = io::now() + network.timeouts.session;
            let guard = guard.clone();
            // After a failure, the next round saves them.
            io::spawn(async move { drop(guard.save().await) });
        }
        io::sleep(INTERVAL).await;
    }
}

/// A node that has restarted takes two calls: it first learns what the voter remembers.
async fn introduce(voter: &Target) {
    let (Network { guard, timeouts, .. }, mut last) = (&*voter.network, None);
    for _ in 0..2 {
        let (own, message) = (guard.generation(), Message::Introduce(guard.introduction(last)));
        let Ok(reply) = voter.call(message, timeouts.call).await else { return };
        let IntroductionReply { remembered, acknowledged } = reply;
        if guard.check_own_files(voter.raft_id.node(), Some(remembered), acknowledged).is_err() {
            return;
        }
        if remembered == own || last == Some(remembered) {
            return voter.on_introduced(own);
        }
        last = Some(remembered);
    }
}
