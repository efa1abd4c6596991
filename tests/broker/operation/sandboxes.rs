//! Starting where io_uring is blocked or rationed, as it often is in a container.

#![allow(unsafe_code, reason = "the limits are set between fork and exec")]

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::starting::assert_one_message;
use crate::support::{Batch, Serve};

fn check(result: libc::c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Makes `io_uring_setup` fail with `errno`, as Docker's default seccomp profile does.
pub fn fail_ring_setup(command: &mut Command, errno: i32) {
    filter_ring_setup(command, libc::SECCOMP_RET_ERRNO | errno as u32);
}

fn filter_ring_setup(command: &mut Command, action: u32) {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    let instruction = |code: u32, jt, jf, k| libc::sock_filter { code: code as u16, jt, jf, k };
    let mut filter = [
        // The number of the system call comes first in `seccomp_data`.
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0),
        instruction(BPF_JMP | BPF_JEQ | BPF_K, 0, 1, libc::SYS_io_uring_setup as u32),
        instruction(BPF_RET | BPF_K, 0, 0, action),
        instruction(BPF_RET | BPF_K, 0, 0, libc::SECCOMP_RET_ALLOW),
    ];
    // SAFETY: the closure only makes system calls, and the program outlives the one that reads it.
    unsafe {
        command.pre_exec(move || {
            let program =
                libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
            check(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize))?;
            check(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &program))
        });
    }
}

pub fn limit_locked_memory(command: &mut Command, bytes: u64) {
    const CAP_IPC_LOCK: usize = 14;
    // SAFETY: the closure only makes system calls, and the limit outlives the one that reads it.
    unsafe {
        command.pre_exec(move || {
            // Root is exempt from the limit until this is dropped. Others cannot drop it,
            // or need to.
            libc::prctl(libc::PR_CAPBSET_DROP, CAP_IPC_LOCK, 0_usize, 0_usize, 0_usize);
            check(libc::setrlimit(
                libc::RLIMIT_MEMLOCK,
                &libc::rlimit { rlim_cur: bytes, rlim_max: bytes },
            ))
        });
    }
}

/// Whether this kernel refuses a ring to a process that may lock no memory.
fn rings_count_as_locked_memory() -> bool {
    let mut probe = Command::new("true");
    limit_locked_memory(&mut probe, 0);
    try_ring(probe).is_err_and(|error| error.raw_os_error() == Some(libc::ENOMEM))
}

fn try_ring(mut probe: Command) -> io::Result<()> {
    // SAFETY: the closure only makes a system call, whose parameters are 120 zeroed bytes.
    unsafe {
        probe.pre_exec(|| {
            let mut parameters = [0_u64; 15];
            let ring = libc::syscall(libc::SYS_io_uring_setup, 8_usize, parameters.as_mut_ptr());
            check(ring.min(0) as libc::c_int)
        });
    }
    probe.status().map(drop)
}

/// Starts a broker under `confine`, has it keep a record through a kill, and returns its log.
#[track_caller]
fn serve_on(backend: &str, args: &[&str], confine: impl Fn(&mut Command)) -> String {
    let serve = Serve::monitored(2).args(args);
    let start = |serve: Serve| {
        let mut command = serve.command();
        confine(&mut command);
        serve.start_as(command)
    };
    let mut broker = start(serve);
    let mut client = broker.connect();
    let topic = client.create_topic(1);
    assert_eq!(client.produce(&topic, 0, &Batch::of(["a"])), Ok(0));
    broker.kill();

    let broker = start(broker.serve.clone());

    assert_eq!(broker.connect().read_values(&topic, 0), ["a"]);
    let page = broker.get("/metrics").1;
    assert!(page.contains(&format!("\ncorelog_io_backend{{backend=\"{backend}\"}} 1\n")));
    broker.process.stderr()
}

#[test]
fn the_default_is_io_uring_wherever_it_works() {
    let has_rings = try_ring(Command::new("true")).is_ok();

    let log = serve_on(if has_rings { "io_uring" } else { "epoll" }, &[], |_| ());

    assert_eq!(log.contains("epoll"), !has_rings, "{log}");
}

#[test]
fn where_io_uring_is_blocked_the_broker_says_so_once_and_uses_epoll() {
    for errno in [libc::EPERM, libc::ENOSYS] {
        let log = serve_on("epoll", &[], |command| fail_ring_setup(command, errno));

        assert_one_message(&log, &["epoll"]);
        assert_one_message(&log, &["epoll", "CPU", "io_uring", "seccomp"]);
    }
}

#[test]
fn io_uring_that_is_demanded_and_blocked_is_named() {
    let serve = Serve::new().args(&["--set", "corelog.io=io_uring"]);
    let mut command = serve.command();
    fail_ring_setup(&mut command, libc::EPERM);

    assert_one_message(&Serve::refusal_of(command), &["io_uring", "seccomp"]);
}

#[test]
fn a_broker_that_is_set_to_epoll_never_asks_for_a_ring() {
    let args = ["--set", "corelog.io=epoll", "--set", "authorizer.enabled=true"];
    let args = [&args[..], &["--set", "super.users=User:ANONYMOUS"]].concat();

    let log = serve_on("epoll", &args, |it| filter_ring_setup(it, libc::SECCOMP_RET_KILL_PROCESS));

    assert!(!log.contains("io_uring"), "{log}");
}

#[test]
fn too_little_memlock_is_named() {
    let log = serve_on("epoll", &[], |command| {
        limit_locked_memory(command, 0);
        if !rings_count_as_locked_memory() {
            // Stand in for a kernel that does count them.
            fail_ring_setup(command, libc::ENOMEM);
        }
    });

    assert_one_message(&log, &["memlock", "ulimit -l"]);
}
