//! What the kernel tells of files and file systems. These calls block the thread.

use std::ffi::CString;
use std::io::{self, ErrorKind};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::system::{kernel_version, query};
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

fn file_system_type(file: RawFd) -> io::Result<u32> {
    // SAFETY: the pointer is to one `statfs`.
    Ok(query(|statfs| unsafe { libc::fstatfs(file, statfs) })?.f_type as u32)
}

/// Fails where a record would not last: with `Unsupported` if the file system is in memory, and
/// with `InvalidInput` if a torn write could harm the blocks beside it.
pub fn check_lasting(file: RawFd) -> io::Result<()> {
    const RAMFS_MAGIC: u32 = 0x8584_58f6;
    if [libc::TMPFS_MAGIC as u32, RAMFS_MAGIC].contains(&file_system_type(file)?) {
        return Err(ErrorKind::Unsupported.into());
    }
    if direct_io(file) == DirectIo::Coarse { Err(ErrorKind::InvalidInput.into()) } else { Ok(()) }
}

/// What a file system does with `O_DIRECT`. Some accept the flag and then ignore it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DirectIo {
    /// It goes to the drive, in units of at most a block.
    Works,
    /// The file system does not say. It may cache the data, and ignore a write's own sync flag.
    Unknown,
    /// The drive writes units that are larger than a block.
    Coarse,
    Absent,
}

fn alignment(file: RawFd) -> Option<libc::statx> {
    let flags = libc::AT_EMPTY_PATH | libc::AT_STATX_DONT_SYNC;
    // SAFETY: the path is a C string, and the pointer is to one `statx`.
    let facts =
        query(|it| unsafe { libc::statx(file, c"".as_ptr(), flags, libc::STATX_DIOALIGN, it) });
    facts.ok().filter(|facts| facts.stx_mask & libc::STATX_DIOALIGN != 0)
}

/// The least that a direct read of the file can ask for.
pub(super) fn sector(file: RawFd) -> usize {
    let told = alignment(file).map(|it| it.stx_dio_offset_align as usize);
    told.filter(|sector| (1..=BLOCK).contains(sector)).unwrap_or(BLOCK)
}

pub fn direct_io(file: RawFd) -> DirectIo {
    /// From this version of Linux, ext4 and XFS report their alignment.
    const REPORTS_ALIGNMENT: (u32, u32) = (6, 1);
    let fits = |alignment: u32| (1..=BLOCK as u32).contains(&alignment);
    let is_known =
        |kind| [libc::EXT4_SUPER_MAGIC as u32, libc::XFS_SUPER_MAGIC as u32].contains(&kind);
    match alignment(file) {
        Some(it) if fits(it.stx_dio_offset_align) && fits(it.stx_dio_mem_align) => DirectIo::Works,
        Some(it) if it.stx_dio_offset_align > BLOCK as u32 => DirectIo::Coarse,
        Some(_) => DirectIo::Absent,
        None if kernel_version() < REPORTS_ALIGNMENT
            && file_system_type(file).is_ok_and(is_known) =>
        {
            DirectIo::Works
        }
        None => DirectIo::Unknown,
    }
}

/// Fails unless a file that has been opened with `O_DIRECT` gets direct I/O.
#[cfg(feature = "broker")]
pub fn check_direct(file: RawFd) -> io::Result<()> {
    check_lasting(file)?;
    if direct_io(file) == DirectIo::Absent { Err(ErrorKind::Unsupported.into()) } else { Ok(()) }
}

/// Makes the names in a directory durable. It blocks the thread.
#[cfg(feature = "broker")]
pub fn sync_directory(directory: &Path) -> std::io::Result<()> {
    std::fs::File::open(directory)?.sync_all()
}
