//! Corruption in a segment is reported and never served, and costs only the affected batches.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use kafka_protocol::ResponseError::{self, CorruptMessage};
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::OffsetFetchRequest;

use super::retention::segments;
use crate::support::admin::SET;
use crate::support::requests::{self, FETCH};
use crate::support::{Batch, Broker, Connection, Record, Serve, StoredBatch, Topic};
use crate::support::{groups, wait_until};

const SCRUB: [&str; 4] =
    ["--set", "corelog.scrub.interval.ms=50", "--set", "corelog.scrub.bytes.per.second=1GiB"];
const EAGER: [&str; 4] =
    ["--set", "log.retention.check.interval.ms=50", "--set", "log.cleaner.backoff.ms=50"];

fn one_shard() -> Serve {
    let mut serve = Serve::monitored(1);
    serve.cores.truncate(1);
    serve
}

fn segment(broker: &Broker, topic: &Topic, partition: i32, base: i64) -> PathBuf {
    broker.serve.data_dirs[0].join(format!("{}-{partition}/{base:020}.log", topic.name))
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// Batches of one size. Each has one record, whose time is 1,000 more than its offset.
fn numbered(offset: i64, len: usize) -> Batch {
    let value = format!("{}{offset:010}", "0".repeat(len - 10));
    Batch::new(&[Record { timestamp: 1000 + offset, ..Record::new(value) }])
}

fn fill(client: &mut Connection, topic: &Topic, partition: i32, count: i64, len: usize) {
    for offset in 0..count {
        assert_eq!(client.produce(topic, partition, &numbered(offset, len)), Ok(offset));
    }
}

fn timeless(client: &mut Connection, partitions: i32) -> Topic {
    client.create_topic_with(partitions, &[("retention.ms", "-1")])
}

/// The offsets of the records in one fetch.
fn fetch(
    client: &mut Connection,
    topic: &Topic,
    partition: i32,
    from: i64,
) -> Result<Vec<i64>, ResponseError> {
    let fetched = client.fetch(topic, partition, from);
    fetched.error_code.err().map_or(Ok(()), Err)?;
    let batches = StoredBatch::decode_compacted(fetched.records.unwrap());
    Ok(batches.into_iter().flat_map(|batch| batch.offsets).collect())
}

fn offset_at(
    client: &mut Connection,
    topic: &Topic,
    partition: i32,
    time: i64,
) -> Result<i64, ResponseError> {
    let found = client.list_offset(topic, partition, time);
    found.error_code.err().map_or(Ok(found.offset), Err)
}

/// The damaged offsets that the metrics show for a file.
fn shown(broker: &Broker, file: &Path) -> Vec<Range<i64>> {
    let samples = broker.scrape().0.samples.into_iter();
    let of_file = samples.filter(|sample| sample.labels.get("file") == file.to_str());
    let ranges = of_file.map(|sample| {
        let number = |label| sample.labels.get(label).unwrap().parse::<i64>().unwrap();
        number("first")..number("last") + 1
    });
    ranges.collect()
}

fn wait_for_a_whole_scrub(broker: &Broker) {
    let passes = || broker.scrape().sum("corelog_scrub_passes_total");
    let before = passes();
    wait_until("a pass of the scrub", || passes() >= before + 2.0);
}

#[test]
fn damage_of_any_kind_costs_readers_just_the_batches_that_it_hit() {
    const COUNT: i64 = 12;
    let size = numbered(0, 1000).encode().len();
    let at = |offset: i64| offset as usize * size;
    type Harm = Box<dyn Fn(&Path)>;
    let flip = |byte: usize| -> Harm { Box::new(move |file| edit(file, |bytes| bytes[byte] ^= 4)) };
    // Both ends of each field of the header, and the records.
    let places = [0, 7, 8, 10, 11, 12, 15, 16, 17, 22, 23, 26, 34, 35, 41, 50, 52, 56, 60, 61, 900];
    let mut harms: Vec<_> = places.into_iter().map(|byte| (flip(at(5) + byte), 5..6)).collect();
    harms.push((flip(7), 0..1));
    harms.push((flip(at(11) + 26), 11..12));
    harms.push((Box::new(|file| edit(file, |bytes| bytes[4096..8192].fill(0))), 3..8));
    harms.push((Box::new(move |file| edit(file, |bytes| bytes.truncate(9 * size + 70))), 9..12));
    harms.push((Box::new(|file| fs::remove_file(file).unwrap()), 0..12));

    let mut broker = Serve::monitored(2).start();
    let mut client = broker.connect();
    let topic = timeless(&mut client, harms.len() as i32);
    (0..harms.len() as i32).for_each(|partition| fill(&mut client, &topic, partition, COUNT, 1000));
    broker.stop();
    (0..)
        .zip(&harms)
        .for_each(|(partition, (harm, _))| harm(&segment(&broker, &topic, partition, 0)));
    broker.start_again();

    let mut client = broker.connect();
    for (partition, (_, lost)) in (0..).zip(&harms) {
        for offset in (0..COUNT).rev().chain(0..COUNT) {
            let expected = match offset {
                _ if offset < lost.start => Ok(Vec::from_iter(offset..lost.start)),
                _ if offset < lost.end => Err(CorruptMessage),
                _ => Ok(Vec::from_iter(offset..COUNT)),
            };
            assert_eq!(fetch(&mut client, &topic, partition, offset), expected, "{partition}");
            // The record that was lost could have had any time.
            let expected = if offset < lost.start { Ok(offset) } else { Err(CorruptMessage) };
            assert_eq!(offset_at(&mut client, &topic, partition, 1000 + offset), expected);
        }
        let file = segment(&broker, &topic, partition, 0);
        assert_eq!(shown(&broker, &file), std::slice::from_ref(lost));
        let line =
            format!("{} is damaged at offsets {} to {} ", file.display(), lost.start, lost.end - 1);
        wait_until("the log line", || broker.process.stderr().contains(&line));
        assert_eq!(broker.process.stderr().matches(&line).count(), 1);

        // Waking takes the last block into memory, damaged or not.
        assert_eq!(client.produce(&topic, partition, &numbered(COUNT, 1000)), Ok(COUNT));
        assert_eq!(fetch(&mut client, &topic, partition, COUNT), Ok(vec![COUNT]));
    }
    assert_eq!(broker.scrape().sum("corelog_damage_found_total"), harms.len() as f64);
}

#[test]
fn damage_in_the_block_that_a_waking_partition_reads_back_is_not_served_from_memory() {
    let mut broker = Broker::start();
    let topic = timeless(&mut broker.connect(), 1);
    fill(&mut broker.connect(), &topic, 0, 3, 10);
    broker.stop();
    edit(&segment(&broker, &topic, 0, 0), |bytes| {
        let middle = bytes.len() / 3 * 2 - 3;
        bytes[middle] ^= 1;
    });
    broker.start_again();

    let mut client = broker.connect();
    client.produce(&topic, 0, &numbered(3, 10)).unwrap();

    let fetched = [0, 1, 2].map(|offset| fetch(&mut client, &topic, 0, offset));
    assert_eq!(fetched, [Ok(vec![0]), Err(CorruptMessage), Ok(vec![2, 3])]);
    let output = broker.run(&format!("consume {} --from start", topic.name));
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &b"0000000000\n"[..]));
    assert!(stderr.contains("is damaged at offset 1;"), "{stderr}");
    let rest = broker.stdout_of(&format!("consume {} --partition 0 --from 2", topic.name));
    assert_eq!(rest, "0000000002\n0000000003\n");
}

#[test]
fn the_scrub_finds_corruption_unasked_and_the_report_ends_with_a_restored_or_expired_file() {
    let mut broker = one_shard().args(&SCRUB).args(&EAGER).start();
    let topic = timeless(&mut broker.connect(), 2);
    (0..2).for_each(|partition| fill(&mut broker.connect(), &topic, partition, 5, 100_000));
    broker.restart();
    wait_for_a_whole_scrub(&broker);
    assert_eq!(broker.scrape().sum("corelog_damage_found_total"), 0.0);
    assert!(broker.scrape().sum("corelog_scrubbed_bytes_total") > 1e6);

    let files = [0, 1].map(|partition| segment(&broker, &topic, partition, 0));
    let replace = |file: &Path| {
        let copy = file.with_extension("copy");
        fs::copy(file, &copy).unwrap();
        edit(&copy, |bytes| bytes[250_000] ^= 1);
        fs::rename(copy, file).unwrap();
    };
    files.iter().for_each(|file| replace(file));
    wait_for_a_whole_scrub(&broker);
    assert_eq!(files.each_ref().map(|file| shown(&broker, file).pop()), [Some(2..3), Some(2..3)]);
    assert_eq!(broker.scrape().sum("corelog_damage_found_total"), 2.0);

    replace(&files[0]);
    wait_until("one file to be whole", || broker.scrape().sum("corelog_damaged_segments") == 1.0);
    let mut client = broker.connect();
    assert_eq!(fetch(&mut client, &topic, 0, 0), Ok(vec![0, 1, 2, 3, 4]));

    client.edit(topic.resource(), &[("retention.ms", SET, "1")]).unwrap();
    wait_until("the other to expire", || !files[1].exists());
    assert_eq!(shown(&broker, &files[1]), []);
    assert_eq!(broker.scrape().sum("corelog_damaged_segments"), 0.0);
}

#[test]
fn a_path_stays_one_label_whatever_it_contains() {
    let mut broker = one_shard().data_dirs(&["a\"b\\c"]).args(&SCRUB).start();
    let topic = timeless(&mut broker.connect(), 1);
    fill(&mut broker.connect(), &topic, 0, 1, 10);
    broker.restart();
    fs::remove_file(segment(&broker, &topic, 0, 0)).unwrap();
    wait_until("the escaped path", || broker.get("/metrics").1.contains(r#"/a\"b\\c/"#));
}

#[test]
fn a_faulty_index_misleads_nobody_and_the_scrub_rebuilds_it() {
    let mut broker = one_shard().start();
    let mut client = broker.connect();
    let topic = timeless(&mut client, 5);
    for partition in 0..5 {
        fill(&mut client, &topic, partition, 12, 20_000 + 3000 * partition as usize);
    }
    broker.stop();
    let indexes = [0, 1, 2, 3, 4].map(|n| segment(&broker, &topic, n, 0).with_extension("index"));
    let contents = || indexes.each_ref().map(|index| fs::read(index).unwrap_or_default());
    let originals = contents();
    let harm = || {
        edit(&indexes[0], |bytes| bytes[50] ^= 1);
        edit(&indexes[1], |bytes| bytes.truncate(70));
        fs::remove_file(&indexes[2]).unwrap();
        fs::copy(&indexes[4], &indexes[3]).unwrap();
    };

    harm();
    broker.start_again();
    let mut client = broker.connect();
    for (partition, offset) in (0..5).flat_map(|n| (0..12).rev().map(move |offset| (n, offset))) {
        assert_eq!(offset_at(&mut client, &topic, partition, 1000 + offset), Ok(offset));
        assert_eq!(fetch(&mut client, &topic, partition, offset), Ok(Vec::from_iter(offset..12)));
    }
    assert_eq!(broker.scrape().sum("corelog_damage_found_total"), 0.0);
    broker.stop();

    indexes.iter().zip(&originals).for_each(|(index, bytes)| fs::write(index, bytes).unwrap());
    harm();
    broker.serve = broker.serve.clone().args(&SCRUB);
    broker.start_again();
    wait_for_a_whole_scrub(&broker);
    assert!(contents() == originals);
    assert_eq!(broker.scrape().sum("corelog_index_rebuilds_total"), 4.0);
}

fn keyed(key: &str, value: Option<Vec<u8>>) -> Batch {
    let (key, value) = (Some(key.to_owned().into()), value.map(Into::into));
    Batch::new(&[Record { key, value, ..Record::new("") }])
}

fn compact(client: &mut Connection, topic: &Topic) {
    let settings = [
        ("cleanup.policy", SET, "compact"),
        ("segment.ms", SET, "50"),
        ("min.cleanable.dirty.ratio", SET, "0"),
        ("delete.retention.ms", SET, "1"),
    ];
    client.edit(topic.resource(), &settings).unwrap();
}

#[test]
fn a_compacted_segment_has_no_gaps_so_a_wrong_offset_shows() {
    let mut broker = Serve::new().args(&EAGER).start();
    let mut client = broker.connect();
    let topic = timeless(&mut client, 1);
    for (offset, key) in (0..).zip(["x", "x", "a", "x", "x", "x", "b", "x"]) {
        let record = Record { key: Some(key.into()), timestamp: 1000 + offset, ..Record::new(key) };
        client.produce(&topic, 0, &Batch::new(&[record])).unwrap();
    }
    compact(&mut client, &topic);
    wait_until("compaction", || fetch(&mut client, &topic, 0, 0) == Ok(vec![2, 6, 7]));

    let ends = Vec::from_iter((0..8).map(|offset| {
        let mut request = requests::fetch(&topic, [(0, offset)]).with_max_bytes(1);
        request.topics[0].partitions[0].partition_max_bytes = 1;
        let fetched = client
            .call(FETCH, &requests::as_stored(request))
            .responses
            .remove(0)
            .partitions
            .remove(0);
        StoredBatch::decode_compacted(fetched.records.unwrap()).pop().unwrap().next_offset()
    }));
    assert_eq!(ends, [2, 2, 3, 6, 6, 6, 7, 8]);
    assert_eq!([0, 1003].map(|time| offset_at(&mut client, &topic, 0, time)), [Ok(2), Ok(6)]);
    assert_eq!(broker.stdout_of(&format!("consume {} --from start", topic.name)), "a\nb\nx\n");

    broker.stop();
    edit(&segment(&broker, &topic, 0, 0), |bytes| bytes[61 + 7] ^= 1);
    broker.start_again();
    let fetched = [2, 3].map(|offset| fetch(&mut broker.connect(), &topic, 0, offset));
    assert_eq!(fetched, [Err(CorruptMessage), Ok(vec![6, 7])]);
}

#[test]
fn compaction_goes_around_a_damaged_segment_and_keeps_the_tombstones_that_it_may_need() {
    let mut broker = one_shard().args(&EAGER).args(&SCRUB).start();
    let mut client = broker.connect();
    let topic = client.create_topic_with(1, &[("segment.bytes", "1048576")]);
    let (small, large) = (Some(vec![1]), Some(vec![1; 600_000]));
    let records = [("k", &large), ("k", &large), ("gone", &small), ("k", &large), ("gone", &None)];
    for (key, value) in records.into_iter().chain([("k", &small)]) {
        client.produce(&topic, 0, &keyed(key, value.clone())).unwrap();
    }
    broker.stop();
    assert_eq!(Vec::from_iter(segments(&broker, &topic).iter().map(|it| it.0)), [0, 1, 3]);
    let file = segment(&broker, &topic, 0, 1);
    edit(&file, |bytes| bytes[5000] ^= 1);
    let damaged = fs::read(&file).unwrap();
    broker.start_again();

    let mut client = broker.connect();
    compact(&mut client, &topic);
    wait_until("compaction", || fetch(&mut client, &topic, 0, 3) == Ok(vec![4, 5]));
    wait_for_a_whole_scrub(&broker);
    let read = broker.scrape().sum("corelog_segment_read_bytes_total");
    (0..3).for_each(|_| wait_for_a_whole_scrub(&broker));
    assert_eq!(
        broker.scrape().sum("corelog_segment_read_bytes_total"),
        read,
        "it has come to rest"
    );
    let fetched = [0, 1, 2, 3].map(|offset| fetch(&mut client, &topic, 0, offset));
    assert_eq!(fetched, [Err(CorruptMessage), Err(CorruptMessage), Ok(vec![2]), Ok(vec![4, 5])]);
    assert!(fs::read(&file).unwrap() == damaged);

    broker.stop();
    edit(&file, |bytes| bytes[5000] ^= 1);
    broker.start_again();
    let mut client = broker.connect();
    wait_until("the deleted key to go", || {
        Vec::from_iter((0..5).flat_map(|offset| fetch(&mut client, &topic, 0, offset).unwrap()))
            .iter()
            .all(|offset| *offset == 5)
    });
}

#[test]
fn a_group_whose_offsets_are_damaged_gets_an_error_and_not_older_offsets() {
    let mut broker = Broker::start();
    let mut client = broker.connect();
    let (topic, group) = (client.create_topic(1), client.new_group());
    for offset in [5, 9] {
        assert_eq!(client.commit(8, &groups::commit(&group, &topic, &[(0, offset, "")]))[&0], None);
    }
    broker.stop();
    let directories =
        fs::read_dir(&broker.serve.data_dirs[0]).unwrap().map(|it| it.unwrap().path());
    for directory in directories.filter(|it| it.to_str().unwrap().contains("__consumer_offsets")) {
        edit(&directory.join(format!("{:020}.log", 0)), |bytes| *bytes.last_mut().unwrap() ^= 1);
    }
    broker.start_again();

    let mut client = broker.connect();
    let request = OffsetFetchRequest::default().with_group_id(group.clone()).with_topics(None);
    assert_eq!(client.call(7, &request).error_code.err(), Some(CorruptMessage));
    let commit = groups::commit(&group, &topic, &[(0, 10, "")]);
    assert_eq!(client.commit(8, &commit)[&0], Some(CorruptMessage));
}
