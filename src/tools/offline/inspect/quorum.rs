//! A node's part of the quorum.

use std::path::Path;

use serde_json::Value;

use super::{Inspector, Item};
use crate::base::types::Error;
use crate::cluster::quorum::FORMAT;
use crate::tools::offline::disk;
use crate::tools::offline::finding::Finding;
use crate::tools::offline::member::Member;

impl<E: From<Error>> Inspector<'_, E> {
    pub fn member(&mut self, Member { identity, quorum, .. }: &Member) -> Result<(), E> {
        let (identity, image) = (identity.as_ref(), quorum.image.as_ref());
        self.show(item!(
            0,
            "member",
            node = identity.map(|it| it.node),
            cluster_id = identity.map(|it| it.lineage.cluster),
            rebuilds = identity.map(|it| it.lineage.rebuilds),
            revision = image.map(|it| it.revision),
            nodes = image.map(|it| it.members.keys().collect::<Vec<_>>()),
            voters = image.map(|it| &it.voters)
        ))
    }

    pub fn quorum_directory(&mut self, full: &Path) -> Result<(), E> {
        let mut findings = Vec::new();
        let member = Member::read(full.parent().unwrap_or(full), &mut findings)?;
        member.iter().try_for_each(|member| self.member(member))?;
        findings.iter().try_for_each(|finding| self.finding(finding))
    }

    pub fn quorum_file(&mut self, path: &Path) -> Result<(), E> {
        match FORMAT.open_json::<Value>(path, &disk::read(path)?) {
            Ok(contents) => self.show(item!(0, "quorum", contents = contents)),
            Err(error) => self.finding(&Finding::of(error)?),
        }
    }
}
