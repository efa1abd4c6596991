//! Browsing, searching and following a topic's messages.
//!
//! Each answer is one step. The script follows a link with `data-auto`, and adds the rows it gets.

use anyhow::{Context, Result};
use maud::{Markup, html};

use crate::base::record::StoredRecord;
use crate::base::types::Offset;
use crate::base::types::units::format_size;
use crate::tools::client::{Cluster, Cursor, OffsetSpec, Topic};
use crate::tools::console::browse::{Filter, Keep, PAGE, Position};
use crate::tools::console::params::{Params, link};
use crate::tools::console::state::Console;
use crate::tools::console::views::bytes::preview;
use crate::tools::console::views::frame::View;
use crate::tools::console::views::parts::{checkbox, empty, field, number, sampled};
use crate::tools::console::views::units::{count, time};
use crate::tools::queries::start::Start;
use crate::tools::text::counted;

/// The newest messages are sought among about this many, over all partitions.
const NEWEST_CANDIDATES: usize = 2000;
const SUGGESTED_TOPICS: usize = 200;

struct Query<'a> {
    partition: Option<i32>,
    from: Option<Start>,
    filter: Filter<'a>,
    follows: bool,
}

impl Query<'_> {
    fn keep(&self) -> Keep {
        let is_tail = self.from.is_none() && self.filter.is_empty();
        if self.follows || is_tail { Keep::Newest } else { Keep::Oldest }
    }

    /// A partition without a leader is left out.
    fn begin(&self, cluster: &mut Cluster, topic: &Topic) -> Result<Position> {
        let led = || topic.indexes().filter(|it| topic.leader(*it).is_ok()).collect();
        let indexes = self.partition.map_or_else(led, |it| vec![it]);
        let usual =
            if self.follows && !self.filter.is_empty() { Start::End } else { Start::Beginning };
        let spans = self.from.unwrap_or(usual).locate(cluster, &topic.name, &indexes)?;
        let cursors = indexes.into_iter().zip(spans);
        Ok(Position::new(
            cursors
                .map(|(partition, it)| Cursor { partition, next: it.start, end: Some(it.end) })
                .collect(),
        ))
    }

    fn catch_up(&self, cluster: &mut Cluster, topic: &Topic, position: &mut Position) {
        let ends =
            cluster.all_offsets(&[topic], OffsetSpec::End).remove(&topic.name).unwrap_or_default();
        position
            .cursors
            .iter_mut()
            .for_each(|it| it.end = ends.get(&it.partition).copied().or(it.end));
    }

    /// Passes over what would not be among the newest anyway.
    fn skip_old(&self, position: &mut Position) {
        if self.keep() == Keep::Newest && self.filter.is_empty() {
            let active = position.cursors.iter().filter(|it| it.end > Some(it.next)).count();
            // Twice a page leaves room for transactions' markers.
            let each = (NEWEST_CANDIDATES / active.max(1)).clamp(2, 2 * PAGE) as i64;
            position
                .cursors
                .iter_mut()
                .for_each(|it| it.next = it.next.max(it.end.unwrap_or(Offset(0)) + -each));
        }
    }
}

pub fn list(console: &Console, params: &Params) -> Result<View> {
    let (name, lists) = (params.get("topic").trim(), console.inventory.read());
    let own =
        lists.topics.iter().flatten().flatten().map(|it| &it.summary).filter(|it| !it.internal);
    let names = Vec::from_iter(own.take(SUGGESTED_TOPICS).map(|it| it.topic.clone()));
    let choice = sampled(&lists.topics, |_| Ok(choice(&names)))?;
    drop(lists);
    let body = html! {
        form.bar action="messages" role="search" {
            label {
                "Topic"
                input type="text" name="topic" value=(name) list="topics" required
                    autocomplete="off";
            }
            datalist id="topics" { @for it in &names { option value=(it) {} } }
            (field(params, "partition", "Partition", "all"))
            (field(params, "from", "From", "start, 42, 15m, a time"))
            (field(params, "key", "Key contains", ""))
            (field(params, "value", "Value contains", ""))
            (field(params, "header", "Header contains", "name=value"))
            (checkbox(params, "committed", "Committed only"))
            button.primary { "Show" }
            button name="follow" value="on" { "Follow" }
        }
        @if name.is_empty() {
            div id="choice" data-live { (choice) }
        } @else { (results(console, name, params)?) }
    };
    let actions = html! {
        @if !name.is_empty() {
            a.button href=(link("topic", &[("name", name)])) { "About the topic" }
            @if !console.is_read_only {
                a.button href=(link("messages/produce", &[("topic", name)])) { "Produce…" }
            }
        }
    };
    let title = if name.is_empty() { "Messages".into() } else { format!("Messages of {name}") };
    Ok(View::new(title, body).with_actions(actions))
}

fn choice(names: &[String]) -> Markup {
    html! {
        @if names.is_empty() { (empty("No topics yet", "create one on the page Topics")) } @else {
            h2 { "Choose a topic" }
            ul.choices {
                @for it in names {
                    li { a.name href=(link("messages", &[("topic", it)])) { (it) } }
                }
            }
        }
    }
}

fn results(console: &Console, name: &str, params: &Params) -> Result<Markup> {
    let filter =
        Filter { key: params.get("key"), value: params.get("value"), header: params.get("header") };
    let (partition, from, follows) =
        (params.optional("partition")?, params.optional("from")?, params.has("follow"));
    let (query, searches) = (Query { partition, from, filter, follows }, &console.searches);
    let searches = &mut *searches.lock().expect("no holder panics");
    let resumed = params
        .optional("resume")?
        .map(|id| searches.get(id).context("this search has expired; start it again"));
    let (mut rows, position, offline) = console.clients.with(|cluster| {
        cluster.committed_only = params.has("committed");
        let topic = cluster.topic(name)?;
        let mut position = resumed.unwrap_or_else(|| query.begin(cluster, &topic))?;
        if follows {
            query.catch_up(cluster, &topic, &mut position);
        }
        query.skip_old(&mut position);
        let offline =
            topic.partitions.iter().filter(|it| partition.is_none() && it.leader.is_none()).count();
        let rows =
            position.step((cluster, topic), (&query.filter, query.keep()), |index, it| {
                row(name, index, it)
            })?;
        Ok((rows, position, offline))
    })?;
    let is_newest_first = query.keep() == Keep::Newest;
    if is_newest_first {
        rows.reverse();
    }
    let (total, left) = (position.total, position.left());
    let next = (follows || left > 0)
        .then(|| params.with(&[("resume", &searches.add(position).to_string())]));
    let mode = if follows {
        "follow"
    } else if is_newest_first {
        "newest"
    } else {
        "search"
    };
    Ok(html! {
        @if offline > 0 {
            p.notice.warn {
                "This leaves out " (counted(offline as u64, "partition")) " without a leader."
            }
        }
        div id="trouble" {}
        div.bar.progress {
            div id="progress" role="status" {
                @if follows {
                    "Following. Up to " (PAGE) " of the newest messages are added each second."
                }
                @else if is_newest_first {
                    "The newest messages. To go further back, say where to start from."
                }
                @else {
                    progress max=(total.max(1)) value=(if total == 0 { 1 } else { total - left }) {}
                    " Read " (count(total - left)) " of " (count(total)) " offsets."
                }
                @if let Some(next) = &next {
                    " "
                    a.button id="next" href=(next) data-auto[follows || rows.len() < PAGE] {
                        "More"
                    }
                }
            }
            button id="stop" type="button" hidden { "Stop" }
        }
        div.scroll {
            table.messages {
                thead {
                    tr {
                        th { "Time (UTC)" } th.number { "Partition" } th.number { "Offset" }
                        th { "Key" } th { "Value" } th.number { "Size" }
                    }
                }
                tbody id="rows" data-mode=(mode) data-page=(PAGE) { @for row in &rows { (row) } }
            }
        }
        div id="nothing" {
            @if next.is_none() {
                (empty(
                    "No messages", "start from an earlier point, loosen the filters, or produce one"
                ))
            }
        }
    })
}

fn row(topic: &str, partition: i32, it: &StoredRecord) -> Markup {
    let (index, offset) = (partition.to_string(), it.offset.to_string());
    html! {
        tr {
            td.time { (time(it.timestamp)) }
            (number(Some(partition)))
            td.number {
                a href=(link(
                    "message", &[("topic", topic), ("partition", &index), ("offset", &offset)]
                )) { (offset) }
            }
            td.clip { (preview(it.key.as_deref())) }
            td.clip { (preview(it.value.as_deref())) }
            (number(it.value.as_ref().map(|it| format_size(it.len() as u64))))
        }
    }
}
