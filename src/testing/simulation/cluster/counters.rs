//! A counter in a table, which any node that thinks that it leads is asked to raise and to read.

use std::cell::Cell;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;

use super::world::{COUNTED, World};
use crate::base::types::PartitionId;
use crate::runtime::io;
use crate::storage::table::{AsOf, Query};
use crate::wire::redis::{self, Action, Reply};

const KEY: Bytes = Bytes::from_static(b"counter");

impl World {
    pub async fn run_counters(&self) {
        let (highest, asked) = (Cell::new(0), Cell::new(0));
        let client = |adds| self.count_up(adds, &highest, &asked);
        join_all([true, true, false, false].map(client)).await;
    }

    /// No answer is below one that came before the question, nor above what has been asked for.
    async fn count_up(&self, adds: bool, highest: &Cell<i64>, asked: &Cell<i64>) {
        while !self.closing.get() {
            self.idle(150).await;
            let (image, node) = (self.image(), self.any_node().cluster());
            let topic = image.topics.values().find(|topic| topic.name == COUNTED);
            let (Some(topic), Some(node)) = (topic, node) else { continue };
            let (id, before) = (PartitionId { topic: topic.id, index: 0 }, highest.get());
            asked.set(asked.get() + i64::from(adds));
            let answer = node.node.on_table(id, async move |table| {
                if adds {
                    let replies = redis::run(&table, &[(KEY, Action::Add(1))], usize::MAX).await?;
                    let Reply::Integer(sum) = replies[0] else { panic!("no sum") };
                    return Ok(sum);
                }
                let row = table.query(&Query::Get(vec![KEY]), AsOf::Now).await?.rows.pop();
                let Some(row) = row else { return Ok(0) };
                Ok(str::from_utf8(&row.value.unwrap()).unwrap().parse().unwrap())
            });
            let deadline = io::now() + Duration::from_secs(6);
            let Some(Ok(value)) = io::timeout_at(deadline, answer).await else { continue };
            let possible = before + i64::from(adds)..=asked.get();
            assert!(possible.contains(&value), "the counter is {value} after {before}");
            highest.set(highest.get().max(value));
            self.count("answers of a table", 1);
        }
    }
}
