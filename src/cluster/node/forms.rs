//! The JSON that a cluster's nodes store and send each other, which later releases must still read.

use openraft::raft::{AppendEntriesResponse, SnapshotResponse, VoteResponse};
use openraft::{Entry, LogId, Vote};
use serde_json::{Value, json};

use super::Membership;
use super::active_controller::Answer;
use super::discovery::PeerInfo;
use crate::base::types::pinned::{self, ID};
use crate::cluster::controller::{RaftId, Record, Reply, Request};
use crate::cluster::peer::Purpose;
use crate::cluster::quorum::{Envelope, IntroductionReply, Reached, Types};

fn partition() -> Value {
    json!({"topic": ID, "index": 0})
}

fn registration() -> Value {
    json!({
        "run": 5, "seat": 7, "address": "a:1", "listeners": [["PLAINTEXT", "a", 9092]],
        "rack": "r", "protocol": 1,
    })
}

fn member() -> Value {
    json!({
        "registration": registration(), "incarnation": 3, "live": true, "left": false,
        "draining": false, "settings": {"k": "v"},
    })
}

fn assignment() -> Value {
    json!({
        "replicas": [1, 2], "in_sync": [1], "leader": 1, "epoch": 2, "version": 3, "forced": 0,
        "reassignment": {"from": [1], "to": [2]},
    })
}

fn topic() -> Value {
    json!({"id": ID, "name": "t", "settings": {"k": "v"}, "partitions": [assignment()]})
}

fn vote() -> Value {
    json!({"leader_id": {"term": 1, "node_id": 7}, "committed": true})
}

fn log_id() -> Value {
    json!({"leader_id": {"term": 1, "node_id": 7}, "index": 2})
}

fn membership() -> Value {
    json!({"configs": [[7]], "nodes": {"7": {"addr": "a:1"}}})
}

fn meta() -> Value {
    json!({
        "last_log_id": log_id(), "snapshot_id": "s",
        "last_membership": {"log_id": log_id(), "membership": membership()},
    })
}

#[test]
fn the_controllers_records_keep_their_forms() {
    pinned::json::<Record>(json!([
        {"member": [1, member()]},
        {"removed": 1},
        {"voters": [1, 2]},
        {"topic": topic()},
        {"settings": [ID, {"k": "v"}]},
        {"partition": [partition(), assignment()]},
        {"deleted": ID},
        {"forgotten": ID},
        {"defaults": {"k": "v"}},
        {"producer_ids": 1000},
        {"access": [{"credential": ["a", "sha256", null]}]},
    ]));
}

#[test]
fn the_quorums_files_keep_their_forms() {
    pinned::json::<Option<Membership>>(json!([null, {
        "node": 1, "lineage": {"cluster": ID, "rebuilds": 0}, "seat": 7, "runs": [0, 5],
        "founders": [1], "vacating": true,
    }]));
    pinned::json::<Vote<RaftId>>(json!([vote()]));
    pinned::json::<LogId<RaftId>>(json!([log_id()]));
    pinned::json::<Entry<Types>>(json!([
        {"log_id": log_id(), "payload": "Blank"},
        {"log_id": log_id(), "payload": {"Normal": {"planned_on": 4, "records": [{"removed": 1}]}}},
        {"log_id": log_id(), "payload": {"Membership": membership()}},
    ]));
}

/// The file `snapshot` has what the last message has.
#[test]
fn the_quorums_messages_and_its_snapshot_keep_their_forms() {
    let image = json!({
        "revision": 4, "members": {"1": member()}, "voters": [1], "topics": {ID: topic()},
        "deleted": {ID: 2}, "defaults": {}, "next_producer_id": 1000, "access": [],
        "access_revision": 1,
    });
    let append =
        json!({"vote": vote(), "prev_log_id": log_id(), "entries": [], "leader_commit": log_id()});
    pinned::json::<Envelope>(json!([
        {"to": 7, "message": {"vote": {"vote": vote(), "last_log_id": log_id()}}},
        {"to": 7, "message": {"append": append}},
        {"to": 7, "message": {"snapshot": [vote(), {"meta": meta(), "image": image}]}},
    ]));
    pinned::json::<VoteResponse<RaftId>>(json!([
        {"vote": vote(), "vote_granted": true, "last_log_id": log_id()},
    ]));
    pinned::json::<AppendEntriesResponse<RaftId>>(json!([
        "Success", {"PartialSuccess": log_id()}, "Conflict", {"HigherVote": vote()},
    ]));
    pinned::json::<SnapshotResponse<RaftId>>(json!([{"vote": vote()}]));
}

#[test]
fn requests_to_the_controller_keep_their_forms() {
    let topic = json!({
        "id": ID, "name": "t", "partitions": 1, "replicas": 1, "assignments": [[1]], "settings": {},
    });
    let genesis = json!({
        "founders": [1], "topics": [topic], "defaults": {}, "own_settings": {},
        "next_producer_id": 0,
    });
    let application = json!({
        "node": 1, "registration": registration(), "replaces": 2, "earlier_runs": [4],
        "genesis": genesis, "access": [],
    });
    let reports = json!([
        {"in_sync": [partition(), {"version": 1, "in_sync": [1, 2], "joining": [[2, 3]]}]},
        {"unfit": [partition(), 1]},
    ]);
    pinned::json::<Request>(json!([
        {"register": application},
        {"heartbeat": {"node": 1, "incarnation": 2, "applied": 3}},
        {"leave": {"node": 1, "incarnation": 2}},
        {"report": {"node": 1, "incarnation": 2, "reports": reports}},
        {"create_topics": {"topics": [topic], "dry_run": false}},
        {"delete_topics": [ID]},
        {"add_partitions": {"topic": ID, "total": 2, "assignments": [[1]], "dry_run": false}},
        {"configure": {"target": {"topic": ID}, "before": {}, "after": {}}},
        {"configure": {"target": "cluster", "before": {}, "after": {}}},
        {"configure": {"target": {"node": 1}, "before": {}, "after": {}}},
        {"edit_access": {"after": 1, "edits": []}},
        "reserve_producer_ids",
        "revision",
        {"reassign": [[partition(), [2]]]},
        {"drain": {"node": 1, "draining": true}},
        {"remove": 1},
        {"set_voters": [1]},
        {"elect_preferred": [partition()]},
        {"force_leaders": [[partition(), 1]]},
    ]));
}

#[test]
fn the_controllers_answers_keep_their_forms() {
    let refused = json!({"kind": "invalid", "message": "m"});
    pinned::json::<Answer>(
        json!([{"reply": [1, "done"]}, {"refused": refused}, {"elsewhere": "a:1"}]),
    );
    pinned::json::<Reply>(json!([
        {"each": [{"Ok": null}, {"Err": refused}]},
        {"registered": 1},
        {"replace": 1},
        "conflict",
        {"producer_ids": {"start": 0, "end": 1000}},
    ]));
}

#[test]
fn purposes_and_discovery_replies_keep_their_forms() {
    pinned::json::<Purpose>(json!([
        "survey", "quorum", "controller", "mending", "relay",
        {"replication": {"shard": 0, "to": 1, "incarnation": 2}},
    ]));
    pinned::json::<PeerInfo>(json!([{
        "node": 1, "lineage": {"cluster": ID, "rebuilds": 0}, "peers": [1], "has_topics": true,
        "controller": [1, "a:1"],
        "testimony": {"members": [1], "live": [1], "needed": {"1": "t-0"}},
    }]));
    pinned::json::<super::ClusterSummary>(json!([{
        "members": [1], "live": [], "needed": {"1": "t-0"},
        "topics": [
            {"id": ID, "name": "t", "partitions": 1, "needed": {"1": [0]}, "forgotten": {"0": 2}},
        ],
        "deleted": [ID],
    }]));
}

/// Version 2 only adds fields and variants, and leaves the fields out while they say nothing.
#[test]
fn the_additions_of_version_2_keep_their_forms() {
    let position = json!({"index": 2, "term": 1, "leader": 7, "run": 5});
    let generation = json!({"seat": 7, "incarnation": 3, "run": 5, "serial": 9});
    let surplus = json!({"diverged": true, "committed": 1, "uncertain": 2});
    let with = |mut form: Value, more: Value| {
        form.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        form
    };
    let guarded = json!({
        "unproven": [2], "compared": 2, "joined": {"2": 1}, "forgotten": {"start": 1, "end": 2},
    });
    pinned::json::<Record>(json!([
        {"version": 2},
        {"member": [1, with(member(), json!({"surplus": surplus}))]},
        {"partition": [partition(), with(assignment(), guarded)]},
    ]));
    pinned::json::<Option<Membership>>(json!([{
        "node": 1, "lineage": {"cluster": ID, "rebuilds": 0}, "seat": 7, "runs": [5],
        "founders": [], "vacating": false, "incarnation": 3, "serial": 9, "new_seat": true,
        "lost": [partition()], "stale": true, "diverged": true, "removed": true,
    }]));
    pinned::json::<Reached>(json!([{"position": position, "version": 2}]));
    pinned::json::<Entry<Types>>(json!([
        {"log_id": log_id(), "payload": {"Normal": {"planned_on": 4, "records": [], "run": 5}}},
    ]));
    let proofs = json!({
        "sender": generation, "remembered": generation, "acknowledged": [vote(), log_id()],
        "history": {"starts": [position], "last": 2}, "written": position,
    });
    pinned::json::<IntroductionReply>(json!([
        {"remembered": generation, "acknowledged": [vote(), log_id()]},
    ]));
    pinned::json::<PeerInfo>(json!([{
        "node": 1, "lineage": null, "peers": [1], "has_topics": true, "controller": null,
        "testimony": null, "remembered": generation, "written": position, "is_opening": true,
    }]));
    let message = json!({"introduce": {"stamp": generation, "checked": generation}});
    pinned::json::<Envelope>(json!([{"to": 7, "message": message, "proofs": proofs}]));
    let image = json!({
        "revision": 4, "members": {}, "voters": [1], "topics": {}, "deleted": {}, "defaults": {},
        "next_producer_id": 0, "access": [], "access_revision": 1, "version": 2, "removed": [3],
    });
    let snapshot = json!({"meta": meta(), "image": image, "history": proofs["history"]});
    pinned::json::<Envelope>(json!([{"to": 7, "message": {"snapshot": [vote(), snapshot]}}]));
    let reports = json!([
        {"behind": [partition(), 1, 2]},
        {"end": [partition(), 2, {"epoch": 1, "end": 9, "start": 0}]},
    ]);
    pinned::json::<Request>(json!([
        {"report": {"node": 1, "incarnation": 2, "reports": reports}},
        {"heartbeat": {
            "node": 1, "incarnation": 2, "applied": 3, "position": position, "surplus": surplus,
        }},
        {"register": {
            "node": 1, "registration": registration(), "replaces": 2, "earlier_runs": [4],
            "genesis": null, "access": [], "position": position, "was_member": true,
            "lost": [partition()],
        }},
    ]));
}
