//! Carries out a request with ordinary system calls, on the calling thread.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io;
use std::os::fd::RawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use smallvec::SmallVec;

use super::driver::{
    Access, DIRECTORY_MODE, FILE_MODE, FileOp, Handle, Outcome, PathOp, Request, failure,
};
use super::system::check;
use super::{Slice, filesystem};

/// Whether the kernel answers from memory, so that an event loop may make the call itself.
pub fn is_instant(request: &Request) -> bool {
    use FileOp::{CheckLasting, Links, Lock, Size};
    matches!(request, Request::File(_, Size | Links | Lock | CheckLasting))
}

pub fn perform(mut request: Request) -> io::Result<Outcome> {
    let count = match &mut request {
        Request::File(file, op) => on_file(file.descriptor(), op),
        Request::Path(path, op) => {
            return on_path(path, op).or_else(|error| failure(request, error));
        }
    };
    match count {
        Ok(count) => Ok(request.into_outcome(count)),
        Err(error) => failure(request, error),
    }
}

pub fn vector(slice: &Slice) -> libc::iovec {
    libc::iovec { iov_base: slice.as_ptr().cast_mut().cast(), iov_len: slice.len() }
}

fn on_file(file: RawFd, op: &mut FileOp) -> io::Result<u64> {
    let count = |result: isize| u64::try_from(result).map_err(|_| io::Error::last_os_error());
    let done = |result| check(result).map(|_| 0);
    match op {
        FileOp::Read { position, len, into } => {
            let target = &mut into.spare()[..*len];
            // SAFETY: the pointer and the length describe `target`.
            count(unsafe { libc::pread(file, target.as_mut_ptr().cast(), *len, *position as _) })
        }
        FileOp::Write { position, slices, durable } => {
            let vectors: SmallVec<[_; 16]> = slices.iter().map(vector).collect();
            let (len, flags) = (vectors.len() as _, if *durable { libc::RWF_DSYNC } else { 0 });
            // SAFETY: the vectors describe `slices`, which outlive the call.
            count(unsafe { libc::pwritev2(file, vectors.as_ptr(), len, *position as _, flags) })
        }
        // SAFETY: the call takes no pointer.
        FileOp::Sync => done(unsafe { libc::fdatasync(file) }),
        FileOp::Allocate(len) => match filesystem::size(file)? {
            size if size >= *len => Ok(0),
            // SAFETY: the call takes no pointer.
            size => done(unsafe { libc::fallocate(file, 0, size as _, (*len - size) as _) }),
        },
        // SAFETY: the call takes no pointer.
        FileOp::Truncate(len) => done(unsafe { libc::ftruncate(file, *len as _) }),
        FileOp::Close => Ok(0),
        FileOp::Size => filesystem::size(file),
        FileOp::Links => filesystem::links(file),
        // SAFETY: the call takes no pointer.
        FileOp::Lock => done(unsafe { libc::flock(file, libc::LOCK_EX | libc::LOCK_NB) }),
        FileOp::CheckLasting => filesystem::check_lasting(file).map(|()| 0),
    }
}

fn on_path(path: &Path, op: &PathOp) -> io::Result<Outcome> {
    match op {
        PathOp::Open { access, create } => {
            let mut options = OpenOptions::new();
            options.read(true).write(*access != Access::Directory).create(*create);
            let file = options.custom_flags(access.flags()).mode(FILE_MODE).open(path)?;
            if *access == Access::Uncached {
                filesystem::drop_cached(&file);
            }
            return Ok(Outcome::Opened(Handle::Descriptor(file.into())));
        }
        PathOp::RenameTo(to) => fs::rename(path, to)?,
        PathOp::Remove => fs::remove_file(path)?,
        PathOp::RemoveDirectory => fs::remove_dir(path)?,
        PathOp::CreateDirectory => DirBuilder::new().mode(DIRECTORY_MODE).create(path)?,
        PathOp::List => {
            let names = fs::read_dir(path)?
                .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
            let mut names = names.collect::<io::Result<Vec<_>>>()?;
            names.sort();
            return Ok(Outcome::Names(names));
        }
        PathOp::Space => return filesystem::space(path).map(Outcome::Space),
    }
    Ok(Outcome::Count(0))
}
