//! An input as changes to files.
//!
//! An edit has a byte for the file, two for the place, one for the action and the operand's length,
//! and then the operand.

use std::collections::BTreeSet;

use super::image::{Image, Stored};
use super::seal::seal;

pub fn apply(image: &mut Image, mut edits: &[u8], reseal: bool) {
    let mut changed = BTreeSet::new();
    while let &[file, high, low, action, ref rest @ ..] = edits {
        let operand;
        (operand, edits) = rest.split_at(rest.len().min(1 + usize::from(action >> 4)));
        let file = usize::from(file) % image.files.len();
        edit(&mut image.files[file], u16::from_be_bytes([high, low]).into(), action & 15, operand);
        changed.insert(file);
    }
    for file in changed.into_iter().filter(|_| reseal) {
        if let Stored { path, contents: Some(contents), .. } = &mut image.files[file] {
            seal(path, contents);
        }
    }
}

fn edit(file: &mut Stored, place: usize, action: u8, operand: &[u8]) {
    let Some(contents) = &mut file.contents else { return };
    let landmark = file.landmarks.get(place % file.landmarks.len().max(1));
    let at = landmark.map_or(place, |at| *at).min(contents.len());
    let end = contents.len().min(at + operand.len());
    let pairs = contents[at..end].iter_mut().zip(operand);
    match action {
        ..6 => pairs.for_each(|(old, bits)| *old ^= bits),
        6..12 => pairs.for_each(|(old, new)| *old = *new),
        12 => drop(contents.splice(at..at, operand.iter().copied())),
        13 => drop(contents.drain(at..end)),
        14 => contents.truncate(at),
        _ => file.contents = None,
    }
}

/// An edit that flips no bit.
pub fn harmless(file: u8) -> [u8; 6] {
    [file, 0, 40, 1 << 4, 0, 0]
}
