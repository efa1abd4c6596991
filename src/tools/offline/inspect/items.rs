//! The fields that are shown of each kind of thing.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value, json};

use super::Item;
use crate::base::record::{BatchHeader, StoredRecord};
use crate::base::types::{FilePosition, PartitionId, Scope};
use crate::storage::engine::files::Identity;
use crate::storage::log::{Entry, EntryKind, LogState, StateFile};
use crate::storage::metadata::{Metadata, Topic};

pub fn damage_item(depth: usize, position: usize, detail: &str) -> Item {
    item!(depth, "damage", position = position, detail = detail)
}

pub fn identity_item(Identity { id, cluster, home, .. }: &Identity) -> Item {
    item!(0, "identity", id = id, cluster_id = cluster, home = home.id, home_path = home.path)
}

pub fn topic_item(Topic { name, id, drives, settings, .. }: &Topic) -> Item {
    item!(0, "topic", topic = name, id = id, partitions = drives.len(), settings = settings)
}

pub fn metadata_items(metadata: &Metadata) -> Vec<Item> {
    let mut items = vec![item!(
        0,
        "metadata",
        next_producer_id = metadata.next_producer_id(),
        cluster_defaults = metadata.defaults(Scope::Cluster),
        broker_defaults = metadata.defaults(Scope::Broker)
    )];
    items.extend(metadata.drives().iter().map(|d| item!(0, "drive", path = d.path, id = d.id)));
    items.extend(metadata.topics().map(|topic| topic_item(topic)));
    let deleting = metadata.deleting().iter();
    items.extend(deleting.map(|topic| Item { kind: "deleting", ..topic_item(topic) }));
    items
}

pub fn state_fields(state: &LogState) -> Vec<(&'static str, Value)> {
    let item = item!(
        0,
        "state",
        start_offset = state.start.0,
        end_offset = state.next.0,
        bytes = state.stored_bytes(),
        producers = state.producer_count(),
        revision = state.version
    );
    item.fields
}

pub fn state_items(file: &StateFile) -> Vec<Item> {
    let run = file.run.map(|run| format!("{:016x}", run.0));
    let mut items = vec![item!(0, "states", stopped_cleanly = run.is_none(), run = run)];
    for (PartitionId { topic, index }, state) in &file.states {
        let mut item = item!(1, "partition", topic_id = topic, partition = index);
        item.fields.extend(state_fields(state));
        items.push(item);
        items.extend(state.spans().map(|(segment, next)| {
            item!(
                2,
                "segment",
                first_offset = segment.base.0,
                end_offset = next.0,
                bytes = segment.end.0,
                max_timestamp = segment.max_timestamp.0,
                compactions = segment.rewrites
            )
        }));
    }
    items
}

pub fn entry_item(entry: &Entry) -> Option<Item> {
    let (prefix, id) = (entry.prefix, entry.prefix.partition);
    let mut item = item!(
        2,
        "append",
        topic_id = id.topic,
        partition = id.index,
        timestamp = prefix.time.0,
        flushed_position = prefix.flushed.0,
        journaled_bytes = entry.bytes.len()
    );
    if prefix.kind == EntryKind::State {
        item.kind = "state";
        item.fields.extend(state_fields(&entry.state()?));
    } else if let Some(watermark) = entry.watermark() {
        item.kind = "watermark";
        item.fields.push(("committed_offset", watermark.committed.0.into()));
    } else {
        let first = if entry.described.is_empty() { entry.bytes } else { entry.described };
        item.fields.push(("first_offset", BatchHeader::parse(first).ok()?.base_offset().0.into()));
    }
    Some(item)
}

pub fn batch_item(depth: usize, position: FilePosition, header: &BatchHeader) -> Item {
    let mut item = item!(
        depth,
        "batch",
        position = position.0,
        bytes = header.size(),
        first_offset = header.base_offset().0,
        last_offset = header.last_offset().0,
        records = header.record_count(),
        max_timestamp = header.max_timestamp().0,
        compression = header.compression().ok().map(|codec| codec.to_string())
    );
    if let Some(producer) = header.producer() {
        item.fields.push(("producer_id", json!(producer.id.0)));
        item.fields.push(("producer_epoch", json!(producer.epoch)));
        item.fields.push(("first_sequence", json!(producer.first)));
    }
    item
}

pub fn record_item(depth: usize, record: &StoredRecord) -> Item {
    let mut item = item!(depth, "record", offset = record.offset.0, timestamp = record.timestamp.0);
    item.fields.push(text_or_base64(["key", "key_base64"], record.key.as_deref()));
    item.fields.push(text_or_base64(["value", "value_base64"], record.value.as_deref()));
    let headers = record.headers.iter().map(|header| {
        let (name, value) = text_or_base64(["value", "value_base64"], header.value.as_deref());
        json!({"key": header.name, name: value})
    });
    item.fields.push(("headers", headers.collect()));
    item
}

fn text_or_base64(names: [&'static str; 2], bytes: Option<&[u8]>) -> (&'static str, Value) {
    let [text, binary] = names;
    match bytes.map(str::from_utf8).transpose() {
        Ok(value) => (text, value.into()),
        Err(_) => (binary, BASE64.encode(bytes.unwrap_or_default()).into()),
    }
}
