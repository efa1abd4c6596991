//! Deciding when an idle thread polls in place of sleeping.
//!
//! Waking a thread takes about as long as a fast drive's write. A client that sends its next
//! request as soon as it has its answer would wait for two wake-ups. So a thread with no I/O in
//! flight polls for a moment, and if requests keep coming within it, polls for their writes too.
//! Each poll that finds nothing doubles the number of idle periods in which it does not poll.

use std::time::{Duration, Instant};

const FOR_REQUEST: Duration = Duration::from_micros(100);
const FOR_IO: Duration = Duration::from_micros(300);
/// The prompt requests in a row that show a client to be waiting for each answer.
const STREAK: u32 = 4;
const MOST_SKIPPED: u32 = 1024;

#[derive(Clone, Copy)]
struct Idle {
    since: Instant,
    no_io: bool,
    is_polling: bool,
}

#[derive(Default)]
pub(super) struct Spin {
    /// How long to poll in any case, or `None` never to poll.
    pub always: Option<Duration>,
    /// Whether other threads do the I/O. They may need this CPU.
    pub sleeps_for_io: bool,
    idle: Option<Idle>,
    streak: u32,
    /// Whether the last request was prompt and its write has not been waited for yet.
    armed: bool,
    to_skip: u32,
    penalty: u32,
}

impl Spin {
    pub fn on_work(&mut self) {
        if let Some(Idle { no_io: true, is_polling, .. }) = self.idle.take() {
            self.streak = if is_polling { self.streak.saturating_add(1) } else { 0 };
            self.penalty /= 1 + u32::from(is_polling);
            self.armed = self.streak >= STREAK && !self.sleeps_for_io;
        }
    }

    /// Whether an idle thread should go on polling. `no_io` means that no I/O is in flight.
    pub fn should_poll(&mut self, now: Instant, no_io: bool) -> bool {
        let Some(always) = self.always else { return false };
        let idle = self.idle.get_or_insert_with(|| {
            let is_polling =
                if no_io { self.to_skip == 0 } else { std::mem::take(&mut self.armed) };
            self.to_skip = self.to_skip.saturating_sub(no_io.into());
            Idle { since: now, no_io, is_polling }
        });
        if idle.is_polling && now >= idle.since + if idle.no_io { FOR_REQUEST } else { FOR_IO } {
            self.penalty = (2 * self.penalty).clamp(1, MOST_SKIPPED);
            (idle.is_polling, self.to_skip) = (false, self.penalty);
        }
        idle.is_polling || (!always.is_zero() && now - idle.since < always)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of 1,000 requests, each after a `gap`: how often the gap, and the write, began with polling.
    fn polled(gap: Duration) -> [u32; 2] {
        let mut spin = Spin { always: Some(Duration::ZERO), ..Spin::default() };
        let (now, mut counts) = (Instant::now(), [0; 2]);
        for _ in 0..1000 {
            for (count, (no_io, wait)) in counts.iter_mut().zip([(true, gap), (false, FOR_IO / 2)])
            {
                *count += u32::from(spin.should_poll(now, no_io));
                spin.should_poll(now + wait, no_io);
                spin.on_work();
            }
        }
        counts
    }

    #[test]
    fn polling_goes_on_only_while_requests_come_promptly() {
        assert_eq!(polled(FOR_REQUEST / 2), [1000, 1001 - STREAK]);
        assert_eq!(polled(FOR_REQUEST * 2), [10, 0]);
    }
}
