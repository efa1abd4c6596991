//! Producing one message.

use anyhow::{Context, Result};
use bytes::Bytes;
use maud::html;

use crate::base::record::{Compression, Header, Record};
use crate::tools::client::Producer;
use crate::tools::console::params::{Params, link, parse_hex};
use crate::tools::console::state::Console;
use crate::tools::console::views::frame::View;
use crate::tools::console::views::parts::{field, hidden};

pub fn form(console: &Console, params: &Params) -> Result<View> {
    console.check_writable()?;
    let topic = params.get("topic");
    let body = html! {
        form.stack method="post" action="messages/produce" {
            (hidden("topic", topic))
            (field(params, "key", "Key", "none"))
            label { "Value" textarea name="value" rows="8" spellcheck="false" {} }
            label {
                "Send as"
                select name="format" {
                    option value="text" { "Text" }
                    option value="hex" { "Bytes, typed in hexadecimal" }
                    option value="null" { "A tombstone, which deletes the key from a table" }
                }
            }
            label {
                "Headers, one on each line"
                textarea name="headers" rows="2" placeholder="name=value" {}
            }
            (field(params, "partition", "Partition", "by the key"))
            div.bar {
                button.primary { "Produce" }
                a.button href=(link("messages", &[("topic", topic)])) { "Cancel" }
            }
        }
    };
    Ok(View::new(format!("Produce to {topic}"), body))
}

pub fn send(console: &Console, form: &Params) -> Result<String> {
    let bytes = |text: &str| Bytes::copy_from_slice(text.as_bytes());
    let header = |line: &str| {
        let (name, value) = line
            .split_once('=')
            .with_context(|| format!("the header {line:?} has no value; write name=value"))?;
        Ok(Header::new(name, Some(bytes(value))))
    };
    let value = match form.get("format") {
        "null" => None,
        "hex" => Some(parse_hex(form.get("value"))?),
        // Browsers send each line break of a text area as two bytes.
        _ => Some(form.get("value").replace("\r\n", "\n").into()),
    };
    let (key, headers) =
        (form.has("key").then(|| bytes(form.get("key"))), form.lines("headers").map(header));
    let record = Record { key, value, headers: headers.collect::<Result<_>>()?, timestamp: None };
    let (topic, mut cluster) = (form.get("topic"), console.clients.own()?);
    // A producer would create a topic that is missing.
    cluster.topic(topic)?;
    let mut producer = Producer::new(cluster, topic, Compression::None)?;
    producer.send(record, form.optional("partition")?, 0)?;
    producer.flush()?;
    Ok(link("messages", &[("topic", topic), ("done", "The message was produced.")]))
}
