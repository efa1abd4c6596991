//! A counter in a table, which any node that thinks that it leads is asked to raise and to read.

use std::cell::Cell;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;

use super::world::{COUNTED, World};
use crate::base::types::PartitionId;
use crate::runtime::io;
use crate::storage::table::{AsOf, Query};
use crate::wire::redis::{self, Action, Command, Reply, Script, Step, Transaction, script};

const KEY: Bytes = Bytes::from_static(b"counter");

/// A step whose last reply is the raised counter: a command, a transaction or a script.
fn increment(way: i64) -> Step {
    let command = |text: &'static str| {
        let words = Vec::from_iter(text.split(' ').map(Bytes::from));
        let Command::Keyed(command) = Command::parse(&words[0], &words[1..]) else { panic!() };
        command
    };
    let source = Bytes::from("return redis.call('incr', KEYS[1])");
    match way % 3 {
        0 => (KEY, Action::Add(1)),
        1 => {
            let other =
                ["flushdb", "hset hash a 1", "hincrby hash b 1"].map(|it| command(it).within(1));
            let commands = other.into_iter().chain([command("incr counter")]).collect();
            Transaction { watched: Vec::new(), commands }.into_step()
        }
        _ => {
            let (sha, keys, arguments) = (script::sha(&source), vec![KEY], Vec::new());
            (KEY, Action::Script(Script { sha, source, keys, arguments, only_reads: false }.into()))
        }
    }
}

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
            let way = asked.get();
            let answer = node.node.on_table(id, async move |table| {
                if adds {
                    let replies = redis::run(&table, &[increment(way)], usize::MAX).await?;
                    let sum = match &replies[0] {
                        Reply::Array(replies) => replies.last(),
                        reply => Some(reply),
                    };
                    let Some(&Reply::Integer(sum)) = sum else { panic!("{replies:?}") };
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
