//! The list of groups, and one group's members and lag, or its queues.

use anyhow::Result;
use maud::{Markup, html};

use crate::tools::client::Group;
use crate::tools::console::inventory::Lists;
use crate::tools::console::params::{Params, link};
use crate::tools::console::state::Console;
use crate::tools::console::views::frame::View;
use crate::tools::console::views::parts::{
    empty, facts, field, hidden, matches, number, paged, sampled, sorting, table, table_under,
    topic_link,
};
use crate::tools::console::views::plot::{card, line};
use crate::tools::console::views::units::{count, rounded};
use crate::tools::queries::groups::{self, Summary};
use crate::tools::queries::queues::{self, Queue};
use crate::tools::text::{age, cell};

pub fn list(console: &Console, params: &Params) -> Result<View> {
    let lists = console.inventory.read();
    let body = html! {
        form.bar action="groups" role="search" {
            label { "Id" input type="search" name="search" value=(params.get("search")); }
            (hidden("sort", params.get("sort")))
            button { "Search" }
        }
        div id="groups" data-live { (sampled(&lists.groups, |all| rows(all, &lists, params))?) }
    };
    Ok(View::new("Groups and queues", body))
}

fn state(state: &str) -> Markup {
    html! { span.tag.good[state.eq_ignore_ascii_case("stable")] { (state) } }
}

fn rows(all: &[Summary], lists: &Lists, params: &Params) -> Result<Markup> {
    let mut found =
        Vec::from_iter(all.iter().filter(|it| matches(&it.listed.group, params.get("search"))));
    if params.get("sort") == "lag" {
        found.sort_by_key(|it| std::cmp::Reverse(it.lag));
    }
    let (shown, pager) = paged(&found, params, "page")?;
    let headings = html! {
        (sorting(params, "", "Group", false)) th { "Type" } th { "State" }
        (sorting(params, "lag", "Lag", true)) th { "Lag over time" }
    };
    let rows = html! {
        @for Summary { listed: it, lag } in shown {
            tr {
                td.clip {
                    a.name href=(link("group", &[("id", &it.group)])) {
                        @if it.group.is_empty() { "(no id)" } (it.group)
                    }
                }
                td { (it.kind) }
                td { (state(it.state.as_deref().unwrap_or("unknown"))) }
                (number(lag.map(count)))
                td.spark {
                    @if let Some(series) = lists.lags.get(&it.group) { (line(series, None)) }
                }
            }
        }
    };
    Ok(match found.is_empty() {
        true if all.is_empty() => empty(
            "No groups yet",
            "a group appears when a consumer joins it. Try `corelog consume TOPIC --group NAME`",
        ),
        true => empty("No group has that in its id", "search for a shorter part of it"),
        false => html! { (table_under(headings, rows)) (pager) },
    })
}

pub fn show(console: &Console, params: &Params) -> Result<View> {
    let id = params.get("id");
    let (group, lag, partitions) = console.clients.with(|cluster| {
        let group = cluster.group(id)?;
        if group.is_shared() {
            let it = queues::describe(cluster, group, console.clients.is_corelog)?;
            return Ok((it.group, count(it.lag), shared(&it.partitions, params)?));
        }
        let times = &mut console.record_times.lock().expect("no holder panics");
        let it = groups::describe(cluster, group, times)?;
        let partitions = progress(&it.partitions, params)?;
        Ok((it.group, format!("{} ({} behind)", count(it.lag), age(it.lag_ms)), partitions))
    })?;
    let history = console.inventory.read().lags.get(id).cloned().unwrap_or_default();
    let body = html! {
        div id="group" data-live {
            (facts(&[
                ("Type", html! { (group.kind) }),
                ("State", state(&group.state)),
                ("Assignor", html! { span.name { (cell(group.assignor.as_ref())) } }),
                ("Lag", html! { (lag) }),
            ]))
            div.wide { (card("Lag over time", &history, rounded)) }
            (partitions)
            (members(&group, params)?)
        }
        @if !console.is_read_only {
            h2 { "Reset the offsets" }
            form.bar action="group/reset" {
                (hidden("id", id))
                label {
                    "To"
                    input type="text" name="to" required placeholder="start, end, 42, 15m, a time";
                }
                (field(params, "topic", "Topic", "all of the group's"))
                (field(params, "partition", "Partition", "all"))
                button { "Preview the reset" }
            }
        }
    };
    Ok(View::new(id, body))
}

fn progress(all: &[groups::Progress], params: &Params) -> Result<Markup> {
    let (shown, pager) = paged(all, params, "page")?;
    let rows = html! {
        @for it in shown {
            tr {
                td { (topic_link(&it.topic)) }
                (number(Some(it.partition))) (number(it.committed_offset)) (number(it.end_offset))
                (number(it.lag.map(count))) (number(it.lag_ms.map(age)))
                td.clip.name { (it.member_id.as_deref().unwrap_or_default()) }
            }
        }
    };
    let headings = ["Topic", "#Partition", "#Committed", "#End", "#Lag", "#Behind by", "Member"];
    Ok(html! {
        h2 { "Partitions" }
        @if all.is_empty() { (empty("No offsets", "they appear when a member commits")) }
        @else { (table(&headings, rows)) (pager) }
    })
}

fn shared(all: &[Queue], params: &Params) -> Result<Markup> {
    let (shown, pager) = paged(all, params, "page")?;
    let counts = |it: &Queue| [it.lag, it.ready, it.in_flight, it.waiting, it.dead, it.removed];
    let total = |place: usize| all.iter().map(|it| counts(it)[place]).sum::<Option<i64>>();
    let rows = html! {
        @for it in shown {
            tr {
                td { (topic_link(&it.topic)) } (number(Some(it.partition)))
                (number(it.start_offset))
                @for it in counts(it) { (number(it.map(count))) }
            }
        }
        tr.total {
            td colspan="3" { "All" } @for place in 0..6 { (number(total(place).map(count))) }
        }
    };
    let headings = [
        "Topic",
        "#Partition",
        "#Start",
        "#Lag",
        "#Ready",
        "#In flight",
        "#Waiting",
        "#Dead",
        "#Removed",
    ];
    Ok(html! {
        h2 { "Queues" }
        @if all.is_empty() { (empty("No queues", "they appear when a member fetches")) }
        @else { (table(&headings, rows)) (pager) }
    })
}

fn members(group: &Group, params: &Params) -> Result<Markup> {
    let (shown, pager) = paged(&group.members, params, "members")?;
    let rows = html! {
        @for it in shown {
            tr {
                td.clip.name { (it.member_id) } td.clip.name { (it.client_id) }
                td.clip.name { (it.host) }
                (number(Some(it.assignment.values().map(Vec::len).sum::<usize>())))
            }
        }
    };
    Ok(html! {
        h2 { "Members" }
        @if shown.is_empty() {
            (empty(
                "No members",
                "start a consumer with this group's id. It goes on from the offsets above"
            ))
        }
        @else { (table(&["Member", "Client", "Host", "#Partitions"], rows)) (pager) }
    })
}
