//! The storage against the test suite of openraft, and states that simulations cannot wait for.

use std::time::Duration;

use futures_lite::future::{self, poll_once};
use openraft::raft::AppendEntriesRequest;
use openraft::testing::{StoreBuilder, Suite};

use super::log::{Log, Result};
use super::state_machine::StateMachine;
use super::{Quorum, RaftStorage, Types};
use crate::runtime::io::{self, file, simulated};
use crate::storage::volume::{Budget, Volume};

impl Quorum {
    /// Makes this follower record a later election of its leader, as if the leader had been
    /// restored from a backup. Returns that election's term.
    pub fn recall_later_election(&self) -> u64 {
        let (raft, mut vote) = (self.raft.clone(), self.metrics.borrow().vote);
        vote.leader_id.term += 5;
        let heartbeat =
            AppendEntriesRequest { vote, prev_log_id: None, entries: vec![], leader_commit: None };
        io::spawn(async move { assert!(raft.append_entries(heartbeat).await.is_ok()) });
        vote.leader_id.term
    }
}

async fn empty_storage() -> RaftStorage {
    let path = std::path::PathBuf::from(format!("/{}", io::random()));
    file::create_directory(&path).await.unwrap();
    let budget = Budget { max_bytes: None, journal_bytes: 0, kept_free: None, least_reserve: 0 };
    RaftStorage::open(Volume::new(&path, budget).into()).await.unwrap()
}

#[test]
fn a_write_that_its_caller_gives_up_ends_before_the_next_and_before_the_storage_closes() {
    let main = async {
        let storage = empty_storage().await;

        assert!(poll_once(storage.put("a", &1)).await.is_none());
        storage.put("a", &2).await.unwrap();
        assert!(poll_once(storage.put("b", &3)).await.is_none());
        storage.close().await;

        assert_eq!(storage.get("b").await.unwrap(), Some(3));
        assert_eq!(storage.get("a").await.unwrap(), Some(2));
    };
    simulated::Machine::new(1).run(main).unwrap();
}

struct Builder;

impl StoreBuilder<Types, Log, StateMachine> for Builder {
    async fn build(&self) -> Result<((), Log, StateMachine)> {
        let storage = empty_storage().await;
        let log = Log::open(storage.clone()).await.unwrap();
        Ok(((), log, StateMachine::open(storage).await.unwrap().0))
    }
}

type Cases = Suite<Types, Log, StateMachine, Builder, ()>;

/// Some cases sleep on tokio's clock, so a timer keeps the simulated machine running meanwhile.
fn run(case: impl Future<Output = Result<()>> + 'static) {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let timers = builder.worker_threads(1).enable_time().build().unwrap();
    let _entered = timers.enter();
    let tick = async {
        loop {
            io::sleep(Duration::from_secs(1)).await;
            std::thread::sleep(Duration::from_millis(5));
        }
    };
    simulated::Machine::new(0).run(future::or(case, tick)).unwrap().unwrap();
}

macro_rules! cases {
    ($($name:ident,)*) => {$(
        #[test]
        fn $name() {
            run(async {
                let ((), log, machine) = Builder.build().await?;
                Cases::$name(log, machine).await
            });
        }
    )*};
}

cases! {
    last_membership_in_log_initial,
    last_membership_in_log,
    last_membership_in_log_multi_step,
    get_membership_initial,
    get_membership_from_log_and_empty_sm,
    get_membership_from_empty_log_and_sm,
    get_membership_from_log_le_sm_last_applied,
    get_membership_from_log_gt_sm_last_applied_1,
    get_membership_from_log_gt_sm_last_applied_2,
    get_initial_state_without_init,
    get_initial_state_membership_from_log_and_sm,
    get_initial_state_with_state,
    get_initial_state_last_log_gt_sm,
    get_initial_state_last_log_lt_sm,
    get_initial_state_log_ids,
    get_initial_state_re_apply_committed,
    save_vote,
    get_log_entries,
    limited_get_log_entries,
    try_get_log_entry,
    initial_logs,
    get_log_state,
    get_log_id,
    last_id_in_log,
    last_applied_state,
    purge_logs_upto_0,
    purge_logs_upto_5,
    purge_logs_upto_20,
    delete_logs_since_11,
    delete_logs_since_0,
    append_to_log,
    snapshot_meta,
    apply_single,
    apply_multiple,
}

#[test]
fn transfer_snapshot() {
    run(Cases::transfer_snapshot(&Builder));
}
