//! One node's cores and their partitions, and moving partitions between them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use maud::{Markup, html};

use crate::tools::console::params::{Params, link};
use crate::tools::console::series::Series;
use crate::tools::console::state::Console;
use crate::tools::console::views::frame::View;
use crate::tools::console::views::parts::{
    empty, hidden, number, only_corelog, paged, table, topic_link,
};
use crate::tools::console::views::plot::line;
use crate::tools::console::views::units::{bytes_per_second, count, per_second, percent};
use crate::tools::queries::load::{LoadSample, Measured, describe, name};
use crate::tools::queries::rates::CoreRates;
use crate::tools::queries::rebalance::{load_of, propose};
use crate::tools::text::counted;
use crate::wire::protocol::admin::{Action, Instruction, Target};

/// The counts of an earlier page serve as the start of the window if their age is in this range.
const REUSABLE: std::ops::Range<Duration> = Duration::from_millis(300)..Duration::from_secs(10);
const REBALANCE_WINDOW: Duration = Duration::from_millis(700);

fn chosen_node(console: &Console, params: &Params) -> Result<i32> {
    let first = || {
        console
            .clients
            .with(|it| it.addresses()?.into_keys().next().context("no node is live; start one"))
    };
    params.optional("node")?.map_or_else(first, Ok)
}

fn measure(console: &Console, node: i32) -> Result<LoadSample> {
    let (mut admin, last) = (console.clients.admin(Some(node))?, &console.last_layout);
    let earlier = last.lock().expect("no holder panics").take();
    let (before, then) = match earlier.filter(|it| it.0 == node && it.2.elapsed() < REUSABLE.end) {
        Some((_, layout, time)) => (layout, time),
        None => (admin.layout()?, Instant::now()),
    };
    std::thread::sleep(REUSABLE.start.saturating_sub(then.elapsed()));
    let (after, now) = (admin.layout()?, Instant::now());
    let sample = LoadSample::between(&before, &after, now - then);
    *last.lock().expect("no holder panics") = Some((node, after, now));
    Ok(sample)
}

pub fn show(console: &Console, params: &Params) -> Result<View> {
    if !console.clients.is_corelog {
        return Ok(View::new("Cores", only_corelog("partitions on cores")));
    }
    let node = chosen_node(console, params)?;
    let LoadSample { activity, mut partitions } = measure(console, node)?;
    let (topic, shard) = (params.get("topic").trim(), params.optional::<usize>("shard")?);
    partitions
        .retain(|it| it.topic.contains(topic) && shard.is_none_or(|shard| shard == it.cpu.shard));
    // Only a doubling of the load changes the order, so that rows stay under the pointer.
    let rank = |it: &Measured| {
        (std::cmp::Reverse(load_of(it).max(1.0).log2() as u32), it.topic.clone(), it.partition)
    };
    partitions.sort_by_cached_key(rank);
    let ((shown, pager), readings) = (paged(&partitions, params, "page")?, console.pulse.read());
    let history = |shard: usize| readings.nodes.get(&node).and_then(|it| it.loads.get(shard));
    let body = html! {
        nav.tabs aria-label="Nodes" {
            @for id in readings.nodes.keys() {
                @let to = link("cores", &[("node", &id.to_string())]);
                a href=(to) aria-current=[(*id == node).then_some("page")] {
                    "Node " (id)
                }
            }
        }
        div id="cores" data-live {
            div.cards {
                @for core in &activity.cores { (core_card(core, history(core.cpu.shard), params)) }
            }
            p.faint {
                @match activity.total.cross_core_share {
                    Some(share) => {
                        (percent(share))
                        " of clients' bytes cross from the connection's core to the partition's."
                    }
                    None => "No client is producing or fetching on this node.",
                }
            }
        }
        h2 { "Partitions" @if let Some(shard) = shard { " of shard " (shard) } ", busiest first" }
        form.bar action="cores" {
            (hidden("node", node))
            label { "Topic" input type="search" name="topic" value=(topic); }
            button { "Filter" }
        }
        div id="partitions" data-live {
            @if shown.is_empty() {
                (empty("No partitions", "change the filter, or create a topic"))
            } @else {
                @let headings = [
                    "Topic", "#Partition", "#Core", "#In", "#Out", "#Operations", "Placement"
                ];
                (table(
                    &headings,
                    html! {
                        @for it in shown { (row(console, (node, params), it, &activity.cores)) }
                    }
                ))
                (pager)
            }
        }
    };
    let rebalance = link("cores/rebalance", &[("node", &node.to_string())]);
    let actions = html! { a.button href=(rebalance) { "Rebalance…" } };
    Ok(View::new("Cores", body).with_actions(actions))
}

fn core_card(
    CoreRates { cpu, rates }: &CoreRates,
    history: Option<&Series>,
    params: &Params,
) -> Markup {
    html! {
        figure.card {
            figcaption { "Core " (cpu.core) ", shard " (cpu.shard) }
            strong.figure { (rates.shown_cpu_share()) }
            (line(history.unwrap_or(&Series::default()), Some(1.0)))
            dl.pairs {
                dt { "Partitions" }
                dd {
                    a href=(params.with(&[("shard", &cpu.shard.to_string()), ("page", "")])) {
                        (count(rates.partitions as i64))
                    }
                }
                dt { "Connections" } dd { (count(rates.connections as i64)) }
                dt { "In" } dd { (bytes_per_second(rates.in_bytes_per_second)) }
                dt { "Out" } dd { (bytes_per_second(rates.out_bytes_per_second)) }
                dt { "Crossing cores" } dd { (rates.shown_cross_core_share()) }
            }
        }
    }
}

fn row(
    console: &Console,
    (node, params): (i32, &Params),
    it: &Measured,
    cores: &[CoreRates],
) -> Markup {
    let label = format!("{}-{}", it.topic, it.partition);
    html! {
        tr {
            td { (topic_link(&it.topic)) @if it.pinned { " " span.tag { "pinned" } } }
            (number(Some(it.partition)))
            (number(Some(it.cpu.core)))
            (number(Some(bytes_per_second(it.in_bytes_per_second))))
            (number(Some(bytes_per_second(it.out_bytes_per_second))))
            (number(Some(per_second(it.operations_per_second))))
            td {
                @if console.is_read_only { "Shard " (it.cpu.shard) } @else {
                    form.inline method="post" action="cores/place" aria-label=(label) {
                        (hidden("node", node)) (hidden("topic", &*it.topic))
                        (hidden("partition", it.partition))
                        (hidden("filter", params.get("topic")))
                        select name="shard" aria-label="Shard" data-key={ (label) " shard" } {
                            @for CoreRates { cpu, .. } in cores {
                                option value=(cpu.shard) selected[*cpu == it.cpu] {
                                    "Shard " (cpu.shard)
                                }
                            }
                        }
                        @for verb in if it.pinned { ["Unpin", "Pin"] } else { ["Move", "Pin"] } {
                            button name="verb" value=(verb) data-key={ (label) (verb) } { (verb) }
                        }
                    }
                }
            }
        }
    }
}

pub fn place(console: &Console, form: &Params) -> Result<String> {
    let target = Target::Shard(form.required("shard")?);
    let action = match form.get("verb") {
        "Move" => Action::Move(target),
        "Pin" => Action::Pin(Some(target)),
        "Unpin" => Action::Unpin,
        other => bail!("{other:?} is nothing to do with a partition; use the buttons"),
    };
    let instruction = Instruction {
        topic: form.get("topic").into(),
        partition: form.required("partition")?,
        action,
    };
    let placed =
        console.clients.admin(Some(form.required("node")?))?.place(vec![instruction])?.pop();
    let done =
        describe(&placed.context("the broker did not confirm it; look at the partition's row")?);
    Ok(link("cores", &[("node", form.get("node")), ("topic", form.get("filter")), ("done", &done)]))
}

pub fn preview_rebalance(console: &Console, params: &Params) -> Result<View> {
    let node = chosen_node(console, params)?;
    let sample = LoadSample::take(&mut console.clients.admin(Some(node))?, REBALANCE_WINDOW)?;
    let (proposal, back) = (propose(&sample)?, link("cores", &[("node", &node.to_string())]));
    let moves = serde_json::to_string(&proposal.instructions())?;
    let body = html! {
        @match proposal.before.zip(proposal.after) {
            None => (empty("Nothing to move", "the node is idle. Try again while clients use it")),
            Some((share, _)) if proposal.moves.is_empty() => {
                (empty(
                    "No move would gain enough",
                    &format!("the busiest core has {} of the load", percent(share))
                ))
            }
            Some((before, after)) => {
                p {
                    "The busiest core would go from " b { (percent(before)) }
                    " of the load to " b { (percent(after)) } "."
                }
                (table(&["Topic", "#Partition", "From", "To"], html! {
                    @for (it, to) in &proposal.moves {
                        tr {
                            td { (topic_link(&it.topic)) } (number(Some(it.partition)))
                            td { (name(it.cpu)) } td { (name(*to)) }
                        }
                    }
                }))
            }
        }
        form.bar method="post" action="cores/rebalance" {
            @if !console.is_read_only && !proposal.moves.is_empty() {
                (hidden("node", node)) (hidden("moves", moves))
                button.primary { "Move " (counted(proposal.moves.len() as u64, "partition")) }
            }
            a.button href=(back) { "Back to the cores" }
        }
    };
    Ok(View::new(format!("Rebalance node {node}"), body))
}

pub fn rebalance(console: &Console, form: &Params) -> Result<String> {
    let moves = serde_json::from_str(form.get("moves"))?;
    let placed = console.clients.admin(Some(form.required("node")?))?.place(moves)?;
    let done = format!("Moved {}.", counted(placed.len() as u64, "partition"));
    Ok(link("cores", &[("node", form.get("node")), ("done", &done)]))
}
