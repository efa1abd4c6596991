//! A thread's CPU time, read from any thread and at no cost to the one that is measured.

use std::time::Duration;

#[derive(Clone, Copy)]
pub struct CpuClock(libc::clockid_t);

impl CpuClock {
    pub(super) const PROCESS: CpuClock = CpuClock(libc::CLOCK_PROCESS_CPUTIME_ID);
    /// That of whichever thread reads it.
    pub(super) const THIS_THREAD: CpuClock = CpuClock(libc::CLOCK_THREAD_CPUTIME_ID);

    pub fn of_this_thread() -> CpuClock {
        let mut clock = 0;
        // SAFETY: the calling thread is alive, and the pointer is to one `clockid_t`.
        let failure = unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
        assert_eq!(failure, 0, "every thread on Linux has a clock");
        CpuClock(clock)
    }

    /// `None` once the thread has ended.
    pub fn read(self) -> Option<Duration> {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the pointer is to one `timespec`.
        let failure = unsafe { libc::clock_gettime(self.0, &mut time) };
        (failure == 0).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }
}
