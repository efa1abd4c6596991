//! The directory of `corelog serve --ephemeral`.
//!
//! Test runners often end a broker with SIGKILL. So a second process, the keeper, makes the
//! directory, and removes it when the broker's end of a pipe closes. It removes nothing else.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::storage::engine::lock;

/// The hidden command that runs [`keep`].
pub const KEEPER: &str = "ephemeral-directory";
/// A killed broker holds its lock until its last write has ended.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// Dropping it waits until the directory is gone.
pub struct EphemeralDir {
    pub path: PathBuf,
    keeper: Child,
}

impl EphemeralDir {
    pub fn create() -> Result<EphemeralDir> {
        let mut command = Command::new(std::env::current_exe()?);
        // In a group of its own, it survives a signal to the broker's group.
        command.arg(KEEPER).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut keeper = command.spawn().context("cannot start a process; raise `ulimit -u`")?;
        let mut answer = Vec::new();
        let read =
            BufReader::new(keeper.stdout.take().expect("it is piped")).read_until(0, &mut answer);
        let mut dir = EphemeralDir { path: PathBuf::new(), keeper };
        read?;
        if answer.pop_if(|last| *last == 0).is_none() {
            bail!(
                "cannot make a directory in {}: {}; set TMPDIR to one in which this user can write",
                std::env::temp_dir().display(),
                String::from_utf8_lossy(&answer)
            );
        }
        dir.path = OsString::from_vec(answer).into();
        Ok(dir)
    }
}

impl Drop for EphemeralDir {
    fn drop(&mut self) {
        // Waiting closes the keeper's stdin first.
        if !self.keeper.wait().is_ok_and(|status| status.success()) && self.path.exists() {
            tracing::warn!("{} could not be removed; delete it", self.path.display());
        }
    }
}

/// Prints the new directory's path and a zero byte, or else why there is none.
pub fn keep() -> Result<()> {
    // A supervisor may signal every process of the broker's service.
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    let mut stdout = io::stdout();
    let mut builder = tempfile::Builder::new();
    builder.prefix("corelog-").permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let dir = builder.tempdir().inspect_err(|error| drop(write!(stdout, "{}", error.kind())))?;
    stdout.write_all(&[dir.path().as_os_str().as_bytes(), &[0]].concat())?;
    stdout.flush()?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    let _lock = lock::take_blocking(dir.path(), File::try_lock, LOCK_TIMEOUT);
    Ok(dir.close()?)
}
