"""The steps that keep a cluster's records safe: replication, elections and transactions."""

from .steps import Step

REPLICATION = [
    Step(
        "wait-for-followers",
        "replication/leader.rs",
        "least(&mut awaited.map(end))",
        "Offset(i64::MAX)",
    ),
    Step("catch-up-before-joining", "replication/leader.rs", "has_all(follower)", "true", "else {"),
    Step("cut-before-following", "log/following.rs", "self.truncate_now(end).await", "Ok(())"),
    Step("leadership-check", "log/leading.rs", "(copies.roll_call >= wanted)", "true"),
    Step("wait-for-trim", "log/leading.rs", "(copies.start >= start)", "true"),
    Step(
        "store-watermark",
        "log/checkpoint.rs",
        "schedule.awake.values().for_each(Partition::save_watermark)",
    ),
    Step(
        "refuse-short-leader", "log/alignment.rs", "is_at_risk && is_committed && can_lead", "false"
    ),
    Step("set-aside", "log/following.rs", "self.set_aside(first, None).await?"),
    Step("set-aside-uncommitted", "log/alignment.rs", "terms.compared > known.agreed", "false"),
    Step("one-assignment", "log/alignment.rs", "known.agreed < terms.joined", "false"),
    Step("missed-tombstones", "log/alignment.rs", "end < self.swept", "false"),
    Step("inherit-swept", "log/following.rs", "self.inherit_swept(claim.swept).await?"),
    Step("watermark-moves-no-mark", "log/commit.rs", "(it.next, it.version) != before", "true"),
]

ELECTIONS = [
    Step(
        "elect-in-sync",
        "controller/election.rs",
        "self.in_sync.contains(node)",
        "true",
        "let fit = |node: &NodeId| {",
    ),
    Step("distrust-restarts", "controller/election.rs", "it.unproven.push(node)"),
    Step(
        "longest-log",
        "controller/comparison.rs",
        "*end",
        "LogEnd::default()",
        "max_by_key(|(_, end)|",
    ),
    Step("wait-for-two", "controller/comparison.rs", "SESSIONS_ALONE", "0", "(true, _) =>"),
    Step(
        "expel-lost-data",
        "controller/members.rs",
        "lost_data",
        "false",
        "self.disqualify(node, |id|",
    ),
    Step("shrink-for-running", "controller/election.rs", "sessions.is_running(node, now)", "true"),
    Step(
        "join-in-same-run",
        "controller/election.rs",
        "proposal.joining.contains(&(*node, member.incarnation))",
        "true",
    ),
    Step("proposal-version", "controller/election.rs", "it.version != proposal.version", "false"),
    Step("stay-removed", "controller/members.rs", "application.was_member", "false"),
    Step("durable-vote", "quorum/log.rs", "self.shelf.put(VOTE, vote).await.map_err(failed)?"),
    Step("stale-files", "quorum/age.rs", "self.judge(remembered) == Verdict::Stale", "false"),
    Step("advance-stamp", "cluster/session.rs", "1", "0", "identity.serial +="),
    Step("forgotten-entries", "quorum/guard.rs", "self.log.has_forgotten(last, leader)", "false"),
    Step("history-at-controller", "cluster/desk.rs", "quorum.lacks(it)", "false"),
    Step("founder-has-voted", "cluster/membership.rs", "self.founders.is_empty()", "true"),
    Step("history-at-follower", "quorum/guard.rs", "!it.covers(applied)", "false"),
    Step("wait-for-witnesses", "cluster/only_voter.rs", "due.len().div_ceil(2)", "0"),
    Step("own-entries", "quorum/guard.rs", "!self.history().reaches(entry)", "false"),
    Step("doubt-only-voter", "cluster/desk.rs", "quorum.is_only_voter()", "false"),
]

TRANSACTIONS = [
    Step("fence-producers", "transaction/steps.rs", "state.check(enlist.producer)?"),
    Step("fence-on-init", "transaction/steps.rs", "state.bump()", after="Phase::Ended(_) =>"),
    Step("every-marker", "transaction/markers.rs", "marked?.ok().map(|()| id)", "Some(id)"),
    Step("hold-back-open", "log/transactions.rs", "watermark.min(*first)", "watermark"),
    Step("list-aborts", "log/transactions.rs", "(outcome == Outcome::Abort)", "false"),
    Step("decide-when-committed", "log/transactions.rs", "it.0.marker < watermark", "true"),
    Step("late-write", "log/transacting.rs", "!self.has_ended(batch.id, serial)", "true"),
    Step(
        "aborted-replaces-nothing",
        "log/compaction.rs",
        "self.sieve.is_aborted(self.partition, &batch.header).await?",
        "false",
    ),
    Step("marker-outlives-records", "log/sieve.rs", "met.is_some() || !is_old", "!is_old"),
]

CLUSTER_STEPS = REPLICATION + ELECTIONS + TRANSACTIONS
