//! Taking requests off a connection's bytes.
//!
//! A request is a flat array of strings, or one line. No byte of it is looked at twice, however it
//! arrives.

use std::ops::Range;

use bytes::{Buf, Bytes, BytesMut};

const MAX_REQUEST_BYTES: usize = 16 << 20;
const MAX_ARGUMENTS: usize = 1 << 17;
/// The limit for a request that is typed as one line.
const MAX_LINE_BYTES: usize = 64 << 10;
const MAX_LENGTH_BYTES: usize = 16;
const USUAL_ARGUMENTS: usize = 8;

#[derive(Default)]
pub struct Requests {
    pub bytes: BytesMut,
    /// The arguments of the first request that have not been measured, and where they begin.
    unmeasured: Option<(usize, usize)>,
    /// Where the measured ones are.
    places: Vec<Range<usize>>,
    /// The words of the request that was taken last.
    words: Vec<Bytes>,
}

/// The number on the line at the start of `bytes`, and the length of that line.
fn length(bytes: &[u8], mark: u8, most: usize) -> Result<Option<(usize, usize)>, &'static str> {
    match bytes.first() {
        None => return Ok(None),
        Some(first) if *first != mark => return Err("a request is an array of bulk strings"),
        Some(_) => {}
    }
    let Some(end) = bytes.iter().take(MAX_LENGTH_BYTES).position(|byte| *byte == b'\n') else {
        return if bytes.len() < MAX_LENGTH_BYTES { Ok(None) } else { Err("a length is too long") };
    };
    let digits = bytes[1..end].strip_suffix(b"\r").filter(|digits| !digits.is_empty());
    let add =
        |sum, digit: &u8| digit.is_ascii_digit().then(|| 10 * sum + usize::from(digit - b'0'));
    match digits.and_then(|digits| digits.iter().try_fold(0, add)) {
        Some(number) if number <= most => Ok(Some((number, end + 1))),
        Some(_) => Err("a request has at most 131072 arguments and 16 MiB"),
        None => Err("a length is not a number"),
    }
}

impl Requests {
    /// The words of the next whole request, which may be none, and its length. After an error, the
    /// connection must be closed.
    pub fn next(&mut self) -> Result<Option<(&[Bytes], usize)>, &'static str> {
        self.words.clear();
        self.words.shrink_to(USUAL_ARGUMENTS);
        if self.bytes.first().is_some_and(|first| *first != b'*') {
            return self.next_line();
        }
        let Some(len) = self.measure()? else { return Ok(None) };
        let mut taken = 0;
        for place in self.places.drain(..) {
            self.bytes.advance(place.start - taken);
            self.words.push(self.bytes.split_to(place.len()).freeze());
            taken = place.end;
        }
        self.bytes.advance(len - taken);
        self.places.shrink_to(USUAL_ARGUMENTS);
        Ok(Some((&self.words, len)))
    }

    fn measure(&mut self) -> Result<Option<usize>, &'static str> {
        if self.unmeasured.is_none() {
            self.unmeasured = length(&self.bytes, b'*', MAX_ARGUMENTS)?;
        }
        while let Some((left @ 1.., at)) = self.unmeasured {
            let capacity = MAX_REQUEST_BYTES.saturating_sub(at);
            let Some((len, line)) = length(&self.bytes[at..], b'$', capacity)? else {
                return Ok(None);
            };
            match self.bytes.get(at + line + len..at + line + len + 2) {
                Some(b"\r\n") => {
                    self.places.push(at + line..at + line + len);
                    self.unmeasured = Some((left - 1, at + line + len + 2));
                }
                Some(_) => return Err("a bulk string is longer than it says"),
                None => return Ok(None),
            }
        }
        Ok(self.unmeasured.take().map(|(_, end)| end))
    }

    fn next_line(&mut self) -> Result<Option<(&[Bytes], usize)>, &'static str> {
        let end = match self.bytes.iter().take(MAX_LINE_BYTES).position(|byte| *byte == b'\n') {
            Some(end) => end,
            None if self.bytes.len() < MAX_LINE_BYTES => return Ok(None),
            None => return Err("too big inline request"),
        };
        let line = self.bytes.copy_to_bytes(end + 1);
        if line.contains(&b'"') || line.contains(&b'\'') {
            return Err("an inline request cannot have quotes; use a Redis client");
        }
        let words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        self.words.extend(words.map(|word| line.slice_ref(word)));
        Ok(Some((&self.words, end + 1)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(bytes: &[u8], step: usize) -> Result<Vec<Vec<Bytes>>, &'static str> {
        let (mut requests, mut all) = (Requests::default(), Vec::new());
        for piece in bytes.chunks(step) {
            requests.bytes.extend_from_slice(piece);
            while let Some(request) = requests.next()? {
                all.push(request.0.to_vec());
            }
        }
        Ok(all)
    }

    #[test]
    fn requests_may_be_split_anywhere() {
        let bytes = b"*2\r\n$3\r\nGET\r\n$4\r\na\r\nb\r\nPING  x\r\n*0\r\n*1\r\n$0\r\n\r\n";
        for step in 1..40 {
            let found = parse(bytes, step);
            assert_eq!(found.unwrap(), [&["GET", "a\r\nb"][..], &["PING", "x"], &[], &[""]]);
        }
    }

    #[test]
    fn nesting_and_great_lengths_are_refused_at_once() {
        for bad in [
            "*1\r\n*1\r\n",
            "*131073\r\n",
            "*1\r\n$16777217\r\n",
            "*1\r\n$-1\r\n",
            "*1\r\n$1\r\nab\r\n",
            "*\n",
        ] {
            assert!(parse(bad.as_bytes(), 100).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn no_bytes_cause_a_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["*", "$", "1", "2", "0", "-", "\r\n", "\r\n", "\n", "a", "*1\r\n", "$1\r\n"];
        let parsed = (0..20_000).filter(|_| {
            let text: String = (0..10).map(|_| pieces[random.usize(..pieces.len())]).collect();
            parse(text.as_bytes(), 3).is_ok_and(|requests| !requests.is_empty())
        });
        assert!(parsed.count() > 100);
    }
}
