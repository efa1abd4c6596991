//! Checks the form of records that arrive in pieces, without holding any of them whole.
//!
//! It accepts exactly what [`Walk`] does. That reads the records that lie within a piece, and only
//! one that spans pieces is read here, field by field.

use super::BatchError;
use super::varint::{take_i32, take_i64, take_len};
use super::walk::{BAD_LENGTHS, DELIVER_AT, Walk};

/// A record's length, attributes, two deltas and key length, at their longest.
const MAX_HEAD_BYTES: usize = 5 + 1 + 10 + 5 + 5;

/// What the rules of a topic need to know of a record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outline {
    pub timestamp_delta: i64,
    pub offset_delta: i32,
    pub has_key: bool,
    pub is_delayed: bool,
    /// Its bytes, with those of its length.
    pub len: usize,
}

pub struct Skim {
    /// The records that have not begun yet.
    count: i32,
    partial: Option<Partial>,
}

/// A record that has begun in an earlier piece.
struct Partial {
    outline: Outline,
    /// Its bytes that are still to come, and how many of them belong to the current field.
    left: usize,
    skip: usize,
    next: Field,
}

/// For the fields of a header, the number is that of the headers that follow.
#[derive(Clone, Copy)]
enum Field {
    Value,
    HeaderCount,
    HeaderName(u32),
    HeaderValue(u32),
    End,
}

impl Skim {
    pub fn new(count: i32) -> Skim {
        Skim { count, partial: None }
    }

    /// Visits the records that end in `piece`, and returns how many of its bytes are used. Only a
    /// few are left, and none of the last piece.
    #[inline(always)]
    pub fn feed(
        &mut self,
        piece: &[u8],
        is_last: bool,
        mut visit: impl FnMut(Outline) -> Result<(), BatchError>,
    ) -> Result<usize, BatchError> {
        let mut rest = piece;
        loop {
            if let Some(partial) = &mut self.partial {
                match partial.read(&mut rest, is_last).ok_or(BAD_LENGTHS)? {
                    true => visit(partial.outline)?,
                    false => return Ok(piece.len() - rest.len()),
                }
            }
            self.partial = None;

            let (mut walk, mut left) = (Walk::new(rest, self.count), rest.len());
            let error = loop {
                let record = match walk.next_record() {
                    Ok(Some(record)) => record,
                    Ok(None) => return Ok(piece.len()),
                    Err(error) => break error,
                };
                let len = left - walk.remaining();
                (self.count, left) = (self.count - 1, left - len);
                let (timestamp_delta, offset_delta) = (record.timestamp_delta, record.offset_delta);
                visit(Outline {
                    timestamp_delta,
                    offset_delta,
                    has_key: record.key.is_some(),
                    is_delayed: record.is_delayed,
                    len,
                })?;
            };
            rest = &rest[rest.len() - left..];
            if is_last || self.count <= 0 {
                return Err(error);
            } else if rest.len() < MAX_HEAD_BYTES {
                return Ok(piece.len() - rest.len());
            }
            self.count -= 1;
            self.partial = Some(Partial::begin(&mut rest).ok_or(BAD_LENGTHS)?);
        }
    }
}

impl Partial {
    /// Takes the fields before the key's bytes. `None` means that they are malformed.
    #[cold]
    fn begin(input: &mut &[u8]) -> Option<Partial> {
        let before = input.len();
        let fields_len = take_len(input)??;
        let len = before - input.len() + fields_len;
        let _attributes = input.split_off_first()?;
        let (timestamp_delta, offset_delta) = (take_i64(input)?, take_i32(input)?);
        let key = take_len(input)?;
        let outline = Outline {
            timestamp_delta,
            offset_delta,
            has_key: key.is_some(),
            is_delayed: false,
            len,
        };
        let left = len.checked_sub(before - input.len())?;
        Some(Partial { outline, left, skip: key.unwrap_or(0), next: Field::Value })
    }

    /// Takes what `input` has of the record, and tells whether that was the rest of it. `None`
    /// means that it is malformed.
    #[cold]
    fn read(&mut self, input: &mut &[u8], is_last: bool) -> Option<bool> {
        let header = |count: u32| count.checked_sub(1).map_or(Field::End, Field::HeaderName);
        loop {
            let skipped = self.skip.min(input.len());
            (*input, self.skip) = (&input[skipped..], self.skip - skipped);
            self.left = self.left.checked_sub(skipped)?;
            let before = input.len();
            (self.skip, self.next) = match self.next {
                Field::End if self.skip == 0 => return (self.left == 0).then_some(true),
                _ if self.skip > 0 => return (!is_last).then_some(false),
                _ if before < MAX_HEAD_BYTES && !is_last => return Some(false),
                Field::Value => (take_len(input)?.unwrap_or(0), Field::HeaderCount),
                Field::HeaderCount => (0, header(take_i32(input)?.try_into().ok()?)),
                Field::HeaderName(more) => {
                    // That name and its length are within `MAX_HEAD_BYTES`.
                    let len = take_len(input)??;
                    self.outline.is_delayed |= input.get(..len) == Some(DELIVER_AT.as_bytes());
                    (len, Field::HeaderValue(more))
                }
                Field::HeaderValue(more) => (take_len(input)?.unwrap_or(0), header(more)),
                Field::End => unreachable!("the first two arms take it"),
            };
            self.left = self.left.checked_sub(before - input.len())?;
        }
    }
}

#[test]
fn any_division_into_pieces_gives_the_verdict_of_the_whole() {
    use super::{Batch, Compression, Header, Record};
    use crate::base::types::Timestamp;

    let skim = |plain: &[u8], step: usize| {
        let (mut skim, mut seen, mut start) = (Skim::new(3), Vec::new(), 0);
        for end in (step..plain.len()).step_by(step).chain([plain.len()]) {
            let visit = |outline| {
                seen.push(outline);
                Ok(())
            };
            start += skim.feed(&plain[start..end], end == plain.len(), visit).ok()?;
        }
        Some(seen)
    };
    let mut long = Record::new(vec![1; 200]).with_key(vec![2; 40]).with_header("h", vec![3; 70]);
    long.headers.push(Header::new("null", None));
    let records = [long.clone(), Record::default(), long];
    let body = Batch::build(&records, Compression::None, Timestamp(0), None).unwrap().body;
    assert_eq!(skim(&body, 1).unwrap().iter().map(|it| it.len).sum::<usize>(), body.len());

    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..20_000 {
        let mut plain = body.to_vec();
        plain[rng.usize(..body.len())] = rng.u8(..);
        plain.truncate(body.len() - rng.usize(..8) / 6);

        assert_eq!(skim(&plain, rng.usize(1..100)), skim(&plain, plain.len()));
    }
}
