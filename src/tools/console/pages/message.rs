//! One message.

use anyhow::{Context, Result};
use bytes::Bytes;
use maud::html;

use crate::base::record::StoredRecord;
use crate::base::types::Offset;
use crate::tools::client::{Consumer, Cursor};
use crate::tools::console::params::{Params, link};
use crate::tools::console::state::Console;
use crate::tools::console::views::bytes::{block, headers};
use crate::tools::console::views::frame::View;
use crate::tools::console::views::parts::{facts, topic_link};
use crate::tools::console::views::units::time;
use crate::tools::queries::start::Start;

fn find(console: &Console, params: &Params) -> Result<StoredRecord> {
    let (name, partition, next) =
        (params.get("topic"), params.required("partition")?, Offset(params.required("offset")?));
    let _reading = console.searches.lock();
    let found = console.clients.with(|cluster| {
        let topic = cluster.topic(name)?;
        if !Start::Beginning
            .locate(cluster, name, &[partition])?
            .iter()
            .any(|it| it.contains(&next))
        {
            return Ok(None);
        }
        let mut consumer =
            Consumer::new(topic, vec![Cursor { partition, next, end: Some(next + 1) }]);
        consumer.fetch(cluster)?;
        Ok(consumer.next_batch()?.and_then(|(_, mut records)| records.pop()))
    })?;
    found.with_context(|| {
        format!(
            "partition {partition} of {name} has no message at offset {next}; retention or \
             compaction may have removed it"
        )
    })
}

pub fn value(console: &Console, params: &Params) -> Result<Bytes> {
    Ok(find(console, params)?.value.unwrap_or_default())
}

pub fn show(console: &Console, params: &Params) -> Result<View> {
    let (record, [topic, partition, offset]) =
        (find(console, params)?, ["topic", "partition", "offset"].map(|it| params.get(it)));
    let body = html! {
        (facts(&[
            ("Topic", topic_link(topic)),
            ("Partition", html! { (partition) }),
            ("Offset", html! { (record.offset.0) }),
            ("Time (UTC)", html! { (time(record.timestamp)) }),
        ]))
        (block("Key", record.key.as_deref()))
        (block("Value", record.value.as_deref()))
        (headers(&record.headers))
    };
    let place = |name| [("topic", topic), ("partition", partition), (name, offset)];
    let actions = html! {
        a.button href=(link("messages", &place("from"))) { "Browse from here" }
        @if record.value.is_some() {
            a.button href=(link("message/value", &place("offset"))) download={
                (topic) "-" (partition) "-" (offset)
            } {
                "Download the value"
            }
        }
    };
    Ok(View::new("Message", body).with_actions(actions))
}
