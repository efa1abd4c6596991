//! A random mix of appends, reads, trims, cuts and moves, over many runs that each end badly.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;

use super::model::{Expected, Model, check_all};
use crate::engine::Order;
use crate::io::{self, simulated::Machine};
use crate::types::{PartitionId, ShardId};
use crate::{Engine, Error, Log, Offset, Options, PendingAppend, Result, Timestamp};

const RUNS: usize = 8;

struct World {
    models: Vec<RefCell<Model>>,
    segment_bytes: String,
    created: Cell<bool>,
    next_id: Cell<u64>,
}

/// Runs one seed, and returns a summary that any difference between two runs would change.
pub fn run(seed: u64) -> (u64, u64) {
    let (machine, mut random) = (Machine::new(seed), Rng::with_seed(seed));
    let world = Rc::new(World {
        models: (0..pick(&mut random, [1, 3, 12])).map(|_| RefCell::default()).collect(),
        segment_bytes: pick(&mut random, [20_000, 300_000, 1 << 30]).to_string(),
        created: Cell::new(false),
        next_id: Cell::new(0),
    });
    let drives = random.usize(1..=2);
    for run in 0..=RUNS {
        let (last, fault) = (run == RUNS, random.u8(..10));
        let failing = !last && fault == 0;
        match fault {
            _ if last => {}
            0 => machine.fail_write_after(random.u64(..200)),
            1 => {}
            _ => {
                let horizon = pick(&mut random, [60, 400, 2000]);
                machine.stop_after(random.u64(1..horizon));
            }
        }
        let process = process(world.clone(), options(&mut random, drives), random.fork(), last);
        match machine.run(process) {
            Some(Err(Error::Disk(_))) if failing => {}
            Some(Err(error)) => panic!("run {run}: {error}"),
            Some(Ok(())) | None => {}
        }
        if random.u8(..4) > 0 {
            machine.cut_power();
        }
    }
    (machine.requests(), world.next_id.get())
}

fn pick<T: Copy, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    choices[random.usize(..N)]
}

fn options(random: &mut Rng, drives: usize) -> Options {
    let mut dirs = ["/a/data", "/b"][..drives].to_vec();
    random.shuffle(&mut dirs);
    let shards = random.usize(1..=3);
    let options = Options::new(dirs[0])
        .shards(shards)
        .memory(shards as u64 * pick(random, [256 << 10, 2 << 20, 16 << 20]))
        .journal_bytes(pick(random, [256 << 10, 2 << 20]))
        .bypass_bytes(pick(random, [8 << 10, 32 << 10, 1 << 20]));
    dirs[1..].iter().fold(options, Options::data_dir)
}

async fn process(world: Rc<World>, options: Options, mut random: Rng, last: bool) -> Result<()> {
    let engine = Engine::simulate(options).await?;
    if engine.topics().is_empty() {
        assert!(!world.created.get(), "the topic was lost");
        let settings = [("segment.bytes", world.segment_bytes.as_str())];
        engine.create_topic_with("t", world.models.len() as u32, &settings).await?;
    }
    world.created.set(true);
    let logs: Vec<_> =
        (0..world.models.len() as u32).map(|n| engine.log("t", n).unwrap()).collect();
    for (log, model) in logs.iter().zip(&world.models) {
        let bounds = log.bounds().await?;
        model.borrow_mut().reconcile(bounds.start.0, bounds.end.0);
    }
    let steps = if last { 0 } else { 400 / logs.len() };
    let client = |(index, (log, model))| {
        let (world, random, pending) = (&*world, random.fork(), VecDeque::new());
        Client {
            world,
            engine: &engine,
            index: index as u32,
            log: Log::clone(log),
            model,
            random,
            pending,
        }
        .run(steps)
    };
    join_all(logs.iter().zip(&world.models).enumerate().map(client))
        .await
        .into_iter()
        .collect::<Result<()>>()?;
    engine.close().await
}

struct Client<'a> {
    world: &'a World,
    engine: &'a Engine,
    index: u32,
    log: Log,
    model: &'a RefCell<Model>,
    random: Rng,
    /// Each with the offset that must follow it.
    pending: VecDeque<(PendingAppend, i64)>,
}

impl Client<'_> {
    async fn run(mut self, steps: usize) -> Result<()> {
        if steps == 0 || self.random.u8(..4) == 0 {
            check_all(&self.log, self.model).await?;
        }
        let depth = pick(&mut self.random, [0, 3, 30]);
        for _ in 0..steps {
            match self.random.u8(..100) {
                0..78 => self.append().await?,
                78..88 => self.read().await?,
                88..91 => self.find_time().await?,
                91..93 => self.trim().await?,
                93..95 => self.truncate().await?,
                96..98 => self.move_shard().await?,
                95 => io::sleep(Duration::from_secs(12)).await,
                _ => io::sleep(Duration::from_micros(self.random.u64(..2000))).await,
            }
            self.acknowledge(depth).await?;
        }
        self.acknowledge(0).await
    }

    async fn append(&mut self) -> Result<()> {
        let largest = pick(&mut self.random, [20, 300, 300, 3000, 3000, 9000, 60_000]);
        let count = self.random.usize(1..=3);
        let expected: Vec<_> = (1..=count)
            .map(|number| Expected {
                id: self.world.next_id.replace(self.world.next_id.get() + 1),
                len: self.random.usize(..largest),
                ends_append: number == count,
            })
            .collect();
        let records: Vec<_> = expected.iter().map(Expected::record).collect();
        self.model.borrow_mut().records.extend(expected);
        let next = self.model.borrow().end();
        self.pending.push_back((self.log.submit(&records).await?, next));
        Ok(())
    }

    async fn acknowledge(&mut self, leave: usize) -> Result<()> {
        while self.pending.len() > leave {
            let (append, next) = self.pending.pop_front().unwrap();
            match append.await {
                Ok(appended) => assert_eq!(appended.next, Offset(next)),
                Err(error) => {
                    for (later, _) in self.pending.drain(..) {
                        assert!(later.await.is_err(), "an append succeeded after a failed one");
                    }
                    return Err(error);
                }
            }
            let model = &mut *self.model.borrow_mut();
            model.durable = model.durable.max(next);
        }
        Ok(())
    }

    /// An offset from the start to the durable end, and more often than not near that end.
    fn offset(&mut self) -> i64 {
        let Model { start, durable, .. } = *self.model.borrow();
        self.random.i64(start..=durable).max(durable - pick(&mut self.random, [3, 20, i64::MAX]))
    }

    async fn read(&mut self) -> Result<()> {
        let (from, durable) = (self.offset(), self.model.borrow().durable);
        let found = self.log.read(Offset(from), pick(&mut self.random, [1, 5000, 500_000])).await?;
        assert!(from == durable || !found.is_empty(), "nothing was read at {from}");
        self.model.borrow_mut().check_read(from, &found);
        Ok(())
    }

    async fn find_time(&mut self) -> Result<()> {
        self.acknowledge(0).await?;
        let time = Timestamp(self.random.i64(0..=self.world.next_id.get() as i64 * 10 + 200));
        assert_eq!(self.log.offset_at(time).await?, self.model.borrow().first_at(time));
        Ok(())
    }

    async fn trim(&mut self) -> Result<()> {
        let start = self.offset().min(self.offset());
        self.model.borrow_mut().trimming = Some(start);
        self.log.trim(Offset(start)).await?;
        let model = &mut *self.model.borrow_mut();
        (model.start, model.trimming) = (start, None);
        Ok(())
    }

    /// The appends in flight stay in flight.
    async fn move_shard(&mut self) -> Result<()> {
        let node = &self.engine.node;
        let topic = node.routes.load().by_name("t").unwrap().id;
        let shard = ShardId(self.random.usize(..node.ports.len()));
        let partition = PartitionId { topic, index: self.index };
        node.place(vec![Order { partition, shard, pinned: self.random.bool() }]).await?;
        self.log = self.engine.log("t", self.index)?;
        Ok(())
    }

    async fn truncate(&mut self) -> Result<()> {
        self.acknowledge(0).await?;
        let end = self.offset();
        self.model.borrow_mut().truncating = Some(end);
        self.log.truncate(Offset(end)).await?;
        let model = &mut *self.model.borrow_mut();
        model.cut(end);
        model.truncating = None;
        Ok(())
    }
}
