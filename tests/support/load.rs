//! Traffic that runs in the background for as long as a test needs it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use super::requests::{PRODUCE, produce};
use super::{Batch, Broker, Topic};

/// Ends background work even if the test panics, so that its threads can be joined.
pub struct SetOnDrop<'a>(pub &'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

impl Broker {
    /// Runs `test` while one connection writes the same number of bytes to each of `partitions`.
    pub fn under_load<T>(&self, topic: &Topic, partitions: &[i32], test: impl FnOnce() -> T) -> T {
        let batch = Batch::filler(64 << 10).encode();
        let request = produce(topic, partitions.iter().map(|&index| (index, batch.clone())));
        let (mut client, done) = (self.connect(), AtomicBool::new(false));
        let mut write = move || {
            let answers = client.call(PRODUCE, &request).responses.remove(0).partition_responses;
            assert!(answers.iter().all(|answer| answer.error_code == 0), "{answers:?}");
        };
        write();
        thread::scope(|scope| {
            let _stop = SetOnDrop(&done);
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    write();
                }
            });
            test()
        })
    }
}
