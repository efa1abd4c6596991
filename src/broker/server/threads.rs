//! Dividing up the threads that the process may start.
//!
//! The workers for file calls, io_uring's among them, start as they are needed, and would otherwise
//! take all that the limit allows. The broker starts all other threads at start-up.

/// For signals, logins, certificates, key sets, the audit log, names, the control plane, the object
/// tier, and the metrics port.
const HELPERS: usize = 12;

/// `spare` is what the control group has left, and `of_user` the limit of `ulimit -u`, half of
/// which is left to the user's other processes.
pub fn workers_per_loop(spare: Option<u64>, of_user: u64, shards: usize) -> usize {
    let all = spare.unwrap_or(u64::MAX).min(of_user / 2) as usize;
    // The control plane has an event loop too. A quarter stays free.
    (all.saturating_sub(shards + HELPERS) / 4 * 3 / (shards + 1)).max(1)
}

#[test]
fn all_threads_together_stay_within_the_tighter_limit() {
    for (limit, shards) in [(32, 2), (100, 2), (512, 16), (4915, 63)] {
        for (spare, of_user) in [(Some(limit), u64::MAX), (None, 2 * limit)] {
            let total = shards + HELPERS + (shards + 1) * workers_per_loop(spare, of_user, shards);
            assert!((limit / 2..=limit).contains(&(total as u64)), "{total} of {limit}");
        }
    }
}
