//! Opening connections in the background, so that a hung broker holds up nothing else.
//!
//! An attempt that nobody waits for any more ends by itself, within the time-out.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{io, thread};

use super::connection::Connection;
use super::error::{ClientError, Result};
use crate::security::client::Security;
use crate::settings::HostPort;

/// How long an attempt runs alone before something else is tried as well.
pub const STAGGER: Duration = Duration::from_millis(250);
/// Once a broker has turned the client away, the others are likely to do the same.
const WAIT_AFTER_REFUSAL: Duration = Duration::from_secs(1);

/// An attempt's number, from 0, and how it ended.
type Ended = (usize, Result<Connection>);

pub struct Attempts {
    timeout: Duration,
    security: Security,
    started: usize,
    sender: Sender<Ended>,
    ended: Receiver<Ended>,
}

impl Attempts {
    pub fn new(timeout: Duration, security: &Security) -> Attempts {
        let (sender, ended) = mpsc::channel();
        Attempts { timeout, security: security.clone(), started: 0, sender, ended }
    }

    /// `unreachable` describes a failure to connect.
    pub fn start(
        &mut self,
        address: &HostPort,
        unreachable: impl Fn(HostPort, io::Error) -> ClientError + Copy + Send + 'static,
    ) {
        let (number, timeout, security) = (self.started, self.timeout, self.security.clone());
        let (target, sender) = (address.clone(), self.sender.clone());
        let attempt = move || {
            let unreachable = |cause| unreachable(target.clone(), cause);
            drop(sender.send((number, Connection::open(&target, timeout, &security, unreachable))));
        };
        if let Err(cause) = thread::Builder::new().name("connect".into()).spawn(attempt) {
            drop(self.sender.send((number, Err(unreachable(address.clone(), cause)))));
        }
        self.started += 1;
    }

    /// The next attempt to end, if one does within `wait`.
    pub fn next(&self, wait: Duration) -> Option<Ended> {
        self.ended.recv_timeout(wait).ok()
    }

    /// The first of `addresses` to answer. Each is tried when the one before has failed, or has
    /// been silent for [`STAGGER`].
    ///
    /// The error is the earliest address's among those that turned the client away, or else the
    /// first address's.
    pub fn race<'a>(
        mut self,
        addresses: impl IntoIterator<Item = &'a HostPort>,
    ) -> Result<Connection> {
        let is_refusal =
            |error: &_| matches!(error, ClientError::Refused { .. } | ClientError::Insecure { .. });
        let (mut addresses, mut failures) = (addresses.into_iter().peekable(), Vec::new());
        while addresses.peek().is_some() || failures.len() < self.started {
            if let Some(address) = addresses.next() {
                self.start(address, |address, cause| ClientError::NoBootstrap { address, cause });
            }
            let wait = match addresses.peek() {
                Some(_) => STAGGER,
                None if failures.iter().any(|(_, error)| is_refusal(error)) => WAIT_AFTER_REFUSAL,
                None => Duration::MAX,
            };
            match self.next(wait) {
                Some((_, Ok(connection))) => return Ok(connection),
                Some((number, Err(error))) => failures.push((number, error)),
                None if addresses.peek().is_some() => {}
                None => break,
            }
        }
        let best = failures.into_iter().min_by_key(|(number, error)| (!is_refusal(error), *number));
        Err(best.expect("there is a bootstrap address").1)
    }
}
