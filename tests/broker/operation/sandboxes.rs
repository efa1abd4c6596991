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
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    let instruction = |code: u32, jt, jf, k| libc::sock_filter { code: code as u16, jt, jf, k };
    let mut filter = [
        // The number of the system call comes first in `seccomp_data`.
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0),
        instruction(BPF_JMP | BPF_JEQ | BPF_K, 0, 1, libc::SYS_io_uring_setup as u32),
        instruction(BPF_RET | BPF_K, 0, 0, libc::SECCOMP_RET_ERRNO | errno as u32),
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
    // SAFETY: the closure only makes a system call, whose parameters are 120 zeroed bytes.
    unsafe {
        probe.pre_exec(|| {
            let mut parameters = [0_u64; 15];
            let ring = libc::syscall(libc::SYS_io_uring_setup, 8_usize, parameters.as_mut_ptr());
            check(ring.min(0) as libc::c_int)
        });
    }
    probe.status().is_err_and(|error| error.raw_os_error() == Some(libc::ENOMEM))
}

#[test]
fn blocked_io_uring_is_named() {
    for errno in [libc::EPERM, libc::ENOSYS] {
        let serve = Serve::new();
        let mut command = serve.command();
        fail_ring_setup(&mut command, errno);

        assert_one_message(&Serve::refusal_of(command), &["io_uring", "seccomp"]);
    }
}

#[test]
fn too_little_memlock_is_named() {
    let serve = Serve::new();
    let mut command = serve.command();
    limit_locked_memory(&mut command, 0);
    if !rings_count_as_locked_memory() {
        // Stand in for a kernel that does count them.
        fail_ring_setup(&mut command, libc::ENOMEM);
    }

    assert_one_message(&Serve::refusal_of(command), &["memlock", "ulimit -l"]);
}

#[test]
fn memlock_is_needed_only_where_rings_count_against_it() {
    let serve = Serve::new();
    let mut command = serve.command();
    limit_locked_memory(&mut command, 0);

    if rings_count_as_locked_memory() {
        assert_one_message(&Serve::refusal_of(command), &["memlock"]);
    } else {
        let broker = serve.start_as(command);
        let mut client = broker.connect();
        let topic = client.create_topic(1);
        assert_eq!(client.produce(&topic, 0, &Batch::of(["a"])), Ok(0));
    }
}
