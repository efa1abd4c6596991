//! What `corelog group describe` prints of any group, before its partitions.

use anyhow::Result;

use crate::tools::cli::output::{cell, print, print_table, word};
use crate::tools::client::{Group, GroupMember};

pub fn print_summary(group: &Group, lag: &str) -> Result<()> {
    let Group { group, kind, state, assignor, members } = group;
    print(format!("group:    {}\ntype:     {kind}\nstate:    {}", word(group), word(state)))?;
    print(format!("assignor: {}", cell(assignor.as_deref().map(word))))?;
    print(format!("lag:      {lag}"))?;
    if !members.is_empty() {
        print("")?;
        let header = ["MEMBER", "INSTANCE", "CLIENT", "HOST", "PARTITIONS"];
        print_table(header, members.iter().map(member_row))?;
    }
    print("")
}

fn member_row(member: &GroupMember) -> [String; 5] {
    [
        word(&member.member_id),
        cell(member.instance_id.as_deref().map(word)),
        word(&member.client_id),
        word(&member.host),
        member.assignment.values().map(Vec::len).sum::<usize>().to_string(),
    ]
}
