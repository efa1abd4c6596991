//! Requests and their answers, as JSON, one at a time on a connection.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handshake::{Dialer, Failure, PROTOCOL, Purpose, Versions, accept, within};
use super::transport::{Link, receive_json, send_json};

/// A snapshot of a million partitions takes about half of this.
const MAX_FRAME: usize = 256 << 20;
/// The idle connections that are kept to one address.
const MAX_IDLE: usize = 4;

pub struct Caller {
    dialer: Dialer,
    purpose: Purpose,
    idle: RefCell<BTreeMap<String, Vec<Link>>>,
    calls: Cell<u64>,
    versions: Cell<Versions>,
}

impl Caller {
    pub fn new(dialer: Dialer, purpose: Purpose) -> Caller {
        let (idle, calls) = Default::default();
        Caller { dialer, purpose, idle, calls, versions: Cell::new(PROTOCOL) }
    }

    /// From now on, it connects to no node that speaks only earlier versions.
    pub fn require(&self, oldest: u32) {
        self.versions.set(Versions { oldest, ..PROTOCOL });
    }

    /// After a failure, the request may or may not have been carried out.
    pub async fn call<A: DeserializeOwned>(
        &self,
        address: &str,
        request: &impl Serialize,
        timeout: Duration,
    ) -> Result<A, Failure> {
        let call = async {
            let idle = self.idle.borrow_mut().get_mut(address).and_then(Vec::pop);
            let link = match idle {
                Some(link) => link,
                None => self.dialer.dial_with(self.versions.get(), address, self.purpose).await?,
            };
            let number = self.calls.replace(self.calls.get() + 1);
            send_json(&link, &(number, request)).await?;
            loop {
                let (answered, answer): (u64, A) = receive_json(&link, MAX_FRAME).await?;
                if answered == number {
                    return Ok((link, answer));
                }
            }
        };
        let outcome = within(timeout, call).await;
        let mut idle = self.idle.borrow_mut();
        let (link, answer) = outcome.inspect_err(|_| drop(idle.remove(address)))?;
        let idle = idle.entry(address.into()).or_default();
        idle.extend((idle.len() < MAX_IDLE).then_some(link));
        Ok(answer)
    }
}

/// Accepts a connection, and answers each request on it until it ends.
pub async fn answer_calls<R: DeserializeOwned, A: Serialize>(
    link: &Link,
    answer: impl AsyncFn(R) -> A,
) -> io::Result<()> {
    accept(link).await?;
    loop {
        let (number, request): (u64, R) = receive_json(link, MAX_FRAME).await?;
        send_json(link, &(number, answer(request).await)).await?;
    }
}
