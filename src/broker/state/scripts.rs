//! The Redis scripts that this node has been given, by their SHA-1.
//!
//! A client that is told NOSCRIPT sends its script again, so the least recently used are dropped.

use std::sync::{Mutex, MutexGuard};

use bytes::Bytes;
use hashlink::LinkedHashMap;

const MAX_BYTES: usize = 16 << 20;
const OVERHEAD: usize = 128;

#[derive(Default)]
pub struct Scripts(Mutex<Sources>);

#[derive(Default)]
struct Sources {
    by_sha: LinkedHashMap<[u8; 20], Bytes>,
    bytes: usize,
}

impl Scripts {
    fn lock(&self) -> MutexGuard<'_, Sources> {
        self.0.lock().expect("no holder panics")
    }

    pub fn get(&self, sha: [u8; 20]) -> Option<Bytes> {
        self.lock().by_sha.to_back(&sha).cloned()
    }

    pub fn add(&self, sha: [u8; 20], source: &[u8]) {
        let all = &mut *self.lock();
        if all.by_sha.insert(sha, Bytes::copy_from_slice(source)).is_none() {
            all.bytes += OVERHEAD + source.len();
        }
        while all.bytes > MAX_BYTES
            && let Some((_, dropped)) = all.by_sha.pop_front()
        {
            all.bytes -= OVERHEAD + dropped.len();
        }
    }

    pub fn clear(&self) {
        *self.lock() = Sources::default();
    }
}
