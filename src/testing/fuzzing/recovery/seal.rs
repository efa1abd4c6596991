//! Making a changed file's checksums match again. The formats are spelt out here a second time, as
//! the engine has no way to seal what it did not write; a test notices if they drift apart.

use std::path::Path;

use crc_fast::crc32_iscsi;

use crate::base::record::BatchHeader;
use crate::runtime::io::BLOCK;
use crate::testing::fuzzing::batch;

const FRAME_HEADER_LEN: usize = 64;
const INDEX_ENTRY_LEN: usize = 32;

pub fn seal(path: &Path, contents: &mut [u8]) {
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("log") => segment(contents),
        Some("index") => contents.chunks_exact_mut(INDEX_ENTRY_LEN).for_each(end_with_crc),
        Some("journal") => {
            (0..contents.len()).step_by(BLOCK).for_each(|at| _ = frame(&mut contents[at..]));
        }
        _ => _ = document(contents),
    }
}

fn end_with_crc(bytes: &mut [u8]) {
    let (fields, crc) = bytes.split_at_mut(bytes.len() - 4);
    crc.copy_from_slice(&crc32_iscsi(fields).to_be_bytes());
}

fn segment(mut rest: &mut [u8]) {
    while let Ok(header) = BatchHeader::parse(rest)
        && let Some(whole) = rest.split_off_mut(..header.size())
    {
        batch::seal(whole);
    }
}

/// The header ends with the payload's length, the payload's checksum and its own.
fn frame(bytes: &mut [u8]) -> Option<()> {
    let (header, rest) = bytes.split_at_mut_checked(FRAME_HEADER_LEN)?;
    header.starts_with(b"CLJF").then_some(())?;
    let (len, crc) = header[FRAME_HEADER_LEN - 16..].split_first_chunk_mut()?;
    if let Some(payload) = rest.get(..u64::from_be_bytes(*len) as usize) {
        crc[..4].copy_from_slice(&crc32_iscsi(payload).to_be_bytes());
    }
    end_with_crc(header);
    Some(())
}

/// The second line is the checksum of all after it.
fn document(contents: &mut [u8]) -> Option<()> {
    let mut lines = contents.splitn_mut(3, |byte| *byte == b'\n').skip(1);
    let (crc, body) = (lines.next()?, lines.next()?);
    crc.get_mut(..8)?.copy_from_slice(format!("{:08x}", crc32_iscsi(body)).as_bytes());
    Some(())
}
