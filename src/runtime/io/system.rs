//! System calls that do not go through the ring: the kernel, CPUs, memory and limits.

use std::io::{self, ErrorKind};
use std::mem::{MaybeUninit, size_of};
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::LazyLock;
use std::time::Duration;

use super::cpu_clock::CpuClock;
use crate::base::types::Error;

pub(super) fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Calls `fill` with a zeroed `T`, which must be a C structure of integers.
pub(super) fn query<T>(fill: impl FnOnce(*mut T) -> libc::c_int) -> io::Result<T> {
    let mut value = MaybeUninit::zeroed();
    check(fill(value.as_mut_ptr()))?;
    // SAFETY: every bit pattern is valid for the structures that `io` asks for.
    Ok(unsafe { value.assume_init() })
}

/// The first two numbers of a kernel's release, such as `6.1.0-18-amd64`.
pub fn version_of(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(['.', '-', '+']).map_while(|part| part.parse().ok());
    numbers.next().zip(numbers.next())
}

/// That of the running kernel, or zeros if it is unknown.
pub fn kernel_version() -> (u32, u32) {
    static VERSION: LazyLock<Option<(u32, u32)>> = LazyLock::new(|| {
        // SAFETY: the pointer is to one `utsname`.
        let names = query(|names| unsafe { libc::uname(names) }).ok()?;
        version_of(&names.release.map(|byte| char::from(byte as u8)).iter().collect::<String>())
    });
    VERSION.unwrap_or_default()
}

/// The CPUs that the calling thread may run on.
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    // SAFETY: the pointer and the size describe one `cpu_set_t`.
    let set =
        query(|set| unsafe { libc::sched_getaffinity(0, size_of::<libc::cpu_set_t>(), set) })?;
    // SAFETY: the index is within the set.
    Ok((0..libc::CPU_SETSIZE as usize)
        .filter(|&cpu| unsafe { libc::CPU_ISSET(cpu, &set) })
        .collect())
}

/// Binds the calling thread to one CPU.
pub fn pin(cpu: usize) -> io::Result<()> {
    if cpu >= libc::CPU_SETSIZE as usize {
        return Err(ErrorKind::InvalidInput.into());
    }
    let mut set: libc::cpu_set_t = query(|_| 0)?;
    // SAFETY: the index is within the set, and the pointer and the size describe the set.
    check(unsafe {
        libc::CPU_SET(cpu, &mut set);
        libc::sched_setaffinity(0, size_of::<libc::cpu_set_t>(), &set)
    })
    .map(drop)
}

/// Has the calling thread take new pages from the NUMA node that it runs on, unless it is bound to
/// nodes already. Seccomp profiles often refuse this, which leaves the inherited policy.
pub fn allocate_locally() {
    const MODE_BITS: libc::c_int = 0xff;
    let mut policy: libc::c_int = 0;
    // SAFETY: the only pointer is to one integer.
    unsafe {
        libc::syscall(libc::SYS_get_mempolicy, &raw mut policy, 0usize, 0usize, 0usize, 0usize);
        if policy & MODE_BITS != libc::MPOL_BIND {
            libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_LOCAL as usize, 0usize, 0usize);
        }
    }
}

/// Has the calling thread give way to others that want its CPU. It keeps about a tenth of it.
///
/// From Linux 6.12, a thread that wakes up may interrupt one with a longer time slice.
pub fn give_way() {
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

fn limit(resource: libc::c_int) -> libc::rlimit {
    // SAFETY: the pointer is to one `rlimit`.
    query(|limit| unsafe { libc::getrlimit(resource as _, limit) }).expect("the resource exists")
}

pub fn open_file_limit() -> u64 {
    limit(libc::RLIMIT_NOFILE as _).rlim_cur
}

/// For all the threads of this user.
#[cfg(feature = "broker")]
pub fn task_limit() -> u64 {
    limit(libc::RLIMIT_NPROC as _).rlim_cur
}

pub fn locked_memory_limit() -> u64 {
    limit(libc::RLIMIT_MEMLOCK as _).rlim_cur
}

/// The cause and the remedy, for a [`Runtime`](super::Runtime) that could not be made.
pub fn explain_no_ring(error: io::Error) -> Error {
    Error::unsupported(match error.kind() {
        ErrorKind::OutOfMemory => format!(
            "io_uring cannot lock memory for its ring, because the memlock limit of {} KiB is \
             used up; raise it to 8 MiB with `ulimit -l 8192` or LimitMEMLOCK=8M",
            locked_memory_limit() / 1024
        ),
        ErrorKind::PermissionDenied | ErrorKind::Unsupported | ErrorKind::InvalidInput => {
            format!(
                "io_uring is blocked or missing: {error}; use Linux 5.15 or later, set the \
                 sysctl kernel.io_uring_disabled to 0, and in a container use a seccomp \
                 profile that allows io_uring"
            )
        }
        _ => {
            format!("cannot set up io_uring: {error}; check the limits that `ulimit -a` shows")
        }
    })
}

/// Raises the process's soft limit on descriptors to its hard limit.
pub fn raise_open_file_limit() {
    let mut limit = limit(libc::RLIMIT_NOFILE as _);
    limit.rlim_cur = limit.rlim_max;
    // SAFETY: the pointer is to one `rlimit`. A refusal leaves the old limit, which also works.
    unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) };
}

/// The machine's memory, in bytes.
pub fn physical_memory() -> u64 {
    // SAFETY: the pointer is to one `sysinfo`.
    let info = query(|info| unsafe { libc::sysinfo(info) }).expect("the call cannot fail");
    info.totalram * u64::from(info.mem_unit)
}

/// The CPU time of this process so far: user and system, of all threads and io_uring's workers.
pub fn process_cpu_time() -> Duration {
    CpuClock::PROCESS.read().expect("the process is running")
}

/// Whether a process with this id exists.
pub fn is_running(pid: i32) -> bool {
    // SAFETY: the call takes no pointer, and signal 0 is not delivered.
    let probed = check(unsafe { libc::kill(pid, 0) });
    !probed.is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH))
}

pub(super) fn eventfd() -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointer, and its descriptor is new.
    unsafe { Ok(OwnedFd::from_raw_fd(check(libc::eventfd(0, libc::EFD_CLOEXEC))?)) }
}

#[test]
fn the_kernel_tells_its_version() {
    assert_eq!(version_of("5.15.0-91-generic"), Some((5, 15)));
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    assert_eq!(Some(kernel_version()), version_of(release.trim()));
}
