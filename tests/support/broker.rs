//! `corelog serve`, run from the real binary on a data directory and a port of its own.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::{env, fs};

use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use super::{Connection, Process, wait_for};

/// The `corelog` command, without any settings from the environment of the test run.
pub fn corelog() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_corelog"));
    for (name, _) in env::vars_os() {
        if name.to_string_lossy().starts_with("CORELOG_") {
            command.env_remove(name);
        }
    }
    command
}

/// A temporary directory under `target`, because `/tmp` may lack direct I/O.
pub fn scratch_dir() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// The CPUs that this process may run on.
pub fn allowed_cpus() -> Vec<usize> {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    list.trim()
        .split(',')
        .flat_map(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            first.parse().unwrap()..=last.parse().unwrap()
        })
        .collect()
}

/// The command line of a broker.
#[derive(Clone)]
pub struct Serve {
    pub data_dirs: Vec<PathBuf>,
    /// `None` leaves `--listen` out.
    pub listen: Option<String>,
    /// Empty leaves `--cores` out.
    pub cores: Vec<usize>,
    pub args: Vec<String>,
    scratch: Arc<TempDir>,
}

impl Serve {
    /// A new data directory, any free port and two cores, so that large machines behave alike.
    pub fn new() -> Self {
        let scratch = Arc::new(scratch_dir());
        Self {
            data_dirs: vec![scratch.path().join("data")],
            listen: Some("127.0.0.1:0".to_owned()),
            cores: allowed_cpus().into_iter().take(2).collect(),
            args: Vec::new(),
            scratch,
        }
    }

    /// A path that lives, and is removed, with this broker's files.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn data_dirs(mut self, names: &[&str]) -> Self {
        self.data_dirs = names.iter().map(|name| self.path(name)).collect();
        self
    }

    pub fn listen(mut self, address: &str) -> Self {
        self.listen = Some(address.to_owned());
        self
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(|&arg| arg.to_owned()));
        self
    }

    pub fn command(&self) -> Command {
        let mut command = corelog();
        command.current_dir(self.scratch.path()).arg("serve");
        if !self.args.iter().any(|arg| arg == "--memory") {
            command.args(["--memory", "256MiB"]);
        }
        for dir in &self.data_dirs {
            command.arg("--data-dir").arg(dir);
        }
        if let Some(address) = &self.listen {
            command.args(["--listen", address]);
        }
        if !self.cores.is_empty() {
            let cores: Vec<_> = self.cores.iter().map(usize::to_string).collect();
            command.args(["--cores", &cores.join(",")]);
        }
        command.args(&self.args);
        command
    }

    /// Starts the broker, and waits until it listens. Unless it is in a cluster, it is then ready.
    #[track_caller]
    pub fn start(self) -> Broker {
        let command = self.command();
        self.start_as(command)
    }

    /// Like `start`, with a `command()` that the caller has adjusted.
    #[track_caller]
    pub fn start_as(self, command: Command) -> Broker {
        let mut process = Process::spawn(command);
        let listeners = wait_for_start(&mut process).expect("the broker starts");
        Broker { process, listeners, reservation: None, serve: self }
    }

    /// Expects start-up to fail in an orderly way, and returns what it printed.
    #[track_caller]
    pub fn refusal(&self) -> String {
        Self::refusal_of(self.command())
    }

    /// Like `refusal`, with a `command()` that the caller has adjusted.
    #[track_caller]
    pub fn refusal_of(command: Command) -> String {
        let mut process = Process::spawn(command);
        let status = wait_for_start(&mut process).expect_err("start-up is refused");
        let stderr = process.stderr();
        assert!(matches!(status.code(), Some(1 | 2)), "not an orderly failure: {status}");
        assert!(!stderr.contains("panicked"), "start-up panicked");
        stderr
    }
}

/// The listeners' addresses once all are open, or how it ended before that.
#[track_caller]
fn wait_for_start(process: &mut Process) -> Result<Vec<SocketAddr>, ExitStatus> {
    wait_for("the broker to start", || match process.exit_status() {
        Some(status) => Some(Err(status)),
        None => listeners_once_open(&process.stderr()).map(Ok),
    })
}

fn listeners_once_open(stderr: &str) -> Option<Vec<SocketAddr>> {
    let mut listeners = Vec::new();
    for line in stderr.lines() {
        if let Some((_, rest)) = line.split_once("listening on ") {
            listeners.push(rest.split([' ', ',']).next().unwrap().parse().expect("an address"));
        } else if line.contains("started: the listeners") || line.contains("ready: cores") {
            return Some(listeners);
        }
    }
    None
}

/// A broker process. It is killed, and its files are removed, when it is dropped.
pub struct Broker {
    pub process: Process,
    pub listeners: Vec<SocketAddr>,
    /// Keeps other tests off the port while the broker is down.
    reservation: Option<Socket>,
    /// What `start_again` runs.
    pub serve: Serve,
}

impl Broker {
    #[track_caller]
    pub fn start() -> Self {
        Serve::new().start()
    }

    /// `HOST:PORT` of the first listener.
    pub fn address(&self) -> String {
        self.listeners[0].to_string()
    }

    pub fn connect(&self) -> Connection {
        Connection::open(self.listeners[0])
    }

    /// Sends a signal, and waits until the broker has ended and its port refuses connections.
    pub fn end_with(&mut self, signal: i32) -> ExitStatus {
        let status = self.process.end_with(signal);
        let address = self.listeners[0];
        // A socket that is bound but does not listen shares its port with SO_REUSEADDR.
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        // The kernel frees a process's rings after its exit, and a ring holds the listener. Until
        // then the port accepts connections, only to reset them, and cannot be bound.
        wait_for("the port to be released", || socket.bind(&address.into()).ok());
        self.reservation = Some(socket);
        status
    }

    pub fn kill(&mut self) {
        self.end_with(libc::SIGKILL);
    }

    /// Sends SIGTERM, and expects a clean exit.
    #[track_caller]
    pub fn stop(&mut self) {
        assert_eq!(self.end_with(libc::SIGTERM).code(), Some(0));
    }

    /// Starts a broker that has ended, on the same port.
    #[track_caller]
    pub fn start_again(&mut self) {
        self.serve.listen = Some(self.address());
        self.process = Process::spawn(self.serve.command());
        self.listeners = wait_for_start(&mut self.process).expect("the broker starts again");
    }

    #[track_caller]
    pub fn restart(&mut self) {
        self.stop();
        self.start_again();
    }

    #[track_caller]
    pub fn kill_and_restart(&mut self) {
        self.kill();
        self.start_again();
    }
}
