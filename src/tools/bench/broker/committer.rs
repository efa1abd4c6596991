//! A connection that commits a group's offsets, one request at a time.

use std::cell::RefCell;
use std::io::IoSlice;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::group::Group;
use super::link::{Link, ReceiveBuffer};
use super::target::Target;
use super::wire;
use crate::base::types::Offset;
use crate::tools::bench::Latency;
use crate::tools::client::Rejection;

pub struct Committer<'a> {
    topic: &'a str,
    group: &'a str,
    link: Link,
    input: ReceiveBuffer,
    latency: &'a RefCell<Latency>,
}

impl<'a> Committer<'a> {
    pub fn connect(
        target: &'a Target,
        group: &'a Group,
        latency: &'a RefCell<Latency>,
    ) -> Result<Committer<'a>> {
        let (link, input) = (group.connect(target)?, ReceiveBuffer::default());
        Ok(Committer { topic: &target.topic, group: &group.name, link, input, latency })
    }

    /// Returns when the coordinator has acknowledged every one of `positions`.
    pub async fn commit(
        &mut self,
        positions: impl ExactSizeIterator<Item = (i32, Offset)>,
    ) -> Result<()> {
        let mut unanswered = positions.len() as isize;
        let request = wire::commit_request(self.group, self.topic, positions);
        let started = Instant::now();
        self.link.send(&mut [IoSlice::new(&request)]).await?;
        let response = self.link.receive(&mut self.input).await?;
        self.latency.borrow_mut().record(started.elapsed());
        for error in wire::committed(response)? {
            Rejection::check(error?, None)
                .map_err(|it| it.of(format!("commit offsets for group {:?}", self.group)))?;
            unanswered -= 1;
        }
        ensure!(unanswered == 0, wire::MISMATCH);
        Ok(())
    }
}
