//! Replies, in either version of the protocol.

use std::borrow::Cow;
use std::collections::VecDeque;

use bytes::Bytes;
use redis_protocol::resp2::types::BorrowedFrame as Two;
use redis_protocol::resp3::types::BorrowedFrame as Three;
use redis_protocol::{resp2, resp3};
use serde::{Deserialize, Serialize};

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
}

/// A value this long is sent from where it is.
const LARGE_VALUE: usize = 16 << 10;

/// Replies on their way out.
pub struct Encoded {
    slices: VecDeque<Bytes>,
    last: Vec<u8>,
}

impl Encoded {
    pub fn with_capacity(bytes: usize) -> Encoded {
        Encoded { slices: VecDeque::new(), last: Vec::with_capacity(bytes) }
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

    pub fn text(text: impl Into<String>) -> Reply {
        Reply::Bulk(text.into().into())
    }

    /// The most that it takes on the wire.
    pub fn bytes(&self) -> usize {
        24 + match self {
            Reply::Null | Reply::Integer(_) => 0,
            Reply::Status(text) => text.len(),
            Reply::Error(text) => text.len(),
            Reply::Bulk(bytes) => bytes.len(),
            Reply::Array(items) => items.iter().map(Reply::bytes).sum(),
            Reply::Map(pairs) => pairs.iter().map(|(key, value)| key.bytes() + value.bytes()).sum(),
        }
    }

    pub fn encode(&self, version: Version, out: &mut Encoded) {
        let frame = match self {
            Reply::Array(items) => return encode_all(('*', items.len()), items, version, out),
            Reply::Map(pairs) => {
                let items = pairs.iter().flat_map(|(key, value)| [key, value]);
                return match version {
                    Version::Two => encode_all(('*', 2 * pairs.len()), items, version, out),
                    Version::Three => encode_all(('%', pairs.len()), items, version, out),
                };
            }
            Reply::Null => Two::Null,
            Reply::Status(text) => Two::SimpleString(text.as_bytes()),
            Reply::Error(text) => Two::Error(text),
            Reply::Integer(number) => Two::Integer(*number),
            Reply::Bulk(bytes) if bytes.len() >= LARGE_VALUE => {
                out.last.extend(format!("${}\r\n", bytes.len()).as_bytes());
                let head = std::mem::replace(&mut out.last, b"\r\n".to_vec());
                return out.slices.extend([head.into(), bytes.clone()]);
            }
            Reply::Bulk(bytes) => Two::BulkString(bytes),
        };
        let out = &mut out.last;
        let start = out.len();
        out.resize(start + self.bytes(), 0);
        // Of these, only null differs between the versions.
        let len = match (&frame, version) {
            (Two::Null, Version::Three) => {
                resp3::encode::complete::encode_borrowed(&mut out[start..], &Three::Null, false)
            }
            _ => resp2::encode::encode_borrowed(&mut out[start..], &frame, false),
        };
        out.truncate(start + len.expect("the buffer was sized for it"));
    }
}

/// The codec's maps have no order, so the count is written here.
fn encode_all<'a>(
    (mark, count): (char, usize),
    items: impl IntoIterator<Item = &'a Reply>,
    version: Version,
    out: &mut Encoded,
) {
    out.last.extend(format!("{mark}{count}\r\n").as_bytes());
    items.into_iter().for_each(|item| item.encode(version, out));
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
