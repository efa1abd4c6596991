//! The work that both event loops are given.

use std::cell::Cell;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::time::Duration;
use std::{iter, thread};

use crate::meter::Meter;

pub const FILE_BYTES: u64 = 256 << 20;
pub const MESSAGE: [u8; 128] = [b'x'; 128];
/// Larger than a message, as a server's is. A short read tells both loops that no more has come.
pub const RECEIVE_BYTES: usize = 4096;

#[derive(Clone, Copy)]
pub enum Load {
    Write { bytes: usize, depth: usize },
    PingPong,
    OneWayJobs,
    OneWayValues,
    Tcp { connections: usize },
}

pub const LOADS: [(&str, Load); 8] = [
    ("write-4KiB-depth-1", Load::Write { bytes: 4 << 10, depth: 1 }),
    ("write-4KiB-depth-8", Load::Write { bytes: 4 << 10, depth: 8 }),
    ("write-1MiB-depth-1", Load::Write { bytes: 1 << 20, depth: 1 }),
    ("ping-pong", Load::PingPong),
    ("one-way-jobs", Load::OneWayJobs),
    ("one-way-values", Load::OneWayValues),
    ("tcp-1", Load::Tcp { connections: 1 }),
    ("tcp-64", Load::Tcp { connections: 64 }),
];

/// What a loop does when it has no work.
#[derive(Clone, Copy)]
pub enum Polling {
    Never,
    For(Duration),
    Default,
}

impl Polling {
    pub const ALL: [(&str, Polling); 3] = [
        ("never", Polling::Never),
        ("1 ms", Polling::For(Duration::from_millis(1))),
        ("default", Polling::Default),
    ];
}

/// What one run of a load is given.
pub struct Run<'a> {
    pub cpus: [usize; 2],
    pub polling: Polling,
    /// A file of [`FILE_BYTES`], all written.
    pub file: &'a Path,
    pub meter: Meter,
}

impl Run<'_> {
    /// Runs the two ends of a load on a thread each, and tells each its CPU.
    pub fn on_two_threads(&self, first: impl FnOnce(usize), second: impl FnOnce(usize) + Send) {
        thread::scope(|scope| {
            scope.spawn(|| second(self.cpus[1]));
            first(self.cpus[0]);
        });
    }
}

/// Hands out the positions of the file in order, again and again.
#[derive(Default)]
pub struct Positions(Cell<u64>);

impl Positions {
    pub fn next(&self, bytes: usize) -> u64 {
        self.0.replace((self.0.get() + bytes as u64) % FILE_BYTES)
    }
}

pub fn random_bytes(len: usize) -> Vec<u8> {
    iter::repeat_with(|| fastrand::u8(..)).take(len).collect()
}

/// The clients' and the servers' ends of loopback connections.
pub fn connect(connections: usize) -> (Vec<TcpStream>, Vec<TcpStream>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let connect = || (TcpStream::connect(address).unwrap(), listener.accept().unwrap().0);
    iter::repeat_with(connect).take(connections).unzip()
}
