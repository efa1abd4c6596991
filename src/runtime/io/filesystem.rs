//! System calls on files that do not go through the ring, and so block.

use std::ffi::CString;
use std::io::{self, ErrorKind};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::system::{check, query};
use super::{BLOCK, Space};

/// The size and the free space of the file system that holds `path`.
pub fn space(path: &Path) -> io::Result<Space> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path is a C string, and the pointer is to one `statvfs`.
    let facts = query(|facts| unsafe { libc::statvfs(path.as_ptr(), facts) })?;
    let bytes = |blocks: u64| blocks.saturating_mul(facts.f_frsize);
    Ok(Space { free: bytes(facts.f_bavail), total: bytes(facts.f_blocks) })
}

/// Has the kernel forget the clean pages that it holds of a file.
#[cfg(feature = "broker")]
pub fn drop_cached(file: &std::fs::File) {
    let file = std::os::fd::AsRawFd::as_raw_fd(file);
    // SAFETY: the call takes no pointer. A refusal leaves the pages.
    unsafe { libc::posix_fadvise(file, 0, 0, libc::POSIX_FADV_DONTNEED) };
}

/// Whether two paths lead to one place, through links or not.
pub fn is_same_path(a: &Path, b: &Path) -> bool {
    a == b || a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}

pub(super) fn size(file: RawFd) -> io::Result<u64> {
    // SAFETY: the pointer is to one `stat`.
    Ok(query(|stat| unsafe { libc::fstat(file, stat) })?.st_size as u64)
}

pub(super) fn links(file: RawFd) -> io::Result<u64> {
    // SAFETY: the pointer is to one `stat`.
    Ok(query(|stat| unsafe { libc::fstat(file, stat) })?.st_nlink as _)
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

/// Makes the names in a directory durable. It blocks the thread.
#[cfg(feature = "broker")]
pub fn sync_directory(directory: &Path) -> std::io::Result<()> {
    std::fs::File::open(directory)?.sync_all()
}
