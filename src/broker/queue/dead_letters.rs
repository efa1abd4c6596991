//! Writing the records that a queue has given up to its group's dead-letter topic.
//!
//! While that fails, they wait outside the window, and it is tried again.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::calls::{Call, Calls};
use super::running::Queue;
use super::runs::{Cause, Run, Status, each_offset, extend_ranges};
use crate::base::record::{Batch, BatchError, DELIVER_AT, Record, Rules, StoredRecord};
use crate::base::types::{
    CREATES_DEAD_LETTER_TOPICS, DEAD_LETTER_PREFIX, Error, Offset, PartitionId, Result,
    TAKES_DEAD_LETTERS,
};
use crate::cluster::node::Replicas;
use crate::runtime::io;
use crate::runtime::shard::Route;
use crate::storage::metadata::NewTopic;

/// What one write takes at most.
const MAX_RECORDS: i64 = 1000;
const MAX_COPIED_BYTES: usize = 512 << 10;
const RETRY: Duration = Duration::from_secs(1);
const RETRIES_PER_WARNING: u64 = 60;
const HEADER_PREFIX: &str = "__dlq.errors.";

pub struct DeadLetters<'a> {
    pub queue: &'a Queue,
    pub calls: &'a Calls,
}

impl DeadLetters<'_> {
    /// Runs until the queue cannot be saved.
    pub async fn run(&self) -> Result<()> {
        let mut failures = 0;
        loop {
            let dying = self.next_dying();
            if dying.is_empty() {
                self.queue.dying.notified().await;
                continue;
            }
            let topic = self.queue.state().settings.dead_letter_topic.clone();
            let finished = match topic.is_empty() {
                true => Ok(dying.into_iter().map(|run| run.offsets).collect()),
                false => {
                    self.queue.confirm().wait().await?;
                    Box::pin(self.write(&topic, &dying)).await
                }
            };
            match finished {
                Ok(ranges) => {
                    ranges
                        .iter()
                        .for_each(|it| self.queue.state().finish_dead(it, !topic.is_empty()));
                    self.queue.confirm().wait().await?;
                    failures = 0;
                }
                Err(error) => {
                    if failures % RETRIES_PER_WARNING == 0 {
                        tracing::warn!(
                            "the dead letters of {} wait for {topic}: {error}",
                            self.queue.name
                        );
                    }
                    failures += 1;
                    io::sleep(RETRY).await;
                }
            }
        }
    }

    /// In the order of their offsets.
    fn next_dying(&self) -> Vec<Run> {
        let (state, mut left) = (self.queue.state(), MAX_RECORDS);
        let mut runs = Vec::from_iter(state.runs().dying().map_while(|run| {
            let offsets = run.offsets.start..run.offsets.start + run.len().min(left);
            left -= offsets.end - offsets.start;
            (!offsets.is_empty()).then_some(Run { offsets, ..*run })
        }));
        runs.sort_by_key(|run| run.offsets.start);
        runs
    }

    /// Writes the first of the records, and returns which those were.
    async fn write(&self, topic: &str, dying: &[Run]) -> Result<Vec<Range<Offset>>> {
        let route = self.find(topic).await?;
        let (mut originals, end) = self.read_originals(dying).await?;
        let all = dying.iter().flat_map(|run| each_offset(&run.offsets).map(move |it| (it, run)));
        let all = Vec::from_iter(all.take_while(|(offset, _)| *offset < end));
        let letter = |(offset, run): &(Offset, &Run)| {
            self.letter(&route, *offset, run, originals.remove(offset))
        };
        let mut letters = Vec::from_iter(all.iter().map(letter));
        let rules = Rules::of(&route.config, io::wall_time());
        let batch = loop {
            let bare = || self.letter(&route, all[0].0, all[0].1, None);
            match Batch::of(&letters, &rules) {
                Err(error) if is_too_large(&error) && letters.len() > 1 => {
                    letters.truncate(letters.len() / 2)
                }
                Err(error) if is_too_large(&error) && letters[0] != bare() => {
                    let (offset, name) = (all[0].0, &self.queue.name);
                    tracing::warn!(
                        "the record at offset {offset} of {name} is too large for {topic}, which \
                         gets only its place; raise max.message.bytes"
                    );
                    letters[0] = bare();
                }
                built => break built.map_err(Error::invalid_records)?,
            }
        };
        let index = self.queue.id.partition.index % route.partitions.len() as u32;
        self.calls
            .call(&Call::Append(PartitionId { topic: route.id, index }, batch.to_bytes()))
            .await?;
        let mut written = Vec::new();
        all[..letters.len()].iter().for_each(|(it, _)| extend_ranges(&mut written, *it..*it + 1));
        Ok(written)
    }

    /// The records to copy, and the offset before which there are no others.
    async fn read_originals(
        &self,
        dying: &[Run],
    ) -> Result<(BTreeMap<Offset, StoredRecord>, Offset)> {
        let ranges = match self.queue.state().settings.copies_dead_letters {
            true => dying.iter().map(|run| run.offsets.clone()).collect(),
            false => Vec::new(),
        };
        let read = self.queue.batches.select(ranges, MAX_COPIED_BYTES, true).await;
        let records = read.batches.iter().flat_map(|it| it.records().unwrap_or_default());
        let mut end = read.unread.front().map_or(Offset(i64::MAX), |it| it.start);
        match read.failure.filter(|_| end == dying[0].offsets.start) {
            Some(error @ Error::Damaged { .. }) => {
                tracing::warn!("a dead letter of {} gets only its place: {error}", self.queue.name);
                end = end + 1;
            }
            Some(error) => return Err(error),
            None => {}
        }
        Ok((records.map(|it| (it.offset, it)).collect(), end))
    }

    fn letter(
        &self,
        to: &Route,
        offset: Offset,
        run: &Run,
        original: Option<StoredRecord>,
    ) -> Record {
        let mut letter = Record::default();
        if let Some(StoredRecord { key, value, headers, .. }) = original {
            (letter.key, letter.value, letter.headers) = (key, value, headers);
            letter
                .headers
                .retain(|it| it.name != DELIVER_AT && !it.name.starts_with(HEADER_PREFIX));
        }
        if to.config.compact && letter.key.is_none() {
            let (topic, index) = (&self.queue.topic, self.queue.id.partition.index);
            letter.key = Some(format!("{topic}-{index}-{offset}").into());
        }
        // Kafka's own words, which programs compare.
        let message = match run.status {
            Status::Dying(Cause::Rejected) => "Offset rejected by client.",
            _ => "Offset delivery count exceeded the threshold.",
        };
        let context = [
            ("topic", self.queue.topic.to_string()),
            ("partition", self.queue.id.partition.index.to_string()),
            ("offset", offset.to_string()),
            ("group", self.queue.id.group.to_string()),
            ("delivery.count", run.attempts.deliveries.to_string()),
            ("message", message.to_owned()),
        ];
        context.into_iter().fold(letter, |it, (name, value)| {
            it.with_header(format!("{HEADER_PREFIX}{name}"), value)
        })
    }

    /// The topic, if it may take dead letters.
    async fn find(&self, topic: &str) -> Result<Arc<Route>> {
        let (catalog, refuse) =
            (&self.calls.catalog, |problem: String| Error::invalid_setting(problem));
        let routes = || catalog.node.routes.load();
        let settings = self.queue.state().settings.clone();
        let prefix = routes().dynamic(DEAD_LETTER_PREFIX).unwrap_or(settings.dead_letter_prefix);
        if !topic.starts_with(&prefix) {
            return Err(refuse(format!(
                "its name must start with {prefix:?}; choose another, or change \
                 {DEAD_LETTER_PREFIX}"
            )));
        }
        let creates = routes()
            .dynamic(CREATES_DEAD_LETTER_TOPICS)
            .map_or(settings.creates_dead_letter_topics, |it: String| {
                it.eq_ignore_ascii_case("true")
            });
        if creates && routes().by_name(topic).is_none() {
            let settings = [(TAKES_DEAD_LETTERS.into(), "true".into())].into();
            let new = NewTopic { name: topic.into(), partitions: 1, settings };
            match catalog.create_topics(vec![(new, Replicas::default())], false).await?.remove(0) {
                Err(error) if routes().by_name(topic).is_none() => return Err(error),
                _ => {}
            }
        }
        match routes().by_name(topic) {
            Some(route) if route.config.takes_dead_letters => Ok(route.clone()),
            Some(_) => Err(refuse(format!("it takes none; give it {TAKES_DEAD_LETTERS}=true"))),
            None => {
                Err(refuse(format!("it does not exist; create it with {TAKES_DEAD_LETTERS}=true")))
            }
        }
    }
}

fn is_too_large(error: &BatchError) -> bool {
    matches!(error, BatchError::TooLarge { .. } | BatchError::TooLargeAsStored { .. })
}
