//! Well-formed requests with extreme values, for the handlers behind the decoders. A panic or an
//! overflow ends the broker. `SEEDS` and `FIRST_SEED` choose more or other requests.

use std::io::{Read, Write};
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use kafka_protocol::messages::*;

use crate::support::admin::{self, GROUP, SET};
use crate::support::consumer_group::Member;
use crate::support::redis::REDIS;
use crate::support::requests::{self, text};
use crate::support::transactions::{Generation, Transactor};
use crate::support::{Batch, Broker, Connection, Record, Serve, Topic, groups};

const NUMBERS: [i64; 9] = [0, 1, 2, -1, -2, i64::MAX, i64::MAX - 1, i64::MIN, i64::MIN + 1];
/// The frame's size, its API, its version, its correlation id and its client's id.
const HEADER_BYTES: usize = 18;

/// Frames that are sent in order on one connection.
type Flow = Vec<Vec<u8>>;

fn seeds(quick: u64) -> Range<u64> {
    let variable = |name| std::env::var(name).ok().map(|it| it.parse().unwrap());
    let first = variable("FIRST_SEED").unwrap_or(0);
    first..first + variable("SEEDS").unwrap_or(quick)
}

fn one<T: Default>(fill: impl FnOnce(T) -> T) -> Vec<T> {
    vec![fill(T::default())]
}

/// Its files must open again, and an untouched topic must be whole.
fn assert_survives(mut broker: Broker, abuse: impl FnOnce(&Broker)) {
    let topic = broker.connect().create_topic(1);
    broker.connect().produce(&topic, 0, &Batch::of(["before"])).unwrap();
    abuse(&broker);
    broker.restart();
    broker.connect().produce(&topic, 0, &Batch::of(["after"])).unwrap();
    assert_eq!(broker.connect().read_values(&topic, 0), ["before", "after"]);
}

fn plain_requests(client: &mut Connection, topic: &Topic) {
    client.produce(topic, 0, &Batch::of(["a", "b"])).unwrap();
    client.fetch(topic, 0, 1);
    client.frame(12, &requests::fetch(topic, [(0, 1), (1, 0)]).with_session_epoch(0));
    client.frame(7, &requests::list_offsets(topic, [(0, 5)]));
    client.frame(2, &admin::delete_records(topic, 1, 0));
    client.frame(4, &admin::describe_configs(topic.resource()));
    client
        .frame(1, &admin::edit_configs((GROUP, "q"), &[("share.delivery.count.limit", SET, "5")]));
    let epoch = |it: offset_for_leader_epoch_request::OffsetForLeaderTopic| {
        it.with_topic(topic.wire_name()).with_partitions(one(|it| it))
    };
    client.frame(4, &OffsetForLeaderEpochRequest::default().with_topics(one(epoch)));
    let named =
        |it: describe_topic_partitions_request::TopicRequest| it.with_name(topic.wire_name());
    client.frame(0, &DescribeTopicPartitionsRequest::default().with_topics(one(named)));
}

fn group_requests(client: &mut Connection, topic: &Topic) {
    let group = client.new_group();
    let member = client.join_alone(&group);
    client.frame(4, &groups::heartbeat(&group, &member));
    client.frame(2, &groups::commit(&GroupId(text("idle")), topic, &[(0, 1, "")]));
    client.frame(8, &groups::commit(&GroupId(text("idle")), topic, &[(0, 1, "")]));
    let mut member = Member::new("m", topic);
    member.wait_for_partitions(client, 2);
    client.frame(1, &member.request());
}

fn streams_flow(client: &mut Connection, topic: &Topic) {
    use streams_group_heartbeat_request::*;
    let info = |name: &str| one(|it: TopicInfo| it.with_name(text(name).into()));
    let first = Subtopology::default()
        .with_subtopology_id(text("0"))
        .with_source_topics(vec![topic.wire_name()])
        .with_repartition_sink_topics(vec![text("s-between").into()])
        .with_copartition_groups(one(|it: CopartitionGroup| it.with_source_topics(vec![0])));
    let second = Subtopology::default()
        .with_subtopology_id(text("1"))
        .with_repartition_source_topics(info("s-between"))
        .with_state_changelog_topics(info("s-changelog"));
    let beat = |tasks: Vec<TaskIds>| {
        StreamsGroupHeartbeatRequest::default()
            .with_group_id(text("s").into())
            .with_member_id(text("a"))
            .with_active_tasks(Some(tasks))
            .with_standby_tasks(Some(Vec::new()))
            .with_warmup_tasks(Some(Vec::new()))
    };
    let topology = Topology::default().with_subtopologies(vec![first, second]);
    client.frame(0, &beat(Vec::new()).with_rebalance_timeout_ms(9).with_topology(Some(topology)));
    let owned = one(|it: TaskIds| it.with_subtopology_id(text("0")).with_partitions(vec![0]));
    client.frame(0, &beat(owned).with_member_epoch(1));
    client.frame(0, &StreamsGroupDescribeRequest::default().with_group_ids(vec![text("s").into()]));
    client.frame(0, &beat(Vec::new()).with_member_epoch(-1));
}

fn share_flow(client: &mut Connection, topic: &Topic) {
    use alter_share_group_offsets_request::*;
    use share_acknowledge_request::*;
    use share_fetch_request::FetchTopic;
    let (group, member) = (GroupId(text("q")), Some(text("m")));
    let start = |it: AlterShareGroupOffsetsRequestTopic| {
        it.with_topic_name(topic.wire_name()).with_partitions(one(|it| it))
    };
    let reset = AlterShareGroupOffsetsRequest::default().with_group_id(group.clone());
    client.call(0, &reset.with_topics(one(start)));
    client.share_heartbeat("q", "m", 0, topic);
    let fetch = ShareFetchRequest::default()
        .with_group_id(Some(group.clone()))
        .with_member_id(member.clone())
        .with_max_records(4)
        .with_batch_size(2)
        .with_max_wait_ms(5)
        .with_topics(one(|it: FetchTopic| {
            it.with_topic_id(topic.id).with_partitions(one(|it| it))
        }));
    client.frame(2, &fetch);
    let batch =
        |it: AcknowledgementBatch| it.with_last_offset(1).with_acknowledge_types(vec![2, 1]);
    let partition = |it: AcknowledgePartition| it.with_acknowledgement_batches(one(batch));
    let answer = ShareAcknowledgeRequest::default()
        .with_group_id(Some(group))
        .with_member_id(member)
        .with_share_session_epoch(1)
        .with_topics(one(|it: AcknowledgeTopic| {
            it.with_topic_id(topic.id).with_partitions(one(partition))
        }));
    client.frame(2, &answer);
    client.share_heartbeat("q", "m", -1, topic);
}

fn transaction_flow(client: &mut Connection, topic: &Topic, mut writer: Transactor) {
    writer.write(client, topic, 1, Record::new("t")).unwrap();
    writer.commit_offset(client, &GroupId(text("idle")), topic, 1).unwrap();
    writer.end(client, true).unwrap();
}

fn flows(broker: &Broker) -> Vec<Flow> {
    let mut client = broker.connect();
    let topic = client.create_topic(2);
    let mut singles = client.record(|it| plain_requests(it, &topic));
    singles.extend(client.record(|it| group_requests(it, &topic)));
    let mut flows = vec![
        client.record(|it| streams_flow(it, &topic)),
        client.record(|it| share_flow(it, &topic)),
    ];
    for generation in [Generation::First, Generation::Second] {
        let writer = Transactor::new(&mut client, generation);
        flows.push(client.record(|it| transaction_flow(it, &topic, writer)));
        singles.extend(client.record(|it| drop(Transactor::named(it, "t", generation, 1000))));
    }
    singles.into_iter().map(|it| vec![it]).chain(flows).collect()
}

/// Puts an extreme number of some width in some place.
fn change(frame: &mut [u8], random: &mut Rng) {
    let (width, number) = (1 << random.usize(..4), random.choice(NUMBERS).unwrap());
    let narrowed = if number.unsigned_abs() > 2 { number >> (64 - 8 * width) } else { number };
    let body = &mut frame[HEADER_BYTES..];
    if let Some(last) = body.len().checked_sub(width) {
        body[random.usize(..=last)..][..width]
            .copy_from_slice(&narrowed.to_be_bytes()[8 - width..]);
    }
}

#[test]
fn no_kafka_request_ends_the_broker() {
    let broker = Serve::new().set(&["group.initial.rebalance.delay.ms=0"]).start();
    assert_survives(broker, |broker| {
        let (flows, mut answered) = (flows(broker), 0);
        let weighted = Vec::from_iter(flows.iter().flat_map(|flow| flow.iter().map(move |_| flow)));
        for seed in seeds(1500) {
            let mut random = Rng::with_seed(seed);
            let mut flow = random.choice(&weighted).unwrap().to_vec();
            let chosen = random.usize(..flow.len());
            change(&mut flow[chosen], &mut random);
            let address = broker.listeners[0];
            let client = Connection::try_open(address);
            let mut stream = client.unwrap_or_else(|| panic!("it ended before seed {seed}")).stream;
            // A changed request may ask the broker to wait for days.
            stream.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
            let mut exchange = |frame: &Vec<u8>| {
                let mut size = [0; 4];
                stream.write_all(frame)?;
                stream.read_exact(&mut size)?;
                stream.read_exact(&mut vec![0; u32::from_be_bytes(size) as usize])
            };
            answered += usize::from(flow.iter().all(|it| exchange(it).is_ok()));
        }
        assert!(answered > 0);
    });
}

#[test]
fn no_redis_command_ends_the_broker() {
    let words = "k k k h h f 1.5 1e308 -inf nan * [^a-\\ ex px exat pxat nx xx gt lt get keepttl \
                 persist match count type withvalues replace db 15 16 9223372036854775 4294967296";
    let mut words = Vec::from_iter(words.split(' ').map(String::from));
    words.extend(NUMBERS.iter().chain(&NUMBERS).map(i64::to_string).chain([String::new()]));
    assert_survives(Serve::new().args(&REDIS).start(), |broker| {
        let mut redis = broker.redis();
        let names = redis.ask("command list");
        let names = names.trim_matches(['[', ']']).split(' ').filter(|it| *it != "quit");
        let names = Vec::from_iter(names);
        assert!(names.len() > 50, "{names:?}");
        for seed in seeds(3000) {
            let mut random = Rng::with_seed(seed);
            if seed % 50 == 0 {
                redis = broker.redis();
                redis.ask("del k h; set k 5; hset h f 5");
            }
            let name = *random.choice(&names).unwrap();
            let mut command = vec![name, if name.starts_with('h') { "h" } else { "k" }];
            command.truncate(1 + usize::from(random.u8(..8) > 0));
            let count = random.choice([0, 1, 1, 1, 2, 2, 2, 3, 4]).unwrap();
            command.extend((0..count).map(|_| words[random.usize(..words.len())].as_str()));
            if random.u8(..4) == 0 {
                command.splice(..0, ["eval", "return redis.pcall(unpack(ARGV))", "0"]);
            }
            assert_ne!(redis.call(&command), "closed", "seed {seed}: {command:?}");
        }
    });
}
