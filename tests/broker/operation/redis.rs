//! The Redis port. `scripts/compat redis` compares its commands with Redis's own.

use std::io::Write;

use crate::support::redis::REDIS;
use crate::support::requests::values;
use crate::support::transactions::{Generation, Transactor};
use crate::support::{Batch, Broker, Record, Serve, Topic, wait_until};

fn start(cores: usize) -> (Broker, Topic) {
    let mut serve = Serve::new().args(&REDIS);
    serve.cores.truncate(cores);
    let broker = serve.start();
    assert_eq!(broker.redis().ask("dbsize"), "0");
    let id = broker.connect().describe("redis").topic_id;
    (broker, Topic { name: "redis".into(), id })
}

fn keyed(key: &'static str, value: &str) -> Record {
    Record { key: Some(key.into()), ..Record::new(value) }
}

#[test]
fn a_pipeline_sees_its_own_writes_and_they_survive_a_kill() {
    let (mut broker, _) = start(2);
    let replies = broker.redis().ask(
        "mset a 1 b 2 c 3; incr a; ping; append b x; del c d; mget a b c; set a 9 nx; set d 4 ex \
         900",
    );
    assert_eq!(replies, "OK; 2; PONG; 2; 1; [2 2x nil]; nil; OK");

    broker.kill_and_restart();

    assert_eq!(
        broker.redis().ask("mget a b c d; dbsize; persist d; ttl d"),
        "[2 2x nil 4]; 3; 1; -1"
    );
}

#[test]
fn increments_from_many_clients_and_writes_from_kafka_are_all_counted() {
    let (broker, topic) = start(1);
    broker.connect().produce(&topic, 0, &Batch::new(&[keyed("n", "1000")])).unwrap();

    std::thread::scope(|scope| {
        for mut client in (0..8).map(|_| broker.redis()) {
            scope.spawn(move || (0..50).for_each(|_| drop(client.ask("incr n; incr n"))));
        }
        let mut producer = broker.connect();
        for _ in 0..100 {
            producer.produce(&topic, 0, &Batch::new(&[keyed("other", "x")])).unwrap();
        }
    });

    let mut stream = broker.connect().read_values(&topic, 0);
    stream.retain(|value| value != "x");
    assert_eq!(stream, (1000..=1800).map(|it| it.to_string()).collect::<Vec<_>>());
}

#[test]
fn an_expired_key_is_gone_and_consumers_get_its_tombstone() {
    let (broker, topic) = start(1);
    let mut client = broker.redis();

    client.ask("set kept 1 ex 900; set brief 1 px 50");

    wait_until("the tombstone", || broker.connect().end_offset(&topic, 0) == 3);
    assert_eq!(broker.connect().read_all(&topic, 0)[2].value, None);
    assert_eq!(client.ask("get brief; scan 0"), "nil; [0 [kept]]");
}

#[test]
fn a_transaction_shows_when_it_commits_and_holds_up_no_other_write() {
    let (broker, topic) = start(1);
    let (mut client, kafka) = (broker.redis(), &mut broker.connect());
    let mut producer = Transactor::new(kafka, Generation::Second);
    client.ask("set a 1");
    producer.run(kafka, &topic, keyed("a", "2"), false);
    producer.write(kafka, &topic, 0, keyed("a", "3")).unwrap();

    assert_eq!(client.ask("get a; set b 1; get b"), "1; OK; 1");
    assert!(client.ask("incr a").starts_with("TRYAGAIN"));

    producer.end(kafka, true).unwrap();
    assert_eq!(client.ask("incr a"), "4");
}

#[test]
fn what_is_not_supported_or_too_large_is_refused_and_changes_nothing() {
    let (broker, topic) = start(1);
    let mut client = broker.redis();

    assert!(client.ask("lpush list 1").contains("corelog does not support it"));
    assert!(client.ask("multi; set a 1; exec").ends_with("nothing was run"));
    let replies = client.ask(&format!("set small 1; set large {}; get large", "x".repeat(2 << 20)));
    assert!(replies.starts_with("OK; ERR") && replies.ends_with("; nil"), "{replies}");
    client.0.get_mut().write_all("*1\r\n".repeat(1000).as_bytes()).unwrap();

    assert!(client.reply().starts_with("ERR Protocol error"));
    assert_eq!(values(&broker.connect().fetch(&topic, 0, 0)), ["1"]);
}
