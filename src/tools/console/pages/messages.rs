//! Browsing, searching and following a topic's messages.
//!
//! Each answer is one step. The script follows a link with `data-auto`, and adds the rows it gets.

use anyhow::{Context, Result};
use maud::{Markup, html};

use crate::base::record::StoredRecord;
use crate::base::types::units::format_size;
use crate::tools::client::{Cluster, Topic};
use crate::tools::console::browse::{Filter, Newest, Oldest, PAGE, Reader, Search, Spans};
use crate::tools::console::params::{Params, link};
use crate::tools::console::state::Console;
use crate::tools::console::views::bytes::preview;
use crate::tools::console::views::frame::View;
use crate::tools::console::views::parts::{checkbox, empty, field, number, sampled};
use crate::tools::console::views::units::{count, time};
use crate::tools::queries::start::Start;
use crate::tools::text::counted;

const SUGGESTED_TOPICS: usize = 200;

struct Query<'a> {
    partition: Option<i32>,
    from: Option<Start>,
    filter: Filter<'a>,
    follows: bool,
}

impl Query<'_> {
    /// A partition without a leader is left out.
    fn spans(&self, cluster: &mut Cluster, topic: &Topic, from: Start) -> Result<Spans> {
        let led = || topic.indexes().filter(|it| topic.leader(*it).is_ok()).collect();
        let indexes = self.partition.map_or_else(led, |it| vec![it]);
        let spans = from.locate(cluster, &topic.name, &indexes)?;
        Ok(indexes.into_iter().zip(spans).collect())
    }

    fn search(&self, cluster: &mut Cluster, topic: &Topic, last: Option<Search>) -> Result<Search> {
        match last {
            Some(Search::Newest(last)) if last.is_finished() => {
                let spans = self.spans(cluster, topic, Start::Beginning)?;
                Ok(Search::Newest(Newest::new(topic.id, spans, Some(last))))
            }
            Some(last) => Ok(last),
            None => self.begin(cluster, topic),
        }
    }

    fn begin(&self, cluster: &mut Cluster, topic: &Topic) -> Result<Search> {
        let is_filtered = !self.filter.is_empty();
        let usual = if self.follows && is_filtered { Start::End } else { Start::Beginning };
        let spans = self.spans(cluster, topic, self.from.unwrap_or(usual))?;
        Ok(if self.follows || (self.from.is_none() && !is_filtered) {
            Search::Newest(Newest::new(topic.id, spans, None))
        } else {
            Search::Oldest(Oldest::new(spans))
        })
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
        (params.partition()?, params.optional("from")?, params.has("follow"));
    let (query, searches) = (Query { partition, from, filter, follows }, &console.searches);
    let searches = &mut *searches.lock().expect("no holder panics");
    let resumed = params
        .optional("resume")?
        .map(|id| searches.get(id).context("this search has expired; start it again"));
    let (rows, search, offline) = console.clients.with(|cluster| {
        cluster.committed_only = params.has("committed");
        let topic = cluster.topic(name)?;
        let mut search = query.search(cluster, &topic, resumed.transpose()?)?;
        let offline =
            topic.partitions.iter().filter(|it| partition.is_none() && it.leader.is_none()).count();
        let sieve =
            |index, it: &StoredRecord| query.filter.matches(it).then(|| row(name, index, it));
        let reader = &mut Reader::new(cluster, topic, &sieve);
        let rows = match &mut search {
            Search::Oldest(it) => Vec::from_iter(it.step(reader)?.into_values()),
            Search::Newest(it) => Vec::from_iter(it.step(reader)?.into_values().rev()),
        };
        Ok((rows, search, offline))
    })?;
    let (mode, is_finished, progress) = match &search {
        _ if follows => (
            "follow",
            false,
            html! { "Following. Up to " (PAGE) " of the newest messages are added each second." },
        ),
        Search::Newest(it) if it.is_finished() => (
            "newest",
            true,
            html! { "The newest messages. To go further back, say where to start from." },
        ),
        Search::Newest(_) => {
            ("newest", false, html! { progress {} " Looking for the newest messages." })
        }
        Search::Oldest(it) => ("search", it.is_finished(), share_read(it)),
    };
    let next =
        (!is_finished).then(|| params.with(&[("resume", &searches.add(search).to_string())]));
    Ok(html! {
        @if offline > 0 {
            p.notice.warn {
                "This leaves out " (counted(offline as u64, "partition")) " without a leader."
            }
        }
        div id="trouble" {}
        div.bar.progress {
            div id="progress" role="status" {
                (progress)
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

fn share_read(search: &Oldest) -> Markup {
    let (total, read) = (search.total, search.total - search.left());
    html! {
        progress max=(total.max(1)) value=(if total == 0 { 1 } else { read }) {}
        " Read " (count(read)) " of " (count(total)) " offsets."
    }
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
