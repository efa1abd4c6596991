//! One seed: a few topics, and many runs of the engine on them, most of which end badly.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;

use super::pick;
use super::topic::Topic;
use crate::runtime::io;
use crate::runtime::io::simulated::Machine;
use crate::{Engine, Error, Options, Result};

const RUNS: usize = 24;
const DRIVES: [&str; 2] = ["/a/data", "/b"];
/// The ends of the names of each kind of file that has contents.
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

/// How often each thing happened.
pub type Tally = BTreeMap<&'static str, u64>;

pub struct World {
    machine: Machine,
    topics: Vec<Topic>,
    drives: usize,
    /// Whether runs are short and full of trims and cuts, so that faults fall close together.
    pub brief: bool,
    /// Whether appends may be refused for lack of room.
    pub cramped: bool,
    /// Whether requests may fail in this run.
    failing: Cell<bool>,
    /// Whether the last run ended without a power cut.
    killed: Cell<bool>,
    /// The file in which a bit has flipped.
    rotten: RefCell<Option<PathBuf>>,
    pub next_id: Cell<u64>,
    tally: RefCell<Tally>,
}

#[derive(Clone, Copy, PartialEq)]
enum Errand {
    /// Reads everything, while nothing changes it.
    Audit,
    Work,
    /// Works, and is left running until its journals are idle.
    Linger,
}

pub fn run(seed: u64) -> Tally {
    let mut random = Rng::with_seed(seed);
    let brief = random.u8(..4) == 0;
    let world = Rc::new(World {
        brief,
        machine: Machine::new(seed),
        topics: Topic::choose(&mut random, brief),
        drives: if brief { 1 } else { random.usize(1..=2) },
        cramped: !brief && random.u8(..5) == 0,
        failing: Cell::new(false),
        killed: Cell::new(false),
        rotten: RefCell::default(),
        next_id: Cell::new(0),
        tally: RefCell::default(),
    });
    for _ in 0..RUNS {
        match random.u8(..20) {
            _ if world.brief => world.kill_and_then_cut(&mut random),
            0 => world.rot(&mut random),
            1..4 => world.run_with_faults(Errand::Audit, &mut random),
            _ => world.run_with_faults(Errand::Work, &mut random),
        }
    }
    world.machine.leave_free(None);
    world.run(Errand::Audit, &mut random).expect("nothing stops it").unwrap();
    world.topics.iter().for_each(|topic| topic.check_files(&world.machine.files("/")));
    world.count("seeds", 1);
    world.count("requests", world.machine.requests());
    world.tally.take()
}

impl World {
    pub fn count(&self, what: &'static str, count: u64) {
        *self.tally.borrow_mut().entry(what).or_default() += count;
    }

    /// Whether the error is that of the rotten file.
    pub fn is_rot(&self, error: &Error) -> bool {
        let (Error::Damaged { path, .. } | Error::NewerFormat { path, .. }) = error else {
            return false;
        };
        // A journal that has lost a file names the one after it.
        let alike = |rotten: &Path| {
            rotten == path || (rotten.parent() == path.parent() && is(path, ".journal"))
        };
        self.rotten.borrow().as_deref().is_some_and(alike)
    }

    fn run_with_faults(self: &Rc<Self>, errand: Errand, random: &mut Rng) {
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
        self.count("runs with EIO", (fault < 3).into());
        self.failing.set(fault < 3 || self.cramped);
        let outcome = self.run(errand, random);
        self.failing.set(false);
        match &outcome {
            Some(Err(Error::Disk(error)))
                if fault < 3 || error.kind() == std::io::ErrorKind::StorageFull => {}
            Some(Err(Error::Damaged { detail, .. }))
                if fault < 3 && detail.ends_with("cannot read them") => {}
            // The files of the deleted topic of that name could not be removed.
            Some(Err(Error::TopicExists { .. })) if fault < 3 || self.cramped => {}
            Some(Err(error)) => panic!("{error}"),
            Some(Ok(())) | None => {}
        }
        // What a kill leaves unsynced matters only if a power cut comes before the next sync.
        let cut = self.killed.replace(false) || random.u8(..5) > 1;
        self.killed.set(!cut);
        if cut {
            self.machine.cut_power();
        }
        self.count("power cuts of a running engine", (cut && outcome.is_none()).into());
        self.count("kills", (!cut && outcome.is_none()).into());
    }

    /// The second run acts on what the first left unsynced.
    fn kill_and_then_cut(self: &Rc<Self>, random: &mut Rng) {
        for (is_cut, what) in [(false, "kills"), (true, "power cuts of a running engine")] {
            self.machine.stop_after(random.u64(20..if is_cut { 130 } else { 200 }));
            let stopped = self.run(Errand::Work, random).transpose().unwrap().is_none();
            self.count(what, stopped.into());
        }
        self.machine.cut_power();
        self.run(Errand::Audit, random).expect("nothing stops it").unwrap();
    }

    /// Flips a bit. It must be harmless, or else be reported with nothing lost once it is restored.
    fn rot(self: &Rc<Self>, random: &mut Rng) {
        self.machine.leave_free(None);
        let errand = pick(random, [Errand::Audit, Errand::Linger, Errand::Linger]);
        self.run(errand, random).expect("nothing stops it").unwrap();
        self.machine.cut_power();
        let (before, kind) = (self.machine.files("/"), pick(random, KINDS));
        let candidates: Vec<_> = before.iter().filter(|(path, _)| is(path, kind)).collect();
        let Some((path, _)) = random.choice(candidates) else { return };
        self.machine.flip_bit(path);
        self.rotten.replace(Some(path.clone()));
        self.count("flipped bits", 1);
        match self.run(Errand::Audit, random).expect("nothing stops it") {
            Ok(()) => {}
            Err(error) if self.is_rot(&error) && kind == ".journal" => {}
            Err(error) if self.is_rot(&error) && ["metadata", "corelog.id"].contains(&kind) => {
                assert_eq!(
                    self.machine.files("/"),
                    before,
                    "files changed beside damaged metadata"
                );
            }
            Err(error) => panic!("with a flipped bit in {}: {error}", path.display()),
        }
        self.machine.cut_power();
        self.rotten.take();
        if ![".index", ".state"].contains(&kind) {
            self.machine.restore();
        }
    }

    fn run(self: &Rc<Self>, errand: Errand, random: &mut Rng) -> Option<Result<()>> {
        let options = self.options(errand, random);
        self.machine.limit_turns(TURNS);
        self.machine.run(self.clone().process(errand, options, random.fork()))
    }

    fn options(&self, errand: Errand, random: &mut Rng) -> Options {
        let mut dirs = DRIVES[..self.drives].to_vec();
        random.shuffle(&mut dirs);
        let shards = random.usize(1..=if self.brief { 2 } else { 3 });
        let options = Options::new(dirs[0])
            .shards(shards)
            .memory(shards as u64 * pick(random, [256 << 10, 2 << 20, 8 << 20]))
            .journal_max_bytes(pick(random, [256 << 10, 256 << 10, 2 << 20]))
            .bypass_bytes(pick(random, [8 << 10, 32 << 10, 1 << 20]));
        let mut options = dirs[1..].iter().fold(options, Options::data_dir);
        let delay = pick(random, ["0", "1000", "60000"]);
        options.topic_defaults.insert("file.delete.delay.ms".into(), delay.into());
        // A reader that two passes of compaction overtake may miss a tombstone, as in Kafka.
        let pause =
            |millis| Duration::from_millis(if errand == Errand::Audit { 1 << 40 } else { millis });
        Options {
            compaction_backoff: pause(pick(random, [20, 200])),
            retention_interval: pause(pick(random, [30, 1000])),
            max_bytes: (self.cramped && random.bool()).then_some(7 << 20),
            ..options
        }
    }

    async fn process(
        self: Rc<Self>,
        errand: Errand,
        options: Options,
        mut random: Rng,
    ) -> Result<()> {
        if self.cramped && self.failing.get() {
            io::spawn(self.clone().fill_the_drives(random.fork()));
        }
        let engine = Engine::simulate(options).await?;
        let visit =
            |topic| Topic::visit(topic, &self, &engine, errand != Errand::Audit, random.fork());
        let visited: Result<()> =
            join_all(self.topics.iter().map(visit)).await.into_iter().collect();
        if errand == Errand::Linger {
            let mut writes = u64::MAX;
            while std::mem::replace(&mut writes, engine.stats().journal_writes) != writes {
                io::sleep(Duration::from_millis(1500)).await;
            }
            return visited;
        }
        visited.and(engine.close().await)
    }

    /// Another program takes the free space for a while, and perhaps until the next run.
    async fn fill_the_drives(self: Rc<Self>, mut random: Rng) {
        io::sleep(Duration::from_millis(random.u64(..400))).await;
        self.machine.leave_free(Some(pick(&mut random, [0, 0, 50_000, 2_000_000])));
        self.count("full drives", 1);
        io::sleep(Duration::from_millis(random.u64(..3000))).await;
        self.machine.leave_free(None);
    }
}

fn is(path: &Path, kind: &str) -> bool {
    path.to_string_lossy().trim_end_matches(".copy").ends_with(kind)
}
