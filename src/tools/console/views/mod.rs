//! The parts that pages are made of.

pub mod bytes;
pub mod frame;
pub mod parts;
pub mod plot;
pub mod units;
