//! Users, ACLs and quotas.

use std::collections::BTreeMap;

use anyhow::Result;
use kafka_protocol::ResponseError::SecurityDisabled;
use maud::{Markup, html};

use crate::base::access::{Acl, Entity, Limit, Name, Rate, Scram};
use crate::tools::client::ClientError;
use crate::tools::console::params::Params;
use crate::tools::console::state::Console;
use crate::tools::console::views::frame::View;
use crate::tools::console::views::parts::{empty, matches, number, paged, table};
use crate::tools::console::views::units::{bytes_per_second, rounded};

const NO_ACLS: &str =
    "add one with `corelog acl add`. They apply once the broker has an authorizer";

/// A login may be allowed to see some of the three and not the others.
fn section<T>(
    title: &str,
    all: Result<Vec<T>, ClientError>,
    advice: &str,
    show: impl FnOnce(Vec<T>) -> Result<Markup>,
) -> Result<Markup> {
    let content = match all {
        Err(error) if error.code() == Some(SecurityDisabled) => {
            empty("Not in use", "the broker has no authorizer, so everyone may do everything")
        }
        Err(error)
            if error.code().is_some() || matches!(error, ClientError::Unsupported { .. }) =>
        {
            empty("Not shown", &error.to_string())
        }
        Ok(all) if all.is_empty() => empty("None", advice),
        all => show(all?)?,
    };
    Ok(html! { section aria-label=(title) { h2 { (title) } (content) } })
}

pub fn show(console: &Console, params: &Params) -> Result<View> {
    let search = params.get("search");
    let sections = console.clients.with(|cluster| {
        Ok(html! {
            (section(
                "Users", cluster.users(), "add one with `corelog user add`", |it| users(it, params)
            )?)
            (section("ACLs", cluster.acls(), NO_ACLS, |it| acls(it, params))?)
            (section(
                "Quotas", cluster.quotas(), "set one with `kafka-configs`", |it| quotas(it, params)
            )?)
        })
    })?;
    let body = html! {
        form.bar action="access" role="search" {
            label { "User or resource" input type="search" name="search" value=(search); }
            button { "Search" }
        }
        (sections)
    };
    Ok(View::new("Access", body))
}

fn users(credentials: Vec<(String, Scram)>, params: &Params) -> Result<Markup> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for (user, scram) in credentials.into_iter().filter(|it| matches(&it.0, params.get("search"))) {
        all.entry(user).or_default().push(scram.name());
    }
    let all = Vec::from_iter(all);
    let (shown, pager) = paged(&all, params, "users")?;
    let rows = html! {
        @for (user, names) in shown { tr { td.name { (user) } td { (names.join(", ")) } } }
    };
    Ok(html! { (table(&["User", "Mechanisms"], rows)) (pager) })
}

fn acls(mut all: Vec<Acl>, params: &Params) -> Result<Markup> {
    all.retain(|it| [&it.principal, &it.name].iter().any(|it| matches(it, params.get("search"))));
    all.sort_by(|a, b| a.principal.cmp(&b.principal).then(a.cmp(b)));
    let (shown, pager) = paged(&all, params, "acls")?;
    let rows = html! {
        @for Acl { name, principal, rule } in shown {
            tr {
                td.name { (principal) }
                td {
                    @if rule.allows { span.tag.good { "allow" } } @else { span.tag.bad { "deny" } }
                }
                td { (format!("{:?}", rule.operation)) }
                td { (format!("{:?}", rule.kind)) }
                td.name { (name) @if rule.is_prefix { " " span.tag { "prefix" } } }
                td.name { (rule.host) }
            }
        }
    };
    Ok(html! {
        (table(&["Principal", "Permission", "Operation", "Resource", "Name", "Host"], rows))
        (pager)
    })
}

fn quotas(mut all: Vec<(Entity, Rate, Limit)>, params: &Params) -> Result<Markup> {
    let is_sought = |it: &Option<Name>| {
        matches(if let Some(Name::Is(name)) = it { name } else { "" }, params.get("search"))
    };
    all.retain(|(it, ..)| is_sought(&it.user) || is_sought(&it.client));
    let (shown, pager) = paged(&all, params, "quotas")?;
    let name = |it: &Option<Name>| {
        html! {
            @match it {
                Some(Name::Is(name)) => td.name { (name) },
                Some(Name::Default) => td { span.tag { "default" } },
                None => td.faint { "any" },
            }
        }
    };
    let rows = html! {
        @for (entity, rate, Limit(limit)) in shown {
            tr {
                (name(&entity.user)) (name(&entity.client)) td.name { (rate.key()) }
                (number(Some(
                    if *rate == Rate::Request { rounded(*limit) + "%" } else {
                        bytes_per_second(*limit)
                    }
                )))
            }
        }
    };
    Ok(html! { (table(&["User", "Client id", "Quota", "#Limit"], rows)) (pager) })
}
