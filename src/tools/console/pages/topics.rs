//! The list of topics, and one topic's partitions and settings.

use std::collections::BTreeMap;

use anyhow::Result;
use maud::{Markup, html};

use crate::base::types::TopicSettings;
use crate::base::types::units::format_size;
use crate::tools::client::{OffsetSpec, Positions};
use crate::tools::console::inventory::TopicRow;
use crate::tools::console::params::{Params, link};
use crate::tools::console::state::Console;
use crate::tools::console::views::frame::View;
use crate::tools::console::views::parts::{
    checkbox, empty, facts, hidden, matches, number, paged, sampled, sorting, table, table_under,
    topic_link,
};
use crate::tools::console::views::units::{count, rounded};
use crate::tools::queries::topics::{Description, PartitionDescription, describe};
use crate::tools::text::cell;

pub fn list(console: &Console, params: &Params) -> Result<View> {
    let rows = sampled(&console.inventory.read().topics, |all| rows(all, params))?;
    let body = html! {
        form.bar action="topics" role="search" {
            label { "Name" input type="search" name="search" value=(params.get("search")); }
            (checkbox(params, "internal", "With the broker's own"))
            (hidden("sort", params.get("sort")))
            button { "Search" }
        }
        div id="topics" data-live { (rows) }
    };
    let actions = html! {
        @if !console.is_read_only { a.button.primary href="topics/new" { "Create a topic" } }
    };
    Ok(View::new("Topics", body).with_actions(actions))
}

fn rows(all: &[TopicRow], params: &Params) -> Result<Markup> {
    let (search, internal) = (params.get("search"), params.has("internal"));
    let is_wanted =
        |it: &&TopicRow| (internal || !it.summary.internal) && matches(&it.summary.topic, search);
    let mut found = Vec::from_iter(all.iter().filter(is_wanted));
    let sort = params.get("sort");
    let measure = |it: &TopicRow| match sort {
        "size" => it.summary.size_bytes.unwrap_or(0) as f64,
        "rate" => it.records_per_second.unwrap_or(0.0),
        "partitions" => it.summary.partitions as f64,
        "problems" => it.offline as f64 * 1e6 + it.under_replicated as f64,
        _ => 0.0,
    };
    found.sort_by(|a, b| measure(b).total_cmp(&measure(a)));
    let (shown, pager) = paged(&found, params, "page")?;
    let headings = html! {
        (sorting(params, "", "Name", false))
        (sorting(params, "partitions", "Partitions", true))
        th.number { "Replicas" }
        (sorting(params, "size", "Size", true))
        (sorting(params, "rate", "Records/s", true))
        (sorting(params, "problems", "State", true))
    };
    let rows = html! {
        @for TopicRow { summary: it, records_per_second, offline, under_replicated } in shown {
            tr {
                td { (topic_link(&it.topic)) }
                (number(Some(count(it.partitions as i64))))
                (number(Some(it.replication_factor)))
                (number(it.size_bytes.map(format_size)))
                (number(records_per_second.map(rounded)))
                td.number {
                    @if *offline > 0 { span.tag.bad { (offline) " offline" } }
                    @else if *under_replicated > 0 {
                        span.tag.warn { (under_replicated) " under-replicated" }
                    }
                    @else { span.tag.good { "in sync" } }
                }
            }
        }
    };
    Ok(match found.is_empty() {
        true if search.is_empty() => empty(
            "No topics yet",
            "create one, or run `corelog produce TOPIC`. ACLs may also hide topics from this login",
        ),
        true => empty("No topic has that in its name", "search for a shorter part of it"),
        false => html! { (table_under(headings, rows)) (pager) },
    })
}

pub fn show(console: &Console, params: &Params) -> Result<View> {
    let name = params.get("name");
    let (topic, effective, local_starts) = console.clients.with(|cluster| {
        let topic = describe(cluster, name)?;
        let effective = cluster.effective_settings(name).ok();
        let mut local_starts = Positions::new();
        if effective
            .iter()
            .any(|all| all.get("remote.storage.enable").is_some_and(|it| it == "true"))
        {
            let found = cluster.topic(name)?;
            local_starts.extend(
                cluster.all_offsets(&[&found], OffsetSpec::LocalStart).into_values().flatten(),
            );
        }
        Ok((topic, effective, local_starts))
    })?;
    let body = html! {
        div id="partitions" data-live { (partitions(&topic, &local_starts, params)?) }
        h2 { "Settings" }
        @match effective.as_ref().zip(topic.settings.as_ref()) {
            Some((effective, own)) => (settings(console, &topic, effective, own)),
            None => (empty(
                "The settings are hidden", "this login needs DescribeConfigs on the topic"
            )),
        }
    };
    let is_table =
        effective.is_some_and(|all| all.get("corelog.table").is_some_and(|it| it == "true"));
    let actions = html! {
        a.button.primary href=(link("messages", &[("topic", name)])) { "Messages" }
        @if is_table { a.button href=(link("tables", &[("topic", name)])) { "Table" } }
        @if !console.is_read_only {
            a.button.danger href=(link("topic/delete", &[("name", name)])) { "Delete…" }
        }
    };
    Ok(View::new(name, body).with_actions(actions))
}

/// How many offsets it has. Compaction and transactions leave some without a record.
pub fn span(it: &PartitionDescription) -> Option<i64> {
    Some(it.end_offset? - it.start_offset?)
}

fn partitions(topic: &Description, local_starts: &Positions, params: &Params) -> Result<Markup> {
    let (shown, pager) = paged(&topic.partitions, params, "page")?;
    let rows = html! {
        @for it in shown {
            @let (nodes, local) = (
                &it.nodes, local_starts.get(&it.partition).copied().or(it.start_offset)
            );
            tr {
                td {
                    a href=(link(
                        "messages",
                        &[("topic", &topic.topic), ("partition", &it.partition.to_string())]
                    )) {
                        "Partition " (it.partition)
                    }
                }
                td {
                    @if let Some(leader) = nodes.leader { "Node " (leader) } @else {
                        span.tag.bad { "offline" }
                    }
                }
                td {
                    @for node in &nodes.replicas {
                        @let is_in_sync = nodes.in_sync.contains(node);
                        span.tag.good[is_in_sync].warn[!is_in_sync] {
                            (node) @if !is_in_sync { " out of sync" }
                        }
                        " "
                    }
                }
                (number(it.start_offset.map(|it| it.0)))
                (number(it.end_offset.map(|it| it.0)))
                (number(
                    local.zip(it.start_offset).map(|(local, start)| count((local - start).max(0)))
                ))
                (number(local.zip(it.end_offset).map(|(local, end)| count((end - local).max(0)))))
                (number(it.size_bytes.map(format_size)))
            }
        }
    };
    let offsets: Option<i64> = topic.partitions.iter().map(span).sum();
    let headings = [
        "Partition",
        "Leader",
        "Replicas",
        "#Start",
        "#End",
        "#Only tiered",
        "#Local",
        "#Local size",
    ];
    Ok(html! {
        (facts(&[
            ("Partitions", html! { (count(topic.partitions.len() as i64)) }),
            ("Offsets", html! { (cell(offsets.map(count))) }),
            ("Local size", html! { (cell(topic.size_bytes.map(format_size))) }),
            ("Id", html! { span.name { (cell(topic.id)) } }),
        ]))
        h2 { "Partitions" }
        (table(&headings, rows))
        (pager)
    })
}

fn settings(
    console: &Console,
    topic: &Description,
    effective: &TopicSettings,
    own: &BTreeMap<String, String>,
) -> Markup {
    let rows = |is_own: bool| {
        html! {
            @for (key, value) in effective.iter().filter(|it| own.contains_key(it.0) == is_own) {
                tr { td.name { (key) } td.name { (value) } }
            }
        }
    };
    html! {
        @if own.is_empty() { p.faint { "The topic has only the broker's defaults." } }
        @else { (table(&["Set on the topic", "Value"], rows(true))) }
        details { summary { "Defaults" } (table(&["Setting", "Value"], rows(false))) }
        @if !console.is_read_only {
            form.bar action="topic/configure" {
                (hidden("name", &topic.topic))
                label { "Setting" input type="text" name="key" list="keys" autocomplete="off"; }
                datalist id="keys" { @for key in effective.keys() { option value=(key) {} } }
                label {
                    "Value" input type="text" name="value" placeholder="empty for the default";
                }
                label {
                    "Partitions"
                    @let count = topic.partitions.len();
                    input type="number" name="partitions" min=(count) value=(count);
                }
                button { "Preview the change" }
            }
        }
    }
}
