//! Resetting a group's offsets to exactly those that a preview has shown.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use maud::html;
use uuid::Uuid;

use crate::tools::console::params::{Params, link};
use crate::tools::console::state::Console;
use crate::tools::console::views::frame::View;
use crate::tools::console::views::parts::{hidden, number, paged, table, topic_link};
use crate::tools::console::views::units::count;
use crate::tools::queries::reset::{self, Choice, Move};
use crate::tools::text::counted;

pub fn preview(console: &Console, params: &Params) -> Result<View> {
    console.check_writable()?;
    let (id, to, partition) = (params.get("id"), params.required("to")?, params.partition()?);
    ensure!(partition.is_none() || params.has("topic"), "the partition has no topic; name one");
    let choice = params
        .optional("topic")?
        .map(|topic| Choice { topic, partitions: partition.map(|it| vec![it]) });
    let moves =
        console.clients.with(|cluster| Ok(reset::plan(cluster, id, to, choice.as_slice())?))?;
    ensure!(!moves.is_empty(), "the group has no offsets; name a topic");
    let change = |it: &Move| it.previous_offset.map(|before| it.offset - before.max(it.log_start));
    let [skipped, repeated] =
        [1, -1].map(|sign| moves.iter().filter_map(change).map(|it| (sign * it).max(0)).sum());
    let topic_ids = BTreeMap::from_iter(moves.iter().map(|it| (&it.topic, it.topic_id)));
    let (shown, pager) = paged(&moves, params, "page")?;
    let body = html! {
        p.notice.warn {
            "This replaces the offsets of " b { (id) } " in "
            (counted(moves.len() as u64, "partition"))
            ". The group will skip " b { (count(skipped)) }
            " offsets, and read " b { (count(repeated)) } " again."
        }
        (table(&["Topic", "#Partition", "#Now", "#Afterwards", "#Change"], html! {
            @for it in shown {
                tr {
                    td { (topic_link(&it.topic)) } (number(Some(it.partition)))
                    (number(it.previous_offset)) (number(Some(it.offset)))
                    (number(change(it).map(count)))
                }
            }
        }))
        (pager)
        form.bar method="post" action="group/reset" {
            (hidden("id", id)) (hidden("moves", serde_json::to_string(&moves)?))
            (hidden("topics", serde_json::to_string(&topic_ids)?))
            button.danger { "Reset the offsets" }
            a.button href=(link("group", &[("id", id)])) { "Cancel" }
        }
    };
    Ok(View::new(format!("Reset {id}?"), body))
}

pub fn apply(console: &Console, form: &Params) -> Result<String> {
    let (id, moves) = (form.get("id"), serde_json::from_str::<Vec<Move>>(form.get("moves"))?);
    console.clients.with(|cluster| {
        for (name, previewed) in
            serde_json::from_str::<BTreeMap<String, Option<Uuid>>>(form.get("topics"))?
        {
            ensure!(
                cluster.topic(&name)?.id == previewed,
                "topic {name:?} has been created anew since the preview; preview the reset again"
            );
        }
        Ok(reset::apply(cluster, id, &moves)?)
    })?;
    Ok(link("group", &[("id", id), ("done", "The offsets were reset.")]))
}
