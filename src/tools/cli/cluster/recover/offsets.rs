//! A set of offsets, at about a bit each.

use std::collections::BTreeMap;

use crate::base::types::Offset;

/// The bits are kept by the offset divided by 128.
#[derive(Default)]
pub struct OffsetSet(BTreeMap<i64, u128>);

impl OffsetSet {
    pub fn insert(&mut self, Offset(offset): Offset) {
        *self.0.entry(offset / 128).or_default() |= 1 << (offset % 128);
    }

    pub fn contains(&self, Offset(offset): Offset) -> bool {
        self.0.get(&(offset / 128)).is_some_and(|bits| bits >> (offset % 128) & 1 == 1)
    }
}
