//! Whether the cluster is healthy, its load, and its nodes, drives and object tier.

use std::collections::BTreeSet;

use anyhow::Result;
use maud::{Markup, html};

use crate::base::types::units::format_size;
use crate::tools::client::ClientError;
use crate::tools::console::health::{Problem, Severity, problems};
use crate::tools::console::params::{Params, link};
use crate::tools::console::pulse::Readings;
use crate::tools::console::state::Console;
use crate::tools::console::views::frame::View;
use crate::tools::console::views::parts::{empty, facts, loading, number, sentence, table};
use crate::tools::console::views::plot::card;
use crate::tools::console::views::units::{bytes_per_second, count, latency, per_second, percent};
use crate::tools::queries::nodes::state;
use crate::tools::text::{age, counted};

pub fn show(console: &Console, _: &Params) -> Result<View> {
    let (readings, lists) = (console.pulse.read(), console.inventory.read());
    let topics = lists.topics.iter().flatten().next();
    let own = topics.map(|all| all.iter().filter(|it| !it.summary.internal).count());
    let partitions = topics.map(|all| all.iter().map(|it| it.summary.partitions as u64).sum());
    let sizes = [
        Some(counted(readings.nodes.len() as u64, "live node")),
        own.map(|count| counted(count as u64, "topic")),
        partitions.map(|count| counted(count, "partition") + " with the broker's own"),
        lists.groups.iter().flatten().next().map(|all| counted(all.len() as u64, "group")),
    ];
    let refusal = readings.nodes.values().find_map(|it| match &it.failure {
        Some(ClientError::Declined(cause)) => Some(cause),
        _ => None,
    });
    let has_vitals = console.clients.is_corelog && refusal.is_none();
    let body = html! {
        div id="overview" data-live {
            @if !readings.is_taken || (readings.status.is_none() && lists.topics.is_none()) {
                (loading())
            } @else {
                (verdict(
                    &problems(&readings, &lists),
                    &Vec::from_iter(sizes.into_iter().flatten()).join(" · ")
                ))
                @if readings.failure.is_none() {
                    div.cards {
                        (card("Records produced", &lists.records, per_second))
                        @if has_vitals {
                            (card(
                                "Written, all replicas", &readings.written_bytes, bytes_per_second
                            ))
                            (card("Read", &readings.read_bytes, bytes_per_second))
                            (card("Requests", &readings.requests, per_second))
                            (card("Produce latency, p99", &readings.produce_latency, latency))
                            (card("Fetch latency, p99", &readings.fetch_latency, latency))
                        }
                    }
                }
                (nodes(&readings))
                @if let Some(cause) = refusal { (empty("Load and drives are hidden", cause)) }
                @if has_vitals && readings.failure.is_none() {
                    (drives(&readings)) (tier(&readings))
                }
            }
        }
    };
    Ok(View::new("Overview", body))
}

fn verdict(problems: &[Problem], sizes: &str) -> Markup {
    let (tone, words) = match problems.first().map(|it| it.severity) {
        None => ("good", "Healthy"),
        Some(Severity::Warning) => ("warn", "Needs attention"),
        Some(Severity::Outage) => ("bad", "Outage"),
    };
    html! {
        section class={ "verdict " (tone) } {
            div { strong { (words) } span { (sizes) } }
            @if !problems.is_empty() {
                ul { @for it in problems { li { b { (it.what) } " " (sentence(&it.remedy)) } } }
            }
        }
    }
}

fn nodes(readings: &Readings) -> Markup {
    let members = || readings.status.iter().flat_map(|it| &it.nodes);
    let ids =
        BTreeSet::from_iter(readings.nodes.keys().copied().chain(members().map(|it| it.node.0)));
    let controller = readings.status.as_ref().and_then(|it| it.controller);
    let rows = html! {
        @for id in ids {
            @let node = readings.nodes.get(&id);
            @let member = members().find(|it| it.node.0 == id);
            @let current = node.filter(|_| readings.failure.is_none());
            @let activity = current.and_then(|it| it.activity.as_ref());
            tr {
                td {
                    @if activity.is_some() {
                        a href=(link("cores", &[("node", &id.to_string())])) { "Node " (id) }
                    } @else { "Node " (id) }
                    @if controller.is_some_and(|it| it.0 == id) { " " span.tag { "controller" } }
                }
                td {
                    @match member {
                        _ if readings.failure.is_some() => span.tag { "unknown" },
                        Some(it) => span.tag.good[it.live].bad[!it.live] { (state(it)) },
                        None => span.tag.good { "live" },
                    }
                }
                td.name { (node.map_or("", |it| &it.address)) }
                td.name { (member.and_then(|it| it.rack.as_deref()).unwrap_or_default()) }
                (number(member.map(|it| count(it.leaders as i64))))
                (number(member.map(|it| count(it.replicas as i64))))
                (number(activity.map(|it| percent(it.total.cpu_share / it.cores.len() as f64))))
                (number(activity.map(|it| count(it.total.connections as i64))))
            }
        }
    };
    let headings =
        ["Node", "State", "Address", "Rack", "#Leaders", "#Replicas", "#CPU", "#Connections"];
    html! { h2 { "Nodes" } (table(&headings, rows)) }
}

fn drives(readings: &Readings) -> Markup {
    let rows = html! {
        @for (id, node) in &readings.nodes {
            @for drive in node.vitals.iter().flat_map(|it| &it.0.drives) {
                tr {
                    td { "Node " (id) }
                    td.name {
                        (drive.dir) @if drive.problem.is_some() { " " span.tag.bad { "no writes" } }
                    }
                    @let all = drive.used_bytes + drive.free_bytes;
                    td { meter aria-label="Used" max=(all) value=(drive.used_bytes) {} }
                    (number(Some(format_size(drive.used_bytes))))
                    (number(Some(format_size(drive.free_bytes))))
                }
            }
        }
    };
    html! { h2 { "Drives" } (table(&["Node", "Directory", "Fill", "#Used", "#Free"], rows)) }
}

fn tier(readings: &Readings) -> Markup {
    let all = readings.nodes.values().filter_map(|it| it.vitals.as_ref()?.0.tier.as_ref());
    html! {
        h2 { "Object tier" }
        @match all.max_by(|a, b| a.lag_seconds.total_cmp(&b.lag_seconds)) {
            None => (empty(
                "None", "start the nodes with `--tier` to keep history in an object store"
            )),
            Some(it) => (facts(&[
                ("Store", html! { span.name { (it.url) } }),
                ("Role", html! { @if it.is_read_only { "Read replica" } @else { "Writer" } }),
                ("Stored", html! { (format_size(it.stored_bytes)) }),
                ("Behind by", html! { (age(it.lag_seconds as i64 * 1000)) }),
            ])),
        }
    }
}
