//! The simulated file system: names, space, and the requests on them.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use super::inode::{Change, Contents, Inode};
use crate::runtime::io::driver::{
    Access, FileOp, Handle, Outcome, PathOp, Request, SimulatedFile, Space,
};
use crate::runtime::io::{BLOCK, Slice};

const DRIVE_BYTES: usize = 1 << 40;

/// The name of a directory in the root. Each is a file system of its own.
pub type Drive = String;

pub struct Storage {
    /// The first is the root directory.
    inodes: Vec<Inode>,
    /// The sizes of the drives that are small.
    capacities: BTreeMap<Drive, usize>,
    random: fastrand::Rng,
    pub has_direct_io: bool,
}

impl Storage {
    pub fn new(random: fastrand::Rng) -> Storage {
        let inodes = vec![Inode::default()];
        Storage { inodes, capacities: BTreeMap::new(), random, has_direct_io: true }
    }

    pub fn perform(&mut self, request: Request) -> io::Result<Outcome> {
        match request {
            Request::File(file, op) => self.on_file(opened(&file), op),
            Request::Path(path, op) => self.on_path(&path, op),
        }
    }

    fn on_file(&mut self, file: &SimulatedFile, op: FileOp) -> io::Result<Outcome> {
        let may_grow = matches!(op, FileOp::Write { .. } | FileOp::Allocate(_));
        let free = if may_grow { self.free(&file.drive) } else { 0 };
        let inode = &mut self.inodes[file.inode];
        let max_len = inode.visible.len.next_multiple_of(BLOCK) + free;
        match op {
            FileOp::Read { position, len, mut into } => {
                check_alignment(file, [position as usize, len, into.len()])?;
                inode.visible.read(position as usize, len, &mut into);
                return Ok(Outcome::Read(into));
            }
            FileOp::Write { position, slices, durable } => {
                let edges = slices.iter().flat_map(|slice| [slice.as_ptr().addr(), slice.len()]);
                check_alignment(file, edges.chain([position as usize]))?;
                let (position, mut bytes) = (position as usize, join(&slices));
                if bytes.len() > BLOCK && self.random.u8(..32) == 0 {
                    bytes.truncate(self.random.usize(1..=bytes.len() / BLOCK) * BLOCK);
                }
                bytes.truncate(max_len.saturating_sub(position));
                if bytes.is_empty() {
                    return Err(full());
                }
                let written = bytes.len() as u64;
                // Such a file system may ignore the flag.
                match durable && self.has_direct_io {
                    true => inode.write_durably(position, &bytes),
                    false => inode.change(Change::Write { position, bytes }),
                }
                return Ok(Outcome::Count(written));
            }
            FileOp::Sync => inode.unsynced.drain(..).for_each(|it| inode.durable.apply(&it)),
            FileOp::Allocate(len) => {
                let reached = max_len.min(len as usize);
                if reached > inode.visible.len {
                    inode.change(Change::Resize(reached));
                }
                if reached < len as usize {
                    return Err(full());
                }
            }
            FileOp::Truncate(len) => inode.change(Change::Resize(len as usize)),
            FileOp::Size => return Ok(Outcome::Count(inode.visible.len as u64)),
            FileOp::Links => {
                let names = self.inodes.iter().flat_map(|it| it.visible.names.values());
                return Ok(Outcome::Count(names.filter(|it| **it == file.inode).count() as u64));
            }
            FileOp::Lock if inode.locked => return Err(ErrorKind::WouldBlock.into()),
            FileOp::Lock => inode.locked = true,
            FileOp::CheckLasting | FileOp::Close => {}
        }
        Ok(Outcome::Count(0))
    }

    fn on_path(&mut self, path: &Path, op: PathOp) -> io::Result<Outcome> {
        let (drive, found) = (drive_at(path), self.find(path));
        match op {
            PathOp::Open { access, create } => {
                let inode = if create && found.is_err() { self.create(path) } else { found }?;
                if access == Access::Direct && !self.has_direct_io {
                    return Err(ErrorKind::InvalidInput.into());
                }
                let file = Handle::Simulated(SimulatedFile { inode, drive, access });
                return Ok(Outcome::Opened(file));
            }
            PathOp::RenameTo(to) => {
                assert_eq!(path.parent(), to.parent(), "renames stay in one directory");
                self.link(&to, vec![(name(path), None), (name(&to), Some(found?))])?;
            }
            PathOp::Remove | PathOp::RemoveDirectory => {
                found?;
                self.link(path, vec![(name(path), None)])?;
            }
            PathOp::CreateDirectory if found.is_ok() => return Err(ErrorKind::AlreadyExists.into()),
            PathOp::CreateDirectory => _ = self.create(path)?,
            PathOp::List => {
                let names = self.inodes[found?].visible.names.keys();
                return Ok(Outcome::Names(names.cloned().collect()));
            }
            PathOp::Space => {
                let total = *self.capacities.get(&drive).unwrap_or(&DRIVE_BYTES) as u64;
                return Ok(Outcome::Space(Space { free: self.free(&drive) as u64, total }));
            }
        }
        Ok(Outcome::Count(0))
    }

    /// Ends a request that never completed: it may have happened, but it is not durable.
    pub fn interrupt(&mut self, mut request: Request) {
        if let Request::File(_, FileOp::Write { durable, .. }) = &mut request {
            *durable = false;
        }
        if self.random.u8(..4) != 0 {
            drop(self.perform(request));
        }
    }

    /// What a copy of every file would hold, if the process were stopped meanwhile.
    #[cfg(all(test, feature = "broker"))]
    pub fn copy(&self) -> Vec<Contents> {
        let (mut files, mut next) = (vec![self.inodes[0].visible.clone()], 0);
        while next < files.len() {
            let mut names = std::mem::take(&mut files[next].names);
            for inode in names.values_mut() {
                files.push(self.inodes[*inode].visible.clone());
                *inode = files.len() - 1;
            }
            (files[next].names, next) = (names, next + 1);
        }
        files
    }

    #[cfg(all(test, feature = "broker"))]
    pub fn replace_with(&mut self, files: &[Contents]) {
        let inode =
            |it: &Contents| Inode { visible: it.clone(), durable: it.clone(), ..Inode::default() };
        self.inodes = files.iter().map(inode).collect();
    }

    pub fn unlock_all(&mut self) {
        self.inodes.iter_mut().for_each(|inode| inode.locked = false);
    }

    pub fn cut_power(&mut self) {
        self.inodes.iter_mut().for_each(|inode| inode.cut_power(&mut self.random));
    }

    pub fn damage(&mut self, path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
        let inode = self.find(path).expect("the file to damage exists");
        let inode = &mut self.inodes[inode];
        let Contents { bytes, len, .. } = &mut inode.visible;
        bytes.resize(*len, 0);
        change(bytes);
        *len = bytes.len();
        inode.unsynced.clear();
        inode.durable = inode.visible.clone();
    }

    /// Flips a bit in a byte that is not zero, if the file has one. All must be durable.
    pub fn flip_bit(&mut self, path: &Path) {
        let inode = self.find(path).expect("the file exists");
        let (inode, random) = (&mut self.inodes[inode], &mut self.random);
        let bytes = &inode.visible.bytes;
        let end = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        // Headers are a small part of a file, and the part that is hardest to check.
        let position = match random.u8(..3) {
            0 => random.usize(..=end) / BLOCK * BLOCK + random.usize(..128),
            1 => inode.last_write + random.usize(..128),
            _ => random.usize(..=end),
        };
        if position < end {
            let mask = 1 << random.u8(..8);
            inode.flip(position, mask);
            inode.flipped = Some((position, mask));
        }
    }

    /// Undoes each flip that has not been written over, as a restore from a backup would.
    pub fn restore(&mut self) {
        for inode in &mut self.inodes {
            if let Some((position, mask)) = inode.flipped.take() {
                inode.flip(position, mask);
            }
        }
    }

    /// Every file under `path` that is not empty, with its size.
    pub fn files(&self, path: &Path) -> Vec<(PathBuf, usize)> {
        let Ok(inode) = self.find(path) else { return Vec::new() };
        let Contents { len, names, .. } = &self.inodes[inode].visible;
        let own = (*len > 0).then(|| (path.to_owned(), *len));
        names.keys().flat_map(|name| self.files(&path.join(name))).chain(own).collect()
    }

    /// Resizes every drive to leave this much free, as another program's files would.
    pub fn leave_free(&mut self, bytes: Option<usize>) {
        let drives = self.inodes[0].visible.names.iter();
        let capacity =
            |(name, inode): (&Drive, &usize)| Some((name.clone(), self.used(*inode) + bytes?));
        self.capacities = drives.filter_map(capacity).collect();
    }

    #[cfg(all(test, feature = "broker"))]
    pub fn is_small(&self) -> bool {
        !self.capacities.is_empty()
    }

    fn used(&self, inode: usize) -> usize {
        let Contents { len, names, .. } = &self.inodes[inode].visible;
        let own = len.next_multiple_of(BLOCK);
        own + names.values().map(|inode| BLOCK + self.used(*inode)).sum::<usize>()
    }

    fn free(&self, drive: &Drive) -> usize {
        let Some(capacity) = self.capacities.get(drive) else { return DRIVE_BYTES };
        let used = self.find(drive.as_ref()).map_or(0, |inode| self.used(inode));
        capacity.saturating_sub(used) / BLOCK * BLOCK
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        path.components().try_fold(0, |inode, component| match component {
            Component::Normal(name) => {
                let names = &self.inodes[inode].visible.names;
                names.get(&*name.to_string_lossy()).copied().ok_or(ErrorKind::NotFound.into())
            }
            _ => Ok(inode),
        })
    }

    fn create(&mut self, path: &Path) -> io::Result<usize> {
        if self.free(&drive_at(path)) == 0 {
            return Err(full());
        }
        let inode = self.inodes.len();
        self.link(path, vec![(name(path), Some(inode))])?;
        self.inodes.push(Inode::default());
        Ok(inode)
    }

    fn link(&mut self, beside: &Path, names: Vec<(String, Option<usize>)>) -> io::Result<()> {
        let directory = self.find(beside.parent().ok_or(ErrorKind::InvalidInput)?)?;
        self.inodes[directory].change(Change::Link(names));
        Ok(())
    }
}

pub fn drive_of(request: &Request) -> Drive {
    match request {
        Request::File(file, _) => opened(file).drive.clone(),
        Request::Path(path, _) => drive_at(path),
    }
}

fn drive_at(path: &Path) -> Drive {
    path.iter().nth(1).unwrap_or_default().to_string_lossy().into_owned()
}

fn full() -> io::Error {
    io::Error::from_raw_os_error(libc::ENOSPC)
}

fn opened(file: &Handle) -> &SimulatedFile {
    match file {
        Handle::Simulated(opened) => opened,
        Handle::Descriptor(_) => unreachable!("a file stays with the driver that opened it"),
    }
}

fn check_alignment(file: &SimulatedFile, edges: impl IntoIterator<Item = usize>) -> io::Result<()> {
    if file.access == Access::Direct && edges.into_iter().any(|edge| edge % BLOCK != 0) {
        return Err(ErrorKind::InvalidInput.into());
    }
    Ok(())
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn join(slices: &[Slice]) -> Vec<u8> {
    slices.iter().map(|slice| &**slice).collect::<Vec<_>>().concat()
}
