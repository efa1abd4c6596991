//! Numbered lines from a file or a pipe, however they were saved: with a byte-order mark, with CRLF,
//! or without a final newline.
//!
//! A thread does the reading, so that the caller can stop waiting when the input goes quiet.

use std::io::{self, ErrorKind, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Instant;

use anyhow::{Result, bail};
use bytes::{Buf, Bytes, BytesMut};

use crate::types::units::{MIB, format_size};

const CHUNK_BYTES: usize = 64 << 10;
const CHUNKS_AHEAD: usize = 16;
const MAX_LINE_BYTES: u64 = 64 * MIB;

pub struct Lines {
    chunks: Receiver<io::Result<Vec<u8>>>,
    pending: BytesMut,
    /// How much of `pending` is known to hold no newline.
    searched: usize,
    number: u64,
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
        Lines { chunks, pending: BytesMut::new(), searched: 0, number: 0 }
    }

    pub fn next(&mut self, deadline: Option<Instant>) -> Result<Next> {
        loop {
            if let Some(at) = self.pending[self.searched..].iter().position(|&byte| byte == b'\n') {
                return self.take(self.searched + at + 1);
            }
            self.searched = self.pending.len();
            let number = self.number + 1;
            if self.searched as u64 > MAX_LINE_BYTES {
                let limit = format_size(MAX_LINE_BYTES);
                bail!("line {number} is longer than {limit}; put each record on a line of its own");
            }
            let chunk = match deadline {
                Some(at) => self.chunks.recv_timeout(at.saturating_duration_since(Instant::now())),
                None => self.chunks.recv().map_err(RecvTimeoutError::from),
            };
            match chunk {
                Ok(Ok(chunk)) => self.pending.extend_from_slice(&chunk),
                Ok(Err(error)) => bail!("cannot read line {number}: {error}; check the input"),
                Err(RecvTimeoutError::Timeout) => return Ok(Next::Quiet),
                Err(RecvTimeoutError::Disconnected) if self.searched == 0 => return Ok(Next::End),
                Err(RecvTimeoutError::Disconnected) => return self.take(self.searched),
            }
        }
    }

    fn take(&mut self, length: usize) -> Result<Next> {
        let mut line = self.pending.split_to(length).freeze();
        (self.number, self.searched) = (self.number + 1, 0);
        if self.number == 1 {
            match line[..] {
                [0xef, 0xbb, 0xbf, ..] => line.advance(3),
                [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
                    bail!("the input is UTF-16; save it as UTF-8")
                }
                _ => {}
            }
        }
        for ending in [b'\n', b'\r'] {
            if line.last() == Some(&ending) {
                line.truncate(line.len() - 1);
            }
        }
        Ok(Next::Line(self.number, line))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn line(number: u64, text: &'static str) -> Next {
        Next::Line(number, text.into())
    }

    #[test]
    fn lines_lose_their_mark_and_their_endings() {
        let mut lines = Lines::new("\u{feff}a\r\n\r\nb\rc\nd".as_bytes());
        let read = [(); 5].map(|()| lines.next(None).unwrap());
        assert_eq!(read, [line(1, "a"), line(2, ""), line(3, "b\rc"), line(4, "d"), Next::End]);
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
    fn utf16_is_refused() {
        let error = Lines::new(&b"\xff\xfea\0\n\0"[..]).next(None).unwrap_err();
        assert_eq!(error.to_string(), "the input is UTF-16; save it as UTF-8");
    }

    #[test]
    fn an_endless_line_is_refused() {
        let error = Lines::new(io::repeat(b'x')).next(None).unwrap_err();
        assert!(error.to_string().starts_with("line 1 is longer than 64MiB"));
    }
}
