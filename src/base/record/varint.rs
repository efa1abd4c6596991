//! The zigzag variable-length integers inside a batch.

/// Takes one number from the front of `input`, unless it is truncated or too wide for 32 bits.
#[inline(always)]
pub fn take_i32(input: &mut &[u8]) -> Option<i32> {
    let zigzag = u32::try_from(take::<5>(input)?).ok()?;
    Some((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
}

/// Takes one number from the front of `input`, unless it is truncated or too wide for 64 bits.
#[inline(always)]
pub fn take_i64(input: &mut &[u8]) -> Option<i64> {
    take::<10>(input).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

/// Takes a length and that many bytes. The outer `None` means malformed, the inner one null.
#[inline(always)]
pub fn take_nullable<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match take::<5>(input)? {
        1 => Some(None),
        // Any other negative length becomes one that no slice has.
        zigzag => input.split_off(..usize::try_from(zigzag.rotate_right(1)).ok()?).map(Some),
    }
}

/// As [`take_nullable`], for the length alone.
pub fn take_len(input: &mut &[u8]) -> Option<Option<usize>> {
    match take_i32(input)? {
        -1 => Some(None),
        len => usize::try_from(len).ok().map(Some),
    }
}

/// Takes a number, and leaves it in its zigzag form.
#[inline(always)]
fn take<const MAX_LEN: usize>(input: &mut &[u8]) -> Option<u64> {
    // Nearly every length and delta fits in one or two bytes.
    let (zigzag, rest) = match **input {
        [low @ ..0x80, ref rest @ ..] => (u64::from(low), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
        _ => split_long::<MAX_LEN>(input)?,
    };
    *input = rest;
    Some(zigzag)
}

#[cold]
fn split_long<const MAX_LEN: usize>(input: &[u8]) -> Option<(u64, &[u8])> {
    let mut zigzag = 0;
    for (index, &byte) in input.iter().take(MAX_LEN).enumerate() {
        zigzag |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            // A tenth byte can hold only one bit.
            return (index < 9 || byte <= 1).then_some((zigzag, &input[index + 1..]));
        }
    }
    None
}

/// Appends `value`, in `len(value)` bytes.
#[inline]
pub fn put(output: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        output.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    output.push(rest as u8);
}

#[inline]
pub fn len(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_at_every_width_come_back() {
        let powers = (0..63).map(|bit| 1i64 << bit);
        for value in powers.flat_map(|n| [n - 1, n, -n, -n - 1]).chain([i64::MIN, i64::MAX]) {
            let mut bytes = Vec::new();
            put(&mut bytes, value);

            assert_eq!(bytes.len(), len(value));
            assert_eq!(take_i64(&mut &bytes[..]), Some(value));
            assert_eq!(take_i32(&mut &bytes[..]), i32::try_from(value).ok());
            assert_eq!(take_i64(&mut &bytes[..bytes.len() - 1]), None);
        }
    }

    #[test]
    fn overlong_numbers_are_refused() {
        assert_eq!(take_i32(&mut &[0x80, 0x80, 0x80, 0x80, 0x80, 0][..]), None);
        assert_eq!(take_i64(&mut &[[0xff; 9].as_slice(), &[2]].concat()[..]), None);
    }
}
