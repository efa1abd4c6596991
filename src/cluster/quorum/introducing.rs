//! Telling each voter this node's stamp, whenever that changes.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use super::age::Stamp;
use super::guard::Recollection;
use super::network::{Message, Target};
use super::{Quorum, network::Network};
use crate::cluster::controller::Seat;
use crate::runtime::io;

const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Introductions {
    calling: BTreeSet<Seat>,
    /// The voters that have answered, or failed to, at least once.
    tried: BTreeSet<Seat>,
}

impl Quorum {
    pub(super) async fn introduce_forever(&self) {
        let (network, state) = (&self.network, Rc::new(RefCell::new(Introductions::default())));
        let mut next_save = io::now();
        loop {
            let others: BTreeMap<_, _> = {
                let metrics = self.metrics.borrow();
                let membership = metrics.membership_config.membership();
                let voters = membership.voter_ids().filter(|seat| seat.node() != self.seat.node());
                let others = voters.filter(|_| network.guard.is_on());
                others.filter_map(|it| Some((it, membership.get_node(&it)?.addr.clone()))).collect()
            };
            if self.is_leading() || others.keys().all(|it| state.borrow().tried.contains(it)) {
                network.on_checked();
            }
            for (seat, address) in others {
                let is_due = network.introduced(seat) != Some(network.guard.stamp());
                if is_due && state.borrow_mut().calling.insert(seat) {
                    let (target, state) = (network.target(seat, address), state.clone());
                    io::spawn(async move {
                        target.introduce().await;
                        let Introductions { calling, tried } = &mut *state.borrow_mut();
                        calling.remove(&seat);
                        tried.insert(seat);
                    });
                }
            }
            if io::now() >= next_save {
                next_save = io::now() + network.timeouts.session;
                let guard = network.guard.clone();
                // A failure leaves them to be saved the next time.
                io::spawn(async move { drop(guard.save().await) });
            }
            io::sleep(INTERVAL).await;
        }
    }
}

impl Target {
    /// A node that has restarted takes two calls: it first learns what the voter remembers.
    async fn introduce(&self) {
        let Network { guard, timeouts, .. } = &*self.network;
        let mut last: Option<Stamp> = None;
        for _ in 0..2 {
            let (stamp, message) = (guard.stamp(), Message::Introduce(guard.introduction(last)));
            let Ok(Recollection { remembered, acknowledged }) =
                self.call(message, timeouts.call).await
            else {
                return;
            };
            if guard.check_own_files(self.seat.node(), Some(remembered), acknowledged).is_err() {
                return;
            }
            if remembered == stamp || last == Some(remembered) {
                return self.on_introduced(stamp);
            }
            last = Some(remembered);
        }
    }
}
