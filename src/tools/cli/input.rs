//! Numbered lines from a file or a pipe, however they were saved: with a byte-order mark, with CRLF
//! or CR, or without a final newline. Only input that is marked as UTF-16 is converted; any other
//! keeps its bytes.
//!
//! A thread does the reading, so that the caller can stop waiting when the input goes quiet.

use std::io::{self, ErrorKind, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Instant;

use anyhow::{Result, bail};
use bytes::{Buf, Bytes, BytesMut};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

use crate::base::types::units::{MIB, format_size};

const CHUNK_BYTES: usize = 64 << 10;
const CHUNKS_AHEAD: usize = 16;
const MAX_LINE_BYTES: u64 = 64 * MIB;

pub struct Lines {
    chunks: Receiver<io::Result<Vec<u8>>>,
    pending: BytesMut,
    /// How much of `pending` is known to hold no newline.
    searched: usize,
    number: u64,
    /// CR only for input that has ended without a single LF.
    ending: u8,
    utf16: Option<Decoder>,
    /// What follows `pending` could not be converted.
    is_broken: bool,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    /// A line's number, from 1, and its text without the ending.
    Line(u64, Bytes),
    /// The deadline passed while there was nothing to read.
    Quiet,
    End,
}

impl Lines {
    pub fn new(mut source: impl Read + Send + 'static) -> Lines {
        let (sender, chunks) = mpsc::sync_channel(CHUNKS_AHEAD);
        std::thread::spawn(move || {
            let mut buffer = vec![0; CHUNK_BYTES];
            loop {
                let chunk = match source.read(&mut buffer) {
                    Ok(0) => return,
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    read => read.map(|length| buffer[..length].to_vec()),
                };
                if sender.send(chunk).is_err() {
                    return;
                }
            }
        });
        let (pending, ending) = (BytesMut::new(), b'\n');
        Lines { chunks, pending, searched: 0, number: 0, ending, utf16: None, is_broken: false }
    }

    pub fn next(&mut self, deadline: Option<Instant>) -> Result<Next> {
        loop {
            let unsearched = &self.pending[self.searched..];
            if let Some(at) = unsearched.iter().position(|&byte| byte == self.ending) {
                return Ok(self.take(self.searched + at + 1));
            }
            self.searched = self.pending.len();
            let number = self.number + 1;
            if self.is_broken {
                bail!("line {number} is not UTF-16, as the input's mark says; save it as UTF-8");
            }
            if self.searched as u64 > MAX_LINE_BYTES {
                let limit = format_size(MAX_LINE_BYTES);
                bail!("line {number} is longer than {limit}; put each record on a line of its own");
            }
            let chunk = match deadline {
                Some(at) => self.chunks.recv_timeout(at.saturating_duration_since(Instant::now())),
                None => self.chunks.recv().map_err(RecvTimeoutError::from),
            };
            match chunk {
                Ok(Ok(chunk)) => self.receive(&chunk)?,
                Ok(Err(error)) => bail!("cannot read line {number}: {error}; check the input"),
                Err(RecvTimeoutError::Timeout) => return Ok(Next::Quiet),
                Err(_) if self.utf16.is_some() => self.convert(&[], true),
                Err(_) if self.number == 0 && self.ending == b'\n' => {
                    (self.ending, self.searched) = (b'\r', 0);
                }
                Err(_) if self.searched == 0 => return Ok(Next::End),
                Err(_) => return Ok(self.take(self.searched)),
            }
        }
    }

    fn receive(&mut self, chunk: &[u8]) -> Result<()> {
        if self.utf16.is_some() {
            self.convert(chunk, false);
        } else {
            self.pending.extend_from_slice(chunk);
        }
        if self.number > 0 {
            return Ok(());
        }
        if let Some((encoding, _)) = Encoding::for_bom(&self.pending).filter(|it| it.0 != UTF_8) {
            (self.utf16, self.searched) = (Some(encoding.new_decoder_without_bom_handling()), 0);
            let unconverted = self.pending.split();
            self.convert(&unconverted, false);
        }
        // The marks of UTF-32. The first starts like that of UTF-16, and has been converted.
        let converted = self.utf16.is_some() && self.pending.starts_with("\u{feff}\0".as_bytes());
        if converted || self.pending.starts_with(b"\0\0\xfe\xff") {
            bail!("the input is UTF-32; save it as UTF-8");
        }
        Ok(())
    }

    fn convert(&mut self, chunk: &[u8], is_last: bool) {
        let mut decoder = self.utf16.take().expect("the input is UTF-16");
        let capacity = decoder.max_utf8_buffer_length_without_replacement(chunk.len());
        let mut text = String::with_capacity(capacity.expect("a chunk is small"));
        let (result, _) = decoder.decode_to_string_without_replacement(chunk, &mut text, is_last);
        self.pending.extend_from_slice(text.as_bytes());
        self.is_broken = result != DecoderResult::InputEmpty;
        self.utf16 = (!is_last).then_some(decoder);
    }

    fn take(&mut self, length: usize) -> Next {
        let mut line = self.pending.split_to(length).freeze();
        (self.number, self.searched) = (self.number + 1, 0);
        if self.number == 1 && line.starts_with("\u{feff}".as_bytes()) {
            line.advance(3);
        }
        for ending in [b'\n', b'\r'] {
            if line.last() == Some(&ending) {
                line.truncate(line.len() - 1);
            }
        }
        Next::Line(self.number, line)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Write};

    use super::*;

    fn line(number: u64, text: &'static str) -> Next {
        Next::Line(number, text.into())
    }

    fn assert_lines(source: impl Read + Send + 'static, expected: &[&'static str]) {
        let mut lines = Lines::new(source);
        for (number, text) in (1..).zip(expected) {
            assert_eq!(lines.next(None).unwrap(), line(number, text));
        }
        assert_eq!(lines.next(None).unwrap(), Next::End);
    }

    #[test]
    fn lines_lose_their_mark_and_end_at_cr_only_in_input_without_any_lf() {
        assert_lines("\u{feff}a\r\n\r\nb\rc\nd".as_bytes(), &["a", "", "b\rc", "d"]);
        assert_lines("a\r\rb".as_bytes(), &["a", "", "b"]);
    }

    #[test]
    fn a_pause_in_the_middle_of_a_line_is_reported_and_loses_nothing() {
        let (reader, mut writer) = io::pipe().unwrap();
        let mut lines = Lines::new(reader);

        writer.write_all(b"hel").unwrap();
        assert_eq!(lines.next(Some(Instant::now())).unwrap(), Next::Quiet);
        writer.write_all(b"lo\n").unwrap();
        assert_eq!(lines.next(None).unwrap(), line(1, "hello"));
    }

    #[test]
    fn utf16_is_converted_wherever_the_reads_end() {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let saved: Vec<u8> = "\u{feff}Ċé\r\n🦀".encode_utf16().flat_map(order).collect();
            for at in 0..saved.len() {
                let [front, back] = [&saved[..at], &saved[at..]].map(|it| Cursor::new(it.to_vec()));
                assert_lines(Read::chain(front, back), &["Ċé", "🦀"]);
            }
        }
    }

    #[test]
    fn broken_utf16_is_named_by_its_line_after_the_lines_before_it() {
        for saved in [&b"\xff\xfea\0\n\0\0\xd8b\0\n\0"[..], b"\xff\xfea\0\n\0b"] {
            let mut lines = Lines::new(saved);
            assert_eq!(lines.next(None).unwrap(), line(1, "a"));
            assert!(lines.next(None).unwrap_err().to_string().starts_with("line 2 is not UTF-16"));
        }
    }

    #[test]
    fn utf32_is_refused() {
        for saved in [b"\xff\xfe\0\0a\0\0\0", b"\0\0\xfe\xff\0\0\0a"] {
            let error = Lines::new(&saved[..]).next(None).unwrap_err();
            assert_eq!(error.to_string(), "the input is UTF-32; save it as UTF-8");
        }
    }

    #[test]
    fn an_endless_line_is_refused() {
        let error = Lines::new(io::repeat(b'x')).next(None).unwrap_err();
        assert!(error.to_string().starts_with("line 1 is longer than 64MiB"));
    }
}
