//! The audit log's file, and the bound on its size.
//!
//! A full file is renamed to `NAME.1`, and older ones move up to the last number that is kept. If
//! another program moves the file away, a new one is started. A pipe, a device or a symbolic link
//! is only written to.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub struct AuditFile {
    path: PathBuf,
    file: File,
    max_bytes: u64,
    old_files: u32,
    /// A write has failed in the middle of a line.
    is_torn: bool,
}

impl AuditFile {
    pub fn open(path: &Path, max_bytes: u64, old_files: u32) -> io::Result<AuditFile> {
        Ok(AuditFile { path: path.into(), file: open(path)?, max_bytes, old_files, is_torn: false })
    }

    /// The error comes with the number of `lines` that were not written whole.
    pub fn append(&mut self, lines: &str) -> Result<(), (u64, io::Error)> {
        let mut rest = lines.as_bytes();
        let outcome = self.make_room(rest.len() as u64).and_then(|()| self.write(&mut rest));
        outcome.map_err(|error| (rest.iter().filter(|byte| **byte == b'\n').count() as u64, error))
    }

    pub fn sync(&self) -> io::Result<()> {
        if self.file.metadata()?.is_file() { self.file.sync_data() } else { Ok(()) }
    }

    fn write(&mut self, rest: &mut &[u8]) -> io::Result<()> {
        if self.is_torn {
            self.file.write_all(b"\n")?;
            self.is_torn = false;
        }
        while !rest.is_empty() {
            match self.file.write(rest) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(len) => (self.is_torn, *rest) = (rest[len - 1] != b'\n', &rest[len..]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn make_room(&mut self, bytes: u64) -> io::Result<()> {
        let own = self.file.metadata()?;
        let is_same = |it: fs::Metadata| (it.dev(), it.ino()) == (own.dev(), own.ino());
        if !fs::metadata(&self.path).is_ok_and(is_same) {
            return self.reopen();
        }
        let is_full = own.len() > 0 && own.len() + bytes > self.max_bytes;
        if is_full && fs::symlink_metadata(&self.path)?.is_file() {
            for number in (1..=self.old_files).rev() {
                match fs::rename(self.numbered(number - 1), self.numbered(number)) {
                    Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                    Ok(()) | Err(_) => {}
                }
            }
            self.reopen()?;
        }
        Ok(())
    }

    fn reopen(&mut self) -> io::Result<()> {
        (self.file, self.is_torn) = (open(&self.path)?, false);
        Ok(())
    }

    /// Number 0 is the current file.
    fn numbered(&self, number: u32) -> PathBuf {
        let mut name = self.path.clone().into_os_string();
        if number > 0 {
            name.push(format!(".{number}"));
        }
        name.into()
    }
}

fn open(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.append(true).create(true).mode(0o600);
    // This fails for a pipe that nobody reads, where a plain open would wait.
    let _probe = options.clone().custom_flags(libc::O_NONBLOCK).open(path)?;
    options.open(path)
}

#[test]
fn only_the_newest_files_are_kept_and_a_file_that_is_moved_away_is_started_again() {
    let dir = tempfile::tempdir().unwrap();
    let read = |name| fs::read_to_string(dir.path().join(name)).ok();
    let mut file = AuditFile::open(&dir.path().join("log"), 4, 2).unwrap();

    (1..=7).for_each(|number| file.append(&format!("{number}\n")).unwrap());
    fs::rename(dir.path().join("log"), dir.path().join("moved")).unwrap();
    file.append("8\n").unwrap();

    let kept = ["log", "moved", "log.1", "log.2"].map(|name| read(name).unwrap());
    assert_eq!(kept, ["8\n", "7\n", "5\n6\n", "3\n4\n"]);
    assert_eq!(read("log.3"), None);
}
