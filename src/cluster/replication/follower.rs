//! What a leader knows of one follower, and what it should send it next. There is no I/O here.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::message::{Answer, Session};
use crate::base::types::{NodeId, Offset};
use crate::cluster::controller::Incarnation;
use crate::storage::log::LeaderMarks;

/// The bytes of one partition that are on their way to one follower.
const WINDOW: usize = 8 << 20;
/// A session that has waited this long for an answer starts again.
const TIMEOUT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(20);
const RETRY_AFTER_FAILURE: Duration = Duration::from_millis(500);
/// A follower that is behind by less than this is waited for, so that it can catch a moving end.
const NEARLY: Duration = Duration::from_millis(250);

#[derive(Default)]
enum State {
    /// There is no connection to its node.
    #[default]
    Unreachable,
    Closed {
        until: Instant,
    },
    Probing {
        session: Session,
        since: Instant,
    },
    Open(Stream),
}

struct Stream {
    session: Session,
    /// The first offset that has not been sent.
    next: Offset,
    /// The end and the size of each message that has not been answered.
    in_flight: VecDeque<(Offset, usize)>,
    /// When the leader began to wait for the next answer.
    since: Instant,
    sent_marks: Option<LeaderMarks>,
    /// Whether the next records are being read.
    reading: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Probe,
    /// The records from this offset on, which may be none.
    Send(Session, Offset),
}

#[derive(Default)]
pub struct Follower {
    pub node: NodeId,
    pub incarnation: Incarnation,
    state: State,
    /// The follower's log, as far as that is known to be durable and the same as the leader's.
    pub start: Offset,
    pub end: Option<Offset>,
    /// The last leadership check that it has answered.
    pub confirmed: u64,
    /// An end of the leader's log that it has not reached, and since when.
    goal: Option<(Offset, Instant)>,
    /// Whether it reached its last goal soon after that was set.
    pub nearly_caught_up: bool,
    failed: bool,
}

impl Follower {
    pub fn new(node: NodeId) -> Follower {
        Follower { node, ..Follower::default() }
    }

    /// `incarnation` is that of the node at the other end, or `None` if the connection has ended.
    pub fn on_link(&mut self, incarnation: Option<Incarnation>, now: Instant) {
        self.close(now);
        self.incarnation = incarnation.unwrap_or(self.incarnation);
        self.state = incarnation.map_or(State::Unreachable, |_| State::Closed { until: now });
    }

    /// Forgets where the follower's log ends, and probes it again from `until` on.
    pub fn close(&mut self, until: Instant) {
        (self.end, self.nearly_caught_up) = (None, false);
        if !matches!(self.state, State::Unreachable) {
            self.state = State::Closed { until };
        }
    }

    pub fn is_in(&self, asked: Session) -> bool {
        match self.state {
            State::Probing { session, .. } => session == asked,
            State::Open(Stream { session, .. }) => session == asked,
            _ => false,
        }
    }

    pub fn on_answer(&mut self, session: Session, answer: Answer, now: Instant) {
        match (answer, &mut self.state) {
            (Answer::Aligned { start, end }, State::Probing { .. }) => {
                self.state = State::Open(Stream {
                    session,
                    next: end,
                    in_flight: VecDeque::new(),
                    since: now,
                    sent_marks: None,
                    reading: false,
                });
                (self.start, self.end, self.failed) = (start, Some(end), false);
            }
            (Answer::Stored(end), State::Open(stream)) => {
                let answered = stream.in_flight.partition_point(|(sent, _)| *sent <= end);
                stream.in_flight.drain(..answered);
                (stream.since, self.end) = (now, self.end.max(Some(end)));
            }
            (Answer::Trimmed(start), State::Open(_)) => self.start = self.start.max(start),
            (Answer::Confirmed(check), _) => self.confirmed = self.confirmed.max(check),
            (Answer::Aligned { .. } | Answer::Stored(_) | Answer::Trimmed(_), _) => {}
            (Answer::Retry, _) => self.close(now + RETRY),
            (Answer::Failed | Answer::Deposed | Answer::Ahead, _) => {
                self.failed = answer == Answer::Failed;
                self.close(now + RETRY_AFTER_FAILURE);
            }
        }
    }

    /// With `flush`, changed marks are sent even if there are no records to send.
    pub fn next_step(
        &self,
        marks: LeaderMarks,
        end: Offset,
        flush: bool,
        now: Instant,
    ) -> Option<Step> {
        match &self.state {
            State::Closed { until } if *until <= now => Some(Step::Probe),
            State::Open(stream) if !stream.reading => {
                let is_window_open =
                    || stream.in_flight.iter().map(|(_, bytes)| bytes).sum::<usize>() < WINDOW;
                let Stream { next, sent_marks: sent, .. } = stream;
                let due =
                    if *next < end { is_window_open() } else { flush && *sent != Some(marks) };
                let is_unsent =
                    || sent.is_none_or(|sent| sent.leadership_check < marks.leadership_check);
                let due =
                    due || (*next == end && self.confirmed < marks.leadership_check && is_unsent());
                due.then_some(Step::Send(stream.session, stream.next))
            }
            _ => None,
        }
    }

    pub fn on_probe(&mut self, session: Session, now: Instant) {
        self.state = State::Probing { session, since: now };
    }

    pub fn on_reading(&mut self) {
        if let State::Open(stream) = &mut self.state {
            stream.reading = true;
        }
    }

    /// Leaves out a leadership check that the follower has answered.
    pub fn marks_to_send(&self, marks: LeaderMarks) -> LeaderMarks {
        let leadership_check =
            if self.confirmed < marks.leadership_check { marks.leadership_check } else { 0 };
        LeaderMarks { leadership_check, ..marks }
    }

    /// Notes a message with `bytes` of records, which end at `next`.
    pub fn on_sent(&mut self, next: Offset, bytes: usize, marks: LeaderMarks, now: Instant) {
        let State::Open(stream) = &mut self.state else { return };
        assert!(next >= stream.next || bytes == 0, "a session sends its records in order");
        if stream.in_flight.is_empty() {
            stream.since = now;
        }
        stream.in_flight.extend((next > stream.next).then_some((next, bytes)));
        (stream.next, stream.sent_marks, stream.reading) = (next, Some(marks), false);
    }

    /// Lets time pass, with the leader's log ending at `end`.
    pub fn on_tick(&mut self, marks: LeaderMarks, end: Offset, now: Instant) {
        // The answer to a leadership check may have been lost.
        if let State::Open(stream) = &mut self.state
            && self.confirmed < marks.leadership_check
        {
            stream.sent_marks = None;
        }
        let waiting_since = match &mut self.state {
            State::Probing { since, .. } => Some(*since),
            State::Open(stream) => {
                // The answer to a trim may have been lost, so it is asked for again.
                if self.start < marks.start && now - stream.since > TIMEOUT / 2 {
                    stream.sent_marks = None;
                }
                (!stream.in_flight.is_empty()).then_some(stream.since)
            }
            State::Unreachable | State::Closed { .. } => None,
        };
        if waiting_since.is_some_and(|since| now - since > TIMEOUT) {
            self.close(now);
        }
        match self.goal {
            Some((goal, since)) if self.end < Some(goal) => {
                self.nearly_caught_up &= now - since < NEARLY
            }
            goal => {
                self.nearly_caught_up =
                    self.end.is_some() && goal.is_some_and(|(_, since)| now - since < NEARLY);
                self.goal = (self.end < Some(end)).then_some((end, now));
            }
        }
    }

    pub fn is_lagging(&self, max_lag: Duration, now: Instant) -> bool {
        self.failed || self.goal.is_some_and(|(_, since)| now - since > max_lag)
    }

    /// Whether nothing is to be done for it until the log or the connection changes.
    pub fn is_idle(&self, marks: LeaderMarks, end: Offset, in_sync: bool) -> bool {
        match &self.state {
            State::Unreachable => !in_sync,
            State::Open(stream) => {
                in_sync
                    && self.goal.is_none()
                    && self.end >= Some(end)
                    && self.start >= marks.start
                    && self.confirmed >= marks.leadership_check
                    && stream.sent_marks == Some(marks)
            }
            State::Closed { .. } | State::Probing { .. } => false,
        }
    }
}
