//! Opening connections in the background, so that a hung broker holds up nothing else.
//!
//! An attempt that nobody waits for any more ends by itself, within the time-out.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{io, thread};

use kafka_protocol::messages::MetadataRequest;

use super::connection::Connection;
use super::error::{ClientError, Result};
use crate::settings::HostPort;
use crate::wire::security::client::Security;

/// How long an attempt runs alone before something else is tried as well.
pub const STAGGER: Duration = Duration::from_millis(250);
/// Once a broker has refused the client, the others are likely to do the same.
const WAIT_AFTER_REFUSAL: Duration = Duration::from_secs(1);

/// An attempt's number, from 0, how it ended, and whether the broker is a last resort.
type Ended = (usize, Result<Connection>, bool);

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

    /// With `is_choosing`, the broker is also asked whether it has joined its cluster.
    /// `unreachable` describes a failure to connect.
    pub fn start(
        &mut self,
        address: &HostPort,
        is_choosing: bool,
        unreachable: impl Fn(HostPort, io::Error) -> ClientError + Copy + Send + 'static,
    ) {
        let (number, timeout, security) = (self.started, self.timeout, self.security.clone());
        let (target, sender) = (address.clone(), self.sender.clone());
        let attempt = move || {
            let unreachable = |cause| unreachable(target.clone(), cause);
            let open = || Connection::open(&target, timeout, &security, unreachable);
            let mut opened = open();
            let brokers = MetadataRequest::default().with_topics(Some(Vec::new()));
            // A node outside its cluster closes the connection, but can still report its status.
            let is_unjoined =
                is_choosing && opened.as_mut().is_ok_and(|it| it.call(&brokers).is_err());
            drop(sender.send((number, if is_unjoined { open() } else { opened }, is_unjoined)));
        };
        if let Err(cause) = thread::Builder::new().name("connect".into()).spawn(attempt) {
            drop(self.sender.send((number, Err(unreachable(address.clone(), cause)), false)));
        }
        self.started += 1;
    }

    /// The next attempt to end, if one does within `wait`.
    pub fn next(&self, wait: Duration) -> Option<Ended> {
        self.ended.recv_timeout(wait).ok()
    }

    /// The first of `addresses` to answer. Each is tried when the one before has failed, or has
    /// been silent for [`STAGGER`]. A node that has not joined its cluster is the last choice.
    ///
    /// The error is the earliest address's among those that refused the client, or else the first
    /// address's.
    pub fn race<'a>(
        mut self,
        addresses: impl IntoIterator<Item = &'a HostPort>,
    ) -> Result<Connection> {
        let is_refusal =
            |error: &_| matches!(error, ClientError::Refused { .. } | ClientError::Insecure { .. });
        let (mut addresses, mut failures) = (addresses.into_iter().peekable(), Vec::new());
        let (mut unjoined, mut is_choosing) = (Vec::new(), false);
        while addresses.peek().is_some() || failures.len() + unjoined.len() < self.started {
            if let Some(address) = addresses.next() {
                is_choosing |= addresses.peek().is_some();
                let unreachable = |address, cause| ClientError::NoBootstrap { address, cause };
                self.start(address, is_choosing, unreachable);
            }
            let wait = match addresses.peek() {
                Some(_) => STAGGER,
                None if !unjoined.is_empty() => WAIT_AFTER_REFUSAL,
                None if failures.iter().any(|(_, error)| is_refusal(error)) => WAIT_AFTER_REFUSAL,
                None => Duration::MAX,
            };
            match self.next(wait) {
                Some((_, Ok(connection), false)) => return Ok(connection),
                Some((_, Ok(connection), true)) => unjoined.push(connection),
                Some((number, Err(error), _)) => failures.push((number, error)),
                None if addresses.peek().is_some() => {}
                None => break,
            }
        }
        if !unjoined.is_empty() {
            return Ok(unjoined.remove(0));
        }
        let best = failures.into_iter().min_by_key(|(number, error)| (!is_refusal(error), *number));
        Err(best.expect("there is a bootstrap address").1)
    }
}
