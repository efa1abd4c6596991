//! The path of an append, from top to bottom.
//!
//! It is checked, given its offsets, copied to the tail and staged. The journal writer then makes
//! it durable, and the replica acknowledges it once it is committed.

use std::rc::Rc;

use super::Partition;
use super::queue::OwnChange;
use crate::base::record::{Batch, BatchHeader};
use crate::base::types::{Error, Offset, ProducerId, Refusal, Result, Timestamp};
use crate::storage::log::replica::{Ack, Origin};
use crate::storage::log::state::Appended;

/// How long after an election a client may still have a request in flight to the old leader.
#[cfg(feature = "broker")]
const HANDOVER: std::time::Duration = std::time::Duration::from_secs(60);

/// An append that has not been staged yet.
pub(super) struct Append {
    pub origin: Origin,
    /// The offset that it must get, if it was worked out from all that came before.
    at: Option<Offset>,
    pub batch: Batch,
    pub ack: Ack,
}

impl Partition {
    /// Appends a valid batch. Batches take their offsets in the order of the calls.
    pub fn append(self: &Rc<Self>, batch: Batch, ack: Ack) {
        self.append_from(Origin::LOCAL, batch, ack)
    }

    pub fn append_from(self: &Rc<Self>, origin: Origin, batch: Batch, ack: Ack) {
        self.submit(Append { origin, at: None, batch, ack });
    }

    /// Appends a batch, if `at` is then the end of the log or is `None`. Returns whether it has
    /// been dealt with at once, and has not had to wait its turn.
    pub fn append_at(self: &Rc<Self>, at: Option<Offset>, batch: Batch, ack: Ack) -> bool {
        self.submit(Append { origin: Origin::LOCAL, at, batch, ack })
    }

    /// Appends a marker. Without a `serial` it is an operator's, and ends whatever is open.
    #[cfg(feature = "broker")]
    pub fn end_transaction(
        self: &Rc<Self>,
        producer: crate::base::types::Producer,
        outcome: crate::base::record::Outcome,
        serial: Option<crate::base::record::Serial>,
        ack: Ack,
    ) {
        let last =
            || crate::storage::log::producer::last_ended(&self.segments.state(), producer.id);
        let marker = crate::base::record::Marker {
            producer,
            outcome,
            serial: serial.or_else(last).unwrap_or_default(),
        };
        let origin = Origin::Producer { all: true, transaction: serial, after_refusal: false };
        self.append_from(origin, marker.batch(crate::runtime::io::wall_time()), ack);
    }

    /// Whether the producer's batches need no confirmation from its coordinator.
    #[cfg(feature = "broker")]
    pub fn is_in_transaction(&self, producer: crate::base::types::Producer) -> bool {
        crate::storage::log::producer::has_open(&self.segments.state(), producer)
    }

    fn submit(self: &Rc<Self>, append: Append) -> bool {
        let is_loaded = self.unloaded_producer(&append).is_none();
        // The queue may be waiting for space. Only a producer that must be loaded waits with it.
        if is_loaded && let Err(full) = self.writer.space.check(&append.batch) {
            self.refuse_for_space(append, full);
            return true;
        }
        let journal = &self.context.journal;
        let at_once = is_loaded
            && self.queue.is_clear()
            && self.writer.is_active()
            && !self.segments.must_roll_for(&append.batch)
            && journal.checkpointer.admits_newcomers()
            && journal.check().is_ok();
        if at_once {
            self.stage(append)
        } else {
            self.enqueue_append(append)
        }
        at_once
    }

    /// The producer that must be read from its file before the append can be checked.
    pub(super) fn unloaded_producer(&self, append: &Append) -> Option<ProducerId> {
        let is_checked = matches!(append.origin, Origin::Producer { .. });
        self.producer_files.unloaded(&append.batch.header).filter(|_| is_checked)
    }

    /// A retry of a batch that is stored needs no space, and is acknowledged.
    pub(super) fn refuse_for_space(&self, Append { origin, batch, ack, .. }: Append, full: Error) {
        let context = &self.context;
        let may_answer =
            !context.is_retired() && !context.is_arriving() && self.replica.admit(origin).is_ok();
        let original =
            may_answer.then(|| self.find_original(origin, &batch.header).ok()?).flatten();
        match original.filter(|it| it.next <= self.replica.watermark() || !context.is_truncating())
        {
            Some(original) => self.replica.acknowledge_retry(origin, original, ack),
            None => ack(Err(self.sequences.on_refused(&batch.header, full))),
        }
    }

    pub(super) fn stage(self: &Rc<Self>, Append { origin, at, mut batch, ack }: Append) {
        let first = self.segments.staged_end();
        if at.is_some_and(|at| at != first) {
            return ack(Err(Refusal::Overtaken.because("another append came first").into()));
        }
        match self.accept(origin, &mut batch) {
            Ok(None) => self.push(&batch),
            Ok(Some(original)) => return self.replica.acknowledge_retry(origin, original, ack),
            Err(error) => return ack(Err(error)),
        }
        self.replica.acknowledge(origin, Appended { first, next: batch.header.next_offset() }, ack);
        self.replica.announce();
        self.writer.commit(batch.header);
        if batch.header.is_control() {
            self.page_out_aborted_if_due();
        }
        let activity = &mut *self.context.activity.borrow_mut();
        activity.appended_bytes += batch.header.size() as u64;
        activity.operations += 1;
        #[cfg(feature = "broker")]
        if matches!(origin, Origin::Producer { .. }) && !batch.header.is_control() {
            activity.produced.add(batch.header.size(), batch.header.record_count().into());
        }
    }

    /// Gives the batch its offsets and reserves its space. For a retry, it instead returns where
    /// the original is.
    fn accept(&self, origin: Origin, batch: &mut Batch) -> Result<Option<Appended>> {
        #[cfg(feature = "broker")]
        if let Origin::Leader(_) = origin {
            super::follower::fit_to_end(
                &self.segments.state(),
                batch,
                self.replica.admit(origin)?,
            )?;
            return self.writer.space.reserve_for(batch).map(|()| None);
        }
        let accepted = self.replica.admit(origin).and_then(|epoch| {
            let original = self.find_original(origin, &batch.header)?;
            if original.is_none() {
                self.writer.space.reserve_for(batch)?;
                batch.header.assign(self.segments.staged_end(), epoch);
            }
            Ok(original)
        });
        let accepted = accepted.map_err(|error| self.sequences.on_refused(&batch.header, error));
        // An excused gap is not noted as a refusal, so a lasting one is reported in the end.
        #[cfg(feature = "broker")]
        let accepted = accepted.map_err(|error| match self.replica.elected_within(HANDOVER) {
            Some(first) => self.sequences.excuse_gap(&batch.header, first, error),
            None => error,
        });
        accepted
    }

    fn find_original(&self, origin: Origin, header: &BatchHeader) -> Result<Option<Appended>> {
        match origin {
            Origin::Producer { transaction, after_refusal, .. } => {
                self.sequences.check(header, transaction, after_refusal)
            }
            #[cfg(feature = "broker")]
            Origin::Leader(_) => Ok(None),
        }
    }

    /// Adds a batch that has its offsets to the end of the log.
    pub(super) fn push(&self, batch: &Batch) {
        self.writer.push(batch);
        self.sequences.on_stored(&batch.header);
        self.feed.push(batch, || self.segments.durable().next);
    }

    /// Keeps the state short.
    fn page_out_aborted_if_due(self: &Rc<Self>) {
        if self.segments.state().transactions.is_due_to_page()
            && self.queue.claim(OwnChange::PageAborted)
        {
            let page_out = async |it: Rc<Partition>| {
                it.queue.release(OwnChange::PageAborted);
                it.queue.let_appends_pass();
                let _index = it.index.lock().await;
                it.reader.aborted.page_out().await;
                Ok(())
            };
            self.enqueue(page_out, Box::new(drop));
        }
    }

    /// Moves the producers that last wrote before `time` to files, and drops those that expired.
    pub async fn page_out_producers(self: &Rc<Self>, time: Timestamp) -> Result<()> {
        self.request(async move |it| {
            it.context.journal.check()?;
            if !it.producer_files.page_out(time).await? {
                return Ok(());
            }
            it.context.journal.guard(it.writer.save_state().await)?;
            it.queue.let_appends_pass();
            it.producer_files.remove_unlisted().await
        })
        .await
    }
}
