//! What the runtime asks of a state machine, and what it gives to one.

use std::time::Instant;

use tokio::sync::oneshot;
use uuid::Uuid;

use super::Topics;
use super::codec::Stored;
use crate::base::types::Timestamp;

/// The channel to one waiting request. A machine may keep it, to answer later. If it is dropped,
/// the client is told to look for its coordinator again.
pub type Reply<T> = oneshot::Sender<T>;
/// A value, or the code that the client gets.
pub type Answer<T> = Result<T, kafka_protocol::ResponseError>;

/// Sends a reply that has been held back.
pub type Release = Box<dyn FnOnce()>;

/// The state of one partition. Requests reach it as closures, through [`super::Coordinator`].
pub trait StateMachine: 'static {
    type Record: Stored;

    /// Applies a record. Compaction may have removed any record that a later one of its key
    /// replaces, and any tombstone along with all that it deleted.
    fn replay(&mut self, record: Self::Record);

    /// Called once, after the last record of the log and before the first request.
    fn on_loaded(&mut self, context: &mut Context<Self::Record>);

    fn next_deadline(&self) -> Option<Instant>;

    /// Called when the deadline has come. It must move the deadline on.
    fn on_deadline(&mut self, context: &mut Context<Self::Record>);
}

/// One step of a machine: what it may know, and the effects that it has.
pub struct Context<'a, R> {
    pub now: Instant,
    pub wall_time: Timestamp,
    pub topics: &'a dyn Topics,
    /// The records of one step are stored together or not at all, if they fit in this many bytes.
    /// No single record may be larger.
    pub max_write_bytes: usize,
    random: fn() -> u64,
    records: Vec<R>,
    replies: Vec<Release>,
}

impl<'a, R> Context<'a, R> {
    pub fn new(
        (now, wall_time): (Instant, Timestamp),
        topics: &'a dyn Topics,
        max_write_bytes: usize,
        random: fn() -> u64,
    ) -> Self {
        let (records, replies) = (Vec::new(), Vec::new());
        Context { now, wall_time, topics, max_write_bytes, random, records, replies }
    }

    /// Adds a record to the log. The machine must already be as its replay would leave it.
    pub fn write(&mut self, record: impl Into<R>) {
        self.records.push(record.into());
    }

    /// Answers once this step's records, and all before them, are durable.
    pub fn reply<T: 'static>(&mut self, to: Reply<T>, value: T) {
        // The step stands even if its client has left.
        self.then(move || drop(to.send(value)));
    }

    /// Does something once this step's records, and all before them, are durable.
    pub fn then(&mut self, action: impl FnOnce() + 'static) {
        self.replies.push(Box::new(action));
    }

    pub fn random_uuid(&self) -> Uuid {
        let bytes = Uuid::from_u64_pair((self.random)(), (self.random)()).into_bytes();
        uuid::Builder::from_random_bytes(bytes).into_uuid()
    }

    /// The records, and the calls that release the replies.
    pub fn into_effects(self) -> (Vec<R>, Vec<Release>) {
        (self.records, self.replies)
    }
}
