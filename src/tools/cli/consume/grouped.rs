//! `corelog consume --group`: prints this member's share of a topic.
//!
//! An offset is committed only after stdout has taken every record before it. A record may
//! therefore be printed again after a failure, but is never skipped.

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::printer::{LAST_PAGE_TIMEOUT, Page, Printer, TICK, handle_stop_signals, is_stopping};
use super::{Consume, OUTPUT_BUFFER_BYTES};
use crate::base::record::StoredRecord;
use crate::tools::client::{ClientError, Cluster, Consumer, Cursor, Member, Positions};
use crate::tools::queries::start::Start;

const COMMIT_INTERVAL: Duration = Duration::from_secs(1);

struct Session<'a> {
    options: &'a Consume,
    group: &'a str,
    cluster: Cluster,
    member: Member,
    printer: Printer,
    /// Records still to print.
    left: u64,
    /// Written, and not yet committed.
    written: Positions,
    last_commit: Instant,
}

/// The partitions of one generation of the group.
struct Assigned {
    consumer: Consumer,
    /// What is left of the batch that the consumer gave last.
    partition: i32,
    records: VecDeque<StoredRecord>,
}

pub fn run(options: &Consume, group: &str, cluster: Cluster) -> Result<()> {
    handle_stop_signals()?;
    let mut session = Session {
        options,
        group,
        cluster,
        member: Member::new(group, &options.topic, options.session_timeout),
        printer: Printer::start(),
        left: options.count.unwrap_or(u64::MAX),
        written: Positions::new(),
        last_commit: Instant::now(),
    };
    let outcome = session.consume();
    // If the broker cannot be reached, the member can neither commit nor leave the group.
    if let Err(error) = &outcome
        && let Some(ClientError::GaveUp { .. }) = error.downcast_ref()
    {
        return outcome;
    }
    let committed = session.commit_all();
    let left = session.member.leave(&mut session.cluster);
    outcome.and(committed).and(Ok(left?))
}

impl Session<'_> {
    fn consume(&mut self) -> Result<()> {
        while let Some(partitions) = self.member.join(&mut self.cluster, &is_stopping)? {
            let mut assigned = self.open(&partitions)?;
            while !self.member.must_join() {
                if is_stopping() || !self.step(&mut assigned)? {
                    return Ok(());
                }
                if self.last_commit.elapsed() >= COMMIT_INTERVAL {
                    self.commit()?;
                }
                self.member.keep_alive(&mut self.cluster)?;
            }
            self.commit_all()?;
        }
        Ok(())
    }

    fn open(&mut self, partitions: &[i32]) -> Result<Assigned> {
        let (cluster, name) = (&mut self.cluster, &self.options.topic);
        let committed = cluster.committed(self.group)?.remove(name).unwrap_or_default();
        let fallbacks = self.options.from.locate(cluster, name, partitions)?;
        let mut cursors = Vec::new();
        for (&partition, fallback) in partitions.iter().zip(fallbacks) {
            let (committed, end) = (committed.get(&partition).copied(), fallback.end);
            if let Some(offset) = committed.filter(|&offset| offset > end) {
                tracing::warn!(
                    "partition {partition} ends at {end}, before the committed offset {offset}; \
                     going by --from"
                );
            }
            let next = committed.filter(|&offset| offset <= end).unwrap_or(fallback.start);
            // Otherwise the partition's next owner would choose again, and might skip records.
            if committed != Some(next) && self.options.from != Start::Beginning {
                self.written.insert(partition, next);
            }
            cursors.push(Cursor { partition, next, end: (!self.options.follows()).then_some(end) });
        }
        let consumer = Consumer::new(cluster.topic(name)?, cursors);
        self.commit()?;
        Ok(Assigned { consumer, partition: 0, records: VecDeque::new() })
    }

    /// Prints a page, fetches, or waits briefly. Returns false when all has been written.
    fn step(&mut self, assigned: &mut Assigned) -> Result<bool> {
        if self.printer.is_busy() {
            self.written.extend(self.printer.wait(TICK)?);
            return Ok(true);
        }
        let page = self.next_page(assigned)?;
        if !page.positions.is_empty() {
            self.printer.print(page);
        } else if self.left > 0 && !assigned.consumer.is_finished() {
            assigned.consumer.fetch(&mut self.cluster)?;
        } else if self.left > 0 && self.options.follows() {
            // The group has more members than partitions.
            thread::sleep(TICK);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn next_page(&mut self, assigned: &mut Assigned) -> Result<Page> {
        let (mut page, escape) = (Page::default(), io::stdout().is_terminal());
        while self.left > 0 && page.text.len() < OUTPUT_BUFFER_BYTES {
            if let Some(record) = assigned.records.pop_front() {
                self.options.write(&mut page.text, assigned.partition, &record, escape)?;
                self.left -= 1;
            } else if let Some((partition, records)) = assigned.consumer.next_batch()? {
                (assigned.partition, assigned.records) = (partition, records.into());
            } else {
                break;
            }
            // After a batch's last record, this also passes the offsets that compaction emptied.
            let next = assigned.records.front().map(|record| record.offset);
            let next = next.or(assigned.consumer.position(assigned.partition));
            page.positions.extend(next.map(|next| (assigned.partition, next)));
        }
        Ok(page)
    }

    /// Commits all that can be, before the partitions are given up.
    fn commit_all(&mut self) -> Result<()> {
        let last_page = self.printer.wait(LAST_PAGE_TIMEOUT).map(|it| self.written.extend(it));
        self.printer.forget_positions();
        self.commit()?;
        Ok(last_page?)
    }

    fn commit(&mut self) -> Result<()> {
        let written = std::mem::take(&mut self.written);
        if !written.is_empty() && !self.member.commit(&mut self.cluster, &written)? {
            tracing::warn!("the group moved on before a commit, so some records may be read again");
        }
        self.last_commit = Instant::now();
        Ok(())
    }
}
