//! Writes to stdout on a thread of its own, so that a slow reader holds up neither heartbeats nor
//! Ctrl-C. One page is being written at a time.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use anyhow::Context;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::runtime::io::signals::on_stop;
use crate::tools::cli::output::OutputError;
use crate::tools::client::Positions;

pub const TICK: Duration = Duration::from_millis(100);
/// How long a rebalance or Ctrl-C waits for the page that is being written.
pub const LAST_PAGE_TIMEOUT: Duration = Duration::from_secs(2);

static STOP: AtomicBool = AtomicBool::new(false);

/// The first signal asks to stop. The second ends the process, for when the broker is away.
pub fn handle_stop_signals() -> anyhow::Result<()> {
    let stop = || STOP.store(true, Ordering::Relaxed);
    on_stop(&[SIGINT, SIGTERM, SIGHUP], stop).context("cannot handle signals")
}

pub fn is_stopping() -> bool {
    STOP.load(Ordering::Relaxed)
}

/// Records as text, and where their partitions stand once that is written.
#[derive(Default)]
pub struct Page {
    pub text: Vec<u8>,
    pub positions: Positions,
}

pub struct Printer {
    texts: Sender<Vec<u8>>,
    outcomes: Receiver<io::Result<()>>,
    /// The positions of the page that is being written.
    pending: Option<Positions>,
}

impl Printer {
    pub fn start() -> Printer {
        let (texts, queued) = mpsc::channel::<Vec<u8>>();
        let (results, outcomes) = mpsc::channel();
        thread::spawn(move || {
            let mut out = io::stdout().lock();
            queued
                .iter()
                .try_for_each(|text| results.send(out.write_all(&text).and_then(|()| out.flush())))
        });
        Printer { texts, outcomes, pending: None }
    }

    pub fn is_busy(&self) -> bool {
        self.pending.is_some()
    }

    pub fn print(&mut self, page: Page) {
        assert!(!self.is_busy(), "one page is written at a time");
        self.pending = Some(page.positions);
        self.texts.send(page.text).expect("the thread outlives the printer");
    }

    /// The positions of the page, if all of it is written within `timeout`, and otherwise none.
    pub fn wait(&mut self, timeout: Duration) -> Result<Positions, OutputError> {
        if !self.is_busy() {
            return Ok(Positions::new());
        }
        let outcome = match self.outcomes.recv_timeout(timeout) {
            Err(RecvTimeoutError::Timeout) => return Ok(Positions::new()),
            outcome => outcome.expect("the thread outlives the printer"),
        };
        let positions = self.pending.take().unwrap_or_default();
        outcome.map(|()| positions).map_err(OutputError)
    }

    /// Forgets the positions of the page that is being written: its partitions have moved on.
    pub fn forget_positions(&mut self) {
        self.pending.iter_mut().for_each(Positions::clear);
    }
}
