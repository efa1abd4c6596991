//! Any node answers for a table, and never with a stale value.

use crate::support::redis::REDIS;
use crate::support::{Cluster, Topic, wait_until};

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
