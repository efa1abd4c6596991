//! System calls that do not go through the driver: the kernel, CPUs, memory and limits.

#[cfg(feature = "broker")]
mod tuning;

use std::io::{self, ErrorKind};
use std::mem::{MaybeUninit, size_of};
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::LazyLock;

#[cfg(feature = "broker")]
pub use tuning::*;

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

/// A C string of ASCII. `c_char` is signed on x86, and unsigned on Arm.
fn text_of(field: &[libc::c_char]) -> String {
    let bytes = field.iter().map(|byte| u8::from_ne_bytes(byte.to_ne_bytes()));
    bytes.take_while(|byte| *byte != 0).map(char::from).collect()
}

/// The first two numbers of a kernel's release, such as `6.1.0-18-amd64`.
pub fn version_of(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(['.', '-', '+']).map_while(|part| part.parse().ok());
    numbers.next().zip(numbers.next())
}

/// The running kernel's version, or zeros if it is unknown.
pub fn kernel_version() -> (u32, u32) {
    static VERSION: LazyLock<Option<(u32, u32)>> = LazyLock::new(|| {
        // SAFETY: the pointer is to one `utsname`.
        let names = query(|names| unsafe { libc::uname(names) }).ok()?;
        version_of(&text_of(&names.release))
    });
    VERSION.unwrap_or_default()
}

/// The CPUs that the calling thread may run on.
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    // SAFETY: the pointer and the size describe one `cpu_set_t`.
    let set =
        query(|set| unsafe { libc::sched_getaffinity(0, size_of::<libc::cpu_set_t>(), set) })?;
    // SAFETY: the index is within the set.
    let is_allowed = |&cpu: &usize| unsafe { libc::CPU_ISSET(cpu, &set) };
    Ok((0..libc::CPU_SETSIZE as usize).filter(is_allowed).collect())
}

/// Binds the calling thread to one CPU.
pub fn pin(cpu: usize) -> io::Result<()> {
    confine(&[cpu])
}

/// Lets the calling thread run only on `cpus`.
pub fn confine(cpus: &[usize]) -> io::Result<()> {
    if cpus.iter().any(|cpu| *cpu >= libc::CPU_SETSIZE as usize) {
        return Err(ErrorKind::InvalidInput.into());
    }
    let mut set: libc::cpu_set_t = query(|_| 0)?;
    // SAFETY: the indexes are within the set, and the pointer and the size describe the set.
    check(unsafe {
        cpus.iter().for_each(|cpu| libc::CPU_SET(*cpu, &mut set));
        libc::sched_setaffinity(0, size_of::<libc::cpu_set_t>(), &set)
    })
    .map(drop)
}

/// Lets the calling thread run wherever the process's first thread may.
pub(super) fn unpin() {
    let (process, size) = (std::process::id() as libc::pid_t, size_of::<libc::cpu_set_t>());
    // SAFETY: the pointer and the size describe one `cpu_set_t`.
    if let Ok(set) = query(|set| unsafe { libc::sched_getaffinity(process, size, set) }) {
        // SAFETY: as above. After a refusal the thread stays where it is.
        unsafe { libc::sched_setaffinity(0, size, &set) };
    }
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

fn limit(resource: libc::c_int) -> libc::rlimit {
    // SAFETY: the pointer is to one `rlimit`.
    query(|limit| unsafe { libc::getrlimit(resource as _, limit) }).expect("the resource exists")
}

pub fn locked_memory_limit() -> u64 {
    limit(libc::RLIMIT_MEMLOCK as _).rlim_cur
}

/// The size of a page of memory. On Arm it may be 4, 16 or 64 KiB.
pub fn page_size() -> usize {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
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
