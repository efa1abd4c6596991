//! One seed: a few topics, and many runs of the engine on them, most of which end badly.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;

use super::topic::Topic;
use super::world::{World, is_kind};
use crate::base::types::PartitionId;
use crate::runtime::io;
use crate::runtime::io::simulated::Machine;
use crate::storage::engine::Node;
use crate::testing::seeds::{Tally, pick};
use crate::{Engine, Error, Options, Result};

const RUNS: usize = 24;
const DRIVES: [&str; 2] = ["/a/data", "/b"];
/// The ends of the names of each kind of file that has contents. Repeated ones are damaged more.
const KINDS: [&str; 9] = [
    ".log",
    ".log",
    ".index",
    ".journal",
    ".journal",
    ".journal",
    ".state",
    "metadata",
    "corelog.id",
];
/// Far more than any run needs.
const TURNS: u64 = 500_000;

struct Runs {
    world: World,
    machine: Machine,
    topics: Vec<Topic>,
    drives: usize,
    /// Whether requests may fail in this run.
    failing: Cell<bool>,
    /// Whether the last run ended without a power cut.
    killed: Cell<bool>,
    /// Whether this run moves partitions between drives.
    moves: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq)]
enum Workload {
    /// Reads everything, while nothing changes it.
    Audit,
    Work,
    /// Works, and is left running until its journals are idle.
    Linger,
}

pub fn run(seed: u64) -> Tally {
    let mut random = Rng::with_seed(seed);
    let brief = random.u8(..4) == 0;
    let runs = Rc::new(Runs {
        machine: Machine::new(seed),
        topics: Topic::choose(&mut random, brief),
        drives: if brief { 1 } else { random.usize(1..=2) },
        world: World { brief, may_fill_disk: !brief && random.u8(..5) == 0, ..World::default() },
        failing: Cell::new(false),
        killed: Cell::new(false),
        moves: Cell::new(false),
    });
    if seed % 8 == 7 {
        runs.machine.refuse_direct_io();
    }
    for _ in 0..RUNS {
        match random.u8(..20) {
            _ if brief => runs.kill_and_then_cut_power(&mut random),
            0 => runs.corrupt_a_file(&mut random),
            1..4 => runs.run_with_faults(Workload::Audit, &mut random),
            _ => runs.run_with_faults(Workload::Work, &mut random),
        }
    }
    runs.machine.leave_free(None);
    runs.run(Workload::Audit, &mut random).expect("nothing stops it").unwrap();
    runs.topics.iter().for_each(|topic| topic.check_files(&runs.machine.files("/")));
    runs.world.count("seeds", 1);
    runs.world.count("requests", runs.machine.requests());
    runs.world.tally.take()
}

impl Runs {
    fn run_with_faults(self: &Rc<Self>, workload: Workload, random: &mut Rng) {
        let horizon = pick(random, [90, 300, 300, 1200]);
        match random.u8(..10) {
            0 => {}
            1..5 => self.machine.stop_near_name(random.u64(..horizon / 8), random.u64(..4)),
            _ => self.machine.stop_after(random.u64(1..horizon)),
        }
        let fault = random.u8(..20);
        match fault {
            0 => self.machine.fail_write_after(random.u64(..horizon / 4)),
            1..3 => self.machine.fail_request_after(random.u64(..horizon), fault == 2),
            _ => {}
        }
        self.world.count("runs with EIO", (fault < 3).into());
        self.failing.set(fault < 3 || self.world.may_fill_disk);
        let outcome = self.run(workload, random);
        self.failing.set(false);
        match &outcome {
            Some(Err(Error::Disk(error)))
                if fault < 3 || error.kind() == std::io::ErrorKind::StorageFull => {}
            Some(Err(Error::Damaged { detail, .. }))
                if fault < 3 && detail.ends_with("cannot read them") => {}
            // The files of the deleted topic of that name could not be removed.
            Some(Err(Error::TopicExists { .. })) if fault < 3 || self.world.may_fill_disk => {}
            // A move overtook a read. A Kafka client is told to try again.
            Some(Err(Error::Closed)) if self.moves.get() => {}
            Some(Err(error)) => panic!("{error}"),
            Some(Ok(())) | None => {}
        }
        // What a kill leaves unsynced matters only if a power cut comes before the next sync.
        let cut = self.killed.replace(false) || random.u8(..5) > 1;
        self.killed.set(!cut);
        if cut {
            self.machine.cut_power();
        }
        self.world.count("power cuts of a running engine", (cut && outcome.is_none()).into());
        self.world.count("kills", (!cut && outcome.is_none()).into());
    }

    /// The second run acts on what the first left unsynced.
    fn kill_and_then_cut_power(self: &Rc<Self>, random: &mut Rng) {
        for (is_truncated, what) in [(false, "kills"), (true, "power cuts of a running engine")] {
            self.machine.stop_after(random.u64(20..if is_truncated { 130 } else { 200 }));
            let stopped = self.run(Workload::Work, random).transpose().unwrap().is_none();
            self.world.count(what, stopped.into());
        }
        self.machine.cut_power();
        self.run(Workload::Audit, random).expect("nothing stops it").unwrap();
    }

    /// Flips a bit. It must be harmless, or else be reported with nothing lost once it is restored.
    fn corrupt_a_file(self: &Rc<Self>, random: &mut Rng) {
        self.machine.leave_free(None);
        let workload = pick(random, [Workload::Audit, Workload::Linger, Workload::Linger]);
        self.run(workload, random).expect("nothing stops it").unwrap();
        self.machine.cut_power();
        let (before, kind) = (self.machine.files("/"), pick(random, KINDS));
        let candidates: Vec<_> = before.iter().filter(|(path, _)| is_kind(path, kind)).collect();
        let Some((path, _)) = random.choice(candidates) else { return };
        self.machine.flip_bit(path);
        self.world.corrupt.replace(Some(path.clone()));
        self.world.count("flipped bits", 1);
        let is_metadata = ["metadata", "corelog.id"].contains(&kind);
        match self.run(Workload::Audit, random).expect("nothing stops it") {
            Ok(()) => {}
            Err(error) if self.world.is_corruption(&error) && kind == ".journal" => {}
            Err(error) if self.world.is_corruption(&error) && is_metadata => {
                let after = self.machine.files("/");
                assert_eq!(after, before, "files changed beside damaged metadata");
            }
            Err(error) => panic!("with a flipped bit in {}: {error}", path.display()),
        }
        self.machine.cut_power();
        self.world.corrupt.take();
        if ![".index", ".state"].contains(&kind) {
            self.machine.restore();
        }
    }

    fn run(self: &Rc<Self>, workload: Workload, random: &mut Rng) -> Option<Result<()>> {
        let options = self.options(workload, random);
        self.machine.limit_turns(TURNS);
        self.machine.run(self.clone().process(workload, options, random.fork()))
    }

    fn options(&self, workload: Workload, random: &mut Rng) -> Options {
        let mut dirs = DRIVES[..self.drives].to_vec();
        random.shuffle(&mut dirs);
        let shards = random.usize(1..=if self.world.brief { 2 } else { 3 });
        let options = Options::new(dirs[0])
            .shards(shards)
            .memory(shards as u64 * pick(random, [256 << 10, 2 << 20, 8 << 20]))
            .journal_max_bytes(pick(random, [256 << 10, 256 << 10, 2 << 20]))
            .bypass_bytes(pick(random, [8 << 10, 32 << 10, 1 << 20]));
        let mut options = dirs[1..].iter().fold(options, Options::data_dir);
        let delay = pick(random, ["0", "1000", "60000"]);
        options.topic_defaults.insert("file.delete.delay.ms".into(), delay.into());
        // A reader that two passes of compaction overtake may miss a tombstone, as in Kafka.
        let pause = |millis| {
            Duration::from_millis(if workload == Workload::Audit { 1 << 40 } else { millis })
        };
        Options {
            compaction_backoff: pause(pick(random, [20, 200])),
            retention_interval: pause(pick(random, [30, 1000])),
            max_bytes: (self.world.may_fill_disk && random.bool()).then_some(7 << 20),
            ..options
        }
    }

    async fn process(
        self: Rc<Self>,
        workload: Workload,
        options: Options,
        mut random: Rng,
    ) -> Result<()> {
        if self.world.may_fill_disk && self.failing.get() {
            io::spawn(self.clone().fill_the_drives(random.fork()));
        }
        let engine = Engine::simulate(options).await?;
        let may_move = workload == Workload::Work && engine.node.volumes().len() > 1;
        self.moves.set(may_move && random.bool());
        if self.moves.get() {
            io::spawn(self.clone().move_between_drives(engine.node.clone(), random.fork()));
        }
        let visit = |topic| {
            Topic::visit(topic, &self.world, &engine, workload != Workload::Audit, random.fork())
        };
        let visited: Result<()> =
            join_all(self.topics.iter().map(visit)).await.into_iter().collect();
        if workload == Workload::Linger {
            let mut writes = u64::MAX;
            while std::mem::replace(&mut writes, engine.stats().journal_writes) != writes {
                io::sleep(Duration::from_millis(1500)).await;
            }
            return visited;
        }
        visited.and(engine.close().await)
    }

    async fn move_between_drives(self: Rc<Self>, node: Arc<Node>, mut random: Rng) {
        for _ in 0..random.usize(1..20) {
            io::sleep(Duration::from_micros(random.u64(..40_000))).await;
            let Some(route) = random.choice(node.routes.load().sorted()).cloned() else { continue };
            let id =
                PartitionId { topic: route.id, index: random.u32(..route.partitions.len() as u32) };
            let to = 1 - route.partitions[id.index as usize].drive;
            self.world.count("moves between drives", 1);
            // It fails once the engine has closed.
            let _ = node.move_to_drives(vec![(id, to)]).await;
        }
    }

    /// Another program takes the free space for a while, and perhaps until the next run.
    async fn fill_the_drives(self: Rc<Self>, mut random: Rng) {
        io::sleep(Duration::from_millis(random.u64(..400))).await;
        self.machine.leave_free(Some(pick(&mut random, [0, 0, 50_000, 2_000_000])));
        self.world.count("full drives", 1);
        io::sleep(Duration::from_millis(random.u64(..3000))).await;
        self.machine.leave_free(None);
    }
}
