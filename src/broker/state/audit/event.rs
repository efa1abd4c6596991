//! An event of the audit log, and its line of JSON.
//!
//! Whatever a client has sent stays inside one string of one line, and cannot drive a terminal.

use std::fmt::Write;
use std::net::SocketAddr;
use std::sync::Arc;

use serde::Serialize;

use crate::base::access::{Kind, Operation};
use crate::base::types::Timestamp;
use crate::wire::protocol::Api;

/// Longer text is cut short, so that the queue's memory has a bound.
const MAX_TEXT_BYTES: usize = 512;

/// How a request came.
#[derive(Clone, Copy)]
pub enum Via {
    Kafka(Api),
    Redis,
    Metrics,
}

pub struct Event {
    pub time: Timestamp,
    pub peer: SocketAddr,
    pub principal: Option<Arc<str>>,
    pub what: What,
}

pub enum What {
    Login { refusal: Option<Arc<str>> },
    Check { via: Via, client_id: Arc<str>, check: Check },
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Check {
    pub is_allowed: bool,
    pub operation: Operation,
    pub kind: Kind,
    pub name: Arc<str>,
}

#[derive(Serialize)]
struct Line<'a> {
    time: String,
    outcome: &'static str,
    principal: Option<&'a str>,
    address: SocketAddr,
    request: String,
    #[serde(flatten)]
    detail: Detail<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Detail<'a> {
    Login {
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<&'a str>,
    },
    Check {
        client_id: &'a str,
        operation: Operation,
        resource_type: Kind,
        resource: &'a str,
    },
}

impl Event {
    pub fn line(&self) -> String {
        let (is_allowed, request, detail) = match &self.what {
            What::Login { refusal } => {
                (refusal.is_none(), "Login".into(), Detail::Login { reason: refusal.as_deref() })
            }
            What::Check { via, client_id, check } => {
                let request = match via {
                    Via::Kafka(api) => format!("{api:?}"),
                    Via::Redis => "Redis".into(),
                    Via::Metrics => "Metrics".into(),
                };
                let Check { is_allowed, operation, kind: resource_type, name: ref resource } =
                    *check;
                (
                    is_allowed,
                    request,
                    Detail::Check { client_id, operation, resource_type, resource },
                )
            }
        };
        let line = Line {
            time: time(self.time),
            outcome: if is_allowed { "allowed" } else { "denied" },
            principal: self.principal.as_deref(),
            address: SocketAddr::new(self.peer.ip().to_canonical(), self.peer.port()),
            request,
            detail,
        };
        escaped(&serde_json::to_string(&line).expect("it has only text"))
    }
}

/// The line that tells of lines that are missing.
pub fn loss(count: u64) -> String {
    format!("{{\"time\":\"{}\",\"lost_lines\":{count}}}\n", time(Timestamp::now()))
}

pub fn principal(user: &str) -> Arc<str> {
    clip(&format!("User:{user}"))
}

pub fn clip(text: &str) -> Arc<str> {
    if text.len() <= MAX_TEXT_BYTES {
        return text.into();
    }
    let end = (0..=MAX_TEXT_BYTES).rfind(|end| text.is_char_boundary(*end)).unwrap_or(0);
    format!("{}…", &text[..end]).into()
}

fn time(at: Timestamp) -> String {
    format!("{:.3}", jiff::Timestamp::from_millisecond(at.0).unwrap_or_default())
}

/// JSON itself allows some control characters, line separators and changes of direction.
fn escaped(json: &str) -> String {
    let mut line = String::with_capacity(json.len() + 1);
    for c in json.chars() {
        match c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            true => write!(line, "\\u{:04x}", c as u32).expect("a string takes any text"),
            false => line.push(c),
        }
    }
    line + "\n"
}

#[test]
fn long_text_is_cut_between_characters() {
    assert_eq!(*clip(&"a".repeat(512)), "a".repeat(512));
    assert_eq!(*clip(&"€".repeat(200)), "€".repeat(170) + "…");
}
