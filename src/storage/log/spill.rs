//! Runs of items in a file that has no name, so that no crash leaves it behind.
//!
//! Each block has a checksum, because a wrong item could lose a record.

use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use bytes::{Buf, BufMut};

use super::context::Context;
use crate::base::types::{DiskError, Result};
use crate::runtime::io::{Access, BLOCK, Buffer, File, Slice, file};

/// A block starts with the checksum of the rest, and with its number of items.
const BLOCK_HEADER: usize = 8;
/// The most that is written at a time, or read of one run.
pub const LONGEST_REQUEST: usize = 256 << 10;

pub type Item<const N: usize> = [u64; N];

pub fn items_per_block<const N: usize>() -> usize {
    (BLOCK - BLOCK_HEADER) / size_of::<Item<N>>()
}

/// The file of runs, which is made when it is first needed.
pub struct Spill {
    context: Rc<Context>,
    /// The name that it has while it is being made, which nothing else may use.
    path: PathBuf,
    file: Option<File>,
    end: u64,
}

impl Spill {
    pub fn new(context: Rc<Context>, path: PathBuf) -> Spill {
        Spill { context, path, file: None, end: 0 }
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    /// Frees the file in steps. Dropping it would free it all at once.
    pub async fn close(self) {
        if let Some(file) = self.file {
            self.context.journal.volume.free(file).await;
        }
    }

    pub async fn file(&mut self) -> Result<File> {
        if let Some(file) = &self.file {
            return Ok(file.clone());
        }
        self.context.check_in_service()?;
        let (_files, path) = (self.context.use_files(), &self.path);
        file::create_directory(&self.context.directory).await?;
        let created = File::create(path, Access::Direct).await?;
        file::remove(path).await?;
        Ok(self.file.insert(created).clone())
    }

    pub async fn append<const N: usize>(&mut self, items: &[Item<N>]) -> Result<()> {
        let (file, per_block) = (self.file().await?, items_per_block::<N>());
        for items in items.chunks(LONGEST_REQUEST / BLOCK * per_block) {
            let len = items.len().div_ceil(per_block) * BLOCK;
            let mut buffer = Buffer::new(len);
            for (block, items) in buffer.spare().chunks_mut(BLOCK).zip(items.chunks(per_block)) {
                let (checksum, body) = block.split_at_mut(4);
                let mut out = &mut *body;
                out.put_u32_le(items.len() as u32);
                items.as_flattened().iter().for_each(|word| out.put_u64_le(*word));
                out.fill(0);
                checksum.copy_from_slice(&crc_fast::crc32_iscsi(body).to_le_bytes());
            }
            buffer.advance(len);
            self.context.volume().take_for_scratch(len as u64, self.end)?;
            file.write(self.end, vec![buffer.freeze()]).await?;
            self.end += len as u64;
        }
        Ok(())
    }
}

/// The items of a part of the file that have not been taken yet.
pub struct Run {
    unread: Range<u64>,
    blocks: Option<Slice>,
    /// The items that are left of the current block, within `blocks`.
    items: Range<usize>,
}

impl Run {
    pub fn new(unread: Range<u64>) -> Run {
        Run { unread, blocks: None, items: 0..0 }
    }

    /// Whether `take` has nothing until `next_block` is called.
    pub fn is_block_used(&self) -> bool {
        self.items.is_empty()
    }

    pub fn take<const N: usize>(&mut self) -> Option<Item<N>> {
        let mut bytes = self.blocks.as_ref()?[self.items.clone()].get(..size_of::<Item<N>>())?;
        self.items.start += bytes.len();
        Some(std::array::from_fn(|_| bytes.get_u64_le()))
    }

    pub async fn next_block<const N: usize>(&mut self, file: &File, read_len: usize) -> Result<()> {
        let mut start = self.items.end.next_multiple_of(BLOCK);
        let corrupt = || {
            let cause = std::io::Error::other("what was written there came back changed");
            DiskError::new("read", file.path(), cause)
        };
        if self.blocks.take_if(|blocks| start == blocks.len()).is_some() || self.blocks.is_none() {
            let len = read_len.min((self.unread.end - self.unread.start) as usize);
            if len == 0 {
                return Ok(());
            }
            let blocks =
                Some(file.read(self.unread.start, len).await?).filter(|it| it.len() == len);
            (self.blocks, start) = (Some(blocks.ok_or_else(corrupt)?), 0);
            self.unread.start += len as u64;
        }
        let mut block = &self.blocks.as_ref().expect("it has been read")[start..start + BLOCK];
        if block.get_u32_le() != crc_fast::crc32_iscsi(block) {
            return Err(corrupt().into());
        }
        let (first, count) = (start + BLOCK_HEADER, block.get_u32_le() as usize);
        self.items = first..first + count * size_of::<Item<N>>();
        Ok(())
    }
}
