//! The settings of logs, and the broker-wide defaults of topic settings.
//!
//! A topic default takes its name, default, allowed values and description from `TOPIC_SETTINGS`.

use crate::base::types::units::TIB;
use crate::base::types::{TIMESTAMP_TYPES, TOPIC_SETTINGS, TopicSetting};
use crate::settings::kind::{DAY_MS, Kind};
use crate::settings::setting::{Fallback, Key, Setting};

pub static ROWS: &[Setting] = &[
    Key("producer.id.expiration.ms")
        .takes(Kind::Millis(1..=365 * DAY_MS, |s| &mut s.producer_id_expiration))
        .default("1d")
        .help("How long a partition remembers an idempotent producer that has stopped writing."),
    Key("log.retention.check.interval.ms")
        .takes(Kind::Millis(1..=365 * DAY_MS, |s| &mut s.retention_check_interval))
        .default("5m")
        .help("How often retention, and rolling by time, are checked."),
    Key("log.cleaner.backoff.ms")
        .takes(Kind::Millis(1..=365 * DAY_MS, |s| &mut s.cleaner_backoff))
        .default("15s")
        .help("How long compaction waits when it finds nothing to do."),
    Key("corelog.scrub.bytes.per.second")
        .takes(Kind::Size(0..=TIB, |s, bytes| s.scrub_rate = bytes))
        .default("16MiB")
        .help(
            "How fast the background scrub reads segments to find corruption, over all cores. 0 \
             turns it off.",
        ),
    Key("corelog.scrub.interval.ms")
        .takes(Kind::Millis(1..=365 * DAY_MS, |s| &mut s.scrub_interval))
        .default("7d")
        .help("The time from the start of one pass of the scrub to the start of the next."),
    Key("corelog.tier")
        .takes(Kind::Text("s3://BUCKET/PREFIX or file:///PATH", |s, text| {
            let url = Some(text.concat()).filter(|it| !it.is_empty()).map(|it| it.parse());
            url.transpose().map(|url| s.tier.url = url)
        }))
        .flag("tier")
        .help("The object store that keeps a copy of all topics, and their history."),
    Key("corelog.tier.read.only")
        .takes(Kind::Switch(|s, on| s.tier.is_read_only = on))
        .flag("read-only")
        .default("false")
        .help("Whether the broker is a read replica, which serves another cluster's store."),
    Key("corelog.tier.upload.interval.ms")
        .takes(Kind::Millis(50..=DAY_MS, |s| &mut s.tier.upload_interval))
        .default("5m")
        .help("How often all new records are uploaded. This bounds what a restore can lack."),
    Key("corelog.tier.deletion.delay.ms")
        .takes(Kind::Millis(1..=365 * DAY_MS, |s| &mut s.tier.deletion_delay))
        .if_unset("12 upload intervals")
        .help("How long the store keeps deleted records at least, for `corelog restore --as-of`."),
    Key("corelog.tier.instance.credentials.enable")
        .takes(Kind::Switch(|s, on| s.tier.asks_instance = on))
        .default("false")
        .help(
            "Whether a broker without AWS_ACCESS_KEY_ID asks its machine's or container's metadata \
             service for credentials.",
        ),
    topic_default("min.insync.replicas"),
    topic_default("unclean.leader.election.enable"),
    topic_default("cleanup.policy"),
    topic_default("retention.ms"),
    topic_default("retention.bytes"),
    topic_default("local.retention.ms"),
    topic_default("local.retention.bytes"),
    topic_default("segment.ms"),
    topic_default("file.delete.delay.ms"),
    topic_default("delete.retention.ms"),
    topic_default("min.cleanable.dirty.ratio"),
    topic_default("min.compaction.lag.ms"),
    topic_default("max.compaction.lag.ms"),
    Key("log.retention.minutes")
        .takes(Kind::TopicTime(topic_setting("retention.ms"), 60_000))
        .if_unset("not set")
        .help("`log.retention.ms` in minutes."),
    Key("log.retention.hours")
        .takes(Kind::TopicTime(topic_setting("retention.ms"), 3_600_000))
        .if_unset("not set")
        .help("`log.retention.ms` in hours. If several are set, the smallest unit wins."),
    Key("log.roll.hours")
        .takes(Kind::TopicTime(topic_setting("segment.ms"), 3_600_000))
        .if_unset("not set")
        .help("`log.roll.ms` in hours, if that is not set."),
    topic_default("max.message.bytes"),
    topic_default("max.decompressed.message.bytes"),
    topic_default("compression.type"),
    topic_default("compression.gzip.level"),
    topic_default("compression.lz4.level"),
    topic_default("compression.zstd.level"),
    topic_default("segment.bytes"),
    Setting {
        kind: Kind::TopicChoice(topic_setting("message.timestamp.type"), TIMESTAMP_TYPES),
        ..topic_default("message.timestamp.type")
    },
    topic_default("message.timestamp.after.max.ms"),
    topic_default("message.timestamp.before.max.ms"),
];

const fn topic_default(key: &str) -> Setting {
    let topic = topic_setting(key);
    let (kind, default) = (Kind::Topic(topic), Fallback::Topic(topic));
    Setting { key: topic.broker_key, kind, flag: None, default, help: topic.help }
}

/// This runs at compile time, so a key that is not in the table fails the build.
const fn topic_setting(key: &str) -> &'static TopicSetting {
    let mut index = 0;
    while !TOPIC_SETTINGS[index].key.eq_ignore_ascii_case(key) {
        index += 1;
    }
    &TOPIC_SETTINGS[index]
}
