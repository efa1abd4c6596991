//! Telling good batches from damaged ones, and remembering the damage that has been found.
//!
//! A batch counts as good only if its checksum, offset, length and leader epoch are all right.

pub mod check;
mod damage;

pub use damage::KnownDamage;
