//! Creating, configuring and deleting a topic. The last two first show what they will do.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use maud::html;

use super::topics::span;
use crate::base::types::units::format_size;
use crate::tools::client::{Cluster, Configurable, NewTopic};
use crate::tools::console::params::{Params, link};
use crate::tools::console::state::Console;
use crate::tools::console::views::frame::View;
use crate::tools::console::views::parts::{field, hidden, table};
use crate::tools::console::views::units::count;
use crate::tools::queries::topics::{describe, parse_setting};
use crate::tools::text::{cell, counted};

pub fn new(console: &Console, params: &Params) -> Result<View> {
    console.check_writable()?;
    let body = html! {
        form.stack method="post" action="topics/new" {
            label {
                "Name" input type="text" name="name" required autofocus autocomplete="off";
            }
            (field(params, "partitions", "Partitions", "the broker's default"))
            (field(params, "replicas", "Replicas", "the broker's default"))
            label {
                "Settings, one on each line"
                textarea name="settings" rows="4" placeholder="retention.ms=3d" {}
            }
            div.bar { button.primary { "Create the topic" } a.button href="topics" { "Cancel" } }
        }
    };
    Ok(View::new("Create a topic", body))
}

pub fn create(console: &Console, form: &Params) -> Result<String> {
    let new = NewTopic {
        name: form.required("name")?,
        partitions: form.optional("partitions")?,
        replication_factor: form.optional("replicas")?,
        settings: form.lines("settings").map(parse_setting).collect::<Result<_>>()?,
    };
    console.clients.with(|cluster| Ok(cluster.create_topic(&new)?))?;
    Ok(link("topic", &[("name", &new.name), ("done", "The topic was created.")]))
}

struct Change {
    topic: String,
    /// At most one, with `None` for the default.
    settings: BTreeMap<String, Option<String>>,
    /// The number before and after, if it grows.
    partitions: Option<(i32, i32)>,
}

impl Change {
    /// The broker checks all of it before any is made.
    fn checked(cluster: &mut Cluster, params: &Params) -> Result<Change> {
        let (topic, key) = (params.get("name").to_owned(), params.get("key").trim());
        let before = cluster.topic(&topic)?.indexes().end;
        let after = params.optional("partitions")?.unwrap_or(before);
        ensure!(after >= before, "the topic has {before} partitions, and cannot lose any");
        ensure!(!key.is_empty() || !params.has("value"), "the value has no setting; name one");
        ensure!(
            !key.is_empty() || after > before,
            "nothing would change; name a setting, or add partitions"
        );
        let value =
            params.optional::<String>("value")?.map(|it| parse_setting(&format!("{key}={it}")));
        let value = value.transpose()?.map(|it| it.1);
        let settings = BTreeMap::from_iter((!key.is_empty()).then(|| (key.to_owned(), value)));
        let change =
            Change { topic, settings, partitions: (after > before).then_some((before, after)) };
        change.send(cluster, true).map(|()| change)
    }

    fn send(&self, cluster: &mut Cluster, dry_run: bool) -> Result<()> {
        if !self.settings.is_empty() {
            cluster.configure(Configurable::Topic, &self.topic, &self.settings, dry_run)?;
        }
        Ok(self
            .partitions
            .map_or(Ok(()), |it| cluster.add_partitions(&self.topic, it.1, dry_run))?)
    }
}

fn can_remove_records(key: &str) -> bool {
    ["retention", "cleanup.policy", "compaction", "remote."].iter().any(|it| key.contains(it))
}

pub fn preview(console: &Console, params: &Params) -> Result<View> {
    console.check_writable()?;
    let name = params.get("name");
    let (change, now) = console
        .clients
        .with(|it| Ok((Change::checked(it, params)?, it.effective_settings(name)?)))?;
    let removes = change.settings.keys().any(|it| can_remove_records(it));
    let body = html! {
        (table(&["What", "Now", "Afterwards"], html! {
            @for (key, value) in &change.settings {
                tr {
                    td.name { (key) } td.name { (cell(now.get(key))) }
                    td.name { (value.as_deref().unwrap_or("the default")) }
                }
            }
            @if let Some((before, after)) = change.partitions {
                tr { td { "Partitions" } td { (before) } td { (after) } }
            }
        }))
        @if removes {
            p.notice.warn {
                "Records of " b { (name) }
                " that the new value no longer keeps will be removed for good."
            }
        }
        @if change.partitions.is_some() {
            p.notice.warn {
                "Partitions cannot be removed again, and new records of a key may go to "
                "another partition."
            }
        }
        form.bar method="post" action="topic/configure" {
            @for it in ["name", "key", "value", "partitions"] { (hidden(it, params.get(it))) }
            button.danger[removes].primary[!removes] { "Make the change" }
            a.button href=(link("topic", &[("name", name)])) { "Cancel" }
        }
    };
    Ok(View::new(format!("Change {name}?"), body))
}

pub fn configure(console: &Console, form: &Params) -> Result<String> {
    console.clients.with(|cluster| Change::checked(cluster, form)?.send(cluster, false))?;
    Ok(link("topic", &[("name", form.get("name")), ("done", "The change was made.")]))
}

pub fn confirm_deletion(console: &Console, params: &Params) -> Result<View> {
    console.check_writable()?;
    let name = params.get("name");
    let topic = console.clients.with(|cluster| describe(cluster, name))?;
    let offsets: Option<i64> = topic.partitions.iter().map(span).sum();
    let body = html! {
        p.notice.bad {
            "This deletes the topic " b { (name) } " with its "
            (counted(topic.partitions.len() as u64, "partition"))
            " and all their records"
            @if let Some(offsets) = offsets { ", of which there are up to " (count(offsets)) }
            @if let Some(size) = topic.size_bytes {
                " (" (format_size(size)) " on each replica's drives)"
            }
            ". What it has in an object store goes too, and groups lose their offsets in it. "
            "This cannot be undone."
        }
        form.stack method="post" action="topic/delete" {
            (hidden("name", name)) (hidden("id", cell(topic.id)))
            label {
                "Type the topic's name"
                input type="text" name="typed" required autofocus autocomplete="off";
            }
            div.bar {
                button.danger { "Delete the topic" }
                a.button href=(link("topic", &[("name", name)])) { "Cancel" }
            }
        }
    };
    Ok(View::new(format!("Delete {name}?"), body))
}

pub fn delete(console: &Console, form: &Params) -> Result<String> {
    let name = form.get("name");
    ensure!(form.get("typed").trim() == name, "nothing was deleted; go back, and type {name}");
    console.clients.with(|cluster| {
        let topic = cluster.topic(name)?;
        ensure!(
            cell(topic.id) == form.get("id"),
            "nothing was deleted, as this is now another topic; look at it first"
        );
        Ok(cluster.delete_topic(&topic)?)
    })?;
    console.inventory.forget_topic(name);
    Ok(link("topics", &[("done", &format!("Deleted {name}."))]))
}
