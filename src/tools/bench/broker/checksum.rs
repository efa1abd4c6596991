//! The checksum of a batch whose header has changed, without reading its records again.
//!
//! A CRC is linear: that of a header and its records is the records' CRC, XOR the header's CRC
//! multiplied by a constant that depends only on the length of the records.

use std::array;

/// CRC-32C's polynomial. The highest bit of each number here is the coefficient of x^0.
const POLYNOMIAL: u32 = 0x82f6_3b78;
const ONE: u32 = 1 << 31;

/// Combines two CRC-32C values, of which the second covers a fixed number of bytes.
pub struct Combiner([u32; 32]);

impl Combiner {
    pub fn new(second_len: usize) -> Combiner {
        let (mut factor, mut square) = (ONE, ONE >> 8);
        for bit in 0..usize::BITS - second_len.leading_zeros() {
            let by_square = Combiner::multiplying_by(square);
            if (second_len >> bit) & 1 == 1 {
                factor = by_square.multiply(factor);
            }
            square = by_square.multiply(square);
        }
        Combiner::multiplying_by(factor)
    }

    /// The CRC of the first bytes followed by the second.
    pub fn combine(&self, first: u32, second: u32) -> u32 {
        self.multiply(first) ^ second
    }

    /// Keeps `factor` times each power of x.
    fn multiplying_by(mut factor: u32) -> Combiner {
        Combiner(array::from_fn(|_| {
            let times_x = (factor >> 1) ^ ((factor & 1) * POLYNOMIAL);
            std::mem::replace(&mut factor, times_x)
        }))
    }

    fn multiply(&self, value: u32) -> u32 {
        let term = |power: usize| if value & (ONE >> power) == 0 { 0 } else { self.0[power] };
        (0..32).fold(0, |sum, power| sum ^ term(power))
    }
}
