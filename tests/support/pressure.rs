//! Clients that ask too much of a broker, and the bound that it must keep meanwhile.

use std::io::Write;
use std::time::Duration;

use socket2::SockRef;

use super::{Broker, Connection};

/// Lets this process open as many connections as the system allows it.
#[allow(unsafe_code)]
pub fn raise_open_file_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a live `rlimit`, which is all that either call touches.
    unsafe {
        assert_eq!(libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit), 0);
        limit.rlim_cur = limit.rlim_max;
        assert_eq!(libc::setrlimit(libc::RLIMIT_NOFILE, &limit), 0);
    }
}

impl Broker {
    /// Sends `bytes`, or as many as the broker takes without a long pause, and never reads.
    pub fn send_and_stall(&self, bytes: &[u8]) -> Connection {
        let mut client = self.connect();
        SockRef::from(&client.stream).set_recv_buffer_size(4096).unwrap();
        client.stream.set_write_timeout(Some(Duration::from_millis(100))).unwrap();
        // Being closed is one of the right answers.
        let _ = client.stream.write_all(bytes);
        client
    }

    /// Resident memory has never been above a `--memory` of this many MiB, plus 15%.
    #[track_caller]
    pub fn assert_peak_fits(&self, mebibytes: u64) {
        // A release build maps under 20 MiB of code, and one that is not optimized twice that.
        let code = if cfg!(debug_assertions) { self.process.memory("RssFile") } else { 0 };
        let peak = (self.process.memory("VmHWM") - code.saturating_sub(20 << 20)) >> 20;
        println!("  peak resident memory: {peak} MiB, with --memory {mebibytes}MiB");
        assert!(peak <= mebibytes * 115 / 100, "the peak was {peak} MiB");
    }
}
