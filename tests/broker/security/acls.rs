//! What ACLs let a user do, through Kafka's port, the Redis port and corelog's own commands.

use std::io::Write;

use kafka_protocol::ResponseError::TopicAuthorizationFailed;
use kafka_protocol::messages::{
    ApiVersionsRequest, ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest,
};

use super::assert_fails;
use crate::support::consumer_group::Member;
use crate::support::redis::REDIS;
use crate::support::requests::text;
use crate::support::security::{Authority, PASSWORD};
use crate::support::{Batch, Cluster, Serve, Topic};

#[test]
fn a_change_holds_at_once_for_connections_that_are_open_and_after_a_kill() {
    let mut broker = Serve::new().guarded().start();
    let topic = broker.connect_as("admin").create_topic(1);
    let (name, mut ada) = (&topic.name, broker.connect_as("ada"));
    let admin = |line: &str| broker.try_run(&format!("acl {line} --user admin")).unwrap();
    let mut write = || ada.produce(&topic, 0, &Batch::of(["a"])).err();

    assert_eq!(write(), Some(TopicAuthorizationFailed));
    broker.wait_for_log("\"User:ada\" at 127.0.0.1 may not Write Topic");
    admin(&format!("add ada --operation write --topic {name} --host 10.0.0.1"));
    assert_eq!(write(), Some(TopicAuthorizationFailed));
    admin(&format!("add ada --producer --topic {} --prefixed", &name[..2]));
    assert_eq!(write(), None);
    let denial = "* --deny --operation write --topic * --host 127.0.0.1";
    admin(&format!("add {denial}"));
    assert_eq!(write(), Some(TopicAuthorizationFailed));
    admin(&format!("remove {denial}"));
    assert_eq!(write(), None);

    let listed = admin("list");
    assert_eq!(listed.lines().count(), 4, "{listed}");
    broker.kill_and_restart();
    assert_eq!(broker.try_run("acl list --user admin").unwrap(), listed);
    broker.try_with(&format!("produce {name} --user ada"), "b").unwrap();
    assert_fails(broker.try_run(&format!("consume {name} --user ada")), "TopicAuthorizationFailed");
    assert_fails(
        broker.try_run("acl add ada --operation all --cluster --user ada"),
        "ClusterAuthorizationFailed",
    );
}

#[test]
fn a_member_with_a_pattern_hears_of_a_topic_once_it_may_describe_it() {
    let broker = Serve::new().guarded().start();
    let allow = |what: &str| broker.try_run(&format!("acl add ada {what} --user admin")).unwrap();
    let (topic, ada) = (broker.connect_as("admin").create_topic(2), &mut broker.connect_as("ada"));
    allow("--operation read --group *");
    let member = Member::new("a", &topic);
    let join = member.request().with_subscribed_topic_names(None);
    let joined = member.send(ada, &join.with_subscribed_topic_regex(Some(text(&topic.name))));
    let joined = joined.unwrap();
    assert_eq!(joined.assignment.unwrap().topic_partitions, []);

    allow(&format!("--operation describe --topic {}", topic.name));

    let brief = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(member.group())
        .with_member_id(text(member.id))
        .with_member_epoch(joined.member_epoch);
    let told = member.send(ada, &brief).unwrap().assignment.unwrap().topic_partitions;
    assert_eq!((told[0].topic_id, &told[0].partitions[..]), (topic.id, &[0, 1][..]));
}

#[test]
fn describing_a_group_takes_the_right_to_describe_its_assigned_topics_and_no_others() {
    let broker = Serve::new().guarded().start();
    let allow = |what: &str| broker.try_run(&format!("acl add ada {what} --user admin")).unwrap();
    let (admin, ada) = (&mut broker.connect_as("admin"), &mut broker.connect_as("ada"));
    let topic = admin.create_topic(2);
    allow("--operation describe --group *");
    let member = Member::new("a", &topic);
    let join = member
        .request()
        .with_subscribed_topic_names(Some(vec![Topic::unused().wire_name()]))
        .with_subscribed_topic_regex(Some(text(&topic.name)));
    member.send(admin, &join).unwrap();
    let describe = ConsumerGroupDescribeRequest::default().with_group_ids(vec![member.group()]);

    let refused = ada.call(1, &describe).groups.remove(0);
    allow(&format!("--operation describe --topic {}", topic.name));
    let shown = ada.call(1, &describe).groups.remove(0);

    assert_eq!((refused.error_code, refused.members.len()), (TopicAuthorizationFailed.code(), 0));
    assert_eq!(shown.error_code, 0);
    assert_eq!(shown.members[0].assignment.topic_partitions[0].partitions, [0, 1]);
}

#[test]
fn tables_placement_and_the_redis_port_follow_the_same_rules() {
    let broker = Serve::new().guarded().args(&REDIS).start();
    let allow = |what| broker.try_run(&format!("acl add ada {what} --user admin")).unwrap();
    let ada = |line| broker.try_run(&format!("{line} --user ada"));
    let mut client = broker.redis();
    assert_eq!(client.ask("ping; get k").matches("NOAUTH").count(), 2);
    assert!(client.ask("auth ada guess").starts_with("WRONGPASS"));
    assert!(client.ask("hello 3 auth admin guess").starts_with("WRONGPASS"));
    assert!(client.ask("set k 1").starts_with("NOAUTH"));
    let auth = format!("*3\r\n$4\r\nAUTH\r\n$3\r\nada\r\n${}\r\n{PASSWORD}\r\n", PASSWORD.len());
    client.0.get_mut().write_all(auth.as_bytes()).unwrap();
    assert_eq!(client.reply(), "OK");

    assert_eq!(client.ask("set k 1; get k; scan 0; dbsize").matches("NOPERM").count(), 4);
    for line in [
        "put redis k 2",
        "get redis k",
        "scan redis",
        "history redis k",
        "placement show",
        "cluster status",
    ] {
        assert_fails(ada(line), "may not");
    }
    allow("--operation write --topic redis");
    assert_eq!(client.ask("set k 1"), "OK");
    assert_eq!(client.ask("get k; set k 2 get; incr k; getdel k").matches("NOPERM").count(), 4);
    assert_fails(ada("get redis k"), "may not Read");
    allow("--operation read --topic redis");
    allow("--operation describe --cluster");

    assert_eq!(client.ask("incr k"), "2");
    assert_eq!(ada("get redis k").unwrap(), "2\n");
    ada("placement show --window 100ms").unwrap();
    assert_fails(ada("placement pin redis 0"), "may not Alter Cluster");
}

#[test]
fn everyone_can_be_allowed_what_no_acl_is_about() {
    let broker = Serve::new().guarded().set(&["allow.everyone.if.no.acl.found=true"]).start();
    let admin = |line: &str| broker.try_run(&format!("acl {line} --user admin")).unwrap();
    let mut ada = broker.connect_as("ada");
    let topic = ada.create_topic(1);
    admin("add bo --operation describe --cluster");
    assert!(ada.new_producer_id() >= 0);
    let mut write = || ada.produce(&topic, 0, &Batch::of(["a"])).err();

    assert_eq!(write(), None);
    for resource in [&topic.name, "*", &format!("{} --prefixed", &topic.name[..2])] {
        admin(&format!("add bo --deny --operation delete --topic {resource}"));
        assert_eq!(write(), Some(TopicAuthorizationFailed), "{resource}");
        admin(&format!("remove bo --deny --operation delete --topic {resource}"));
        assert_eq!(write(), None, "{resource}");
    }
}

#[test]
fn a_node_that_has_not_learnt_the_acls_allows_nobody_for_the_lack_of_them() {
    let (authority, mut cluster) = (Authority::new("nodes"), Cluster::plan(3, &[]));
    let serve = cluster.serve(1).file("ca.crt", authority.pem()).certificate(&authority, "a", 2200);
    let serve = serve.guarded().set(&["allow.everyone.if.no.acl.found=true"]);
    let tls =
        ["ca=ca.crt", "cert=a.crt", "key=a.key"].map(|it| format!("corelog.cluster.tls.{it}"));
    cluster.launch(serve.set(&tls.each_ref().map(String::as_str)));

    let is_served = |user| {
        let mut client = cluster.node(1).connect_as(user);
        client.try_call(3, &ApiVersionsRequest::default()).is_some()
    };

    assert_eq!(["ada", "admin"].map(is_served), [false, true]);
}
