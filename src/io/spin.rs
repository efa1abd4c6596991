//! Deciding when an idle thread polls in place of sleeping.
//!
//! Waking a thread takes about as long as a fast drive's write. A client that sends its next
//! request as soon as it has its answer would pay that each time, so a thread with no I/O in flight
//! polls for a moment. Each time that is in vain it lets twice as many chances pass.

use std::time::{Duration, Instant};

const MOMENT: Duration = Duration::from_micros(100);
const MOST_PASSED: u32 = 1024;

#[derive(Default)]
pub(super) struct Spin {
    /// How long to poll in any case, or `None` never to poll.
    pub always: Option<Duration>,
    /// Since when the thread is idle, and whether it is taking a chance.
    idle: Option<(Instant, bool)>,
    to_pass: u32,
    penalty: u32,
}

impl Spin {
    pub fn on_work(&mut self) {
        if let Some((_, true)) = self.idle.take() {
            self.penalty /= 2;
        }
    }

    /// Whether an idle thread should go on polling. `quiet` means that no I/O is in flight.
    pub fn should_poll(&mut self, now: Instant, quiet: bool) -> bool {
        let Some(always) = self.always else { return false };
        let (since, hoping) = self.idle.get_or_insert_with(|| {
            let passes = self.to_pass > 0;
            self.to_pass -= u32::from(passes && quiet);
            (now, quiet && !passes)
        });
        if *hoping && now - *since >= MOMENT {
            self.penalty = (2 * self.penalty).clamp(1, MOST_PASSED);
            (*hoping, self.to_pass) = (false, self.penalty);
        }
        *hoping || now - *since < always
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 1,000 idle spells of `gap` begin with polling.
    fn spells_polled(gap: Duration, quiet: bool) -> usize {
        let (mut spin, now) =
            (Spin { always: Some(Duration::ZERO), ..Spin::default() }, Instant::now());
        let spell = |_: &u32| {
            let polled = spin.should_poll(now, quiet);
            spin.should_poll(now + gap, quiet);
            spin.on_work();
            polled
        };
        (0..1000).filter(spell).count()
    }

    #[test]
    fn polling_goes_on_only_while_it_pays() {
        assert_eq!(spells_polled(MOMENT / 2, true), 1000);
        assert_eq!(spells_polled(MOMENT * 2, true), 10);
        assert_eq!(spells_polled(MOMENT / 2, false), 0);
    }
}
