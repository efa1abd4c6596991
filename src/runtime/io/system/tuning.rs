//! The system calls that only the broker and the commands make: priorities, CPU times and limits.

use std::time::Duration;

use super::{limit, query};
use crate::runtime::io::cpu_clock::CpuClock;

/// Lowers the calling thread's priority. On a contended CPU it gets about a tenth of the time.
///
/// From Linux 6.12, a thread that wakes up may interrupt one with a longer time slice.
pub fn lower_priority() {
    const SLICE: Duration = Duration::from_millis(4);
    let mut attributes: libc::sched_attr = query(|_| 0).expect("nothing is asked");
    attributes.size = size_of::<libc::sched_attr>() as u32;
    (attributes.sched_nice, attributes.sched_runtime) = (10, SLICE.as_nanos() as u64);
    // SAFETY: the pointer is to one `sched_attr`. On Linux, 0 is the calling thread alone.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0usize, &raw const attributes, 0usize) };
}

/// Lets the arenas have the huge pages that they ask for, which mimalloc forbids the whole process.
/// The heap still gets none, as they would take it past its budget.
pub fn allow_advised_huge_pages() {
    const EXCEPT_ADVISED: usize = 1 << 1;
    let disable = |all: usize, flags: usize| {
        // SAFETY: the call takes no pointer. A kernel before 6.18 refuses the flag.
        unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, all, flags, 0usize, 0usize) == 0 }
    };
    let mode = || std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
    if !disable(1, EXCEPT_ADVISED) && mode().is_ok_and(|mode| mode.contains("[madvise]")) {
        disable(0, 0);
    }
}

/// Has the calling thread's sleeps end on time, and not up to 50 µs late.
pub fn sharpen_timers() {
    // SAFETY: the call takes no pointer. A refusal leaves the default slack.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1usize, 0usize, 0usize, 0usize) };
}

/// The CPU time of the calling thread.
pub fn thread_cpu_time() -> Duration {
    CpuClock::THIS_THREAD.read().expect("the thread is running")
}

/// The CPU time of this process so far: user and system, of all threads and io_uring's workers.
pub fn process_cpu_time() -> Duration {
    CpuClock::PROCESS.read().expect("the process is running")
}

pub fn open_file_limit() -> u64 {
    limit(libc::RLIMIT_NOFILE as _).rlim_cur
}

/// The limit on all of this user's threads.
pub fn task_limit() -> u64 {
    limit(libc::RLIMIT_NPROC as _).rlim_cur
}

/// Raises the process's soft limit on descriptors to its hard limit.
pub fn raise_open_file_limit() {
    let mut limit = limit(libc::RLIMIT_NOFILE as _);
    limit.rlim_cur = limit.rlim_max;
    // SAFETY: the pointer is to one `rlimit`. A refusal leaves the old limit, which also works.
    unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) };
}

pub fn host_name() -> String {
    // SAFETY: the pointer is to one `utsname`.
    let names = query(|names| unsafe { libc::uname(names) }).expect("the call cannot fail");
    super::text_of(&names.nodename)
}

/// The machine's memory, in bytes.
pub fn physical_memory() -> u64 {
    // SAFETY: the pointer is to one `sysinfo`.
    let info = query(|info| unsafe { libc::sysinfo(info) }).expect("the call cannot fail");
    info.totalram * u64::from(info.mem_unit)
}
