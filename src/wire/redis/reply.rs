//! Replies, in either version of the protocol.

use std::borrow::Cow;
use std::collections::VecDeque;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::base::types::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    Two = 2,
    Three = 3,
}

/// Append only: nodes send these by position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Null,
    Status(Cow<'static, str>),
    /// It starts with its kind, such as `ERR`.
    Error(String),
    Integer(i64),
    Bulk(Bytes),
    Array(Vec<Reply>),
    Map(Vec<(Reply, Reply)>),
    NullArray,
    /// One flat array in version 2.
    Pairs(Vec<(Reply, Reply)>),
}

/// A value this long is sent from where it is.
const LARGE_VALUE: usize = 16 << 10;
const WRONG_TYPE: &str = "WRONGTYPE";

/// Replies on their way out.
pub struct Encoded {
    slices: VecDeque<Bytes>,
    last: Vec<u8>,
}

impl Encoded {
    pub fn with_capacity(bytes: usize) -> Encoded {
        Encoded { slices: VecDeque::new(), last: Vec::with_capacity(bytes) }
    }

    fn line(&mut self, mark: &[u8], text: &[u8]) {
        self.last.reserve(mark.len() + text.len() + 2);
        [mark, text, b"\r\n"].iter().for_each(|part| self.last.extend_from_slice(part));
    }

    fn number(&mut self, mark: &[u8], number: impl itoa::Integer) {
        self.line(mark, itoa::Buffer::new().format(number).as_bytes());
    }

    pub fn finish(mut self) -> VecDeque<Bytes> {
        self.slices.push_back(self.last.into());
        self.slices
    }
}

impl Reply {
    pub const OK: Reply = Reply::Status(Cow::Borrowed("OK"));

    /// A line cannot hold control characters, which may come from a client.
    pub fn failure(kind: &str, message: impl std::fmt::Display) -> Reply {
        Reply::Error(format!("{kind} {message}").replace(char::is_control, " "))
    }

    pub fn error(message: impl std::fmt::Display) -> Reply {
        Reply::failure("ERR", message)
    }

    pub fn wrong_type() -> Reply {
        Reply::failure(WRONG_TYPE, "Operation against a key holding the wrong kind of value")
    }

    pub fn is_wrong_type(&self) -> bool {
        matches!(self, Reply::Error(text) if text.starts_with(WRONG_TYPE))
    }

    pub fn status(text: impl Into<Cow<'static, str>>) -> Reply {
        Reply::Status(text.into())
    }

    /// The reply to TIME.
    pub fn time(Timestamp(millis): Timestamp) -> Reply {
        Reply::Array(
            [millis / 1000, millis % 1000 * 1000].map(|it| Reply::text(it.to_string())).into(),
        )
    }

    pub fn text(text: impl Into<String>) -> Reply {
        Reply::Bulk(text.into().into())
    }

    /// The most that it takes on the wire.
    pub fn bytes(&self) -> usize {
        24 + match self {
            Reply::Null | Reply::NullArray | Reply::Integer(_) => 0,
            Reply::Status(text) => text.len(),
            Reply::Error(text) => text.len(),
            Reply::Bulk(bytes) => bytes.len(),
            Reply::Array(items) => items.iter().map(Reply::bytes).sum(),
            Reply::Map(pairs) | Reply::Pairs(pairs) => {
                pairs.iter().map(|(key, value)| key.bytes() + value.bytes()).sum()
            }
        }
    }

    pub fn encode(&self, version: Version, out: &mut Encoded) {
        match (self, version) {
            (Reply::Null | Reply::NullArray, Version::Three) => out.line(b"_", &[]),
            (Reply::Null, _) => out.line(b"$-1", &[]),
            (Reply::NullArray, _) => out.line(b"*-1", &[]),
            (Reply::Status(text), _) => out.line(b"+", text.as_bytes()),
            (Reply::Error(text), _) => out.line(b"-", text.as_bytes()),
            (Reply::Integer(number), _) => out.number(b":", *number),
            (Reply::Bulk(bytes), _) if bytes.len() >= LARGE_VALUE => {
                out.number(b"$", bytes.len());
                let head = std::mem::replace(&mut out.last, b"\r\n".to_vec());
                out.slices.extend([head.into(), bytes.clone()]);
            }
            (Reply::Bulk(bytes), _) => {
                out.number(b"$", bytes.len());
                out.line(&[], bytes);
            }
            (Reply::Array(items), _) => {
                out.number(b"*", items.len());
                items.iter().for_each(|item| item.encode(version, out));
            }
            (Reply::Map(pairs) | Reply::Pairs(pairs), _) => {
                let is_nested = matches!((self, version), (Reply::Pairs(_), Version::Three));
                match version {
                    Version::Two => out.number(b"*", 2 * pairs.len()),
                    Version::Three => out.number(if is_nested { b"*" } else { b"%" }, pairs.len()),
                }
                for (key, value) in pairs {
                    if is_nested {
                        out.number(b"*", 2);
                    }
                    [key, value].iter().for_each(|item| item.encode(version, out));
                }
            }
        }
    }
}

#[test]
fn the_versions_differ_in_nulls_and_maps() {
    let reply = Reply::Map(vec![
        (Reply::Integer(i64::MIN), Reply::Null),
        (Reply::text("a"), Reply::error("b\r\n")),
    ]);
    let encoded = [Version::Two, Version::Three].map(|version| {
        let mut out = Encoded::with_capacity(0);
        reply.encode(version, &mut out);
        String::from_utf8(out.last).unwrap().replace("\r\n", "|")
    });
    assert_eq!(
        encoded,
        [
            "*4|:-9223372036854775808|$-1|$1|a|-ERR b  |",
            "%2|:-9223372036854775808|_|$1|a|-ERR b  |"
        ]
    );
}
