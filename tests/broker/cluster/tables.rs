//! Any node answers for a table, and never with a stale value.

use kafka_protocol::ResponseError::InvalidPartitions;

use crate::support::redis::REDIS;
use crate::support::{Batch, Cluster, Record, Topic, admin, wait_until};

#[test]
fn a_leader_that_was_paused_and_replaced_does_not_answer_from_what_it_had() {
    let mut cluster = Cluster::start(3, &REDIS);
    let mut clients: Vec<_> = (1..=3).map(|id| cluster.node(id).redis()).collect();
    for (count, client) in (1..).zip(&mut clients) {
        assert_eq!(client.ask("incr n"), count.to_string());
    }
    let mut kafka = cluster.node(1).connect();
    let described = kafka.describe("redis");
    let topic = Topic { name: "redis".into(), id: described.topic_id };
    let holder = (0..described.partitions.len() as i32)
        .map(|index| (index, cluster.leader(1, &topic, index)));
    let old = holder
        .into_iter()
        .find_map(|(index, (id, mut leader))| (leader.end_offset(&topic, index) > 0).then_some(id))
        .unwrap();

    cluster.node_mut(old).process.signal(libc::SIGSTOP);
    let other = &mut clients[old as usize % 3];
    wait_until("another leader", || other.ask("get n") == "3");
    assert_eq!(other.ask("incr n"), "4");
    let stale = &mut clients[old as usize - 1];
    std::io::Write::write_all(stale.0.get_mut(), b"get n\r\n").unwrap();
    cluster.node_mut(old).process.signal(libc::SIGCONT);

    assert_eq!(stale.reply(), "4");
}

#[test]
fn a_redis_topic_that_a_kafka_client_has_made_is_compacted_and_cannot_grow() {
    let mut cluster = Cluster::plan(3, &[]);
    for serve in [cluster.serve(1).args(&REDIS), cluster.serve(2), cluster.serve(3)] {
        cluster.launch(serve);
    }
    (1..=3).for_each(|id| cluster.wait_until_ready(id));

    cluster.node(2).try_with("produce redis --key-separator =", "a=0\n").unwrap();

    let mut client = cluster.node(3).connect();
    let topic = Topic { name: "redis".into(), id: client.wait_for_topic("redis").topic_id };
    let wanted = ["cleanup.policy=compact", "corelog.partitions.fixed=true", "corelog.table=true"];
    wait_until("its settings", || client.own_settings(&topic) == wanted);
    let grown = client.call(3, &admin::create_partitions("redis", 9));
    assert_eq!(grown.results[0].error_code, InvalidPartitions.code());
    assert_eq!(cluster.node(1).redis().ask("set a 1; get a"), "OK; 1");
}

#[test]
fn a_key_that_is_in_two_partitions_stays_deleted_when_its_tombstone_has_gone() {
    let often =
        ["--set", "log.retention.check.interval.ms=100", "--set", "log.cleaner.backoff.ms=100"];
    let mut cluster = Cluster::start(3, &often);
    let compacted =
        [("cleanup.policy", "compact"), ("segment.ms", "100"), ("delete.retention.ms", "0")];
    let settings =
        [&compacted[..], &[("corelog.table", "true"), ("min.cleanable.dirty.ratio", "0")]];
    let topic = cluster.create_topic(1, 3, &settings.concat());
    let writes = [
        (0, "gone", Some("old")),
        (1, "gone", Some("new")),
        (1, "gone", None),
        (0, "back", Some("old")),
        (1, "back", None),
        (2, "back", Some("again")),
    ];
    for (time, (index, key, value)) in (1..).zip(writes) {
        let record =
            Record { key: Some(key.into()), value: value.map(Into::into), ..Record::at(time) };
        cluster.produce(1, &topic, index, &Batch::new(&[record]));
    }

    let line = format!("history {} gone", topic.name);
    wait_until("compaction", || cluster.node(1).try_run(&line).is_ok_and(|it| it.is_empty()));
    for id in 1..=3 {
        cluster.node_mut(id).kill();
        cluster.revive(id);
    }

    let scan = format!("scan {}", topic.name);
    assert_eq!(
        crate::support::wait_for("a leader", || cluster.node(1).try_run(&scan).ok()),
        "back\tagain\n"
    );
}
