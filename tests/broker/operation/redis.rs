//! The Redis port. `scripts/compat redis` compares its commands with Redis's own.

use std::collections::BTreeMap;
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

    assert!(client.ask("lpush list 1").contains("corelog does not support lists"));
    assert!(client.ask("multi; set a 1; lpush list 1; exec").ends_with("previous errors."));
    let half = "x".repeat(600 << 10);
    let replies = client.ask(&format!("multi; set a {half}; set b {half}; exec; exists a b"));
    assert!(replies.contains("max.message.bytes") && replies.ends_with("; 0"), "{replies}");
    let replies = client.ask(&format!("set small 1; set large {}; get large", "x".repeat(2 << 20)));
    assert!(replies.starts_with("OK; ERR") && replies.ends_with("; nil"), "{replies}");
    client.0.get_mut().write_all("*1\r\n".repeat(1000).as_bytes()).unwrap();

    assert!(client.reply().starts_with("ERR Protocol error"));
    assert_eq!(values(&broker.connect().fetch(&topic, 0, 0)), ["1"]);
}

#[test]
fn a_transaction_is_one_batch_and_a_change_to_a_watched_key_aborts_it() {
    let (broker, topic) = start(2);
    let (mut client, mut other) = (broker.redis(), broker.redis());

    let replies = client.ask("multi; hset h a 1; incr h; select 3; set h 2; exec; get h; select 0");
    assert!(replies.contains("[1 WRONGTYPE") && replies.ends_with("OK OK]; 2; OK"), "{replies}");
    assert_eq!(broker.connect().end_offset(&topic, 0), 3);

    for (change, outcome) in [("hset h a 5", "nil"), ("set z 1", "[1]"), ("flushall", "nil")] {
        client.ask("watch h");
        other.ask(change);
        assert_eq!(client.ask("multi; exists h; exec"), format!("OK; QUEUED; {outcome}"));
    }
}

#[test]
fn a_key_that_looks_reserved_collides_with_nothing() {
    let (broker, topic) = start(1);
    let mut client = broker.redis();
    client.ask("hset h f 1; select 1; set s 2; select 0");
    let stored = broker.connect().read_all(&topic, 0).into_iter().map(|it| it.key.unwrap());
    let stored = Vec::from_iter(stored.map(|key| String::from_utf8(key.to_vec()).unwrap()));
    assert_eq!(stored, ["\0corelog:0f:1:h:f", "\0corelog:0h:h", "\0corelog:1s:s"]);

    for key in &stored {
        assert_eq!(client.ask(&format!("get {key}; set {key} 9; get {key}")), "nil; OK; 9");
    }

    assert_eq!(client.ask("hgetall h; dbsize; select 1; get s"), "[f 1]; 4; OK; 2");
}

#[test]
fn a_flush_and_an_expired_hash_outlive_a_kill_and_end_as_tombstones() {
    let (mut broker, topic) = start(1);
    let fields: String = (0..2000).map(|it| format!(" f{it} {it}")).collect();
    let replies = broker.redis().ask(&format!(
        "mset{fields}; hset h{fields}; flushdb; hset h new 1; select 2; hset e{fields}; pexpire e 1"
    ));
    assert_eq!(replies, "OK; 2000; OK; 1; OK; 2000; 1");

    broker.kill_and_restart();

    assert_eq!(broker.redis().ask("dbsize; keys *; hgetall h; get f1"), "1; [h]; [new 1]; nil");
    wait_until("the tombstones", || {
        let records = broker.connect().read_all(&topic, 0).into_iter();
        let latest = BTreeMap::from_iter(records.map(|it| (it.key, it.value)));
        latest.into_values().flatten().count() == 2
    });
}

#[test]
fn a_script_is_bounded_and_one_that_is_stopped_has_no_effect() {
    let (broker, _) = start(1);
    let mut client = broker.redis();
    let mut eval = |source: &str| client.call(&["eval", source, "1", "k", "5"]);
    let stopped = [
        ("while true do pcall(function() while true do end end) end", "over a second"),
        ("string.rep('a', 9999):find('.-.-.-.-.-b')", "over a second"),
        ("local s = 'x' while true do s = s .. s end", "memory"),
        ("for i = 1, 99 do redis.call('set', i, string.rep('x', 99999)) end", "ERR the "),
    ];

    for (source, problem) in stopped {
        let reply = eval(&format!("redis.call('set', KEYS[1], 1) {source}"));
        assert!(reply.contains(problem), "{source}: {reply}");
    }
    for source in ["return os.time()", "x = 1", "string.rep = nil", "rawset(_G, 'x', 1)", "\x1bLua"]
    {
        assert!(eval(source).starts_with("ERR"), "{source}");
    }

    assert_eq!(
        eval("return {redis.call('incrby', KEYS[1], ARGV[1]), redis.call('dbsize')}"),
        "[5 1]"
    );
    assert_eq!(
        eval(r#"return cjson.encode(cjson.decode('{"a":[1,null,"/"]}'))"#),
        r#"{"a":[1,null,"\/"]}"#
    );
}

#[test]
fn the_libraries_of_a_script_keep_within_its_bounds() {
    let (broker, _) = start(1);
    let mut client = broker.redis();
    for source in [
        "string.find(('a'):rep(1e6), 'aa' .. ('a?'):rep(9e5), -0.5)",
        "string.match(('a'):rep(1e6), ('a'):rep(1e6 + 1))",
        "string.gsub(('a'):rep(1e6), '', ('%0'):rep(1e6))",
        "return {unpack({}, 0, 2147483647)}",
        "local s, t = ('a'):rep(4e6), {} for i = 1, 1e5 do t[i] = s end table.sort(t)",
        "local t = {} for i = 1, 1e5 do t[i] = t end return t",
        r#"cjson.decode('[' .. ('{"":0},'):rep(5e5) .. '0]')"#,
    ] {
        let reply = client.call(&["eval", source, "0"]);
        assert!(reply.starts_with("ERR"), "{source}: {reply:.200}");
    }

    let sorted = "local t = {3, 1, 2} table.sort(t) return {unpack(t, 2)}";
    assert_eq!(client.call(&["eval", sorted, "0"]), "[2 3]");
    client.ask("multi");
    (0..2).for_each(|_| drop(client.call(&["eval", "return math.random(1e15)", "0"])));
    let numbers = client.ask("exec");
    let (first, second) = numbers.trim_matches(['[', ']']).split_once(' ').unwrap();
    assert_ne!(first, second);
}

#[test]
fn a_marker_deletes_nothing_in_another_table() {
    let (broker, topic) = start(1);
    let mut client = broker.connect();
    let other = client.create_topic_with(1, &[("corelog.table", "true")]);
    for topic in [&other, &topic] {
        for key in ["kept", "\0corelog:0x:"] {
            client.produce(topic, 0, &Batch::new(&[keyed(key, "1")])).unwrap();
        }
    }

    wait_until("the tombstones of the Redis topic", || client.end_offset(&topic, 0) == 4);

    assert_eq!(client.end_offset(&other, 0), 2);
}

#[test]
fn with_several_partitions_what_spans_them_is_refused_whole() {
    let mut broker = Broker::start();
    broker.stdout_of("topic create redis --partitions 8");
    broker.stop();
    let broker = broker.serve.clone().args(&REDIS).start();
    let mut client = broker.redis();
    assert_eq!(client.ask("mset a 1 b 2 c 3; hset h f 1; dbsize"), "OK; 1; 4");

    for spanning in
        ["multi; incr a; incr b; incr c; exec", "msetnx x 1 y 1 z 1", "multi; flushdb; exec"]
    {
        assert!(client.ask(spanning).contains("CROSSSLOT"), "{spanning}");
    }
    let script = "for _, key in ipairs{'a', 'b', 'c'} do redis.pcall('incr', key) end";
    assert!(client.call(&["eval", script, "1", "a"]).starts_with("CROSSSLOT"));

    assert_eq!(
        client.ask("multi; incr a; incr a; exec; mget a b c h"),
        "OK; QUEUED; QUEUED; [2 3]; [3 2 3 nil]"
    );
    assert_eq!(client.ask("flushall; dbsize; keys *"), "OK; 0; []");
}
