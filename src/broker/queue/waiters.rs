//! The fetches that wait for a queue's records, in the order in which they came.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use super::runs::MemberKey;
use super::state::Wanted;
use crate::storage::log::Watch;

#[derive(Default)]
pub struct Waiters(VecDeque<(MemberKey, Wanted, Weak<Watch>)>);

impl Waiters {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, member: MemberKey, wanted: Wanted, watch: &Arc<Watch>) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|(.., watch)| watch.strong_count() > 0);
        }
        self.0.push_back((member, wanted, Arc::downgrade(watch)));
    }

    /// Wakes as many as share `available` records, of which `offer` says what each would get.
    /// Returns whether it woke any.
    pub fn wake(&mut self, available: i64, offer: impl Fn(MemberKey, &Wanted) -> i64) -> bool {
        let (mut left, mut place) = (available, 0);
        while let Some((member, wanted, watch)) = self.0.get(place).filter(|_| left > 0) {
            if let Some(watch) = watch.upgrade() {
                let offered = offer(*member, wanted);
                if offered == 0 {
                    place += 1;
                    continue;
                }
                watch.count(1);
                left -= offered;
            }
            self.0.remove(place);
        }
        left < available
    }

    pub fn wake_all(&mut self) {
        self.wake(i64::MAX, |_, _| 1);
    }
}
