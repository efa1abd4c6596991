//! The cursors that Redis's SCAN has given out.
//!
//! A cursor must be a number, but a position in a table is a key. So each node remembers the
//! positions of its most recently used cursors.

use std::sync::Mutex;

use bytes::Bytes;
use hashlink::LruCache;

use crate::runtime::io;

const MAX_CURSORS: usize = 16_384;
/// Some clients keep a cursor in a double.
const CURSOR_BITS: u32 = 53;

/// A partition, and the last key that the scan has seen there.
type Position = (u32, Option<Bytes>);

pub struct Cursors(Mutex<LruCache<u64, Position>>);

impl Cursors {
    pub fn new() -> Cursors {
        Cursors(Mutex::new(LruCache::new(MAX_CURSORS)))
    }

    pub fn get(&self, cursor: u64) -> Option<Position> {
        self.0.lock().expect("no panic").get(&cursor).cloned()
    }

    pub fn issue(&self, position: Position) -> u64 {
        let cursor = (io::random() >> (64 - CURSOR_BITS)).max(1);
        self.0.lock().expect("no panic").insert(cursor, position);
        cursor
    }
}
