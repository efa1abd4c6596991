//! The batches that a partition has refused, and that their producers will send again.
//!
//! A producer has several batches in flight. Those behind a refused one must not be stored in front
//! of it, and must not be told of a gap: librdkafka would take a new epoch, and store again all
//! that it was unsure of. They get an error that clients retry.

use std::time::{Duration, Instant};

use hashlink::LinkedHashMap;

use crate::base::types::{Error, Producer};
use crate::runtime::io;
use crate::storage::log::limits::Hasher;

/// The producers that a partition remembers. The one refused longest ago makes way.
const MAX_REFUSED: usize = 4096;
/// A producer that has not tried for this long has stored the batch elsewhere, or given it up.
const LIFE: Duration = Duration::from_secs(5 * 60);

/// The first sequences of a producer's earliest and latest refused batch.
#[derive(Clone, Copy)]
struct Refused {
    earliest: i32,
    latest: i32,
    /// When the earliest was last refused.
    at: Instant,
}

#[derive(Clone, Default)]
pub struct Refusals {
    producers: LinkedHashMap<Producer, Refused, Hasher>,
    /// The last error, if it was the drive's.
    cause: Option<Box<Error>>,
}

/// Sequences wrap from `i32::MAX` to 0.
pub(super) fn is_after(sequence: i32, other: i32) -> bool {
    (1..i32::MAX / 2).contains(&(sequence.wrapping_sub(other) & i32::MAX))
}

impl Refusals {
    pub fn is_empty(&self) -> bool {
        self.producers.is_empty()
    }

    /// Takes in those of the partition that this one continues.
    #[cfg(feature = "broker")]
    pub fn add_earlier(&mut self, earlier: Refusals) {
        for (producer, refused) in earlier.producers {
            let latest = self.producers.get(&producer).map_or(refused.latest, |it| it.latest);
            self.producers.insert(producer, Refused { latest, ..refused });
        }
        self.cause = self.cause.take().or(earlier.cause);
    }

    pub fn note(&mut self, producer: Producer, sequence: i32, error: &Error) {
        if matches!(error, Error::OutOfOrderSequence { .. } | Error::StaleProducerEpoch { .. }) {
            return;
        }
        self.cause = matches!(error, Error::Full { .. }).then(|| error.clone().into());
        let new = Refused { earliest: sequence, latest: sequence, at: io::now() };
        let refused = match self.get(producer) {
            Some(old) if is_after(sequence, old.latest) => Refused { latest: sequence, ..old },
            Some(old) if is_after(sequence, old.earliest) => old,
            Some(old) => Refused { latest: old.latest, ..new },
            None => new,
        };
        self.producers.insert(producer, refused);
        while self.producers.len() > MAX_REFUSED {
            self.producers.pop_front();
        }
    }

    fn get(&self, producer: Producer) -> Option<Refused> {
        self.producers.get(&producer).copied().filter(|it| io::now() - it.at < LIFE)
    }

    /// The error for a batch that is behind a refused one. `expected` is the producer's next
    /// sequence, if the partition knows that.
    pub fn check(&self, producer: Producer, sequence: i32, expected: Option<i32>) -> Option<Error> {
        let Refused { earliest, latest, .. } = self.get(producer)?;
        let is_behind = match expected {
            Some(expected) => is_after(sequence, expected) && !is_after(expected, latest),
            None => is_after(sequence, earliest),
        };
        is_behind.then(|| self.cause.as_deref().cloned().unwrap_or_else(Error::not_leader))
    }

    /// Takes in that the log has the producer's batches up to the sequence `last`.
    pub fn on_stored(&mut self, producer: Producer, last: i32) {
        if self.producers.get(&producer).is_some_and(|it| !is_after(it.latest, last)) {
            self.producers.remove(&producer);
        }
        while self.producers.front().is_some_and(|(_, it)| io::now() - it.at >= LIFE) {
            self.producers.pop_front();
        }
        if self.is_empty() {
            *self = Refusals::default();
        }
    }
}
