//! A table's keys: a scan of a prefix, and one key with its history.

use anyhow::{Error, Result, bail};
use bytes::Bytes;
use maud::{Markup, html};

use crate::storage::table::Row;
use crate::tools::client::{AdminClient, ClientError};
use crate::tools::console::params::{Params, hex, link, parse_hex};
use crate::tools::console::state::Console;
use crate::tools::console::views::bytes::{block, headers, preview};
use crate::tools::console::views::frame::View;
use crate::tools::console::views::parts::{
    empty, facts, field, hidden, number, only_corelog, paged, sampled, table,
};
use crate::tools::console::views::units::time;
use crate::tools::queries::start::parse_point;
use crate::wire::protocol::tables::{TableAnswer, TableCommand, TableRequest};

const ROWS: usize = 50;
/// A longer key does not fit in a link.
const LONGEST_LINKED_KEY: usize = 16 << 10;

struct Table<'a> {
    admin: AdminClient,
    params: &'a Params,
}

impl Table<'_> {
    /// `point` is an offset, a time or an age, and is empty for now.
    fn rows(&mut self, request: TableRequest, point: &str) -> Result<Vec<Row>> {
        let point = Some(point.trim()).filter(|it| !it.is_empty()).map(parse_point).transpose();
        let (topic, point) =
            (self.params.get("topic").into(), point.map_err(Error::msg)?.unwrap_or_default());
        match self.admin.table(TableCommand { topic, partition: None, point, request })? {
            TableAnswer::Rows(rows) => Ok(rows.into_iter().flatten().collect()),
            _ => bail!("the broker's answer makes no sense; use its own version of corelog"),
        }
    }

    fn scan(&mut self) -> Result<Markup> {
        let params = self.params;
        let prefix = Bytes::copy_from_slice(params.get("prefix").as_bytes());
        // The field starts with a letter, as the empty key would leave it out.
        let after = params.get("after").strip_prefix('x').map(parse_hex).transpose()?;
        let skipped = params.optional("skip")?.unwrap_or(0);
        let scan = TableRequest::Scan { prefix, after, limit: ROWS.saturating_add(skipped) };
        let all = self.rows(scan, params.get("as-of"))?;
        let rows = all.get(skipped..).unwrap_or_default();
        // A link has only the start of a long key, and says how many keys to skip after that.
        let next = rows.last().map(|last| {
            let start = &last.key[..last.key.len().min(LONGEST_LINKED_KEY)];
            let skip = all.iter().filter(|it| *it.key > *start).count();
            params.with(&[("after", &format!("x{}", hex(start))), ("skip", &skip.to_string())])
        });
        // Large values make a page short without its being the last.
        let is_full = rows.len() == ROWS
            || all
                .iter()
                .map(|it| it.key.len() + it.value.as_ref().map_or(0, Bytes::len))
                .sum::<usize>()
                > 1 << 19;
        let cells = html! {
            @for it in rows {
                tr {
                    td.clip { a href=(key_link(params, it)) { (preview(Some(&it.key))) } }
                    td.clip { (preview(it.value.as_deref())) }
                    td.time { (time(it.timestamp)) }
                }
            }
        };
        Ok(html! {
            @if rows.is_empty() {
                (empty("No keys here", "try a shorter prefix, or write one with `corelog put`"))
            }
            @else { (table(&["Key", "Value", "Written (UTC)"], cells)) }
            div.pager {
                @if params.has("after") {
                    a.button href=(params.with(&[("after", ""), ("skip", "")])) { "First" }
                }
                @if let Some(next) = next.filter(|_| is_full) { a.button href=(next) { "Next" } }
            }
        })
    }

    /// As many of the latest versions as fit in an answer, and whether that left any out.
    fn history(&mut self, key: &Bytes, limit: usize, point: &str) -> Result<(Vec<Row>, bool)> {
        match self.rows(TableRequest::History { key: key.clone(), limit }, point) {
            Err(error)
                if limit > 1 && matches!(error.downcast_ref(), Some(ClientError::Declined(_))) =>
            {
                Ok((self.history(key, limit / 2, point)?.0, true))
            }
            rows => Ok((rows?, false)),
        }
    }

    fn key(&mut self, key: Bytes) -> Result<Markup> {
        let (params, point) = (self.params, self.params.get("as-of"));
        let current = self.rows(TableRequest::Get(vec![key.clone()]), point)?.pop();
        let limit = params.optional("versions")?.unwrap_or(ROWS);
        let (mut versions, is_cut) = self.history(&key, limit, point)?;
        versions.reverse();
        let id = |it: &Row| format!("{}-{}", it.partition, it.offset);
        let wanted = Some(params.get("version").to_owned())
            .filter(|it| !it.is_empty())
            .or(current.as_ref().map(id));
        let place = versions.iter().position(|it| Some(id(it)) == wanted);
        let to = |it: &Row| params.with(&[("version", &id(it))]);
        let (shown, pager) = paged(&versions, params, "page")?;
        let cells = html! {
            @for it in shown {
                tr.chosen[Some(id(it)) == wanted] {
                    td.time { a href=(to(it)) { (time(it.timestamp)) } }
                    (number(Some(it.partition))) (number(Some(it.offset.0)))
                    td.clip {
                        @if it.value.is_some() {
                            (preview(it.value.as_deref()))
                        } @else { span.tag.warn { "deleted" } }
                    }
                }
            }
        };
        Ok(html! {
            @match place.map(|at| &versions[at]).or(current.as_ref()) {
                None => (empty(
                    "The key has no value", "check its spelling, or scan for its prefix"
                )),
                Some(it) => {
                    (facts(&[
                        ("Key", preview(Some(&key))),
                        (
                            "Version",
                            html! {
                                @if current.as_ref() == Some(it) { "Current" } @else { "Earlier" }
                            }
                        ),
                        ("Written (UTC)", html! { (time(it.timestamp)) }),
                    ]))
                    (block("Value", it.value.as_deref()))
                    (headers(&it.headers))
                }
            }
            @if !versions.is_empty() {
                div.pager {
                    @if let Some(it) = versions.get(place.map_or(0, |at| at + 1)) {
                        a.button href=(to(it)) { "Older" }
                    }
                    @if let Some(at @ 1..) = place {
                        a.button href=(to(&versions[at - 1])) { "Newer" }
                    }
                }
                h2 { "History" }
                (table(&["Written (UTC)", "#Partition", "#Offset", "Value"], cells))
                (pager)
                @if is_cut {
                    p { "Older versions do not fit in one answer. Fill in As of to see them." }
                } @else if versions.len() == limit {
                    p {
                        a href=(params.with(&[("versions", &(4 * limit).to_string())])) {
                            "Load older versions"
                        }
                    }
                }
            }
        })
    }
}

fn key_link(params: &Params, row: &Row) -> String {
    let (topic, point) = (("topic", params.get("topic")), ("as-of", params.get("as-of")));
    match str::from_utf8(&row.key)
        .ok()
        .filter(|it| !it.is_empty() && !it.contains(char::is_control))
    {
        _ if row.key.len() > LONGEST_LINKED_KEY => link(
            "message",
            &[
                topic,
                ("partition", &row.partition.to_string()),
                ("offset", &row.offset.to_string()),
            ],
        ),
        Some(text) => link("tables", &[topic, ("key", text), point]),
        None => link("tables", &[topic, ("bytes", &format!("x{}", hex(&row.key))), point]),
    }
}

pub fn show(console: &Console, params: &Params) -> Result<View> {
    let topic = params.get("topic");
    if !console.clients.is_corelog {
        return Ok(View::new("Tables", only_corelog("tables")));
    } else if topic.is_empty() {
        return list(console, params);
    }
    let mut table = Table { admin: console.clients.admin(None)?, params };
    let typed = params.has("key").then(|| Bytes::copy_from_slice(params.get("key").as_bytes()));
    let key = params.get("bytes").strip_prefix('x').map(parse_hex).transpose()?.or(typed);
    let body = html! {
        div.forms {
            @for (name, label, verb) in [("key", "Key", "Look up"), ("prefix", "Prefix", "Scan")] {
                form.bar action="tables" aria-label=(verb) {
                    (hidden("topic", topic))
                    (field(params, name, label, ""))
                    (field(params, "as-of", "As of", "15m or a time"))
                    button { (verb) }
                }
            }
        }
        @match key { Some(key) => (table.key(key)?), None => (table.scan()?), }
    };
    let actions = html! { a.button href=(link("topic", &[("name", topic)])) { "About the topic" } };
    Ok(View::new(format!("Table {topic}"), body).with_actions(actions))
}

fn list(console: &Console, params: &Params) -> Result<View> {
    let names = sampled(&console.inventory.read().tables, |all| {
        let all = Vec::from_iter(all);
        let (shown, pager) = paged(&all, params, "page")?;
        Ok(html! {
            @if all.is_empty() {
                (empty(
                    "No tables yet", "a topic becomes a table with the setting `corelog.table=true`"
                ))
            }
            ul.choices {
                @for it in shown { li { a.name href=(link("tables", &[("topic", it)])) { (it) } } }
            }
            (pager)
        })
    })?;
    Ok(View::new("Tables", html! { div id="tables" data-live { (names) } }))
}
