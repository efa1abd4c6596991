//! How a copy's users, ACLs and quotas differ from the cluster's. Either side may have the later
//! change, so none is applied.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::json;

use crate::base::access::{Access, Acl, Entity, Limit, Name, Rate, Scram};
use crate::tools::cli::output::word;
use crate::tools::client::Cluster;

/// A line for each difference. The cluster does not show passwords, so those are not compared.
pub fn differences(local: &Access, cluster: &mut Cluster) -> Result<Vec<String>> {
    let users = local.credentials.keys().cloned().map(user);
    let quotas =
        local.quotas.iter().map(|((who, rate), limit)| quota((who.clone(), *rate, *limit)));
    let mut own: BTreeSet<_> = users.chain(local.acls.iter().map(acl)).chain(quotas).collect();

    let mut theirs: BTreeSet<_> = cluster.users()?.into_iter().map(user).collect();
    theirs.extend(cluster.quotas()?.into_iter().map(quota));
    match cluster.acls() {
        Err(error) if error.code() == Some(kafka_protocol::ResponseError::SecurityDisabled) => {}
        acls => theirs.extend(acls?.into_iter().map(acl)),
    }
    for (group, settings) in &local.groups {
        own.extend(settings.clone().into_iter().map(|it| group_setting(group, it)));
        theirs
            .extend(cluster.group_settings(group)?.into_iter().map(|it| group_setting(group, it)));
    }
    let lacking = own.difference(&theirs).map(|it| format!("only the copy has {it}"));
    let extra = theirs.difference(&own).map(|it| format!("only the cluster has {it}"));
    Ok(lacking.chain(extra).collect())
}

fn group_setting(group: &str, (key, value): (String, String)) -> String {
    format!("the setting {key}={} for group {}", word(&value), word(group))
}

fn user((name, scram): (String, Scram)) -> String {
    format!("the user {} ({})", word(&name), scram.name())
}

fn acl(Acl { name, principal, rule }: Acl) -> String {
    let [operation, kind] = [json!(rule.operation), json!(rule.kind)];
    format!(
        "the ACL that {} {} {} on {} {}{} from host {}",
        if rule.allows { "allows" } else { "denies" },
        word(&principal),
        operation.as_str().unwrap_or_default(),
        kind.as_str().unwrap_or_default(),
        word(&name),
        if rule.is_prefix { " (a prefix)" } else { "" },
        word(&rule.host),
    )
}

fn quota((Entity { user, client }, rate, Limit(limit)): (Entity, Rate, Limit)) -> String {
    let parts = [("user", user), ("client", client)].into_iter().filter_map(|(kind, name)| {
        Some(match name? {
            Name::Default => format!("the default {kind}"),
            Name::Is(name) => format!("{kind} {}", word(&name)),
        })
    });
    format!("the quota {}={limit} for {}", rate.key(), Vec::from_iter(parts).join(" and "))
}
