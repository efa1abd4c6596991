//! `corelog consume --share`: prints the records that a share group gives this member.
//!
//! A record is accepted only after stdout has taken it. It may therefore be printed again after a
//! failure, but is never skipped.

use std::io::{self, IsTerminal};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::Consume;
use super::printer::{LAST_PAGE_TIMEOUT, Page, Printer, TICK, handle_stop_signals, is_stopping};
use crate::tools::client::{ClientError, Cluster, Held, ShareMember, Topic, Verdict};

/// How long nothing must be ready for the command to end, unless it follows.
const QUIET: Duration = Duration::from_millis(500);

struct Session<'a> {
    options: &'a Consume,
    cluster: Cluster,
    member: ShareMember,
    printer: Printer,
}

pub fn run(options: &Consume, group: &str, mut cluster: Cluster, topic: Topic) -> Result<()> {
    handle_stop_signals()?;
    set_start(options, group, &mut cluster, &topic)?;
    let member = ShareMember::new(group, topic);
    let mut session = Session { options, cluster, member, printer: Printer::start() };
    let outcome = session.consume();
    if let Err(error) = &outcome
        && let Some(ClientError::GaveUp { .. }) = error.downcast_ref()
    {
        return outcome;
    }
    let left = session.member.leave(&mut session.cluster);
    outcome.and(left.map_err(Into::into))
}

/// Applies `--from` if the topic is new to the group, and no other member has been first.
fn set_start(options: &Consume, group: &str, cluster: &mut Cluster, topic: &Topic) -> Result<()> {
    let indexes = Vec::from_iter(topic.indexes());
    let located = options.from.locate(cluster, &topic.name, &indexes)?;
    let is_new = |it: &mut Cluster| it.share_offsets(group, Some(topic)).map(|all| all.is_empty());
    if !is_new(cluster)? {
        return Ok(());
    }
    let starts = indexes.into_iter().zip(located.iter().map(|it| it.start)).collect();
    match cluster.reset_share_group(group, &[(topic.name.clone(), starts)].into()) {
        Err(ClientError::ActiveGroup(_)) if is_new(cluster)? => {
            tracing::warn!(
                "--from has no effect, as the group has members; it starts where its \
                 share.auto.offset.reset says, which is the end by default"
            );
            Ok(())
        }
        Ok(()) | Err(ClientError::ActiveGroup(_)) => Ok(()),
        Err(ClientError::UnknownGroup(_)) => {
            bail!("group {group:?} is not a share group; choose another, or use --group")
        }
        Err(error) => Err(error.into()),
    }
}

impl Session<'_> {
    fn consume(&mut self) -> Result<()> {
        let mut left = self.options.count.unwrap_or(u64::MAX);
        while left > 0 && !is_stopping() {
            self.member.keep_alive(&mut self.cluster)?;
            if !self.member.has_partitions() {
                thread::sleep(TICK);
                continue;
            }
            let held = self.member.fetch(&mut self.cluster, left, QUIET)?;
            if !held.records.is_empty() {
                self.print(&held)?;
                left -= held.records.len() as u64;
            } else if !self.options.follows() {
                break;
            }
        }
        Ok(())
    }

    /// Keeps the records' locks for as long as stdout takes.
    fn print(&mut self, held: &Held) -> Result<()> {
        let (mut page, escape) = (Page::default(), io::stdout().is_terminal());
        for (partition, record) in &held.records {
            self.options.write(&mut page.text, *partition, record, escape)?;
        }
        self.printer.print(page);
        let mut renewed = Instant::now();
        while self.printer.is_busy() && !is_stopping() {
            self.member.keep_alive(&mut self.cluster)?;
            if renewed.elapsed() >= held.lock / 3 {
                // If this fails, accepting them will say so.
                drop(self.member.acknowledge(&mut self.cluster, held, Verdict::Renew));
                renewed = Instant::now();
            }
            self.printer.wait(TICK.min(held.lock / 3))?;
        }
        self.printer.wait(LAST_PAGE_TIMEOUT)?;
        if !self.printer.is_busy()
            && !self.member.acknowledge(&mut self.cluster, held, Verdict::Accept)?
        {
            tracing::warn!("an acknowledgement failed, so some records may be delivered again");
        }
        Ok(())
    }
}
