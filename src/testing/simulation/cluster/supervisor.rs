//! Running a simulation: it starts the nodes' processes, and restarts those that end.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

use super::node::{DRIVES, MAX_LAG, Node, STALL};
use super::world::{Shape, World};
use crate::Options;
use crate::base::types::{Refusal, TIERED};
use crate::cluster::controller::Timing;
use crate::cluster::node::{Cluster, Config};
use crate::runtime::io;
use crate::runtime::io::simulated::{Hosts, Time};
use crate::testing::seeds::Tally;

impl World {
    /// Runs `scenario`, which is to start the nodes.
    pub fn run(
        seed: u64,
        shape: Option<Shape>,
        scenario: impl AsyncFnOnce(&Rc<World>) + 'static,
    ) -> Tally {
        let (mut random, hosts) = (Rng::with_seed(seed), Rc::new(Hosts::default()));
        let world = Rc::new(World::new(&hosts, shape, &mut random));
        let _tracing = std::env::var("TRACE").ok().map(|level| trace(&level, &hosts.time));
        let shared = world.clone();
        hosts.run(random.u64(..), async move {
            io::spawn(shared.clone().supervise());
            scenario(&shared).await
        });
        world.count("seeds", 1);
        world.count("frames", world.switch.state().frames);
        world.count("turns", hosts.turns.get());
        world.count("simulated seconds", hosts.time.elapsed().as_secs());
        world.tally.take()
    }

    /// Starts a process that has ended again, as a service manager would.
    async fn supervise(self: Rc<Self>) {
        loop {
            io::sleep(Duration::from_millis(200)).await;
            for node in &self.nodes {
                // A drive that was full at start-up stays offline until the next start.
                let is_offline = |it: Arc<Cluster>| {
                    it.node.volumes().iter().any(|it| it.check_online().is_err())
                };
                let has_space = node.was_full.get() && !node.host().machine.is_small();
                if has_space && !node.broken.get() && node.cluster().is_some_and(is_offline) {
                    node.kill();
                    self.start(node);
                }
                let Some(exit) = node.take_exit() else { continue };
                tracing::info!("node {} has ended with {exit:?}", node.id);
                let is_excused = node.broken.get() || node.was_full.get() || node.is_leaving();
                node.kill();
                match exit {
                    Err(error) if error.refusal() == Some(Refusal::Removed) => {
                        self.count("exits of removed nodes", 1);
                        continue;
                    }
                    // An operator does as these two messages say.
                    Err(error) if error.to_string().contains("with an empty directory") => {
                        self.count("refused copies of a lone broker", 1);
                        self.wipe(node);
                    }
                    Err(error) if error.to_string().contains("an old copy; start it again") => {}
                    Err(error) => assert!(is_excused, "node {} has stopped: {error}", node.id),
                    Ok(()) => {}
                }
                self.start(node);
            }
        }
    }

    /// Starts the node, unless it is running.
    pub fn start(&self, node: &Node) {
        self.start_with(node, |_| {});
    }

    /// Starts the node with only itself in `--peers`.
    pub fn start_unaware(&self, node: &Node) {
        self.start_with(node, |config| config.peers.retain(|peer, _| *peer == node.id));
    }

    fn start_with(&self, node: &Node, change: impl FnOnce(&mut Config)) {
        if node.is_running() {
            return;
        }
        self.switch.state().powered_off.remove(&node.index());
        let network = self.switch.port(node.index());
        let (options, mut config) = (self.options(node), self.config(node));
        change(&mut config);
        node.start(&self.hosts, options, (config, self.tier_config()), network);
    }

    pub fn options(&self, node: &Node) -> Options {
        let shards = self.shards.unwrap_or_else(|| self.choose([1, 2, 2, 3]));
        let options = Options::new(format!("/{}", DRIVES[0]))
            .shards(shards)
            .memory(shards as u64 * self.choose([512 << 10, 4 << 20]))
            .journal_max_bytes(256 << 10)
            .bypass_bytes(self.choose([8 << 10, 128 << 10]));
        let more_drives = DRIVES[1..node.drives].iter().map(|drive| format!("/{drive}"));
        let mut options = more_drives.fold(options, Options::data_dir);
        options.topic_defaults.insert("min.insync.replicas".into(), "2".into());
        options.topic_defaults.insert("file.delete.delay.ms".into(), "9000".into());
        if self.store.get().is_some() {
            let local_bytes = self.choose(["0", "6000", "40000"]);
            let tiered = [(TIERED, "true"), ("local.retention.bytes", local_bytes)];
            options.topic_defaults.extend(tiered.map(|(key, value)| (key.into(), value.into())));
        }
        Options {
            replicated: true,
            stall_deadline: STALL,
            compaction_backoff: Duration::from_millis(700),
            retention_interval: Duration::from_millis(500),
            ..options
        }
    }

    fn config(&self, node: &Node) -> Config {
        Config {
            node: node.id,
            address: self.switch.address(node.index()),
            peers: self.nodes.iter().map(|it| (it.id, self.switch.address(it.index()))).collect(),
            listeners: Vec::new(),
            rack: None,
            timing: Timing {
                session: self.session.get(),
                preferred_after: Some(Duration::from_secs(3)),
                unclean_by_default: false,
            },
            max_lag: MAX_LAG,
            reassignment_rate: self.choose([200_000, 100_000_000]),
        }
    }
}

impl FormatTime for Time {
    fn format_time(&self, out: &mut Writer<'_>) -> std::fmt::Result {
        write!(out, "{:9.4} host {}", self.elapsed().as_secs_f64(), self.running())
    }
}

fn trace(level: &str, time: &Time) -> tracing::subscriber::DefaultGuard {
    let level: tracing::Level = level.parse().expect("TRACE is a level, such as info");
    let logger = tracing_subscriber::fmt().with_ansi(false).with_test_writer();
    let logger = logger.with_max_level(level).with_timer(time.clone());
    tracing::subscriber::set_default(logger.finish())
}
