//! The little of DER that it takes to hand a key to a library in the form that it reads.

use x509_parser::asn1_rs::{Any, FromDer};

pub const BITS: u8 = 0x03;
pub const OCTETS: u8 = 0x04;
pub const SEQUENCE: u8 = 0x30;
/// Plus the field's number.
pub const EXPLICIT: u8 = 0xa0;

/// A tag, a length and `value`.
pub fn der(tag: u8, value: &[u8]) -> Vec<u8> {
    let len = value.len().to_be_bytes();
    match &len[value.len().leading_zeros() as usize / 8..] {
        &[short @ ..0x80] => [&[tag, short], value].concat(),
        long => [&[tag, 0x80 | long.len() as u8], long, value].concat(),
    }
}

/// The value of the field at `index` in a sequence.
pub fn field(sequence: &[u8], index: usize) -> Option<&[u8]> {
    let fields = Any::from_der(sequence).ok()?.1.data;
    let rest = (0..index).try_fold(fields, |rest, _| Some(Any::from_der(rest).ok()?.0))?;
    Some(Any::from_der(rest).ok()?.1.data)
}
