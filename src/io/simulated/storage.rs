//! The simulated file system, with the weakest guarantees that Linux gives.
//!
//! Each file and directory has what a process sees, what is durable, and the changes in between.
//! At a power cut each change is kept or lost on its own, and a write can also be torn by sectors
//! or destroy the sectors that it touches, old contents included.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Component, Path};

use crate::io::driver::{Access, Handle, Outcome, Request};
use crate::io::{BLOCK, Slice};

const SECTOR: usize = 512;
const GARBAGE: u8 = 0xDB;

pub struct Opened {
    inode: usize,
    access: Access,
}

enum Change {
    Write {
        position: usize,
        bytes: Vec<u8>,
    },
    Resize(usize),
    /// Names that change together; `None` removes one.
    Link(Vec<(String, Option<usize>)>),
}

#[derive(Clone, Default)]
struct Contents {
    bytes: Vec<u8>,
    names: BTreeMap<String, usize>,
}

impl Contents {
    fn write(&mut self, position: usize, bytes: &[u8]) {
        let end = position + bytes.len();
        self.resize(end.max(self.bytes.len()));
        self.bytes[position..end].copy_from_slice(bytes);
    }

    fn resize(&mut self, len: usize) {
        self.bytes.truncate(len);
        self.bytes.extend_from_slice(&vec![0; len - self.bytes.len()]);
    }

    fn apply(&mut self, change: &Change) {
        match change {
            Change::Write { position, bytes } => self.write(*position, bytes),
            Change::Resize(len) => self.resize(*len),
            Change::Link(names) => names.iter().for_each(|(name, inode)| {
                match inode {
                    Some(inode) => self.names.insert(name.clone(), *inode),
                    None => self.names.remove(name),
                };
            }),
        }
    }
}

#[derive(Default)]
struct Inode {
    visible: Contents,
    durable: Contents,
    unsynced: Vec<Change>,
    locked: bool,
}

impl Inode {
    fn change(&mut self, change: Change) {
        self.visible.apply(&change);
        self.unsynced.push(change);
    }

    /// A durable write also settles the file's size, and its bytes replace earlier unsynced ones.
    fn write_durably(&mut self, position: usize, bytes: &[u8]) {
        self.visible.write(position, bytes);
        for change in &mut self.unsynced {
            match change {
                Change::Write { position: start, bytes: earlier } => {
                    let from = position.max(*start);
                    let to = (position + bytes.len()).min(*start + earlier.len());
                    if from < to {
                        earlier[from - *start..to - *start]
                            .copy_from_slice(&bytes[from - position..to - position]);
                    }
                }
                resize => self.durable.apply(resize),
            }
        }
        let covered = position..=position + bytes.len();
        self.unsynced.retain(|change| {
            matches!(change, Change::Write { position, bytes }
                if !covered.contains(position) || !covered.contains(&(position + bytes.len())))
        });
        self.durable.write(position, bytes);
    }
}

pub struct Storage {
    /// The first is the root directory.
    inodes: Vec<Inode>,
    random: fastrand::Rng,
}

impl Storage {
    pub fn new(random: fastrand::Rng) -> Storage {
        Storage { inodes: vec![Inode::default()], random }
    }

    pub fn perform(&mut self, request: Request) -> io::Result<Outcome> {
        match request {
            Request::Open { path, access, create } => {
                let inode = match self.find(&path) {
                    Err(_) if create => self.create(&path)?,
                    found => found?,
                };
                return Ok(Outcome::Opened(Handle::Simulated(Opened { inode, access })));
            }
            Request::Read { file, position, len, mut into } => {
                check_alignment(&file, [position as usize, len, into.len()])?;
                let rest = self.inode(&file).visible.bytes.get(position as usize..).unwrap_or(&[]);
                into.extend(&rest[..len.min(rest.len())]);
                return Ok(Outcome::Read(into));
            }
            Request::Write { file, position, slices, durable } => {
                let edges = slices.iter().flat_map(|slice| [slice.as_ptr().addr(), slice.len()]);
                check_alignment(&file, edges.chain([position as usize]))?;
                let (position, mut bytes) = (position as usize, join(&slices));
                if bytes.len() > BLOCK && self.random.u8(..32) == 0 {
                    bytes.truncate(self.random.usize(1..=bytes.len() / BLOCK) * BLOCK);
                }
                let written = bytes.len() as u64;
                match durable {
                    true => self.inode(&file).write_durably(position, &bytes),
                    false => self.inode(&file).change(Change::Write { position, bytes }),
                }
                return Ok(Outcome::Count(written));
            }
            Request::Sync { file } => {
                let inode = self.inode(&file);
                inode.unsynced.drain(..).for_each(|change| inode.durable.apply(&change));
            }
            Request::Allocate { file, len } => {
                let inode = self.inode(&file);
                if len as usize > inode.visible.bytes.len() {
                    inode.change(Change::Resize(len as usize));
                }
            }
            Request::Truncate { file, len } => {
                self.inode(&file).change(Change::Resize(len as usize))
            }
            Request::Size { file } => {
                return Ok(Outcome::Count(self.inode(&file).visible.bytes.len() as u64));
            }
            Request::Lock { file } => {
                if std::mem::replace(&mut self.inode(&file).locked, true) {
                    return Err(ErrorKind::WouldBlock.into());
                }
            }
            Request::CheckDirect { .. } => {}
            Request::Rename { from, to } => {
                assert_eq!(from.parent(), to.parent(), "renames stay in one directory");
                let inode = self.find(&from)?;
                self.link(&to, vec![(name(&from), None), (name(&to), Some(inode))])?;
            }
            Request::Remove { path } | Request::RemoveDirectory { path } => {
                self.find(&path)?;
                self.link(&path, vec![(name(&path), None)])?;
            }
            Request::CreateDirectory { path } => {
                if self.find(&path).is_ok() {
                    return Err(ErrorKind::AlreadyExists.into());
                }
                self.create(&path)?;
            }
            Request::List { path } => {
                let names = self.inodes[self.find(&path)?].visible.names.keys();
                return Ok(Outcome::Names(names.cloned().collect()));
            }
        }
        Ok(Outcome::Count(0))
    }

    /// Ends a request that never completed: it may have happened, but it is not durable.
    pub fn interrupt(&mut self, request: Request) {
        match request {
            _ if self.random.u8(..4) == 0 => {}
            Request::Write { file, position, slices, .. } => {
                let change = Change::Write { position: position as usize, bytes: join(&slices) };
                self.inode(&file).change(change);
            }
            other => drop(self.perform(other)),
        }
    }

    pub fn unlock_all(&mut self) {
        self.inodes.iter_mut().for_each(|inode| inode.locked = false);
    }

    pub fn cut_power(&mut self) {
        for inode in self.inodes.iter_mut().filter(|inode| !inode.unsynced.is_empty()) {
            for change in inode.unsynced.drain(..) {
                match (change, self.random.u8(..4)) {
                    (Change::Write { position, bytes }, harm @ 2..) => {
                        for (index, sector) in bytes.chunks(SECTOR).enumerate() {
                            let position = position + index * SECTOR;
                            match self.random.u8(..harm) {
                                0 => inode.durable.write(position, sector),
                                1 => {}
                                _ => inode
                                    .durable
                                    .write(position, &[GARBAGE; SECTOR][..sector.len()]),
                            }
                        }
                    }
                    (change, 0 | 2) => inode.durable.apply(&change),
                    _ => {}
                }
            }
            inode.visible = inode.durable.clone();
        }
    }

    pub fn damage(&mut self, path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
        let inode = self.find(path).expect("the file to damage exists");
        let inode = &mut self.inodes[inode];
        change(&mut inode.visible.bytes);
        inode.unsynced.clear();
        inode.durable = inode.visible.clone();
    }

    fn inode(&mut self, file: &Handle) -> &mut Inode {
        &mut self.inodes[opened(file).inode]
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

fn opened(file: &Handle) -> &Opened {
    match file {
        Handle::Simulated(opened) => opened,
        Handle::Descriptor(_) => unreachable!("a file stays with the driver that opened it"),
    }
}

fn check_alignment(file: &Handle, edges: impl IntoIterator<Item = usize>) -> io::Result<()> {
    if opened(file).access == Access::Direct && edges.into_iter().any(|edge| edge % BLOCK != 0) {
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
