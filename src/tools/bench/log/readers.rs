//! Reads from one core's partitions: following, catching up and seeking.

use std::collections::VecDeque;
use std::ops::Range;
use std::task::{Context, Poll};
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use futures_lite::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;

use super::appends::sent_at;
use super::load::{Done, Source};
use crate::base::types::Offset;
use crate::storage::engine::{Follower, Log};

/// What a Kafka consumer asks of one partition by default.
const READ_BYTES: usize = 1 << 20;

/// Readers that each have at most one read in flight.
pub struct Readers<'a> {
    idle: VecDeque<Reader<'a>>,
    busy: FuturesUnordered<LocalBoxFuture<'a, Result<(Reader<'a>, Done)>>>,
}

enum Reader<'a> {
    Tail {
        follower: Follower,
        epoch: Instant,
    },
    /// Reads its ranges in turn, and then again. `next` is in the first.
    CatchUp {
        ranges: VecDeque<(&'a Log, Range<i64>)>,
        next: i64,
    },
    Seek {
        logs: &'a [Log],
        backlog: i64,
    },
}

impl<'a> Readers<'a> {
    /// A follower for each log, from the end of its `backlog` records.
    pub fn tail(logs: &[Log], backlog: i64, epoch: Instant) -> Readers<'a> {
        let follow = |log: &Log| Reader::Tail { follower: log.follow(Offset(backlog)), epoch };
        Readers::new(logs.iter().map(follow))
    }

    /// Up to `count` readers. They share no records, or one would find the other's in a cache.
    pub fn catch_up(logs: &'a [Log], backlog: i64, count: usize) -> Readers<'a> {
        let parts = (count.div_ceil(logs.len()) as i64).min(backlog);
        let range = |part| part * backlog / parts..(part + 1) * backlog / parts;
        let all = logs.iter().flat_map(|log| (0..parts).map(move |part| (log, range(part))));
        Readers::new((0..count).filter_map(|reader| {
            let ranges: VecDeque<_> = all.clone().skip(reader).step_by(count).collect();
            Some(Reader::CatchUp { next: ranges.front()?.1.start, ranges })
        }))
    }

    pub fn seek(logs: &'a [Log], backlog: i64, count: usize) -> Readers<'a> {
        Readers::new((0..count).map(|_| Reader::Seek { logs, backlog }))
    }

    fn new(readers: impl Iterator<Item = Reader<'a>>) -> Readers<'a> {
        Readers { idle: readers.collect(), busy: FuturesUnordered::new() }
    }

    pub fn count(&self) -> usize {
        self.idle.len() + self.busy.len()
    }
}

impl Source for Readers<'_> {
    fn start(&mut self, sent: Instant) -> Result<()> {
        let mut reader = self.idle.pop_front().expect("no more are in flight than there are");
        self.busy.push(Box::pin(async move { reader.read(sent).await.map(|done| (reader, done)) }));
        Ok(())
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Done>> {
        let Poll::Ready(Some(read)) = self.busy.poll_next(context) else { return Poll::Pending };
        let (reader, done) = read?;
        self.idle.push_back(reader);
        Poll::Ready(Ok(done))
    }
}

impl Reader<'_> {
    async fn read(&mut self, sent: Instant) -> Result<Done> {
        match self {
            Reader::Tail { follower, epoch } => {
                let record = follower.next().await?;
                let sent =
                    sent_at(&record, *epoch).context("a record came back without its key")?;
                Ok(Done { sent, payload_bytes: record.value.map_or(0, |value| value.len()) })
            }
            Reader::CatchUp { ranges, next } => {
                let (log, range) = &ranges[0];
                let (records, payload_bytes) = read(log, *next..range.end, READ_BYTES).await?;
                *next += records;
                if *next == range.end {
                    ranges.rotate_left(1);
                    *next = ranges[0].1.start;
                }
                Ok(Done { sent, payload_bytes })
            }
            Reader::Seek { logs, backlog } => {
                let (log, at) = (&logs[fastrand::usize(..logs.len())], fastrand::i64(0..*backlog));
                Ok(Done { sent, payload_bytes: read(log, at..at + 1, 1).await?.1 })
            }
        }
    }
}

/// Reads from the start of `offsets`, and counts the records and the payload within them.
async fn read(log: &Log, offsets: Range<i64>, max_bytes: usize) -> Result<(i64, usize)> {
    let mut records = log.read(Offset(offsets.start), max_bytes).await?;
    records.truncate((offsets.end - offsets.start) as usize);
    ensure!(
        records.first().is_some_and(|record| record.offset == Offset(offsets.start)),
        "{log:?} did not return the record at offset {}; report this as a bug",
        offsets.start
    );
    let payload = records.iter().filter_map(|record| record.value.as_ref()).map(|it| it.len());
    Ok((records.len() as i64, payload.sum()))
}
