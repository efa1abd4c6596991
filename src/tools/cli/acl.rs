//! `corelog acl`: add, list and remove ACLs.

use anyhow::{Result, anyhow, ensure};
use clap::{ArgGroup, Args, Subcommand};
use serde_json::{Value, json};

use super::connect::Reporting;
use super::output::{print_json, print_table, word};
use crate::base::access::{ANY, Acl, Kind, Operation, Resource, Rule};

/// Add, list and remove the ACLs that say who may do what
#[derive(Args)]
#[command(after_help = "Example:\n  corelog acl add ada --producer --topic orders")]
pub struct AclCommand {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    flags: Reporting,
}

#[derive(Subcommand)]
enum Action {
    /// Allow or deny operations; prints the ACLs
    #[command(after_help = "\
Examples:
  corelog acl add ada --consumer --topic orders --group billing
  corelog acl add bo --operation read,write --topic team-b. --prefixed
  corelog acl add bo --deny --operation all --topic team-b.payroll")]
    Add(Choice),

    /// List the ACLs
    #[command(after_help = "Example:\n  corelog acl list ada")]
    List {
        /// Only those of this user
        #[arg(value_parser = parse_principal)]
        principal: Option<String>,
    },

    /// Remove what `add` makes from the same arguments; prints the ACLs that were removed
    #[command(after_help = "Example:\n  corelog acl remove ada --producer --topic orders")]
    #[command(alias = "delete")]
    Remove(Choice),
}

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true).multiple(true)))]
#[command(group(ArgGroup::new("resource").required(true).multiple(true)))]
struct Choice {
    /// A user's name, * for everyone, or a principal such as User:CN=ada
    #[arg(value_parser = parse_principal)]
    principal: String,

    /// Such as read, write, create, delete, alter, describe, describe-configs, alter-configs or all
    #[arg(long, group = "what", value_delimiter = ',', value_parser = parse_operation)]
    operation: Vec<Operation>,

    /// Write and create on the topics, and write on the transactional ids
    #[arg(long, group = "what", requires = "topic")]
    producer: bool,

    /// Read on the topics and the groups
    #[arg(long, group = "what", requires = "topic")]
    consumer: bool,

    /// A topic, or * for all; may repeat
    #[arg(long, group = "resource", value_name = "NAME")]
    topic: Vec<String>,

    /// A group, or * for all; may repeat
    #[arg(long, group = "resource", value_name = "ID")]
    group: Vec<String>,

    /// A transactional id, or * for all; may repeat
    #[arg(long, group = "resource", value_name = "ID")]
    transactional_id: Vec<String>,

    /// The cluster itself
    #[arg(long, group = "resource")]
    cluster: bool,

    /// The names are prefixes
    #[arg(long)]
    prefixed: bool,

    /// Deny, whatever other ACLs allow
    #[arg(long)]
    deny: bool,

    /// Only from this address
    #[arg(long, value_name = "IP", default_value = ANY)]
    host: String,
}

fn parse_principal(text: &str) -> Result<String> {
    ensure!(!text.is_empty(), "give a user's name");
    Ok(format!("User:{}", text.strip_prefix("User:").unwrap_or(text)))
}

fn parse_operation(text: &str) -> Result<Operation> {
    let is_it =
        |it: &Operation| format!("{it:?}").eq_ignore_ascii_case(&text.replace(['-', '_'], ""));
    Operation::ALL.into_iter().find(is_it).ok_or_else(|| anyhow!("see --help for the operations"))
}

impl Choice {
    fn acls(&self) -> Result<Vec<Acl>> {
        let cluster = Vec::from_iter(self.cluster.then(|| Resource::Cluster.parts().1.to_owned()));
        let (produces, consumes) = (self.producer, self.consumer);
        let (read, write) =
            (consumes.then_some(Operation::Read), produces.then_some(Operation::Write));
        let mut acls = Vec::new();
        for (kind, names, usual) in [
            (Kind::Topic, &self.topic, [read, write, write.and(Some(Operation::Create))]),
            (Kind::Group, &self.group, [read, None, None]),
            (Kind::TransactionalId, &self.transactional_id, [write, None, None]),
            (Kind::Cluster, &cluster, [None; 3]),
        ] {
            let operations: Vec<_> = self.operation.iter().chain(usual.iter().flatten()).collect();
            for name in names {
                ensure!(!operations.is_empty(), "nothing is said of {name:?}; give --operation");
                let is_prefix = self.prefixed && kind != Kind::Cluster;
                ensure!(
                    !name.ends_with(ANY) || (name == ANY && !is_prefix) || kind != Kind::Topic,
                    "{name:?} would match no topic; write * alone, or a prefix with --prefixed"
                );
                acls.extend(operations.iter().map(|&&operation| {
                    let (host, allows) = (self.host.clone(), !self.deny);
                    let rule = Rule { kind, is_prefix, host, operation, allows };
                    Acl { name: name.clone(), principal: self.principal.clone(), rule }
                }));
            }
        }
        Ok(acls)
    }
}

impl AclCommand {
    pub fn run(self) -> Result<()> {
        let Reporting { json, connect } = self.flags;
        let acls = match self.action {
            Action::Add(choice) => {
                let acls = choice.acls()?;
                connect.cluster()?.add_acls(&acls).map(|()| acls)?
            }
            Action::Remove(choice) => {
                let removed = connect.cluster()?.remove_acls(&choice.acls()?)?;
                ensure!(!removed.is_empty(), "there is no such ACL; see `corelog acl list`");
                removed
            }
            Action::List { principal } => {
                let all = connect.cluster()?.acls()?.into_iter();
                all.filter(|acl| principal.as_ref().is_none_or(|it| *it == acl.principal)).collect()
            }
        };
        show(&acls, json)
    }
}

fn show(acls: &[Acl], json: bool) -> Result<()> {
    let header = ["PRINCIPAL", "PERMISSION", "OPERATION", "RESOURCE", "PATTERN", "NAME", "HOST"];
    let rows = acls.iter().map(|Acl { name, principal, rule }| {
        let [operation, kind] = [json!(rule.operation), json!(rule.kind)];
        [
            principal.as_str(),
            if rule.allows { "allow" } else { "deny" },
            operation.as_str().unwrap_or_default(),
            kind.as_str().unwrap_or_default(),
            if rule.is_prefix { "prefixed" } else { "literal" },
            name,
            &rule.host,
        ]
        .map(str::to_owned)
    });
    if !json {
        return print_table(header, rows.map(|row| row.map(|cell| word(&cell))));
    }
    let names = header.map(str::to_lowercase);
    let objects = rows.map(|row| Value::from_iter(names.iter().cloned().zip(row)));
    print_json(&json!({"acls": Vec::from_iter(objects)}))
}
