"""The steps that keep a cluster's records safe: replication, elections and transactions."""

from .steps import Step

REPLICATION = [
    Step(
        "wait-for-followers",
        "cluster/replication/leader.rs",
        "least(&mut awaited.map(end))",
        "Offset(i64::MAX)",
    ),
    Step(
        "catch-up-before-joining",
        "cluster/replication/leader.rs",
        "has_all(follower)",
        "true",
        "else {",
    ),
    Step(
        "truncate-before-following",
        "storage/log/partition/follower.rs",
        "self.truncate_now(end).await",
        "Ok(())",
    ),
    Step(
        "leadership-check",
        "storage/log/replica/mod.rs",
        "followers.leadership_check >= wanted",
        "true",
    ),
    Step("wait-for-trim", "storage/log/replica/replication.rs", "followers.start >= start", "true"),
    Step(
        "store-watermark",
        "storage/log/commit/checkpoint.rs",
        "schedule.active.values().for_each(|partition| partition.save_watermark())",
    ),
    Step(
        "refuse-short-leader",
        "storage/log/replica/alignment.rs",
        "is_at_risk && is_committed && can_lead",
        "false",
    ),
    Step(
        "set-aside",
        "storage/log/partition/follower.rs",
        "set_aside(&self.reader, self.bounds().end, first, None).await?",
    ),
    Step(
        "set-aside-uncommitted",
        "storage/log/replica/alignment.rs",
        "terms.compared > known.agreed",
        "false",
    ),
    Step(
        "one-assignment", "storage/log/replica/alignment.rs", "known.agreed < terms.joined", "false"
    ),
    Step("missed-tombstones", "storage/log/replica/alignment.rs", "end < self.swept", "false"),
    Step(
        "inherit-swept",
        "storage/log/partition/follower.rs",
        "self.inherit_swept(leader.swept).await?",
    ),
    Step(
        "watermark-moves-no-mark",
        "storage/log/segment/staging.rs",
        "(it.next, it.version) != before",
        "true",
    ),
]

ELECTIONS = [
    Step(
        "elect-in-sync",
        "cluster/controller/election.rs",
        "self.in_sync.contains(node)",
        "true",
        "let fit = |node: &NodeId| {",
    ),
    Step("distrust-restarts", "cluster/controller/election.rs", "it.unproven.push(node)"),
    Step(
        "longest-log",
        "cluster/controller/comparison.rs",
        "*end",
        "LogEnd::default()",
        "max_by_key(|(_, end)|",
    ),
    Step("wait-for-two", "cluster/controller/comparison.rs", "SESSIONS_ALONE", "0", "(true, _) =>"),
    Step(
        "expel-lost-data",
        "cluster/controller/members.rs",
        "lost_data",
        "false",
        "self.disqualify(node, |id|",
    ),
    Step(
        "shrink-for-running",
        "cluster/controller/election.rs",
        "sessions.is_running(node, now)",
        "true",
    ),
    Step(
        "join-in-same-run",
        "cluster/controller/election.rs",
        "proposal.joining.contains(&(*node, member.incarnation))",
        "true",
    ),
    Step(
        "proposal-version",
        "cluster/controller/election.rs",
        "it.version != proposal.version",
        "false",
    ),
    Step("stay-removed", "cluster/controller/members.rs", "application.was_member", "false"),
    Step(
        "durable-vote",
        "cluster/quorum/log.rs",
        "self.storage.put(VOTE, vote).await.map_err(failed)?",
    ),
    Step(
        "stale-files",
        "cluster/quorum/staleness.rs",
        "self.compare(remembered) == Freshness::Stale",
        "false",
    ),
    Step("advance-generation", "cluster/node/session.rs", "1", "0", after="identity.serial +="),
    Step(
        "forgotten-entries",
        "cluster/quorum/guard.rs",
        "self.log.has_forgotten(last, leader)",
        "false",
    ),
    Step(
        "history-at-controller",
        "cluster/node/active_controller.rs",
        "quorum.guard.lacks(it)",
        "false",
    ),
    Step("founder-has-voted", "cluster/node/membership.rs", "self.founders.is_empty()", "true"),
    Step("history-at-follower", "cluster/quorum/guard.rs", "!it.covers(applied)", "false"),
    Step("wait-for-witnesses", "cluster/node/only_voter.rs", "due.len().div_ceil(2)", "0"),
    Step("own-entries", "cluster/quorum/guard.rs", "!self.history().reaches(entry)", "false"),
    Step(
        "doubt-only-voter", "cluster/node/active_controller.rs", "quorum.is_only_voter()", "false"
    ),
]

TRANSACTIONS = [
    Step("fence-producers", "broker/transaction/steps.rs", "state.check(add_partitions.producer)?"),
    Step(
        "fence-on-init", "broker/transaction/steps.rs", "state.bump()", after="Phase::Ended(_) =>"
    ),
    Step("every-marker", "broker/transaction/markers.rs", "marked?.ok().map(|()| id)", "Some(id)"),
    Step(
        "hold-back-open", "storage/log/state/transactions.rs", "watermark.min(*first)", "watermark"
    ),
    Step(
        "list-aborts", "storage/log/state/transactions.rs", "(outcome == Outcome::Abort)", "false"
    ),
    Step(
        "decide-when-committed",
        "storage/log/state/transactions.rs",
        "it.0.marker < watermark",
        "true",
    ),
    Step(
        "late-write", "storage/log/producer/rules.rs", "!has_ended(state, batch.id, serial)", "true"
    ),
    Step(
        "aborted-replaces-nothing",
        "storage/log/cleaner/compaction.rs",
        "self.transactions.is_aborted(self.partition, &batch.header).await?",
        "false",
    ),
    Step(
        "marker-outlives-records",
        "storage/log/cleaner/transactions.rs",
        "met.is_some() || !is_old",
        "!is_old",
    ),
]

CLUSTER_STEPS = REPLICATION + ELECTIONS + TRANSACTIONS
