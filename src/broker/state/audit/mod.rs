//! The audit log: who logged in, and who was allowed or denied what.
//!
//! A core only puts an event in a bounded queue, without a lock or a system call. A thread of its
//! own formats the events and writes them. An event that is not written is counted, never awaited.

mod event;
mod file;
mod trail;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, SyncSender, channel, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam_queue::ArrayQueue;

pub use event::Via;
use event::{Event, What};
use file::AuditFile;
pub use trail::Trail;

use crate::base::types::Timestamp;
use crate::settings::{AuditLevel, Settings};

const QUEUE_EVENTS: usize = 8192;
/// The most events in one write.
const BATCH_EVENTS: usize = 512;
/// How long the writer sleeps when the queue is empty. Nothing wakes it, as that would cost a core.
const IDLE: Duration = Duration::from_millis(20);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// How long a broker that stops waits for the last lines.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub struct AuditLog {
    level: AuditLevel,
    queue: Arc<Queue>,
    flushes: SyncSender<Sender<()>>,
}

struct Queue {
    events: ArrayQueue<Event>,
    lost: AtomicU64,
}

impl AuditLog {
    /// `None` if there is to be no audit log.
    pub fn open(settings: &Settings) -> Result<Option<Arc<AuditLog>>> {
        let audit = &settings.security.audit;
        let Some(path) = &audit.file else { return Ok(None) };
        let file = AuditFile::open(path, audit.max_bytes, audit.old_files).map_err(|error| {
            let problem = format!(
                "cannot write to {}: {error}; name a file in a directory that the broker may write \
                 to, or a pipe that has a reader",
                path.display()
            );
            settings.origins.refuse(&["corelog.audit.file"], problem)
        })?;
        let queue = Arc::new(Queue { events: ArrayQueue::new(QUEUE_EVENTS), lost: 0.into() });
        let writer = Writer { queue: queue.clone(), file, noted: 0, warned_at: None };
        let (flushes, inbox) = sync_channel(1);
        let builder = std::thread::Builder::new().name("corelog-audit".into());
        builder.spawn(|| writer.run(inbox)).context("cannot start a thread; raise `ulimit -u`")?;
        Ok(Some(Arc::new(AuditLog { level: audit.level, queue, flushes })))
    }

    pub fn lost(&self) -> u64 {
        self.queue.lost.load(Relaxed)
    }

    /// Records a login. `user` is `None` unless it is known to be a user's name.
    pub fn login(&self, peer: std::net::SocketAddr, user: Option<&str>, refusal: Option<&str>) {
        if refusal.is_some() || self.level >= AuditLevel::Changes {
            let principal = user.map(event::principal);
            let what = What::Login { refusal: refusal.map(event::clip) };
            self.push(Event { time: Timestamp::now(), peer, principal, what });
        }
    }

    /// Waits briefly until what has been recorded is on the disk. It is not for a core to call.
    pub fn flush(&self) {
        let (reply, done) = channel();
        if self.flushes.try_send(reply).is_err() || done.recv_timeout(FLUSH_TIMEOUT).is_err() {
            tracing::warn!("the last lines of the audit log may be lost; check its drive");
        }
    }

    fn push(&self, event: Event) {
        if self.queue.events.push(event).is_err() {
            self.queue.lost.fetch_add(1, Relaxed);
        }
    }
}

struct Writer {
    queue: Arc<Queue>,
    file: AuditFile,
    /// How many of the lost lines the file already tells of.
    noted: u64,
    warned_at: Option<Instant>,
}

impl Writer {
    fn run(mut self, flushes: Receiver<Sender<()>>) {
        loop {
            let wait = if self.queue.events.is_empty() { IDLE } else { Duration::ZERO };
            let flush = flushes.recv_timeout(wait);
            if matches!(flush, Err(RecvTimeoutError::Disconnected)) {
                return;
            }
            for _ in 0..=self.queue.events.len() / BATCH_EVENTS {
                self.write_batch();
            }
            if let Ok(reply) = flush
                && self.file.sync().is_ok()
            {
                // The broker may have stopped waiting.
                let _ = reply.send(());
            }
        }
    }

    fn write_batch(&mut self) {
        let lost = self.queue.lost.load(Relaxed);
        if lost > self.noted && self.file.append(&event::loss(lost - self.noted)).is_ok() {
            self.noted = lost;
            self.warn("its drive has been too slow, or has failed");
        }
        let events = std::iter::from_fn(|| self.queue.events.pop()).take(BATCH_EVENTS);
        let lines: String = events.map(|event| event.line()).collect();
        if !lines.is_empty()
            && let Err((unwritten, error)) = self.file.append(&lines)
        {
            self.queue.lost.fetch_add(unwritten, Relaxed);
            self.warn(&error.to_string());
        }
    }

    fn warn(&mut self, cause: &str) {
        if self.warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            self.warned_at = Some(Instant::now());
            tracing::warn!(
                "the audit log has lost lines: {cause}; check corelog.audit.file, or lower \
                 corelog.audit.level"
            );
        }
    }
}

#[test]
fn a_full_queue_counts_what_it_drops_and_the_file_then_says_so() {
    let (dir, peer) = (tempfile::tempdir().unwrap(), "127.0.0.1:1".parse().unwrap());
    let queue = Arc::new(Queue { events: ArrayQueue::new(2), lost: 0.into() });
    let log = AuditLog { level: AuditLevel::All, queue: queue.clone(), flushes: sync_channel(1).0 };
    let file = AuditFile::open(&dir.path().join("audit"), 1 << 20, 1).unwrap();

    ["a", "b", "c", "d", "e"].into_iter().for_each(|user| log.login(peer, Some(user), None));
    let mut writer = Writer { queue, file, noted: 0, warned_at: None };
    (0..2).for_each(|_| writer.write_batch());

    let text = std::fs::read_to_string(dir.path().join("audit")).unwrap();
    let lines: Vec<serde_json::Value> = text.lines().map(|it| it.parse().unwrap()).collect();
    assert_eq!((log.lost(), lines.len()), (3, 3));
    assert_eq!(lines[0]["lost_lines"], 3);
    assert_eq!([&lines[1]["principal"], &lines[2]["principal"]], ["User:a", "User:b"]);
}
