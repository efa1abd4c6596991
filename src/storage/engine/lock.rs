//! The lock on a data directory, which keeps a second broker or a tool out of it.
//!
//! A killed process keeps its lock until its last write has ended, so a refusal is tried again.

#[cfg(feature = "broker")]
use std::fs::{self, TryLockError};
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;
#[cfg(feature = "broker")]
use std::time::Instant;

use super::files::HOLDER;
#[cfg(feature = "broker")]
use crate::base::types::DiskError;
use crate::base::types::{Error, Result};
use crate::runtime::io::{self, Access, File, file, system};

const RETRY: Duration = Duration::from_millis(5);
const TIMEOUT: Duration = Duration::from_secs(1);
const TIMEOUT_FOR_THE_DEAD: Duration = Duration::from_secs(10);

/// [`fs::File::try_lock`], or its shared form.
#[cfg(feature = "broker")]
pub type TryLock = fn(&fs::File) -> Result<(), TryLockError>;

pub(super) async fn take(dir: &Path) -> Result<File> {
    let directory = File::open(dir, Access::Directory).await?;
    let start = io::now();
    loop {
        match directory.lock().await {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            other => return Ok(other.map(|()| directory)?),
        }
        let holder = file::read_all(&dir.join(HOLDER)).await.ok().flatten();
        check_timeout(dir, holder.as_deref(), io::now() - start)?;
        io::sleep(RETRY).await;
    }
}

/// For a thread without an event loop. It tries for `at_least`, whoever holds the lock.
#[cfg(feature = "broker")]
pub fn take_blocking(dir: &Path, try_lock: TryLock, at_least: Duration) -> Result<fs::File> {
    let directory = fs::File::open(dir).map_err(|cause| DiskError::new("open", dir, cause))?;
    let start = Instant::now();
    loop {
        match try_lock(&directory) {
            Ok(()) => return Ok(directory),
            Err(TryLockError::Error(cause)) => {
                return Err(DiskError::new("lock", dir, cause).into());
            }
            Err(TryLockError::WouldBlock) if start.elapsed() < at_least => {}
            Err(TryLockError::WouldBlock) => {
                check_timeout(dir, fs::read(dir.join(HOLDER)).ok().as_deref(), start.elapsed())?
            }
        }
        std::thread::sleep(RETRY);
    }
}

/// Fails once more waiting is of no use. `holder` is what the file [`HOLDER`] has.
fn check_timeout(dir: &Path, holder: Option<&[u8]>, waited: Duration) -> Result<()> {
    let pid = holder.and_then(|text| str::from_utf8(text).ok()?.trim().parse::<i32>().ok());
    let (timeout, holder) = match pid {
        Some(pid) if system::is_running(pid) => (TIMEOUT, format!("process {pid}")),
        // If the lock outlasts the wait, it is that of a tool, which leaves no id.
        Some(_) => (TIMEOUT_FOR_THE_DEAD, "another process".into()),
        None => (TIMEOUT, "another process".into()),
    };
    if waited > timeout { Err(Error::Locked { dir: dir.into(), holder }) } else { Ok(()) }
}
