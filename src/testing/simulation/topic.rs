//! A topic's life across runs: it is created, used, deleted with appends in flight, and made again.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::path::PathBuf;

use fastrand::Rng;
use futures_util::future::join_all;

use super::compacted;
use super::plain::{self, Client, Model};
use super::world::World;
use crate::base::types::PartitionId;
use crate::testing::seeds::pick;
use crate::{Engine, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Existence {
    #[default]
    Absent,
    /// Creation or deletion was asked for, and not acknowledged.
    Undecided,
    Present,
}

#[derive(Default)]
pub struct Topic {
    name: &'static str,
    settings: Vec<(&'static str, String)>,
    /// One for each partition. A compacted topic has one partition, and uses `compacted` instead.
    models: Vec<RefCell<Model>>,
    compacted: Option<RefCell<compacted::Model>>,
    retention_bytes: Option<usize>,
    existence: Cell<Existence>,
    /// The size of its segments at the last audit.
    stored_bytes: Cell<u64>,
}

impl Topic {
    pub fn choose(random: &mut Rng, brief: bool) -> Vec<Topic> {
        let plain = |name, partitions, segment_bytes: usize, retention_bytes: Option<usize>| {
            let mut settings = vec![("segment.bytes", segment_bytes.to_string())];
            settings.extend(retention_bytes.map(|bytes| ("retention.bytes", bytes.to_string())));
            let models = (0..partitions).map(|_| RefCell::default()).collect();
            Topic { name, settings, models, retention_bytes, ..Topic::default() }
        };
        if brief {
            return vec![plain("plain", 1, 8000, None)];
        }
        let (partitions, segment_bytes) =
            (pick(random, [1, 3, 12]), pick(random, [20_000, 300_000, 1 << 30]));
        let settings = compacted::SETTINGS.map(|(key, value)| (key, value.to_string())).into();
        let compacted = Some(RefCell::default());
        let mut topics = vec![
            plain("plain", partitions, segment_bytes, None),
            plain("expiring", 2, 20_000, Some(pick(random, [30_000, 200_000]))),
            Topic { name: "compacted", settings, compacted, ..Topic::default() },
        ];
        let chosen = pick(random, [0b001, 0b001, 0b100, 0b011, 0b110, 0b111]);
        let mut bits = (0..).map(|bit| chosen >> bit & 1 == 1);
        topics.retain(|_| bits.next() == Some(true));
        topics
    }

    /// Checks what recovery has found, and then either works on the topic or reads all of it.
    pub async fn visit(
        &self,
        world: &World,
        engine: &Engine,
        work: bool,
        mut random: Rng,
    ) -> Result<()> {
        self.open(engine).await?;
        if !work {
            return self.audit(world, engine).await;
        }
        if random.u8(..12) == 0 {
            self.work(world, engine, 20, &mut random).await?;
            self.existence.set(Existence::Undecided);
            engine.delete_topic(self.name).await?;
            self.existence.set(Existence::Absent);
            world.count("deleted topics", 1);
            self.open(engine).await?;
        }
        self.work(world, engine, 300, &mut random).await
    }

    async fn open(&self, engine: &Engine) -> Result<()> {
        let exists = engine.topics().iter().any(|topic| topic.name == self.name);
        let impossible = if exists { Existence::Absent } else { Existence::Present };
        assert_ne!(self.existence.get(), impossible, "topic {} was lost or revived", self.name);
        if !exists {
            self.models.iter().for_each(|model| drop(model.take()));
            self.compacted.iter().for_each(|model| drop(model.take()));
            self.existence.set(Existence::Undecided);
            let settings: Vec<_> =
                self.settings.iter().map(|(key, value)| (*key, &**value)).collect();
            engine.create_topic_with(self.name, self.partitions(), &settings).await?;
        }
        self.existence.set(Existence::Present);
        for index in 0..self.partitions() {
            let Range { start, end } = engine.log(self.name, index)?.bounds().await?;
            match &self.compacted {
                Some(model) => model.borrow_mut().reconcile(end.0),
                None => self.models[index as usize].borrow_mut().reconcile(start.0, end.0),
            }
        }
        Ok(())
    }

    fn partitions(&self) -> u32 {
        if self.compacted.is_some() { 1 } else { self.models.len() as u32 }
    }

    /// Some appends may still be in flight when this returns.
    async fn work(
        &self,
        world: &World,
        engine: &Engine,
        steps: usize,
        random: &mut Rng,
    ) -> Result<()> {
        if let Some(model) = &self.compacted {
            return compacted::work(&engine.log(self.name, 0)?, model, steps / 4, random).await;
        }
        let Topic { name: topic, retention_bytes, .. } = *self;
        let client = |(index, model)| {
            let (random, pending) = (random.fork(), Default::default());
            Client { world, engine, topic, index, model, retention_bytes, random, pending }
                .run(steps / self.models.len())
        };
        join_all((0..).zip(&self.models).map(client)).await.into_iter().collect()
    }

    async fn audit(&self, world: &World, engine: &Engine) -> Result<()> {
        self.stored_bytes.set(0);
        for index in 0..self.partitions() {
            let log = engine.log(self.name, index)?;
            match &self.compacted {
                Some(model) => compacted::audit(world, &log, model).await?,
                None => plain::audit(world, &log, &self.models[index as usize]).await?,
            }
            let route = engine.node.routes.load().by_name(self.name).expect("it exists").clone();
            let id = PartitionId { topic: route.id, index };
            let owner = engine.node.mailbox(route.placement(index)?.shard);
            let bytes = owner
                .call(async move |shard| Ok(shard.partition(id)?.segments.state().stored_bytes()))
                .await?;
            self.stored_bytes.set(self.stored_bytes.get() + bytes);
        }
        Ok(())
    }

    /// No segment that has left its log is still on the disk, beyond the padding of each last one.
    pub fn check_files(&self, files: &[(PathBuf, usize)]) {
        let is_own = |path: &PathBuf| {
            let text = path.to_string_lossy();
            text.contains(&format!("/{}-", self.name)) && text.ends_with(".log")
        };
        let size: usize = files.iter().filter(|(path, _)| is_own(path)).map(|(_, size)| size).sum();
        let excess = size as u64 - self.stored_bytes.get();
        let padding = 4096 * u64::from(self.partitions() + 1);
        assert!(excess < padding, "{excess} bytes of {} leaked: {files:?}", self.name);
    }
}
