//! System calls that do not go through the ring: CPUs, limits and facts about files.

use std::ffi::CString;
use std::io::{self, ErrorKind};
use std::mem::{MaybeUninit, size_of};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use super::BLOCK;

fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Calls `fill` with a zeroed `T`, which must be a C structure of integers.
fn query<T>(fill: impl FnOnce(*mut T) -> libc::c_int) -> io::Result<T> {
    let mut value = MaybeUninit::zeroed();
    check(fill(value.as_mut_ptr()))?;
    // SAFETY: every bit pattern is valid for the structures that this module asks for.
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
    // SAFETY: the pointer is to one `timespec`.
    let time = query(|time| unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, time) })
        .expect("the clock exists");
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn limit(resource: libc::c_int) -> libc::rlimit {
    // SAFETY: the pointer is to one `rlimit`.
    query(|limit| unsafe { libc::getrlimit(resource as _, limit) }).expect("the resource exists")
}

pub fn open_file_limit() -> u64 {
    limit(libc::RLIMIT_NOFILE as _).rlim_cur
}

pub fn locked_memory_limit() -> u64 {
    limit(libc::RLIMIT_MEMLOCK as _).rlim_cur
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
    // SAFETY: the pointer is to one `timespec`.
    let time = query(|time| unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, time) })
        .expect("the clock exists");
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The bytes that an ordinary user can still write to the file system that holds `path`.
pub fn free_space(path: &Path) -> io::Result<u64> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path is a C string, and the pointer is to one `statvfs`.
    let facts = query(|facts| unsafe { libc::statvfs(path.as_ptr(), facts) })?;
    Ok(facts.f_bavail.saturating_mul(facts.f_frsize))
}

/// The size of the file system that holds `path`.
pub fn total_space(path: &Path) -> io::Result<u64> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path is a C string, and the pointer is to one `statvfs`.
    let facts = query(|facts| unsafe { libc::statvfs(path.as_ptr(), facts) })?;
    Ok(facts.f_blocks.saturating_mul(facts.f_frsize))
}

/// Has the kernel forget the clean pages that it holds of a file.
pub fn drop_cached(file: &std::fs::File) {
    let file = std::os::fd::AsRawFd::as_raw_fd(file);
    // SAFETY: the call takes no pointer. A refusal leaves the pages.
    unsafe { libc::posix_fadvise(file, 0, 0, libc::POSIX_FADV_DONTNEED) };
}

/// Whether two paths lead to one place, through links or not.
pub fn is_same_path(a: &std::path::Path, b: &std::path::Path) -> bool {
    a == b || a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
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

pub(super) fn size(file: RawFd) -> io::Result<u64> {
    // SAFETY: the pointer is to one `stat`.
    Ok(query(|stat| unsafe { libc::fstat(file, stat) })?.st_size as u64)
}

pub(super) fn truncate(file: RawFd, len: u64) -> io::Result<()> {
    // SAFETY: the call takes no pointer.
    check(unsafe { libc::ftruncate(file, len as libc::off_t) }).map(drop)
}

pub(super) fn lock(file: RawFd) -> io::Result<()> {
    // SAFETY: the call takes no pointer.
    check(unsafe { libc::flock(file, libc::LOCK_EX | libc::LOCK_NB) }).map(drop)
}

/// Some file systems accept `O_DIRECT` and then ignore it, so opening a file proves nothing.
pub fn check_direct(file: RawFd) -> io::Result<()> {
    const RAMFS_MAGIC: u32 = 0x8584_58f6;
    // SAFETY: the pointer is to one `statfs`.
    let kind = query(|statfs| unsafe { libc::fstatfs(file, statfs) })?.f_type as u32;
    // SAFETY: the path is a C string, and the pointer is to one `statx`.
    let facts = query(|facts| unsafe {
        libc::statx(file, c"".as_ptr(), libc::AT_EMPTY_PATH, libc::STATX_DIOALIGN, facts)
    })?;
    let misaligned = facts.stx_mask & libc::STATX_DIOALIGN != 0
        && !(1..=BLOCK as u32).contains(&facts.stx_dio_offset_align);
    if misaligned || [libc::TMPFS_MAGIC as u32, RAMFS_MAGIC].contains(&kind) {
        return Err(ErrorKind::Unsupported.into());
    }
    Ok(())
}

#[test]
fn the_kernel_tells_its_version() {
    assert_eq!(version_of("5.15.0-91-generic"), Some((5, 15)));
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    assert_eq!(Some(kernel_version()), version_of(release.trim()));
}
