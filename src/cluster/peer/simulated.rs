//! A network between simulated hosts.
//!
//! As with TCP, a connection keeps its order, and a frame is lost only with all that follow it. A
//! frame that meets a partition waits for it to heal, so it can arrive long after it was given up.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{ErrorKind, Result};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::transport::{Acceptor, Detached, Link, Network, Transport};
use crate::runtime::io;
use crate::runtime::io::simulated::Time;

const RETRANSMIT: Duration = Duration::from_millis(40);
/// A connection that has lost a frame is reset after this long, as TCP's retransmissions end.
const GIVE_UP: Duration = Duration::from_secs(20);

/// Of 1,000 frames, how many suffer each fault.
#[derive(Clone, Copy, Debug, Default)]
pub struct FaultRates {
    pub delayed: u32,
    pub repeated: u32,
    /// Neither end is told.
    pub lost: u32,
    pub reset: u32,
}

/// Hosts are numbered. A host's address is its number and the [`State::subnet`].
#[derive(Clone, Default)]
pub struct Switch(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    time: Time,
    random: fastrand::Rng,
    listeners: BTreeMap<usize, UnboundedSender<End>>,
    /// Nothing gets from the first of a pair to the second.
    pub cut: BTreeSet<(usize, usize)>,
    /// The hosts without power, from which not even a refusal comes.
    pub powered_off: BTreeSet<usize>,
    /// The hosts whose port drops all that is sent to it. Their own connections work.
    pub firewalled: BTreeSet<usize>,
    /// A frame for this host that holds this text resets its connection.
    pub reset_on: Option<(usize, &'static str)>,
    pub fault_rates: FaultRates,
    /// What each frame takes at least.
    pub latency: Duration,
    /// Nobody answers at the addresses of another subnet.
    pub subnet: usize,
    pub frames: u64,
}

impl State {
    fn is_truncated(&self, from: usize, to: usize) -> bool {
        self.cut.contains(&(from, to)) || [from, to].iter().any(|it| self.powered_off.contains(it))
    }

    fn is_filtered(&self, to: usize, frame: &[u8]) -> bool {
        let holds = |text: &str| frame.windows(text.len()).any(|it| it == text.as_bytes());
        self.reset_on.is_some_and(|(host, text)| host == to && holds(text))
    }

    fn happens(&mut self, per_thousand: u32) -> bool {
        self.random.u32(..1000) < per_thousand
    }
}

impl Switch {
    pub fn new(time: Time, seed: u64) -> Switch {
        let random = fastrand::Rng::with_seed(seed);
        Switch(Arc::new(State { time, random, ..State::default() }.into()))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no holder panics")
    }

    pub fn address(&self, host: usize) -> String {
        format!("{}.{host}", self.state().subnet)
    }

    pub fn port(&self, host: usize) -> Arc<dyn Network> {
        Arc::new(Port { switch: self.clone(), host })
    }

    /// Retransmits for as long as the network `is_blocked`.
    async fn wait_while(&self, is_blocked: impl Fn(&State) -> bool) {
        while is_blocked(&self.state()) {
            io::sleep(RETRANSMIT).await;
        }
    }
}

struct Port {
    switch: Switch,
    host: usize,
}

impl Network for Port {
    fn connect<'a>(&'a self, address: &'a str) -> LocalBoxFuture<'a, Result<Link>> {
        Box::pin(async move {
            let (_, there) = address.split_once('.').expect("it is a host's address");
            let (here, there) = (self.host, there.parse().expect("it is a host's number"));
            let latency = self.switch.state().latency;
            io::sleep(2 * latency).await;
            if address != self.switch.address(there) {
                return Err(ErrorKind::ConnectionRefused.into());
            }
            self.switch.wait_while(|it| it.is_truncated(here, there)).await;
            self.switch.wait_while(|it| it.firewalled.contains(&there)).await;
            self.switch.wait_while(|it| it.is_truncated(there, here)).await;
            let ((out, far_in), (far_out, near_in)) = (unbounded_channel(), unbounded_channel());
            let end = |here, there, outgoing, incoming| End {
                accepted: here != self.host,
                switch: self.switch.clone(),
                here,
                there,
                outgoing,
                incoming: Cell::new(Some(incoming)),
                silent: Cell::new(false),
            };
            let listener = self.switch.state().listeners.get(&there).cloned();
            listener
                .and_then(|listener| listener.send(end(there, here, far_out, far_in)).ok())
                .ok_or(ErrorKind::ConnectionRefused)?;
            Ok(Box::new(end(here, there, out, near_in)) as Link)
        })
    }

    fn acceptor(&self) -> Box<dyn Acceptor> {
        let (listener, callers) = unbounded_channel();
        self.switch.state().listeners.insert(self.host, listener);
        Box::new(Listener(callers.into()))
    }
}

struct Listener(RefCell<UnboundedReceiver<End>>);

impl Acceptor for Listener {
    fn accept(&self) -> LocalBoxFuture<'_, Result<Link>> {
        Box::pin(async {
            let end = std::future::poll_fn(|context| self.0.borrow_mut().poll_recv(context)).await;
            Ok(Box::new(end.ok_or(ErrorKind::NotConnected)?) as Link)
        })
    }
}

/// When it arrives, and the frame, or `None` for a reset.
type Packet = (Duration, Option<Bytes>);

struct End {
    switch: Switch,
    here: usize,
    there: usize,
    /// Whether this is the end at the host's port.
    accepted: bool,
    outgoing: UnboundedSender<Packet>,
    /// Gone for good after a receive that failed or was cancelled.
    incoming: Cell<Option<UnboundedReceiver<Packet>>>,
    /// Whether a frame has been lost.
    silent: Cell<bool>,
}

impl Transport for End {
    fn send(&self, pieces: Vec<Bytes>) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let state = &mut *self.switch.state();
            let FaultRates { delayed, repeated, lost, reset } = state.fault_rates;
            state.frames += 1;
            if !self.silent.get() && state.happens(lost) {
                self.silent.set(true);
                drop(self.outgoing.send((state.time.elapsed() + GIVE_UP, None)));
            }
            let slowest = if state.happens(delayed) { 1_500_000 } else { 400 };
            let jitter = Duration::from_micros(state.random.u64(50..slowest));
            let due = state.time.elapsed() + state.latency + jitter;
            let frame = (!state.happens(reset)).then(|| Bytes::from(pieces.concat()));
            let frame = frame.filter(|frame| !state.is_filtered(self.there, frame));
            let copies = if self.silent.get() { 0 } else { 1 + u8::from(state.happens(repeated)) };
            // If the other end has gone, the next receive says so.
            (0..copies).for_each(|_| drop(self.outgoing.send((due, frame.clone()))));
            Ok(())
        })
    }

    fn receive(&self, limit: usize) -> LocalBoxFuture<'_, Result<Bytes>> {
        Box::pin(async move {
            let mut incoming = self.incoming.take().expect("the connection is still of use");
            let (due, frame) = incoming.recv().await.unwrap_or_default();
            let wait = due.saturating_sub(self.switch.state().time.elapsed());
            io::sleep(wait).await;
            self.switch.wait_while(|it| it.is_truncated(self.there, self.here)).await;
            self.switch.wait_while(|it| self.accepted && it.firewalled.contains(&self.here)).await;
            let frame = frame.ok_or(ErrorKind::ConnectionReset)?;
            assert!(frame.len() <= limit, "a frame of {} bytes is over its limit", frame.len());
            self.incoming.set(Some(incoming));
            Ok(frame)
        })
    }

    fn detach(self: Box<Self>) -> Detached {
        Box::new(|| Ok(self))
    }
}
