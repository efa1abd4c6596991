//! A child process whose stderr is captured. It is killed when dropped.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use super::wait_for;

pub struct Process {
    child: Child,
    stderr: Arc<Mutex<String>>,
    reader: Option<JoinHandle<()>>,
}

impl Process {
    pub fn spawn(mut command: Command) -> Self {
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut child = command.spawn().expect("the process starts");
        let pipe = BufReader::new(child.stderr.take().unwrap());
        let stderr = Arc::new(Mutex::new(String::new()));
        let captured = Arc::clone(&stderr);
        let reader = thread::spawn(move || {
            for line in pipe.split(b'\n').map_while(Result::ok) {
                let mut captured = captured.lock().unwrap();
                captured.push_str(&String::from_utf8_lossy(&line));
                captured.push('\n');
            }
        });
        Self { child, stderr, reader: Some(reader) }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The whole lines written so far.
    pub fn stderr(&self) -> String {
        self.stderr.lock().unwrap().clone()
    }

    /// How the process ended, if it has. From then on, `stderr` is complete.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().unwrap()?;
        if let Some(reader) = self.reader.take() {
            reader.join().unwrap();
        }
        Some(status)
    }

    #[allow(unsafe_code)]
    pub fn signal(&mut self, signal: i32) {
        assert_eq!(self.exit_status(), None, "the process had already ended");
        // SAFETY: `kill` takes no pointers. The child has not been reaped, so the id is still its.
        assert_eq!(unsafe { libc::kill(self.pid() as libc::pid_t, signal) }, 0);
    }

    /// Sends a signal, and waits for the process to end.
    pub fn end_with(&mut self, signal: i32) -> ExitStatus {
        self.signal(signal);
        wait_for("the process to end", || self.exit_status())
    }

    /// How many files and sockets it has open.
    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count()
    }

    /// A size from `/proc/PID/status` in bytes, such as `VmRSS` or its peak, `VmHWM`.
    pub fn memory(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() * 1024
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let ended = self.exit_status();
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            let state = ended.map_or("still running".to_owned(), |status| status.to_string());
            eprintln!("--- stderr of process {} ({state}) ---\n{}", self.pid(), self.stderr());
        }
    }
}
