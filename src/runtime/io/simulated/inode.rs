//! A simulated file or directory, with the weakest guarantees that Linux gives.
//!
//! It has what a process sees, what is durable, and the changes in between. At a power cut each
//! change is kept or lost on its own, and a write can also be torn by sectors or destroy the
//! sectors that it touches, old contents included.

use std::collections::BTreeMap;

use crate::runtime::io::Buffer;

const SECTOR: usize = 512;
const GARBAGE: u8 = 0xDB;

pub enum Change {
    Write {
        position: usize,
        bytes: Vec<u8>,
    },
    Resize(usize),
    /// Names that change together; `None` removes one.
    Link(Vec<(String, Option<usize>)>),
}

#[derive(Clone, Default)]
pub struct Contents {
    /// Zeros follow these, up to `len`.
    pub bytes: Vec<u8>,
    pub len: usize,
    pub names: BTreeMap<String, usize>,
}

impl Contents {
    pub fn read(&self, position: usize, len: usize, into: &mut Buffer) {
        let len = len.min(self.len.saturating_sub(position));
        let stored = self.bytes.get(position..).unwrap_or_default();
        let (stored, zeros) = (&stored[..len.min(stored.len())], len.saturating_sub(stored.len()));
        into.extend(stored);
        into.extend(&vec![0; zeros]);
    }

    fn write(&mut self, position: usize, bytes: &[u8]) {
        self.bytes.extend_from_slice(&vec![0; position.saturating_sub(self.bytes.len())]);
        let (over, past) = bytes.split_at(bytes.len().min(self.bytes.len() - position));
        self.bytes[position..position + over.len()].copy_from_slice(over);
        self.bytes.extend_from_slice(past);
        self.len = self.len.max(self.bytes.len());
    }

    fn resize(&mut self, len: usize) {
        self.bytes.truncate(len);
        self.len = len;
    }

    pub fn apply(&mut self, change: &Change) {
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
pub struct Inode {
    pub visible: Contents,
    pub durable: Contents,
    pub unsynced: Vec<Change>,
    pub locked: bool,
    /// Where the last durable write began.
    pub last_write: usize,
    /// The byte and the bit that have flipped, until they are written over.
    pub flipped: Option<(usize, u8)>,
}

impl Inode {
    pub fn change(&mut self, change: Change) {
        match &change {
            Change::Write { position, bytes } => self.overwrite(*position..position + bytes.len()),
            Change::Resize(len) => self.overwrite(*len..usize::MAX),
            Change::Link(_) => {}
        }
        self.visible.apply(&change);
        self.unsynced.push(change);
    }

    fn overwrite(&mut self, range: std::ops::Range<usize>) {
        self.flipped.take_if(|(position, _)| range.contains(position));
    }

    pub fn flip(&mut self, position: usize, mask: u8) {
        self.visible.bytes[position] ^= mask;
        self.durable.bytes[position] ^= mask;
    }

    /// A durable write also settles the file's size, and its bytes replace earlier unsynced ones.
    pub fn write_durably(&mut self, position: usize, bytes: &[u8]) {
        self.overwrite(position..position + bytes.len());
        self.last_write = position;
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

    pub fn cut_power(&mut self, random: &mut fastrand::Rng) {
        if self.unsynced.is_empty() {
            return;
        }
        for change in self.unsynced.drain(..) {
            match (change, random.u8(..4)) {
                (Change::Write { position, bytes }, harm @ 2..) => {
                    for (index, sector) in bytes.chunks(SECTOR).enumerate() {
                        let position = position + index * SECTOR;
                        match random.u8(..harm) {
                            0 => self.durable.write(position, sector),
                            1 => {}
                            _ => self.durable.write(position, &[GARBAGE; SECTOR][..sector.len()]),
                        }
                    }
                }
                (change, 0 | 2) => self.durable.apply(&change),
                _ => {}
            }
        }
        self.visible = self.durable.clone();
    }
}
