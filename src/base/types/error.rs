//! What can go wrong in the engine. Each message names the thing, the cause and the remedy.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::{Offset, Timestamp};

/// The result of a call to the engine.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A file operation that the operating system refused.
///
/// ```
/// # use corelog::{Engine, Error, Wait};
/// # let dir = tempfile::tempdir_in(".")?;
/// match Engine::open(&dir).wait() {
///     Err(Error::Disk(error)) if error.kind() == std::io::ErrorKind::PermissionDenied => {
///         eprintln!("no access to {}", error.path().display());
///     }
///     other => other?.close().wait()?,
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}{}", path.display(), remedy(cause))]
pub struct DiskError {
    action: &'static str,
    path: PathBuf,
    cause: Arc<io::Error>,
}

impl DiskError {
    pub(crate) fn new(action: &'static str, path: &Path, cause: io::Error) -> DiskError {
        DiskError { action, path: path.into(), cause: Arc::new(cause) }
    }

    /// The file or directory.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The kind of the operating system's error.
    pub fn kind(&self) -> io::ErrorKind {
        self.cause.kind()
    }

    pub(crate) fn is_from_sync(&self) -> bool {
        self.action == "sync"
    }

    pub(crate) fn is_unreadable(&self) -> bool {
        is_unreadable(&self.cause)
    }

    pub(crate) fn is_out_of_descriptors(&self) -> bool {
        matches!(self.cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
    }
}

/// Whether the drive, or the file system's own checks, refused the bytes.
pub fn is_unreadable(error: &io::Error) -> bool {
    let codes = [libc::EIO, libc::EBADMSG, libc::EUCLEAN, libc::ENODATA, libc::EILSEQ];
    error.raw_os_error().is_some_and(|code| codes.contains(&code))
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(libc::EACCES | libc::EPERM | libc::EROFS) => {
            "; give this user write access, or choose another data directory"
        }
        Some(libc::ENOTDIR) => "; a data directory must be a directory",
        Some(libc::ENOSPC | libc::EDQUOT) => "; free some space on the drive",
        Some(libc::EMFILE) => "; raise the limit with `ulimit -n` or LimitNOFILE",
        Some(libc::EIO) => "; check the drive and the kernel's log",
        _ => "",
    }
}

/// An error from the engine. Variants may be added, and so may their fields.
///
/// ```
/// # use corelog::{Engine, Error, Wait};
/// # let dir = tempfile::tempdir_in(".")?;
/// # let engine = Engine::open(&dir).wait()?;
/// match engine.log("orders", 0) {
///     Err(Error::UnknownTopic { topic, .. }) => engine.create_topic(&topic, 1).wait()?,
///     other => drop(other?),
/// }
/// assert_eq!(engine.topics().len(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each field is explained by its variant's message")]
pub enum Error {
    /// A file operation failed. After a failed write, the shard takes no more appends for that
    /// drive until the engine is opened again.
    #[error(transparent)]
    Disk(#[from] DiskError),

    /// Stored bytes are not what was written.
    #[error(
        "{} is damaged: {detail}; check the drive, then restore the file from a backup, or stop \
         the broker and run `corelog verify` and `corelog repair`",
        path.display()
    )]
    #[non_exhaustive]
    Damaged { path: PathBuf, detail: String },

    /// The directory has no free space. The records are not stored, and took no offset.
    #[error(
        "{} is full: {limit}; appends go on by themselves once records or topics are deleted, or \
         it is given more space",
        dir.display()
    )]
    #[non_exhaustive]
    Full { dir: PathBuf, limit: String },

    /// A write has taken longer than any healthy drive would. Only a broker gets this.
    #[doc(hidden)]
    #[error(
        "a write to {} has been waiting for {} s; check the drive and the kernel's log",
        dir.display(), waited.as_secs()
    )]
    #[non_exhaustive]
    Stalled { dir: PathBuf, waited: Duration },

    /// Only a broker gets this.
    #[doc(hidden)]
    #[error(transparent)]
    Cluster(#[from] super::Refused),

    /// A later version of corelog wrote the directory.
    #[error(
        "{} has format version {found}, and this corelog reads up to {supported}; run a newer \
         corelog",
        path.display()
    )]
    #[non_exhaustive]
    NewerFormat { path: PathBuf, found: u32, supported: u32 },

    /// A file has a format from before the first release.
    #[doc(hidden)]
    #[error(
        "{} has format version {found}, and this corelog reads from {oldest} on; run the corelog \
         that wrote it",
        path.display()
    )]
    #[non_exhaustive]
    OlderFormat { path: PathBuf, found: u32, oldest: u32 },

    /// Another engine has the directory open.
    #[error("{} is in use by {holder}; stop it, or choose another data directory", dir.display())]
    #[non_exhaustive]
    Locked { dir: PathBuf, holder: String },

    /// A directory that holds part of the data was not given, or is empty.
    #[error(
        "the data directory last seen at {} is missing or empty; mount its drive, and list it with \
         the other data directories",
        dir.display()
    )]
    #[non_exhaustive]
    MissingDrive { dir: PathBuf },

    /// A directory cannot be used as it is.
    #[error("{} {problem}", dir.display())]
    #[non_exhaustive]
    UnusableDirectory { dir: PathBuf, problem: String },

    /// The machine lacks something that the engine needs.
    #[error("{problem}")]
    #[non_exhaustive]
    Unsupported { problem: String },

    /// An option or a topic setting has a value that cannot be used.
    #[error("{problem}")]
    #[non_exhaustive]
    InvalidSetting { problem: String },

    /// The name cannot be a topic's.
    #[error(
        "{topic:?} is not a valid topic name; use 1 to 249 letters, digits, '.', '_' and '-', and \
         not \".\" or \"..\""
    )]
    #[non_exhaustive]
    InvalidTopicName { topic: String },

    /// The number of partitions is zero or past the limit.
    #[error("{problem}")]
    #[non_exhaustive]
    InvalidPartitions { problem: String },

    /// A topic has the name already.
    #[error("topic {topic:?} exists already; use it, or choose another name")]
    #[non_exhaustive]
    TopicExists { topic: String },

    /// The name differs from an existing topic's only in `.` and `_`, which metrics treat alike.
    #[error(
        "topic {topic:?} collides with {existing:?}, as '.' and '_' count alike; choose another \
         name"
    )]
    #[non_exhaustive]
    TopicCollision { topic: String, existing: String },

    /// No topic has the name.
    #[error("topic {topic:?} does not exist; create it first")]
    #[non_exhaustive]
    UnknownTopic { topic: String },

    /// The topic has fewer partitions.
    #[error("topic {topic:?} has no partition {partition}; it has {count}, numbered from 0")]
    #[non_exhaustive]
    UnknownPartition { topic: String, partition: u32, count: u32 },

    /// The offset was trimmed, or is past the end.
    #[error("offset {offset} is outside the log; {}", match end < start {
        true => "it has no records, so leave the offset out".into(),
        false => format!("use one from {start} to {end}"),
    })]
    #[non_exhaustive]
    OffsetOutOfRange { offset: Offset, start: Offset, end: Offset },

    /// The topic keeps no index of its keys.
    #[error("topic {topic:?} is not a table; give it the setting corelog.table=true")]
    #[non_exhaustive]
    NotATable { topic: String },

    /// The log no longer has all that it takes to answer as of that point.
    #[error(
        "compaction or retention has passed that point in partition {partition}; the earliest is \
         offset {offset}, or the time @{} (ms since 1970)",
        time.0
    )]
    #[non_exhaustive]
    PointPassed { partition: u32, offset: Offset, time: Timestamp },

    /// A key is not as a conditional append expected, or an open transaction has written it.
    /// `found` is the offset of its value. Nothing was appended.
    #[error(
        "the key {:?} has changed, or a transaction is changing it, and {}; read it again",
        String::from_utf8_lossy(key),
        found.map_or("it has no value".into(), |offset| format!("its value is at offset {offset}"))
    )]
    #[non_exhaustive]
    Conflict { key: bytes::Bytes, found: Option<Offset> },

    /// Other writes, or compaction, kept overtaking a call to a table. Nothing was appended.
    #[error("{problem}")]
    #[non_exhaustive]
    Contended { problem: String },

    /// The records cannot be stored, and took no offset; or stored ones cannot be decoded.
    #[error("{problem}")]
    #[non_exhaustive]
    InvalidRecords { problem: String },

    /// An idempotent producer skipped or repeated a sequence number. Only a broker gets this.
    #[doc(hidden)]
    #[error("the batch has sequence {found}, and {expected} is next; send batches in order")]
    #[non_exhaustive]
    OutOfOrderSequence { found: i32, expected: i32 },

    /// A newer instance of an idempotent producer has written since. Only a broker gets this.
    #[doc(hidden)]
    #[error("the batch has producer epoch {found}, and {current} is current; start a new producer")]
    #[non_exhaustive]
    StaleProducerEpoch { found: i16, current: i16 },

    /// A shard's thread panicked. What it acknowledged is safe.
    #[error("shard {shard} failed: {reason}; open the engine again, and report this as a bug")]
    #[non_exhaustive]
    ShardFailed { shard: usize, reason: String },

    /// The engine was closed.
    #[error("the engine is closed; open it again")]
    Closed,
}

impl Error {
    pub(crate) fn damaged(path: &Path, detail: impl ToString) -> Error {
        Error::Damaged { path: path.into(), detail: detail.to_string() }
    }

    pub(crate) fn unusable(dir: &Path, problem: impl Into<String>) -> Error {
        Error::UnusableDirectory { dir: dir.into(), problem: problem.into() }
    }

    pub(crate) fn unsupported(problem: impl ToString) -> Error {
        Error::Unsupported { problem: problem.to_string() }
    }

    pub(crate) fn invalid_setting(problem: impl ToString) -> Error {
        Error::InvalidSetting { problem: problem.to_string() }
    }

    pub(crate) fn invalid_partitions(problem: impl ToString) -> Error {
        Error::InvalidPartitions { problem: problem.to_string() }
    }

    pub(crate) fn invalid_records(problem: impl ToString) -> Error {
        Error::InvalidRecords { problem: problem.to_string() }
    }
}

#[test]
fn a_bad_sector_is_unreadable_and_a_refusal_of_this_process_is_not() {
    let codes = [libc::EIO, libc::ENODATA, libc::EILSEQ, libc::EACCES, libc::EMFILE];
    let verdicts = codes.map(|code| is_unreadable(&io::Error::from_raw_os_error(code)));
    assert_eq!(verdicts, [true, true, true, false, false]);
}
