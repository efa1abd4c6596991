//! A snapshot's keys in order, each with its visible version.
//!
//! The index has only the first bytes of a long key, its *stem*, and a hash. So the keys that share
//! a stem are read from the log, and sorted here.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::cursor::Cursor;
use super::snapshot::Snapshot;
use super::version::{LONGEST_KEY, Place, Version};
use crate::base::record::reserved::Space;
use crate::base::types::Result;
use crate::runtime::io::pace;

/// More keys of one stem than this take a further pass over them.
const SORTED_BYTES: usize = if cfg!(test) { 3 << 10 } else { 4 << 20 };

type Item = (Bytes, Option<Version>);

pub(super) struct Keys<'a> {
    snapshot: &'a Snapshot<'a>,
    cursor: Cursor,
    place: Place,
    prefix: Bytes,
    /// The last long key that was given out, or the key to start after.
    after: Option<Bytes>,
    skips_reserved: bool,
    sorted: BTreeMap<Bytes, Version>,
    /// What the cursor has found after a stem's keys.
    peeked: Option<Item>,
    steps: usize,
}

fn stem(key: &Bytes) -> Bytes {
    key.slice(..key.len().min(LONGEST_KEY))
}

impl<'a> Keys<'a> {
    pub async fn new(snapshot: &'a Snapshot<'a>, prefix: Bytes, after: Option<Bytes>) -> Keys<'a> {
        let first = Place::start_of(stem(&prefix));
        let place = after.iter().map(|it| Place::after(stem(it))).fold(first, Ord::max);
        let cursor = Cursor::new(snapshot.layers(), false).await;
        let (skips_reserved, sorted, peeked, steps) = Default::default();
        Keys { snapshot, cursor, place, prefix, after, skips_reserved, sorted, peeked, steps }
    }

    /// Only plain keys, unless the prefix is that of a reserved space.
    pub fn of_one_space(self) -> Keys<'a> {
        Keys { skips_reserved: Space::of(&self.prefix).is_none(), ..self }
    }

    pub async fn next(&mut self) -> Result<Option<Item>> {
        loop {
            if let Some((key, version)) = self.sorted.pop_first() {
                self.after = Some(key.clone());
                return Ok(Some((key, Some(version))));
            }
            let Some((key, version)) = self.step().await? else { return Ok(None) };
            match Space::of(&key).filter(|_| self.skips_reserved) {
                Some(space) => self.place = Place::start_of(space.end()),
                None if key.len() > LONGEST_KEY => Box::pin(self.sort((key, version))).await?,
                None if key.starts_with(&self.prefix) => return Ok(Some((key, version))),
                None => {}
            }
        }
    }

    /// The next key as the index has it.
    async fn step(&mut self) -> Result<Option<Item>> {
        if self.peeked.is_some() {
            return Ok(self.peeked.take());
        }
        self.steps += 1;
        pace(self.steps).await;
        let next = self.snapshot.next_key(&mut self.cursor, &self.place).await?;
        let Some((key, version)) = next else { return Ok(None) };
        self.place = Place::after(key.clone());
        let prefix = &self.prefix[..self.prefix.len().min(LONGEST_KEY)];
        Ok(key.starts_with(prefix).then_some((key, version)))
    }

    /// Sorts the lowest of the keys that are left of the stem of `first`.
    async fn sort(&mut self, first: Item) -> Result<()> {
        let (stem, mut next) = (stem(&first.0), Some(first));
        let (mut bytes, mut left_out) = (0, None::<Bytes>);
        while let Some((_, version)) = next.take_if(|it| it.0.starts_with(&stem)) {
            if let Some(version) = version
                && let Some(key) =
                    self.snapshot.record_of(version).await?.and_then(|it| it.key.clone())
                && key.starts_with(&self.prefix)
                && self.after.as_ref().is_none_or(|after| key > after)
                && left_out.as_ref().is_none_or(|bound| key < bound)
            {
                bytes += key.len();
                self.sorted.insert(key, version);
            }
            while bytes > SORTED_BYTES && self.sorted.len() > 1 {
                left_out = self.sorted.pop_last().map(|it| it.0).inspect(|it| bytes -= it.len());
            }
            next = self.step().await?;
        }
        self.peeked = next;
        if left_out.is_some() {
            self.cursor = Cursor::new(self.snapshot.layers(), false).await;
            (self.place, self.peeked) = (Place::after(stem), None);
        }
        Ok(())
    }
}
