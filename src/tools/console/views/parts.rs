//! Tables, forms' fields, pagers and the states without content.

use anyhow::Result;
use maud::{Markup, Render, html};

use crate::tools::console::inventory::Sampled;
use crate::tools::console::params::{ENCODED, Params, link};

const ROWS: usize = 100;

/// A message of the commands, as a sentence with its `commands` marked.
pub fn sentence(message: &str) -> Markup {
    let mut text = message.trim_end_matches('.').to_owned() + ".";
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    html! {
        @for (place, part) in text.split('`').enumerate() {
            @if place % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

pub fn empty(title: &str, advice: &str) -> Markup {
    html! { div.empty { strong { (title) } p { (sentence(advice)) } } }
}

pub fn only_corelog(what: &str) -> Markup {
    empty("This is not corelog", &format!("only corelog has {what}. The other pages work here"))
}

/// `show` once the list has been sampled.
pub fn sampled<T>(list: &Sampled<T>, show: impl FnOnce(&T) -> Result<Markup>) -> Result<Markup> {
    match list {
        None => Ok(loading()),
        Some(Err(cause)) => Ok(empty("The list cannot be read", cause)),
        Some(Ok(list)) => show(list),
    }
}

pub fn loading() -> Markup {
    html! { div aria-busy="true" { (empty("Loading", "this appears by itself in a moment")) } }
}

/// A heading that starts with `#` is over numbers.
pub fn table(headings: &[&str], rows: Markup) -> Markup {
    let headings = headings.iter().map(|it| (it.trim_start_matches('#'), it.starts_with('#')));
    table_under(
        html! { @for (text, is_number) in headings { th.number[is_number] { (text) } } },
        rows,
    )
}

pub fn table_under(headings: Markup, rows: Markup) -> Markup {
    html! { div.scroll { table { thead { tr { (headings) } } tbody { (rows) } } } }
}

/// A heading that sorts by `key`. Numbers come largest first, and names in their order.
pub fn sorting(params: &Params, key: &str, text: &str, is_number: bool) -> Markup {
    let order = if is_number { "descending" } else { "ascending" };
    html! {
        th.number[is_number] aria-sort=[(params.get("sort") == key).then_some(order)] {
            a href=(params.with(&[("sort", key), ("page", "")])) { (text) }
        }
    }
}

pub fn number(text: Option<impl Render>) -> Markup {
    html! { td.number { @if let Some(text) = text { (text) } @else { span.faint { "–" } } } }
}

/// The part of `all` that the field `name` asks for, and links to the other parts.
pub fn paged<'a, T>(all: &'a [T], params: &Params, name: &str) -> Result<(&'a [T], Markup)> {
    let last = all.len().div_ceil(ROWS).max(1);
    let page = params.optional::<usize>(name)?.unwrap_or(1).clamp(1, last);
    let rows = (page - 1) * ROWS..all.len().min(page * ROWS);
    let to = |page: usize| params.with(&[(name, &page.to_string())]);
    let links = html! {
        @if last > 1 {
            div.pager {
                span {
                    (rows.start + 1) " to " (rows.end) " of "
                    (super::units::count(all.len() as i64))
                }
                @if page > 1 { a.button href=(to(page - 1)) { "Previous" } }
                @if page < last { a.button href=(to(page + 1)) { "Next" } }
            }
        }
    };
    Ok((&all[rows], links))
}

/// A text field that starts with what the page was asked for.
pub fn field(params: &Params, name: &str, label: &str, hint: &str) -> Markup {
    html! {
        label {
            (label)
            input type="text" name=(name) value=(params.get(name)) placeholder=(hint)
                autocomplete="off" spellcheck="false";
        }
    }
}

pub fn checkbox(params: &Params, name: &str, label: &str) -> Markup {
    html! { label.check { input type="checkbox" name=(name) checked[params.has(name)]; (label) } }
}

pub fn hidden(name: &str, value: impl ToString) -> Markup {
    let value = value.to_string();
    if value.contains(char::is_control) {
        return hidden(ENCODED, serde_urlencoded::to_string([(name, value)]).expect("it is text"));
    }
    html! { input type="hidden" name=(name) value=(value); }
}

pub fn matches(name: &str, search: &str) -> bool {
    search.is_empty() || name.to_lowercase().contains(&search.trim().to_lowercase())
}

pub fn topic_link(name: &str) -> Markup {
    html! { a.name href=(link("topic", &[("name", name)])) { (name) } }
}

/// Labelled values in a row.
pub fn facts(all: &[(&str, Markup)]) -> Markup {
    html! { dl.facts { @for (label, value) in all { div { dt { (label) } dd { (value) } } } } }
}
