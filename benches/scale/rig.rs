//! The broker under measurement, and what the benchmarks all do with it.

use std::collections::VecDeque;
use std::env;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::support::requests::{PRODUCE, produce};
use crate::support::{Broker, Connection, Serve, Topic, allowed_cpus};

pub const MIB: usize = 1 << 20;
const IN_FLIGHT: usize = 16;

/// A broker with 1 GiB of memory and usually 1,024 descriptors. It has every CPU but the last, which is
/// for the load.
pub struct Rig {
    pub broker: Broker,
    pub dir: TempDir,
    descriptors: usize,
    memory: &'static str,
    settings: &'static [&'static str],
}

impl Rig {
    pub fn start(settings: &'static [&'static str]) -> Rig {
        Rig::with_descriptors(1024, settings)
    }

    pub fn with_descriptors(descriptors: usize, settings: &'static [&'static str]) -> Rig {
        Rig::with(descriptors, "1GiB", settings)
    }

    /// With 128 MiB.
    pub fn small() -> Rig {
        Rig::with(4096, "128MiB", &[])
    }

    fn with(descriptors: usize, memory: &'static str, settings: &'static [&'static str]) -> Rig {
        let dir = TempDir::new_in(path_from("BENCH_DIR", env!("CARGO_TARGET_TMPDIR"))).unwrap();
        Rig {
            broker: serve(&dir, descriptors, memory, settings),
            dir,
            descriptors,
            memory,
            settings,
        }
    }

    /// Empties the caches.
    pub fn restart(&mut self) {
        self.broker.stop();
        self.start_again();
    }

    /// Starts a broker that has ended, on another port.
    pub fn start_again(&mut self) {
        self.broker = serve(&self.dir, self.descriptors, self.memory, self.settings);
    }

    /// A client command. Its arguments are split at white space.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new("taskset");
        command.args(["-c", &allowed_cpus().pop().unwrap().to_string()]).arg(binary());
        command.args(arguments.split_whitespace()).args(["--bootstrap", &self.broker.address()]);
        command
    }

    pub fn run(&self, arguments: &str) {
        let output = self.command(arguments).output().expect("taskset is installed");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    /// The size of a partition's files.
    pub fn stored(&self, topic: &Topic, partition: i32) -> usize {
        let files = self.dir.path().join(format!("{}-{partition}", topic.name)).read_dir();
        let files = files.into_iter().flatten().flatten();
        files.filter_map(|file| Some(file.metadata().ok()?.len() as usize)).sum()
    }
}

fn serve(dir: &TempDir, descriptors: usize, memory: &str, settings: &[&str]) -> Broker {
    let cpus = allowed_cpus();
    let cores: Vec<_> = cpus[..(cpus.len() - 1).max(1)].iter().map(usize::to_string).collect();
    let mut command = Command::new("prlimit");
    command.arg(format!("--nofile={descriptors}:{descriptors}")).arg(binary());
    command.args(["serve", "--listen", "127.0.0.1:0", "--memory", memory]);
    command.args(["--cores", &cores.join(",")]).arg("--data-dir").arg(dir.path());
    command.args(settings.iter().flat_map(|setting| ["--set", setting]));
    Serve::new().start_as(command)
}

fn binary() -> PathBuf {
    path_from("BENCH_CORELOG", env!("CARGO_BIN_EXE_corelog"))
}

fn path_from(variable: &str, default: &str) -> PathBuf {
    std::path::absolute(env::var_os(variable).unwrap_or_else(|| default.into())).unwrap()
}

/// A size or a count, divided by `BENCH_SHRINK`.
pub fn shrunk(amount: usize) -> usize {
    let divisor = env::var("BENCH_SHRINK").map_or(1, |it| it.parse().expect("a whole number"));
    amount.div_ceil(divisor)
}

/// Appends encoded batches to a partition, several at a time.
pub fn fill(
    connection: &mut Connection,
    topic: &Topic,
    partition: i32,
    batches: impl Iterator<Item = Vec<u8>>,
) {
    let (mut batches, mut pending) = (batches.fuse(), VecDeque::new());
    loop {
        for batch in batches.by_ref().take(IN_FLIGHT - pending.len()) {
            pending.push_back(connection.send(PRODUCE, &produce(topic, [(partition, batch)])));
        }
        let Some(oldest) = pending.pop_front() else { return };
        assert_eq!(connection.receive(oldest).responses[0].partition_responses[0].error_code, 0);
    }
}

pub fn median(values: &mut [f64]) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn print_ratios(mut ratios: Vec<f64>) {
    let median = median(&mut ratios);
    let (least, most) = (ratios[0], ratios[ratios.len() - 1]);
    println!("  ratio: median {median:.2}, range {least:.2} to {most:.2}");
}
